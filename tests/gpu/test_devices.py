"""The choice of device, PyTorch's switches, and every command on a simulated device. None needs a GPU."""

import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec

import pytest
import torch
from torch.backends import cuda, cudnn

from resnetkit.gpu.switches import exactly
from resnetkit.runs.overrides import Overrides
from resnetkit.support.errors import UserError
from resnetkit.training.devices import choose_device
from resnetkit.training.memory import memory_advice
from tests.training.helpers import Listener

GPU = torch.device("cuda", 0)


@pytest.fixture
def gpu(monkeypatch):
    """Makes PyTorch list one GPU of 8 GB, with so much free, whose first kernel may fail with an error."""

    def install(free=8e9, error=None):
        def ones(size, device):
            if error:
                raise torch.AcceleratorError(
                    f"CUDA error: {error}\nCUDA kernel errors might be reported later"
                )
            return torch.zeros(size)

        answers = {"is_available": True, "device_count": 1, "get_device_name": "GeForce GTX 780"}
        answers |= {"mem_get_info": (free, 8e9), "memory_reserved": 0, "device": nullcontext()}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch, "ones", ones)

    return install


def test_a_gpu_that_works_is_chosen_without_a_word(gpu):
    gpu()
    assert choose_device("auto", listener := Listener()) == GPU and not listener.notes


@pytest.mark.parametrize(
    ("error", "why"),
    [
        ("no kernel image is available for execution on the device", "GeForce GTX 780 fails"),
        ("out of memory", "out of memory"),
        ("CUDA-capable device(s) is/are busy or unavailable", "busy or unavailable"),
    ],
)
def test_a_gpu_that_fails_is_passed_over_unless_it_was_asked_for(gpu, error, why):
    gpu(error=error)
    assert choose_device("auto", listener := Listener()).type == "cpu"
    assert len(listener.notes) == 1 and why in listener.notes[0] and "\n" not in listener.notes[0]
    with pytest.raises(UserError, match=why):
        choose_device("cuda")


def test_a_nearly_full_gpu_is_passed_over_and_is_blamed_if_it_runs_out(gpu):
    gpu(free=4e8)
    assert choose_device("auto", listener := Listener()).type == "cpu"
    assert listener.notes == ["Using the CPU, since cuda:0 has only 0.4 GB of memory free."]
    assert choose_device("cuda") == GPU
    with pytest.raises(UserError, match="other programs hold 95%"), memory_advice(64, GPU):
        raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("stored", "typed", "precision"),
    [
        (("cuda", "bfloat16"), {"device": "cpu"}, None),
        (("cuda:1", "float16"), {"device": "auto"}, None),
        (("cuda", "bfloat16"), {"device": "cpu", "precision": "bfloat16"}, "bfloat16"),
        (("cuda", "float16"), {"device": "cuda:1"}, "float16"),
        (("cuda", "float16"), {}, "float16"),
        (("cuda", "float32"), {"device": "auto"}, "float32"),
        (("cpu", "bfloat16"), {"device": "cpu"}, "bfloat16"),
    ],
)
def test_mixed_precision_stays_behind_on_the_gpu(stored, typed, precision):
    settings = (
        Overrides(typed).over(Overrides(dict(zip(("device", "precision"), stored, strict=True)))).values
    )
    assert settings.get("precision") == precision


def switches():
    precisions = (part.fp32_precision for part in (cudnn.conv, cudnn.rnn, cuda.matmul))
    return *precisions, cudnn.deterministic, cudnn.benchmark


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [(cudnn, "benchmark", True), (cudnn, "allow_tf32", False), (cudnn.conv, "fp32_precision", "ieee")],
)
def test_switches_are_put_back_when_the_last_of_overlapping_blocks_ends(gpu, request, owner, name, value):
    gpu()
    original = getattr(owner, name)
    request.addfinalizer(partial(setattr, owner, name, original))
    setattr(owner, name, value)
    before, first, second = switches(), exactly(GPU), exactly(GPU)
    first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
    assert switches() == ("ieee", "ieee", "ieee", True, False) and not cudnn.allow_tf32
    second.__exit__(None, None, None)
    assert switches() == before and getattr(owner, name) == value
    setattr(owner, name, original)
    assert cudnn.allow_tf32  # Export reads this, which fails if it disagrees with the newer switches.


def run_alone(module):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "-1"}
    done = subprocess.run([sys.executable, "-m", module], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_every_command_keeps_its_tensors_on_one_device():
    run_alone("tests.gpu.tour")


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_the_fused_kernels_compile_for_a_real_gpu_without_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    done = run_alone("tests.gpu.compiling")
    assert len(set(done.stdout.split())) == 7 and "Warning" not in done.stderr
