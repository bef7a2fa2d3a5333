"""Bands and depth hold from training through prediction, explanation and the ONNX file."""

import numpy as np
import pytest
import tifffile

import resnetkit as rk
from tests.data.making import Notes


def scans(folder, bands, dtype, count):
    """Only the last band tells the classes apart, and among 16 bits by less than one level of 8."""
    random, labels = np.random.default_rng(count), np.arange(count) % 2
    images = random.integers(0, 250 if dtype == "u1" else 60000, (count, 12, 12, bands))
    images[..., -1] = 100 + 20 * labels[:, None, None] + random.integers(0, 5, (count, 12, 12))
    for number, (image, label) in enumerate(zip(images.astype(dtype), labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        layout = {"planarconfig": "contig"} if bands > 1 else {}
        tifffile.imwrite(
            folder / f"{label}/{number}.tif", image.squeeze(), photometric="minisblack", **layout
        )


@pytest.mark.parametrize(("bands", "dtype"), [(1, "u1"), (6, "u2")])
def test_every_command_sees_the_last_band(tmp_path, bands, dtype):
    scans(tmp_path / "data/train", bands, dtype, 64)
    scans(tmp_path / "data/test", bands, dtype, 12)
    (tmp_path / "data/test/0/0.tif").rename(tmp_path / "data/test/1/0.tif")  # a mistake for the report
    options = {
        "widths": (16, 16, 16),
        "epochs": 10,
        "batch_size": 16,
        "accelerate": False,
        "flip": False,
        "jitter": 0,
    }
    run = rk.train(tmp_path / "data", out=tmp_path / "run", progress=Notes(), **options)
    model, file = rk.load(run), tmp_path / "data/test/1/1.tif"
    assert model.architecture.in_channels == bands
    assert run.accuracy == rk.evaluate(run, tmp_path / "data").accuracy == 11 / 12
    [answer] = model.predict([file])
    assert answer.label == "1"
    rk.explain(run, [file], out=tmp_path / "maps")
    assert list((tmp_path / "maps").rglob("*.map.png"))

    pytest.importorskip("onnxruntime")
    usage = rk.export(run, tmp_path / "model.onnx").usage
    exec(usage.replace('"scan.tif"', repr(str(file))).replace('"photo.jpg"', repr(str(file))), names := {})
    assert names["probabilities"][0, 1] == pytest.approx(answer.probability, abs=1e-4)
