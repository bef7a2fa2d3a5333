"""What must stay the same for a run to resume, and what must stay the same for it to give the same bits."""

import platform
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from resnetkit.training.runtime import Runtime
from resnetkit.training.stopping import SharedError


def describe_machine(runtime: Runtime) -> dict[str, str]:
    return {
        "the hardware": str(runtime),
        "the processor": f"{platform.machine()} {torch.cpu.get_capabilities().get('cpu_name', '')}",
        "the path": "fast kernels" if runtime.on_kernels else "stock PyTorch",
        "the software": f"resnetkit {version('resnetkit')}, PyTorch {torch.__version__}",
    }


@dataclass(frozen=True)
class Identity:
    data: str  # The data set's digest.
    settings: dict[str, Any]
    machine: dict[str, str]

    def check_continues(self, before: Identity, config: Path) -> str:
        """Refuse other data or settings. Returns how the machine has changed, if it has."""
        if before.data != self.data:
            raise SharedError(
                "The data has changed since this run began: it has other pictures or labels.\n"
                "Put it back, name a copy of the original with --data, or start a new run."
            )
        if changes := _differences(before.settings, self.settings):
            raise SharedError(
                f"{config} has changed since this run began: {changes}.\n"
                "Put that back, or start a new run from the file with --config."
            )
        return _differences(before.machine, self.machine)


def _differences(before: dict[str, Any], now: dict[str, Any]) -> str:
    changed = [key for key in before if before[key] != now.get(key)]
    return "; ".join(f"{key} was {before[key]!r} and is {now.get(key)!r}" for key in changed)
