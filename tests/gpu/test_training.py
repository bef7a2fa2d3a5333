"""What only a real GPU can show: pytest --gpu tests/gpu"""

import socket
import tomllib
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import resnetkit as rk
from resnetkit.data import Augmentation
from resnetkit.tasks import SingleLabel
from resnetkit.training.devices import default_precision
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.step import Stepper, shrink
from tests.training.helpers import (
    TINY,
    Listener,
    batches_of,
    blobs,
    records_of,
    same_model,
    same_tensors,
    small_net,
    stop_at,
)

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU, and --gpu")
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
pytestmark = pytest.mark.usefixtures("no_report")
GPU = torch.device("cuda", 0)


def config_of(run):
    return tomllib.loads((run.run / "config.toml").read_text())


@cuda
def test_cuda_in_mixed_precision_is_the_default_and_learns_the_digits():
    run = rk.train("digits", progress=Listener())
    assert config_of(run)["device"] == "cuda" and config_of(run)["precision"] != "float32"
    assert run.accuracy >= 0.98


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=cuda), pytest.param("mps", marks=mps)])
def test_float32_follows_the_cpu(device, data):
    options = {"precision": "float32", "optimiser": "sgd", "lr": 0.01, "progress": Listener(), **TINY}
    runs = (rk.train(data, device=d, accelerate=d != "cpu", **options) for d in ("cpu", device))
    losses = [[record["loss"] for record in records_of(run)] for run in runs]
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@cuda
def test_scoring_is_in_true_float32_whatever_the_user_has_set(data, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    run, pictures = rk.train(data, progress=Listener(), epochs=2, widths=(64, 64, 64)), blobs(64)[0]
    logits = [rk.load(run, device=device).scorer.score(pictures).logits for device in ("cpu", "cuda")]
    assert (logits[1] - logits[0]).norm() < 1e-5 * logits[0].norm()  # TF32 is at about 3e-4
    assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.benchmark and not torch.backends.cudnn.deterministic


@cuda
@pytest.mark.parametrize("precision", [None, "float16", "float32"])
def test_resuming_gives_the_same_bits(precision, data):
    options = {"precision": precision, "stochastic_depth": 0.3, "image_scales": (0.5, 1.0), **TINY}
    whole = rk.train(data, progress=Listener(), **options)
    with pytest.raises(KeyboardInterrupt):
        rk.train(data, out="run", progress=stop_at(4), **options)
    assert same_model(rk.resume("run", progress=Listener()), whole)


@cuda
def test_a_run_goes_on_in_float32_on_the_cpu(data):
    with pytest.raises(KeyboardInterrupt):
        rk.train(data, out="run", progress=stop_at(4), **TINY)
    run = rk.resume("run", device="cpu", progress=(listener := Listener()))
    assert config_of(run)["precision"] == "float32" and run.accuracy > 0.9
    assert any(note.startswith("Path: fast kernels on CPU") for note in listener.notes)


@cuda
@pytest.mark.parametrize("optimiser", ["sgd", "adamw", "muon"])
@pytest.mark.parametrize("precision", [None, "float16"])
def test_replayed_steps_follow_the_rate_and_the_dropout_and_never_wait(optimiser, precision):
    augmentation = Augmentation(flip="alternate", translate=1, cutout=2, jitter=0.1, min_area=0.5)
    batches = batches_of(device=GPU, augmentation=augmentation)
    settings = Optimisation(epochs=1, batch_size=8, lr=2**-5, rest_lr=2**-7, optimiser=optimiser)
    results = []
    for static in False, True:
        network = small_net(dropout=0.3).to(GPU)
        stepper = Stepper(
            network,
            settings,
            nn.CrossEntropyLoss(),
            SingleLabel().batch_metrics,
            precision or default_precision(GPU),
            static,
        )
        try:
            for step in range(5):
                torch.manual_seed(step)
                stepper.step(*batches.batch(0, step), 2.0**-step, 1.0)
                with warnings.catch_warnings(action="ignore"):
                    torch.cuda.set_sync_debug_mode("error")
        finally:
            torch.cuda.set_sync_debug_mode("default")
        results.append((stepper.take_sums(), network.state_dict()))
    assert results[0][0] == results[1][0] and same_tensors(results[0][1], results[1][1])


@cuda
@pytest.mark.parametrize("scale", [0.3, 0.5, 0.75])
def test_images_shrink_as_on_the_cpu(scale):
    images = torch.randn(5, 3, 32, 46)
    assert torch.allclose(shrink(images.to(GPU), scale).cpu(), shrink(images, scale), atol=1e-4)


class Branching(nn.Module):
    """Which layers it runs depends on the data."""

    def __init__(self):
        super().__init__()
        self.odd, self.even, self.calls = small_net(dropout=0.2), small_net(1), 0

    def forward(self, images):
        self.calls += self.training
        return self.odd(images) if images[0, 0].mean() > 0 else self.even(images)


@cuda
def test_a_module_of_ones_own_runs_its_python_in_every_step_and_resumes(data):
    options, module = {"epochs": 3, "batch_size": 16, "holdout": 0}, Branching()
    whole = rk.train(data, model=module, progress=Listener(), **options)
    assert module.calls == 18
    with pytest.raises(KeyboardInterrupt):
        rk.train(data, model=Branching(), out="run", progress=stop_at(4), **options)
    assert same_model(rk.resume("run", model=Branching(), progress=Listener()), whole)


@cuda
def test_a_group_of_one_process_on_nccl_trains_as_a_lone_process_does(data, monkeypatch):
    options = {"progress": Listener(), "precision": "float32", "optimiser": "sgd", "lr": 0.01, **TINY}
    alone = rk.train(data, **options)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free.getsockname()[1],
            "WORLD_SIZE": 1,
            "RANK": 0,
        }
    for name, value in meeting.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr("resnetkit.api.train.is_distributed", lambda: True)
    losses = [[record["loss"] for record in records_of(run)] for run in (alone, rk.train(data, **options))]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@cuda
def test_a_loaded_classifier_is_copied_to_the_device_that_is_named(data, tmp_path):
    on_gpu, pictures = rk.load(rk.train(data, progress=Listener(), **TINY)), blobs(6)[0]
    on_cpu = rk.load(on_gpu, device="cpu")
    assert rk.load(on_gpu, device="cuda") is on_gpu and rk.load(on_cpu) is on_cpu
    assert rk.export(on_gpu, tmp_path / "model.onnx", progress=Listener()).difference < 1e-4
    assert next(on_gpu.network.parameters()).is_cuda and next(on_cpu.network.parameters()).is_cpu
    answers = [[one.probability for one in model.predict(pictures)] for model in (on_cpu, on_gpu)]
    assert np.allclose(*answers, atol=1e-4)
