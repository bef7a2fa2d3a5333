"""How the data is read follows a run, and tables name the files to predict."""

import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app
from tests.data.making import class_folders, write_photos
from tests.inference.toys import trained
from tests.training.helpers import TINY, stop_at


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)


def test_a_run_keeps_how_its_data_is_read():
    names = [f"{'ns'[n // 12]}/{n}.png" for n in range(24)]
    write_photos(Path("set"), names, (8, 8))
    rows = (f"{name},{'ab'[n % 2]},{'xyz'[n % 3]}\n" for n, name in enumerate(names))
    Path("set/all.csv").write_text("file,kind,size\n" + "".join(rows))
    quick = {"flip": False, "accelerate": False, **TINY}
    with pytest.raises(KeyboardInterrupt):
        rk.train("set", out="run", label_column="size", progress=stop_at(1), **quick)
    with pytest.raises(rk.UserError, match="data"):
        rk.resume("run", label_column="kind")
    assert rk.resume("run").classes == ["x", "y", "z"]
    assert tomllib.loads(Path("run/config.toml").read_text())["label_column"] == "size"
    assert [score.name for score in rk.evaluate("run", "set").per_class] == ["x", "y", "z"]
    assert rk.train(config="run/config.toml", epochs=1).classes == ["x", "y", "z"]
    assert rk.train(config="run/config.toml", epochs=1, class_depth=1).classes == ["n", "s"]


@pytest.mark.parametrize(
    "text",
    [
        "new/b.png\nnew/gone.png\nnew/a 1.png\n",
        "id,picture\n7,b\n8,gone\n9,a 1\n",
        "b.png\ngone.png\na 1.png",
    ],
)
def test_predict_keeps_a_tables_order(text):
    write_photos(Path("new"), ["a 1.png", "b.png", "c.png"])
    Path("list.csv").write_text(text)
    classifier = trained()[0]
    first, gone, last = rk.predict(classifier, "list.csv")
    assert [first.probability, last.probability] == pytest.approx(
        [answer.probability for answer in classifier.predict(["new/b.png", "new/a 1.png"])], abs=1e-5
    )
    assert [Path(one.path).name for one in (first, last)] == ["b.png", "a 1.png"] and gone.error


def test_a_note_among_the_files_does_not_stop_the_others():
    write_photos(Path(), ["a.png"])
    Path("notes.txt").write_text("Taken in May")
    assert [bool(answer.error) for answer in rk.predict(trained()[0], ["notes.txt", "a.png"])] == [
        True,
        False,
    ]


def test_a_line_break_in_a_class_name_is_spelled_out():
    class_folders(Path("set"), {"a": 4}, (8, 8))
    trained()[0].save("model")
    Path("set/labels.jsonl").write_text(
        "".join(f'{{"file": "a/{n}.png", "label": "{"ab"[n % 2]}\\nINJECTED"}}\n' for n in range(4))
    )
    for line in (
        "check set",
        "evaluate model set",
        "train set --no-accelerate --epochs 1 --set widths=4,8,8",
    ):
        output = CliRunner().invoke(app, line.split(), catch_exceptions=False).output
        assert "a\\nINJECTED" in output and "\nINJECTED" not in output
