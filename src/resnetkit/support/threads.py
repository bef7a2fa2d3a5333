"""How many threads this process may use."""

import os

import joblib


def thread_quota() -> int:
    """`OMP_NUM_THREADS` if it is set, else the physical cores that affinity and a container's quota allow."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return int(requested)
    return int(joblib.cpu_count(only_physical_cores=True))


def keep_torch_to_quota() -> None:
    """PyTorch counts the machine's cores, which in a container are not all ours."""
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), thread_quota()))
