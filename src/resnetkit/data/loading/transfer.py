"""From the host's memory to a device's."""

import numpy as np
import torch


def send(values: np.ndarray | torch.Tensor, device: torch.device) -> torch.Tensor:
    """`values` on `device`. They may be changed or dropped as soon as this returns.

    CUDA gets them from a pinned copy, which PyTorch keeps until it is read, so the host need not wait.
    Other devices would read from memory that has been freed, so for them it does.
    """
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.is_cpu:
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)
