"""Each option of each command has the effect that its help promises."""

import csv
import json
import shlex
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import typer
from torch.nn.modules.module import register_module_forward_hook
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app
from resnetkit.inference.export import building
from resnetkit.models import Network
from tests.inference.toys import save_photos, trained
from tests.training.helpers import blobs, records_of, same_model, stop_at


@dataclass
class Outcome:
    folder: Path
    status: int
    text: str
    errors: str
    batches: list  # what the network was given in each training step
    convolutions: set  # the dtype of each convolution's output in training, and whether PyTorch computed it

    def __truediv__(self, name):
        return self.folder / name

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def images(self):
        return torch.cat(self.batches)

    def model(self, name="run"):
        return rk.load(self / name)

    def study(self, name, out="studies"):
        return json.loads((self / out / f"{name}.json").read_text())["result"]


def mirrored(done):
    """How many training pictures had their dark half on the right."""
    return int((done.images[..., :8].mean((1, 2, 3)) > done.images[..., 8:].mean((1, 2, 3))).sum())


def blanked(done):
    """The most pixels of one training picture that are blank."""
    return int((done.images == 0).all(1).sum((1, 2)).max())


def probes(done, key):
    return sorted({probe[key] for probe in done.study("gradients")["probes"]})


def reasons(done):
    return {answer["reason"] for answer in done.json}


TRAIN = (
    "train blobs.npz --out run --set widths=4,8,8 --set holdout=0 --set translate=0 --set refit_images=0 "
    "--no-flip --epochs 1 --batch-size 16"
)
RESNET8 = "--model resnet8 --set stem_width=4"
GRADIENTS = "study gradients blobs.npz --depths 8 --size 8"

# For each command line: an option, a measurement, and its values without the option and with it.
# A later option takes the place of an earlier one.
EFFECTS = {
    TRAIN: [
        ("--out other", lambda done: (done / "other/model.safetensors").exists(), False, True),
        (RESNET8, lambda done: type(done.model().network).__name__, "QuickNet", "ResNet"),
        ("--epochs 2", lambda done: len(done.images), 32, 64),
        ("--batch-size 8", lambda done: [len(batch) for batch in done.batches], [16] * 2, [8] * 4),
        ("--flip --epochs 2", mirrored, 0, 32),
        ("--precision bfloat16", lambda done: torch.bfloat16 in dict(done.convolutions), False, True),
        ("--no-accelerate", lambda done: all(stock for _, stock in done.convolutions), False, True),
        ("--set cutout=4", blanked, 0, 16),
        ("--config cutout.toml", blanked, 0, 9),
    ],
    f"{TRAIN} --lr 0.1 --set schedule=constant": [
        ("--lr 0.5", lambda done: records_of(done / "run")[0]["lr"], 0.1, 0.5),
    ],
    f"{TRAIN} {RESNET8}": [
        ("--recipe paper", lambda done: done.model().preprocessing.mean_image is not None, False, True),
    ],
    "resume stopped --data blobs.npz": [
        ("--set accelerate=false", lambda done: all(stock for _, stock in done.convolutions), False, True),
    ],
    "resume stopped": [("--data blobs.npz", lambda done: done.status, 1, 0)],
    "check photos": [("--page page.html", lambda done: (done / "page.html").exists(), False, True)],
    "check photos --json": [
        ("--task multi-label", lambda done: done.json["task"], "single-label", "multi-label")
    ],
    "evaluate model photos": [("--wrong 0", lambda done: "2.png" in done.text, True, False)],
    "evaluate model photos --json --threshold 0 --familiarity 0": [
        ("--threshold 1", lambda done: done.json["unsure"], 0, 1),
        ("--familiarity 1", lambda done: done.json["unsure"] > 0.5, False, True),
    ],
    "evaluate model squares.npz --json": [
        (
            "--split validation",
            lambda done: (done.json["split"], done.json["total"]),
            ("test", 9),
            ("validation", 6),
        ),
    ],
    "predict model photos --json --threshold 0 --familiarity 0": [
        ("--top 2", lambda done: len(done.json[0].get("top", [])), 0, 2),
        ("--threshold 1", reasons, {None}, {"ambiguous"}),
        ("--familiarity 1", lambda done: "unfamiliar" in reasons(done), False, True),
    ],
    "predict model photos": [
        ("--csv -", lambda done: len(next(csv.reader(done.text.splitlines()))) > 3, False, True),
    ],
    "explain model photos/blue --out maps --json": [
        ("--out other", lambda done: Path(done.json[0]["file"]).parent.name, "maps", "other"),
        ("--class 0", lambda done: done.json[0]["shown"], "blue", "&lt;red"),
    ],
    "embed model photos --out a.npz": [("--out b.npz", lambda done: (done / "b.npz").exists(), False, True)],
    "export resnet18 --out a.pth": [("--out b.pth", lambda done: (done / "b.pth").exists(), False, True)],
    "calibrate model photos --out a --json": [
        ("--out b", lambda done: (done / "b").exists(), False, True),
        ("--recall blue=0.5", lambda done: done.model("a").task.positive, None, 2),
    ],
    "import weights.pt --out a": [
        ("--out b", lambda done: (done / "b").exists(), False, True),
        ("--model plain8", lambda done: done.model("a").network.blocks()[0].plain, False, True),
        ("--mean 0,0,0.5", lambda done: done.model("a").preprocessing.mean[2], 0.406, 0.5),
        ("--std 1,1,0.5", lambda done: done.model("a").preprocessing.std[2], 0.225, 0.5),
        ("--classes x,y", lambda done: done.model("a").classes, ("0", "1"), ("x", "y")),
        ("--task regression", lambda done: done.model("a").task.name, "single-label", "regression"),
        ("--set size=9", lambda done: done.model("a").preprocessing.size, (32, 32), (9, 9)),
    ],
    "models resnet8 --json": [
        ("--size 64", lambda done: done.json["stages"][-2]["output"], [64, 8, 8], [64, 16, 16]),
        ("--set num_classes=3", lambda done: done.json["stages"][-1]["parameters"], 65 * 10, 65 * 3),
    ],
    GRADIENTS: [
        ("--out other", lambda done: (done / "other/gradients.html").exists(), False, True),
        ("--depths 14", lambda done: len(done.study("gradients")["probes"][0]["weight_gradients"]), 7, 13),
        ("--seeds 2", lambda done: probes(done, "seed"), [0], [0, 1]),
        ("--seed 1", lambda done: probes(done, "seed"), [0], [1]),
        ("--images 3", lambda done: len(done.batches[0]), 10, 3),
        ("--size 4", lambda done: done.batches[0].shape[2:], (8, 8), (4, 4)),
    ],
    "study depth blobs.npz --depths 8 --size 4 --images 16 --epochs 1": [
        ("--epochs 2", lambda done: len(done.study("depth")["runs"][0]["training_curve"]), 1, 2),
    ],
    "study identity photos --model model": [
        ("--model resnet14.model", lambda done: len(done.study("identity")["blocks"]), 3, 6),
        ("--plain plain14.model", lambda done: done.study("identity")["responses"][-1]["plain"], False, True),
    ],
}
# A line for each command, and a key of what it prints with --json.
COMMANDS = {
    TRAIN: "accuracy",
    "resume stopped --data blobs.npz": "accuracy",
    "check photos": "duplicates",
    "evaluate model photos": "per_class",
    "calibrate model photos --out a": "score",
    "predict model photos": "probability",
    "explain model photos/blue --out maps": "peak",
    "embed model photos --out a.npz": "dimensions",
    "export resnet18 --out a.pth": "usage",
    "import weights.pt --out a": "assumptions",
    "models resnet8": "multiply_adds",
    GRADIENTS: "verdict",
}
# Each line takes data next. What these options do to the reading is tested in tests/data.
READERS = [
    *(
        "train",
        "check",
        "evaluate model",
        "calibrate model --out a",
        "study gradients",
        "resume stopped --data",
    ),
    *(
        "export model --out a.onnx --data",
        "predict model",
        "embed model --out a.npz",
        "explain model --out maps",
    ),
]
DATA_OPTIONS = ["--file-column nowhere", "--label-column nowhere", "--class-depth 9"]
ONNX_OPTIONS = "--int8 --data photos --max-drop 0.9 --threshold 0.8 --familiarity 0.3"
# Options that have a test of their own, here or in the file that is named.
ELSEWHERE = {
    "--overwrite": "test_inference_commands.py",
    **{f"train --{word}": "runs/test_tasks.py" for word in ("task", "recall", "class-weight")},
    **{f"train --{word}": "runs/test_extras.py" for word in ("log", "folds", "corrections")},
    "compare --page": "tests/api/test_compare.py",
    "compare --json": "tests/api/test_compare.py",
    "train --seed": "test_options.py",
    "study --samples": "test_options.py",
    **{f"export {word}": "test_options.py" for word in ONNX_OPTIONS.split() if word.startswith("--")},
}


def options_of(line):
    """The spellings of each option of the line's command."""
    command = typer.main.get_command(app).commands[line.split()[0]]
    return [[*one.opts, *one.secondary_opts] for one in command.params if one.opts[0].startswith("--")]


def having(option, lines):
    return [(line, option) for line in lines if [option.split()[0]] in options_of(line)]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    classifier, splits = trained()
    classifier.save(folder / "model")
    save_photos(folder / "photos")
    (folder / "photos/blue/2.png").rename(folder / "photos/=1+1/2.png")  # so that there is a mistake
    counts = {"train": 3, "validation": 6, "test": 9}
    parts = {
        f"{axis}_{name}": splits[name][n][:k] for name, k in counts.items() for n, axis in enumerate("xy")
    }
    np.savez(folder / "squares.npz", **parts)
    pictures, labels = blobs(32)
    pictures[:, :, :8] //= 4
    np.savez(folder / "moved.npz", x=pictures, y=labels)
    with pytest.raises(KeyboardInterrupt):
        rk.train(
            folder / "moved.npz", out=folder / "stopped", widths=(4, 8, 8), epochs=3, progress=stop_at(1)
        )
    (folder / "moved.npz").rename(folder / "blobs.npz")
    (folder / "cutout.toml").write_text("cutout = 3")
    torch.save(rk.create("resnet8", num_classes=2).state_dict(), folder / "weights.pt")
    torch.save(rk.create("resnet14").state_dict(), folder / "deeper.pt")
    for name in ("resnet14", "plain14"):
        rk.import_checkpoint(folder / "deeper.pt", folder / f"{name}.model", model=name)
    return folder


@pytest.fixture(scope="module")
def run(inputs, tmp_path_factory):
    """Runs a line once, in a new copy of the inputs."""

    @cache
    def run(line):
        folder = shutil.copytree(inputs, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)
        batches, convolutions = [], set()

        def watch(module, arguments, output):
            if getattr(output, "requires_grad", False):
                if isinstance(module, Network) and len(output) > 2:  # fewer only measure the memory needed
                    batches.append(arguments[0].detach().clone())
                elif isinstance(module, torch.nn.Conv2d):
                    convolutions.add((output.dtype, output.grad_fn.name() == "ConvolutionBackward0"))

        with pytest.MonkeyPatch.context() as patch, register_module_forward_hook(watch):
            patch.chdir(folder)
            _spare_slow_work(patch, inputs)
            result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
        return Outcome(folder, result.exit_code, result.stdout, result.stderr, batches, convolutions)

    return run


def _spare_slow_work(patch, inputs):
    patch.setattr("resnetkit.data.loading.cache.cache_folder", lambda: inputs.parent / "cache")
    patch.setattr("resnetkit.reports.charts.Chart.svg", "")
    patch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)
    patch.setattr("resnetkit.inference.loading.from_hub", lambda *args, **kwargs: trained()[0])
    patch.setattr("resnetkit.inference.export.state_dict._torchvision_name", lambda _: "resnet18")


CASES = [(line, *case) for line, cases in EFFECTS.items() for case in cases]
ON_A_DEVICE = having("--device cuda:99", COMMANDS)
READING = [case for option in DATA_OPTIONS for case in having(option, READERS)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].split()[0]} {case[1]}")
def test_the_option_has_its_effect(case, run):
    line, option, measure, without, with_it = case
    changed = run(f"{line} {option}")
    assert changed.status == 0, changed.errors
    assert (measure(run(line)), measure(changed)) == (without, with_it)


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line.split()[0])
def test_with_json_all_of_the_output_is_one_value(line, run):
    value = run(f"{line} --json").json
    assert COMMANDS[line] in (value[0] if isinstance(value, list) else value)


def test_the_seed_decides_the_weights(run):
    first, again, other = (run(f"{TRAIN}{more}") / "run" for more in ("", " --json", " --seed 1"))
    assert same_model(first, again) and not same_model(first, other)


def test_samples_are_the_paths_that_are_drawn_of_each_length(run, monkeypatch):
    drawn = []
    monkeypatch.setattr("resnetkit.studies.paths._mean_norm", lambda _, paths: drawn.append(len(paths)) or 1)
    run("study paths photos --model model --seeds 1 --samples 5")
    assert drawn == [5] * 4


@pytest.mark.parametrize(("line", "option"), ON_A_DEVICE, ids=lambda text: text.split()[0])
def test_the_device_is_the_one_that_is_named(line, option, run):
    done = run(f"{line} {option}")
    assert done.status == 1 and "no device cuda:99" in done.errors


@pytest.mark.parametrize(("line", "option"), READING)
def test_how_to_read_the_data_reaches_the_reader(line, option, run):
    done = run(f"{line} photos {option}")
    assert done.status == 1 and f"{option.split()[0]} is " in done.errors


def test_the_options_of_an_onnx_export(run, monkeypatch):
    limits, compare = [], building.compare
    monkeypatch.setattr(building, "compare", lambda *given: limits.append(given[-1]) or compare(*given))
    done = run(f"export model --out a.onnx {ONNX_OPTIONS}")
    graph = onnx.load(done / "a.onnx")
    facts = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert facts["thresholds"] == {"probability": 0.8, "familiarity": 0.3} and limits == [0.9]
    assert "On 6 pictures" in done.text and "QuantizeLinear" in {node.op_type for node in graph.graph.node}


def test_no_option_is_left_out():
    cases = [*CASES, *ON_A_DEVICE, *READING, *((line, "--json") for line in COMMANDS)]
    tried = {f"{line.split()[0]} {option.split()[0]}" for line, option, *_ in cases} | set(ELSEWHERE)
    for name in typer.main.get_command(app).commands:
        for spellings in options_of(name):
            assert any({one, f"{name} {one}"} & tried for one in spellings), (name, spellings)
