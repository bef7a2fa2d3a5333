"""Whether Triton works here. PyTorch brings it on Linux only, and it needs a C compiler."""

from functools import cache

import torch


@cache
def trouble_with_triton(device: torch.device) -> str:
    """A sentence on why the fused kernels cannot run on `device`, if they cannot."""
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "The fused kernels need a GPU of the Ampere generation or later."
    try:
        from resnetkit.gpu import kernels

        kernels.total_gradients[1,](*(torch.zeros(32, device=device) for _ in range(3)), 1, 16)
    except Exception as error:  # its compilers, loaders and cache each have their own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"The fused kernels need Triton, which fails here: {cause}."
    return ""
