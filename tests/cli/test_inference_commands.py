import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli import options
from resnetkit.cli.app import app
from resnetkit.data import open_dataset
from resnetkit.inference import Thresholds
from tests.inference.toys import CLASSES, save_photos, trained


@pytest.fixture
def resnet(tmp_path, monkeypatch):
    """Runs the command in a folder that holds `model` and `photos`."""
    monkeypatch.setenv("RESNETKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    trained()[0].save("model")
    save_photos(tmp_path / "photos")
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def test_the_options_have_the_librarys_defaults():
    assert Thresholds(familiarity=options.FAMILIARITY) == Thresholds()


def test_predict_goes_on_past_a_bad_file_and_then_fails(resnet):
    result = resnet("predict model absent.jpg photos --json --top 2")
    bad, *good = json.loads(result.stdout)
    assert result.exit_code == 1 and "absent.jpg" in result.stderr
    assert set(bad) == {"path", "error"}
    assert [row["label"] for row in good] == [name for name in CLASSES for _ in range(2)]
    assert all(row["top"][0]["probability"] == row["probability"] > 0.5 for row in good)
    table = resnet("predict model photos")
    assert table.exit_code == 0 and table.stdout.count("&lt;red") == 4


def test_csv_keeps_names_as_text(resnet, tmp_path):
    assert resnet("predict model photos --csv out.csv --top 2").exit_code == 0
    text = (tmp_path / "out.csv").read_text()
    assert text == resnet("predict model photos --csv - --top 2").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["label"] for row in rows[::2]] == ["&lt;red", "'=1+1", "blue"]
    assert all(float(row["probability"]) > float(row["probability_2"]) for row in rows)


def test_the_python_call_writes_its_csv_without_being_iterated(resnet, tmp_path):
    answers = rk.predict("model", "photos", csv="out.csv", top=9)
    assert len(answers) == 6
    assert (tmp_path / "out.csv").read_text() == resnet("predict model photos --csv - --top 9").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("import weights.pt --out x --set classes=a", "Unknown setting 'classes'"),
        ("import weights.pt --out x --set out=y", "Unknown setting 'out'"),
        ("models resnet8 --set image_size=3", "Unknown model setting"),
        ("export model --out x.onnx --max-drop 0.5", "--int8"),
        ("predict imported photos --familiarity 0.5", "only a calibrated model"),
    ],
)
def test_an_option_that_cannot_take_effect_is_refused(resnet, line, message):
    torch.save(rk.create("resnet8").state_dict(), "weights.pt")
    rk.import_checkpoint("weights.pt", "imported")
    result = resnet(line)
    assert result.exit_code == 1 and message in result.stderr


def test_csv_without_any_answer_keeps_the_earlier_file(resnet, tmp_path):
    (tmp_path / "earlier.csv").write_text("mine")
    result = resnet("predict model absent --csv earlier.csv --overwrite")
    assert result.exit_code == 1 and "absent" in result.stderr
    assert (tmp_path / "earlier.csv").read_text() == "mine"


def test_csv_never_replaces_a_photo(resnet, tmp_path):
    before = (tmp_path / "photos/blue/2.png").read_bytes()
    assert resnet("predict model --csv photos/blue/2.png photos/blue/5.png").exit_code == 1
    assert (tmp_path / "photos/blue/2.png").read_bytes() == before


def test_evaluate(resnet, tmp_path):
    (tmp_path / "photos/blue/2.png").rename(tmp_path / "photos/=1+1/2.png")
    score = json.loads(resnet("evaluate model photos --json").stdout)
    assert (score["correct"], score["total"], score["skipped"]) == (5, 6, 0)
    assert score["balanced_accuracy"] == pytest.approx(8 / 9)
    text = resnet("evaluate model photos").stdout
    assert "83.33%: 5 of 6" in text and "2.png" in text


def test_evaluate_says_how_the_run_used_the_pictures(resnet, tmp_path):
    prints = open_dataset("photos").train.fingerprints
    replace(trained()[0], fingerprints={"train": prints[:4], "validation": prints[4:]}).save("model")
    assert "did not learn from them" in resnet("evaluate model photos").stdout
    assert "learned from these" in resnet("evaluate model photos --split train").stdout


def test_explain_gives_each_photo_its_own_file(resnet, tmp_path):
    (tmp_path / "photos/blue/2.png").rename(tmp_path / "photos/blue/0.png")
    assert resnet("explain model photos --out maps").exit_code == 0
    assert len(list((tmp_path / "maps").glob("*.png"))) == 6
    page = (tmp_path / "maps/index.html").read_text()
    assert "&amp;lt;red" in page and "&lt;red" not in page
    assert "Did you mean blue" in resnet("explain model photos --out other --class blu").stderr
    assert not (tmp_path / "other").exists()


def test_embeddings_are_what_the_head_takes(resnet):
    assert resnet("embed model absent.jpg photos --out e.npz").exit_code == 1
    classifier, saved = trained()[0], np.load("e.npz")
    pictures = np.stack([classifier.preprocessing.load(str(path)) for path in saved["paths"]])
    expected = classifier.network.embed(classifier.preprocessing.normalise(pictures))
    torch.testing.assert_close(torch.tensor(saved["embeddings"]), expected)
    assert len(pictures) == 6


def test_import_says_what_it_assumed(resnet):
    torch.save(rk.create("resnet8", num_classes=2).state_dict(), "weights.pt")
    result = resnet("import weights.pt --out imported --mean 0.1,0.2,0.3 --classes 007,NA --set size=16")
    assert "resnet8" in result.stdout and "(--std)" in result.stdout and "(--mean)" not in result.stdout
    classifier = rk.load("imported")
    assert classifier.classes == ("007", "NA")
    assert (classifier.preprocessing.mean, classifier.preprocessing.size) == ((0.1, 0.2, 0.3), (16, 16))


def test_models(resnet):
    facts = json.loads(resnet("models resnet18 --json").stdout)
    assert (facts["parameters"], facts["multiply_adds"], facts["depth"]) == (11_689_512, 1_814_073_344, 18)
    assert "64 x 8 x 8" in resnet("models resnet20").stdout
    assert "resnext50-32x4d" in resnet("models").stdout
    wrong = resnet("models resnet51")
    assert wrong.exit_code == 1 and "Did you mean resnet50" in wrong.stderr


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("import weights.pt --out mine.safetensors", "mine.safetensors"),
        ("export model --out mine.onnx", "mine.onnx"),
        ("embed model photos --out mine.npz", "mine.npz"),
        ("predict model photos --csv mine.csv", "mine.csv"),
        ("explain model photos --out .", "index.html"),
        ("check photos --page mine.html", "mine.html"),
    ],
)
def test_a_file_is_replaced_only_on_request(resnet, tmp_path, line, output):
    torch.save(rk.create("resnet8").state_dict(), "weights.pt")
    (tmp_path / output).write_bytes(b"mine")
    assert "--overwrite" in resnet(line).stderr
    assert (tmp_path / output).read_bytes() == b"mine"
    assert resnet(f"{line} --overwrite").exit_code == 0
    assert (tmp_path / output).read_bytes() != b"mine"
