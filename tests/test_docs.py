"""The manual is true: its commands and code run, on tiny stand-ins for their data and models."""

import re
import runpy
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app
from resnetkit.data import Preprocessing
from resnetkit.models import architecture, build
from resnetkit.models.variants import TABLE
from tests.data.making import class_folders, encoded, photo
from tests.training.helpers import blobs, small_net

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
RUN_PAGES = [page for page in PAGES if page.name != "reference.md"]  # its examples are those of --help

RESNET50 = TABLE["resnet50"]
TINY_RESNET50 = {"block": "bottleneck", "layers": (1, 1, 1, 1), "widths": (4, 4, 4, 4), "stem_width": 4}
# Added to a command, so that it takes a moment. A later option takes the place of an earlier one.
SHORTER = {
    "train": "--epochs 0.1",
    "study depth": "--depths 8,14 --epochs 1",
    "study gradients": "--depths 8",
    "study paths": "--samples 1",
}
PICTURES = ["new.jpg", "photo.jpg", "pets.jpg", "a.jpg", "seven.png", "one.heic"]


def blocks(page):
    """The language and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pretrained(*args, **kwargs):
    design = replace(architecture("resnet50"), num_classes=5)
    classes = ("tabby, tabby cat", "b", "c", "d", "e")
    return rk.Classifier(build(design).eval(), design, classes, Preprocessing((32, 32), "crop", 0.9))


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """A folder with all that the manual names. Until the module's tests end, ResNet-50 is tiny."""
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng():
        patch.chdir(folder)
        patch.setitem(TABLE, "resnet50", TINY_RESNET50)
        patch.setattr("resnetkit.inference.loading.from_hub", pretrained)
        patch.setattr("resnetkit.data.loading.cache.cache_folder", lambda: folder.parent / "cache")
        patch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: None)
        write_data(folder)
        write_models()
        yield folder


def write_data(folder):
    pictures = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
    labels = np.arange(60) % 10
    (folder / "data").mkdir()
    parts = {"x_train": pictures[:40], "y_train": labels[:40], "x_test": pictures[40:], "y_test": labels[40:]}
    np.savez(folder / "data/cifar10.npz", **parts)
    for name in ("photos", "shards"):
        class_folders(folder / name, {"cat": 8, "dog": 8})
    class_folders(folder / "new", {"more": 2})
    rows = [f"photos/{name}/{number}.png,{name}" for name in ("cat", "dog") for number in range(8)]
    (folder / "labels.csv").write_text("\n".join(["file,label", *rows]))
    files = [f"cells/{('sound', 'defect')[number % 2]}/{number}.png" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / file)
    for name, column, cells in (
        ("scenes", "tags", ['"sea,sunset"', "sea", "sunset"]),
        ("prices", "price", np.arange(30) / 4),
    ):
        lines = [f"{file},{cells[number % len(cells)]}" for number, file in enumerate(files)]
        (folder / f"{name}.csv").write_text("\n".join([f"file,{column}", *lines]))
    for name in PICTURES:
        (folder / name).write_bytes(encoded(photo(0)))


def write_models():
    torch.save(rk.create("resnet14").state_dict(), "resnet20.th")
    torch.save(rk.create("resnet50", num_classes=2).state_dict(), "best.pth")
    rk.import_checkpoint("resnet20.th", "runs/resnet56/model.safetensors", size=(8, 8))
    rk.train("cifar10", out="runs/cifar10", epochs=0.1)
    shutil.copytree("runs/cifar10", "runs/cifar10-2")
    rk.train("photos", out="runs/photos", size=32, unfreeze="none")


def python_names():
    images, labels = blobs(30)
    return {
        "rk": rk,
        "my_module": small_net(classes=10),
        **dict.fromkeys(("images", "x"), images),
        **dict.fromkeys(("labels", "y"), labels),
        "my_dataset": torch.utils.data.TensorDataset(*map(torch.tensor, blobs(30, seed=1))),
        "pillow_image": Image.fromarray(images[0]),
        "array": images[0],
        "jpeg_bytes": encoded(photo(0), "JPEG"),
    }


def run_command(line):
    """A line that starts `resnet`, or that has a launcher start it. Any other is passed over."""
    found = re.search(r"^resnet (.*)|-m resnetkit (.*)", line)
    if found:
        text = (found[1] or found[2]).replace("hf:OWNER/NAME", "photos").replace("/data/photos", "photos")
        words = shlex.split(text, comments=True)
        words += next((more for start, more in SHORTER.items() if text.startswith(start)), "").split()
        words += ["--max-drop", "1"] * ("--int8" in words)
        if words[0] == "train" and "--out" in words:
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, (line, result.output)


@pytest.mark.parametrize("page", RUN_PAGES, ids=lambda page: page.stem)
def test_the_commands_and_the_python_run_in_order(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    train, names = rk.train, python_names()
    monkeypatch.setattr(rk, "train", lambda *args, **options: train(*args, **options | {"epochs": 0.1}))
    for language, text in blocks(page):
        assert language in ("sh", "python", "toml", "text"), f"Name the language of:\n{text}"
        if language == "python":
            exec(text, names)
        elif language == "toml":
            Path("shown.toml").write_text(text)
            run_command("resnet train --config shown.toml --set layers=1,1,1")
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(line)
    for figure in re.findall(r"\]\((figures/.*?\.svg)\)", page.read_text(encoding="utf-8")):
        assert page.stem != "guide" or Path("studies", figure).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_scripts_exist(page):
    text = page.read_text(encoding="utf-8")
    for script in re.findall(r"benchmarks/\w+\.py", text):
        assert (ROOT / script).exists()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_reference_is_that_of_the_code():
    reference = runpy.run_path(str(DOCS / "make_reference.py"))["reference"]
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == reference(), "Run: make reference"


def test_the_table_of_imagenet_models_is_right(monkeypatch):
    monkeypatch.setitem(TABLE, "resnet50", RESNET50)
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
