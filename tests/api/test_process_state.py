"""The library is a guest in its user's process, and leaves what is global there as it found it."""

import multiprocessing
import os
import random
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import numpy as np
import torch
from PIL import Image, ImageFile


def state():
    cudnn = torch.backends.cudnn
    return {
        "Pillow's limits": (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, ImageFile.MAXBLOCK),
        "cuDNN's flags": (cudnn.enabled, cudnn.benchmark, cudnn.deterministic, cudnn.conv.fp32_precision),
        "PyTorch's modes": (torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "Python's generator": random.getstate(),
        "NumPy's generator": np.random.get_state()[1].tobytes(),
        "PyTorch's generator": torch.get_rng_state().numpy().tobytes(),
    }


def changes(folder):
    """Each call that changed something, with what it changed. resnetkit must not have been imported yet."""
    assert "resnetkit" not in sys.modules
    os.chdir(folder)
    for number, picture in enumerate(np.random.default_rng(0).integers(256, size=(24, 16, 16, 3))):
        (folder / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture.astype(np.uint8)).save(f"photos/{'ab'[number % 2]}/{number}.jpg")
    Image.MAX_IMAGE_PIXELS, torch.backends.cudnn.benchmark = 1_000_000, True
    signal.signal(signal.SIGTERM, lambda *_: None)
    import resnetkit as rk

    small = {"recipe": "paper", "model": "resnet8", "epochs": 1, "batch_size": 8}
    calls = {
        "check": lambda: rk.check("photos"),
        "train": lambda: rk.train("photos", out="run", **small),
        "fine-tune": lambda: rk.train("photos", out="tuned", recipe="finetune", model="run", size=16),
        "evaluate": lambda: rk.evaluate("run", "photos"),
        "predict": lambda: rk.predict("run", "photos"),
        "explain": lambda: rk.explain("run", "photos/a/0.jpg", "maps"),
        "freeze": lambda: rk.freeze(rk.load("run").network)(torch.zeros(1, 3, 16, 16)),
        "save": lambda: torch.save(rk.load("run").network.state_dict(), "weights.pt"),
        "import": lambda: rk.import_checkpoint("weights.pt", "imported"),
        "describe": lambda: rk.describe_model("resnet8"),
        "study": lambda: rk.study("identity", "photos", model="run"),
    }
    found, before = {}, state()
    with mock.patch("resnetkit.reports.charts.Chart.svg", ""):
        for name, call in calls.items():
            call()
            after = state()
            if changed := [key for key in before if after[key] != before[key]]:
                found[name] = changed
            before = after
    return found


def test_no_call_changes_limits_flags_handlers_or_random_state(tmp_path):
    """In a new process, so that what an import changes is seen too."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(changes, tmp_path).result() == {}
