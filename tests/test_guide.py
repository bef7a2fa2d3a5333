"""The code and the commands of the guide and the studies' page run, and draw the figures that they show."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app

DOCS = Path(__file__).parents[1] / "docs"
PAGES = ["guide.md", "studies.md"]

# Added to a command, so that it takes seconds. A later option takes the place of an earlier one.
SHORTER = {
    "resnet train": "--epochs 1",
    "resnet study depth": "--depths 8,14 --epochs 1",
    "resnet study gradients": "--depths 8",
    "resnet study paths": "--samples 1",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(encoding="utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working folder whose copy of CIFAR-10 is tiny, as is the model in runs/resnet56."""
    folder = tmp_path_factory.mktemp("guide")
    pictures = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
    labels = np.arange(60) % 10
    (folder / "data").mkdir()
    parts = {"x_train": pictures[:40], "y_train": labels[:40], "x_test": pictures[40:], "y_test": labels[40:]}
    np.savez(folder / "data/cifar10.npz", **parts)
    state = rk.create("resnet14").state_dict()
    torch.save(state, folder / "resnet14.pth")
    rk.import_checkpoint(folder / "resnet14.pth", folder / "runs/resnet56/model.safetensors", size=(8, 8))
    return folder


@pytest.mark.parametrize("page", PAGES)
def test_the_python_runs(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    code = blocks(page, "python")
    assert code
    with torch.random.fork_rng():
        exec("\n".join(code), {})


def test_the_commands_run_and_draw_the_figures(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for line in dict.fromkeys(
        line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()
    ):
        extra = next((words for start, words in SHORTER.items() if line.startswith(start)), "")
        result = CliRunner().invoke(app, [*shlex.split(line, comments=True)[1:], *extra.split()])
        assert result.exit_code == 0, (line, result.output, result.exception)
    shown = re.findall(r"\]\((figures/.*?)\)", (DOCS / "guide.md").read_text(encoding="utf-8"))
    assert len(shown) >= 5
    assert all((DOCS / figure).exists() and (folder / "studies" / figure).exists() for figure in shown)


def test_the_table_of_imagenet_models_is_right():
    rows = re.findall(
        r"^\| `(\w+)` \| (.*) billion \|$", (DOCS / "guide.md").read_text(encoding="utf-8"), re.M
    )
    assert len(rows) == 5
    for name, row in rows:
        found = rk.describe_model(name)
        layers = ", ".join(map(str, found.architecture.layers))
        cells = [
            found.architecture.block,
            layers,
            f"{found.parameters:,}",
            f"{found.multiply_adds / 1e9:.1f}",
        ]
        assert row.split(" | ") == cells
