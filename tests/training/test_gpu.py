"""Run these where there is a GPU: pytest tests/training/test_gpu.py"""

import tomllib
import warnings

import pytest
import torch

import resnetkit as rk
from resnetkit.data import Augmentation
from resnetkit.training.devices import default_precision
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.step import Stepper
from tests.training.helpers import TINY, Listener, batches_of, records_of, same_model, small_net, stop_at

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
pytestmark = pytest.mark.usefixtures("no_report")


@cuda
def test_cuda_in_mixed_precision_is_the_default_and_learns_the_digits():
    run = rk.train("digits", progress=Listener())
    config = tomllib.loads((run.run / "config.toml").read_text())
    assert config["device"] == "cuda" and config["precision"] != "float32"
    assert run.accuracy >= 0.98


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)])
def test_float32_follows_the_cpu(device, data):
    options = {"precision": "float32", "optimiser": "sgd", "lr": 0.01, "progress": Listener(), **TINY}
    losses = [[r["loss"] for r in records_of(rk.train(data, device=d, **options))] for d in ("cpu", device)]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@cuda
@pytest.mark.parametrize("precision", [None, "float16"])
def test_resuming_gives_the_same_bits(precision, data):
    options = {"precision": precision, "stochastic_depth": 0.3, **TINY}
    whole = rk.train(data, progress=Listener(), **options)
    with pytest.raises(KeyboardInterrupt):
        rk.train(data, out="run", progress=stop_at(4), **options)
    assert same_model(rk.resume("run", progress=Listener()), whole)


@cuda
@pytest.mark.parametrize("optimiser", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_step_never_waits_for_the_gpu(optimiser, precision):
    device = torch.device("cuda", 0)
    batches = batches_of(device=device, augmentation=Augmentation(flip="alternate", translate=1, cutout=2))
    settings = Optimisation(epochs=1, batch_size=8, lr=0.01, optimiser=optimiser)
    stepper = Stepper(small_net().to(device), settings, precision or default_precision(device))
    stepper.step(*batches.batch(0, 0), 1.0, 1.0)
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        stepper.step(*batches.batch(0, 1), 1.0, 1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert stepper.take_score()[2] == 16
