"""The kernels as other machines run them, each in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

from resnetkit.kernels.processor import LANES

ROOT = Path(__file__).parents[2]

TWO_THREADS_AND_A_FORK = """
from concurrent.futures import ThreadPoolExecutor
import os, torch, resnetkit as rk

torch.set_num_threads(2)
model = rk.create("resnet20").eval().requires_grad_(False)
fast, x = rk.accelerate(model), torch.randn(16, 3, 32, 32)
expected = model(x)
with ThreadPoolExecutor(2) as pool:
    for result in pool.map(fast, [x] * 12):
        torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-3)
start = "fork" if hasattr(os, "fork") else "spawn"
for batch in torch.utils.data.DataLoader(x, 16, num_workers=1, multiprocessing_context=start):
    torch.testing.assert_close(fast(batch), expected, rtol=1e-3, atol=1e-3)
print("done")
"""

THREADS_STARTED = """
import psutil, torch, resnetkit as rk

torch.set_num_threads(2)
model, x = rk.create("resnet8"), torch.randn(64, 3, 32, 32)
fast = rk.accelerate(model, capture=False)
model(x)
before = psutil.Process().num_threads()
fast(x)
print(psutil.Process().num_threads() - before)
"""


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    done = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_other_vector_width():
    tests = (
        "tests/kernels/test_convolution.py",
        "tests/kernels/test_pooling_and_norm.py",
        "tests/kernels/test_finishing.py",
        "tests/kernels/test_int16.py",
        "tests/kernels/test_activations.py::test_every_value_and_slope",
    )
    assert " passed" in python("-m", "pytest", "-qx", *tests, RESNETKIT_LANES=str(24 - LANES))


def test_two_threads_and_a_forking_loader():
    assert python("-c", TWO_THREADS_AND_A_FORK).strip() == "done"


def test_the_kernels_start_no_threads_of_their_own():
    assert python("-c", THREADS_STARTED, NUMBA_THREADING_LAYER="workqueue").strip() == "0"
