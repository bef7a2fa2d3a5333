"""Each option of each command changes what the command prints or writes."""

import json
import re
import shlex
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import typer
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app
from resnetkit.inference.export import making
from tests.inference.toys import save_photos, trained
from tests.training.helpers import blobs, stop_at

TRAIN = "train blobs.npz --set widths=4,8,8 --set holdout=0 --no-flip --epochs 1 --batch-size 16"
GRADIENTS = "study gradients blobs.npz --depths 8 --size 8"

# A command, and options that each change its result. A later option takes the place of an earlier one.
EFFECTS = {
    TRAIN: [
        *("--out other", "--model resnet8 --set stem_width=4", "--epochs 2", "--batch-size 8", "--lr 0.5"),
        *("--seed 1", "--flip", "--precision bfloat16", "--no-accelerate", "--config cutout.toml"),
        *("--set cutout=4", "--json"),
    ],
    f"{TRAIN} --model resnet8 --set stem_width=4": ["--recipe paper"],
    "resume stopped": ["--data moved.npz", "--set accelerate=false", "--json"],
    "check photos": ["--page page.html", "--json"],
    "evaluate model photos": ["--wrong 0", "--threshold 1", "--familiarity 1", "--json"],
    "evaluate model squares.npz": ["--split validation"],
    "predict model photos": ["--top 2", "--csv a.csv", "--threshold 1", "--familiarity 1", "--json"],
    "explain model photos/blue --out maps": ["--out other", "--class 0", "--json"],
    "embed model photos --out a.npz": ["--out b.npz", "--json"],
    "export resnet18 --out a.pth": ["--out b.pth", "--json"],
    "import weights.pt --out a": [
        *(
            "--out b",
            "--model plain8",
            "--mean 0,0,0",
            "--std 1,1,1",
            "--classes x,y",
            "--set size=9",
            "--json",
        ),
    ],
    "models resnet8": ["--size 64", "--set num_classes=3", "--json"],
    GRADIENTS: ["--out other", "--depths 14", "--seeds 2", "--seed 1", "--images 3", "--size 4", "--json"],
    "study depth blobs.npz --depths 8 --size 4 --images 16 --epochs 1": ["--epochs 2"],
    "study identity photos --model model": ["--model my-resnet8", "--plain my-plain8"],
    "study paths photos --model model --seeds 1 --samples 1": ["--samples 3"],
}
ON_A_DEVICE = [line for line in EFFECTS if line.split()[0] not in ("check", "export", "import", "models")]
DATA_OPTIONS = ["--file-column nowhere", "--label-column nowhere", "--class-depth 9"]
READERS = {
    **dict.fromkeys(("train", "check", "evaluate model", "study gradients"), DATA_OPTIONS),
    **dict.fromkeys(("resume stopped --data", "export model --out a.onnx --data"), DATA_OPTIONS),
    **dict.fromkeys(
        ("predict model", "embed model --out a.npz", "explain model --out maps"), DATA_OPTIONS[:1]
    ),
}
ONNX_OPTIONS = "--int8 --data photos --max-drop 0.9 --threshold 0.8 --familiarity 0.3"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    classifier, splits = trained()
    classifier.save(folder / "model")
    save_photos(folder / "photos")
    (folder / "photos/blue/2.png").rename(folder / "photos/=1+1/2.png")  # so that there is a mistake
    parts = {f"{axis}_{name}": part[n] for name, part in splits.items() for n, axis in enumerate("xy")}
    np.savez(folder / "squares.npz", **parts)
    for name in ("blobs", "moved"):
        np.savez(folder / name, **dict(zip("xy", blobs(33), strict=True)))
    (folder / "cutout.toml").write_text("cutout = 4")
    torch.save(rk.create("resnet8", num_classes=2).state_dict(), folder / "weights.pt")
    for name in ("resnet8", "plain8"):
        rk.import_checkpoint(folder / "weights.pt", folder / f"my-{name}", model=name)
    with pytest.raises(KeyboardInterrupt):
        rk.train(
            folder / "blobs.npz", out=folder / "stopped", widths=(4, 8, 8), epochs=2, progress=stop_at(1)
        )
    return folder


@pytest.fixture(scope="module")
def outcome(inputs, tmp_path_factory):
    """Runs a line in a new copy of the inputs. Gives its status, its output and the files that it wrote."""

    @cache
    def run(line, again=False):
        folder = shutil.copytree(inputs, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            _spare_slow_work(patch, inputs)
            result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        new = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
        files = {path: _content(folder / path) for path in new if not (inputs / path).exists()}
        return result.exit_code, _timeless(result.stdout.replace(str(folder), "")), files, result.stderr

    return run


def _spare_slow_work(patch, inputs):
    patch.setattr("resnetkit.data.loading.cache.cache_folder", lambda: inputs.parent / "cache")
    patch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)
    patch.setattr("resnetkit.reports.charts.Chart.svg", "")
    patch.setattr("resnetkit.inference.loading.from_hub", lambda *args, **kwargs: trained()[0])
    patch.setattr("resnetkit.inference.export.state_dict._torchvision_name", lambda _: "resnet18")


def _content(path):
    """What must not depend on the clock, and is more than a record of the options."""
    if path.suffix == ".json":
        return json.loads(path.read_text()).get("result")
    is_record = path.suffix in (".toml", ".jsonl", ".npz", ".pth") or path.stem == "checkpoint"
    return None if is_record else path.read_bytes()


def _timeless(text):
    return re.sub(r'in (\d+ min )?\d+ s|"seconds": [\d.]+', "", text)


@pytest.mark.parametrize(("line", "option"), [(line, one) for line, some in EFFECTS.items() for one in some])
def test_the_option_changes_the_result(line, option, outcome):
    (status, *without, _), (status_with, *with_it, errors) = outcome(line), outcome(f"{line} {option}")
    assert (status, status_with) == (0, 0), errors
    assert with_it != without


@pytest.mark.parametrize("line", EFFECTS)
def test_nothing_else_changes_it(line, outcome):
    assert outcome(line)[:3] == outcome(line, again=True)[:3]


@pytest.mark.parametrize("line", ON_A_DEVICE)
def test_the_device_is_the_one_that_is_named(line, outcome):
    status, _, _, errors = outcome(f"{line} --device cuda:99")
    assert status == 1 and "no device cuda:99" in errors


@pytest.mark.parametrize(("line", "option"), [(line, one) for line, some in READERS.items() for one in some])
def test_how_to_read_the_data_reaches_the_reader(line, option, outcome):
    status, _, _, errors = outcome(f"{line} photos {option}")
    assert status == 1 and f"{option.split()[0]} is " in errors


def test_the_options_of_an_onnx_export(outcome, monkeypatch):
    limits = []
    monkeypatch.setattr(making, "require_faithful", lambda _, max_drop: limits.append(max_drop))
    _, shown, files, _ = outcome(f"export model --out a.onnx {ONNX_OPTIONS}")
    graph = onnx.load_from_string(files[Path("a.onnx")])
    facts = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert facts["thresholds"] == {"probability": 0.8, "familiarity": 0.3} and limits == [0.9]
    assert "On 6 pictures" in shown and "QuantizeLinear" in {node.op_type for node in graph.graph.node}


def test_no_option_is_left_out():
    """`--overwrite` is in test_inference_commands.py."""
    tried = {(line.split()[0], one.split()[0]) for line, some in (EFFECTS | READERS).items() for one in some}
    tried |= {(line.split()[0], "--device") for line in ON_A_DEVICE}
    tried |= {("export", word) for word in ONNX_OPTIONS.split()}
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            spellings = [*option.opts, *option.secondary_opts]
            if spellings[0].startswith("--") and spellings != ["--overwrite"]:
                assert any((name, spelling) in tried for spelling in spellings), (name, spellings)
