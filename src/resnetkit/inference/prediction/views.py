"""Test-time views: copies of a picture whose logits are averaged."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Views:
    """`shift` adds the picture moved by that many pixels up-left and down-right. `mirror` doubles them."""

    mirror: bool = False
    shift: Annotated[int, Field(ge=0)] = 0

    @property
    def count(self) -> int:
        return (3 if self.shift else 1) * (2 if self.mirror else 1)

    def of(self, images: Tensor) -> list[Tensor]:
        """Each view of `images` (N, C, H, W), the unchanged one first."""
        views = [images]
        if self.shift:
            height, width = images.shape[2:]
            padded = F.pad(images, (self.shift,) * 4, mode="reflect")
            views += [padded[:, :, :height, :width], padded[:, :, -height:, -width:]]
        if self.mirror:
            views += [view.flip(3) for view in views]
        return views
