"""Every command on the simulated device, beside the CPU. `test_devices.py` runs this in its own process."""

import numpy as np
import pytest
import torch
from PIL import Image

import resnetkit as rk
from resnetkit.support.progress import SILENT
from tests.gpu.simulated import DEVICE, as_the_gpu
from tests.training.helpers import blobs, records_of, same_model, stop_at

DATA = {"train": blobs(24, side=8), "test": blobs(9, seed=1, side=8)}
OPTIONS = {"epochs": 2, "batch_size": 8, "accelerate": False, "cutout": 2, "jitter": 0.1, "min_area": 0.8}


def device_of(classifier):
    return next(classifier.network.parameters()).device


def train():
    options = OPTIONS | {"model": "resnet-quick", "widths": (4, 4), "layers": (0, 1), "muon_iterations": 1}
    runs = [rk.train(DATA, device=device, progress=SILENT, **options) for device in ("cpu", "auto")]
    losses = [[record["loss"] for record in records_of(run)] for run in runs]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)
    with pytest.raises(KeyboardInterrupt):
        rk.train(DATA, out="stopped", progress=stop_at(1), **options)
    assert same_model(rk.resume("stopped", data=DATA, progress=SILENT), runs[1])
    return runs[1]


def use(run):
    there, pictures = rk.load(run), DATA["test"][0]
    here = rk.load(there, device="cpu")
    assert (device_of(there), device_of(here)) == (DEVICE, torch.device("cpu"))
    assert rk.load(there, device="cuda") is there and rk.load(here) is here
    answers = [[one.probability for one in model.predict(pictures)] for model in (here, there)]
    assert np.allclose(*answers, atol=1e-5)
    assert rk.evaluate(there, DATA, progress=SILENT).accuracy == run.accuracy
    Image.fromarray(pictures[0]).save("one.png")
    rk.explain(there, ["one.png"], "explained", progress=SILENT)
    rk.embed(there, ["one.png"], "vectors.npz", progress=SILENT)
    assert rk.export(there, "model.onnx", progress=SILENT).difference < 1e-4
    assert device_of(there) == DEVICE


def finetune_and_study():
    start = rk.train(DATA, model="resnet8", recipe="paper", device="cpu", progress=SILENT, **OPTIONS)
    rk.train(DATA, model=start.run, unfreeze="all", size=8, progress=SILENT, **OPTIONS)
    on_cpu = rk.load(start, device="cpu")
    for name in "identity", "paths":
        rk.study(name, DATA, model=on_cpu, images=4, progress=SILENT)
    rk.study("gradients", DATA, depths=(8, 14), images=4, progress=SILENT)


if __name__ == "__main__":
    with as_the_gpu():
        use(train())
        finetune_and_study()
