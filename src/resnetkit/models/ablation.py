"""Blocks that lack a path: plain twins, lesions and stochastic depth. An ordinary ResNet uses none of it."""

from typing import Any

import torch
from torch import Tensor, nn


class StochasticDepth(nn.Module):
    """In training, drops a whole branch for a share `rate` of the images, and scales it up for the rest."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout3d(rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(x.unsqueeze(1)).squeeze(1)  # to Dropout3d, each image is now one channel


class Ablatable(nn.Module):
    """A module of two paths, either of which can be turned off."""

    plain = False  # there is no shortcut
    deleted = False  # there is no branch

    def __init__(self) -> None:
        super().__init__()
        self.drop: StochasticDepth | None = None

    def enter(self, x: Tensor) -> Tensor:
        """What both paths take, given the block's input."""
        return x

    def branch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def shortcut(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def ablated(self) -> bool:
        return self.plain or self.deleted or self.drop is not None

    def remaining_paths(self, x: Tensor) -> Tensor:
        """What stands in the place of `branch(x) + shortcut(x)`."""
        if self.deleted:
            return self.shortcut(x)
        out = self.branch(x) if self.drop is None else self.drop(self.branch(x))
        return out if self.plain else out + self.shortcut(x)

    # A deleted block says so in the state dict. Any other has torchvision's keys and no more.
    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.deleted:
            destination[f"{prefix}deleted"] = torch.tensor(1)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        self.deleted = bool(state_dict.pop(f"{prefix}deleted", self.deleted))
        super()._load_from_state_dict(state_dict, prefix, *rest)
