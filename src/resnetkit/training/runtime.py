"""Where and how a network computes, which never changes what it computes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from resnetkit.acceleration import worth_capturing
from resnetkit.gpu.startup import trouble_with_triton
from resnetkit.models import Network
from resnetkit.support.progress import Progress, importing
from resnetkit.support.text import counted
from resnetkit.training.devices import CPU, Precision
from resnetkit.training.processes import ALONE, ProcessGroup


@dataclass(frozen=True)
class Runtime:
    device: torch.device = CPU
    precision: Precision = "float32"
    accelerate: bool = True
    processes: ProcessGroup = ALONE
    static: bool = False  # Every step does the same operations whatever the data, as our own networks do.

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else None
        each = f" in each of {self.processes.size} processes" if self.processes.size > 1 else ""
        threads = counted(torch.get_num_threads(), "thread")
        return f"{name or self.device.type.upper()}, {self.precision}, {threads}{each}"

    @property
    def on_kernels(self) -> bool:
        return self.accelerate and self.device.type == "cpu" and self.precision in ("float32", "int16")

    @property
    def replays(self) -> bool:
        """Whether steps are recorded as CUDA graphs."""
        return self.accelerate and self.device.type == "cuda" and self.static and self.processes.size == 1

    def fast(self, module: nn.Module, pixels: float, progress: Progress) -> nn.Module:
        """`module` on the best path for training on so many pixels. It shares the module's parameters."""
        path, remark = "stock PyTorch operators", ""
        if self.on_kernels:
            with importing(progress, "Numba"):
                from resnetkit.acceleration import accelerate

            precision: Any = self.precision
            capture = worth_capturing(pixels, training=True)
            module = accelerate(module, progress, precision=precision, capture=capture)
            path = "fast kernels" if module.coverage.fused else path
            remark = f"Left to PyTorch: {'; '.join(module.coverage.left)}." if module.coverage.left else ""
        # Outside a graph, Python takes longer to launch Triton's kernels than PyTorch's.
        elif self.replays and isinstance(module, Network):
            with importing(progress, "Triton"):
                remark = trouble_with_triton(self.device)
            if not remark:
                from resnetkit.gpu.fusing import Fused

                path, module = "fused kernels", Fused(module)
        progress.note(f"Path: {path} on {self}. {remark}".strip())
        return module
