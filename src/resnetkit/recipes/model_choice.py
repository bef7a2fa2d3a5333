"""The model that a run begins with."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

    from resnetkit.inference import Classifier
    from resnetkit.models import Architecture

OWN_MODULE = "module:"  # A config's name for a model that exists only in the user's code begins so.


@dataclass(frozen=True)
class ModelChoice:
    """Either an `architecture`, perhaps with `pretrained` layers, or the user's own `module`."""

    name: str
    architecture: Architecture | None = None
    pretrained: Classifier | None = None
    module: nn.Module | None = None


def has_weights(name: str) -> bool:
    """Whether this names trained weights, and not only a network."""
    return name.startswith("hf:") or bool(name and Path(name).exists())
