import pytest
import torch


@pytest.fixture(autouse=True)
def threads_and_seed():
    """Tests here set the thread count, which changes how the kernels share out their work."""
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
