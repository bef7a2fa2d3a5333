import pytest
import torch

from resnetkit.kernels import convolution


@pytest.fixture(autouse=True)
def threads_and_seed():
    """Tests here set the thread count, which changes how the kernels share out their work."""
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def scratch_full_of_nans(monkeypatch):
    """So that a result which depends on what the last layer left there cannot pass by luck."""

    def spoilt(floats, original=convolution.scratch_memory):
        return original(floats)[:floats].fill_(torch.nan)

    monkeypatch.setattr(convolution, "scratch_memory", spoilt)
