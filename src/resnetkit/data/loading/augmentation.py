"""Random changes to whole batches, on whichever device holds them.

Random numbers are drawn on the host for the batch of all processes, so a picture is changed in the same way
on any device and with any number of processes.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch.nn import functional

from resnetkit.data.images.preprocessing import Preprocessing
from resnetkit.data.loading.transfer import send
from resnetkit.support.errors import UserError, unknown

DRAWS = 10  # uniform numbers for each picture
MAX_STRETCH = 4 / 3


@dataclass(frozen=True)
class Augmentation:
    flip: Literal["none", "random", "alternate"] = "none"  # alternate: each picture in every other epoch
    translate: int = 0  # pad by this many pixels, and crop at random
    padding: Literal["reflect", "zeros"] = "reflect"  # zeros after normalising, so the mean colour
    cutout: int = 0  # side of a square that is blanked
    jitter: float = 0.0  # largest relative change of brightness and of contrast
    min_area: float = 1.0  # below 1: a random resized crop that keeps at least this share

    def __post_init__(self) -> None:
        for name, valid in (("flip", ("none", "random", "alternate")), ("padding", ("reflect", "zeros"))):
            if getattr(self, name) not in valid:
                raise unknown(name, getattr(self, name), valid)
        if min(self.translate, self.cutout) < 0 or not 0 <= self.jitter < 1 or not 0 < self.min_area <= 1:
            raise UserError("translate and cutout are 0 or more; jitter and min_area lie between 0 and 1.")

    def apply(
        self, pictures: torch.Tensor, preprocessing: Preprocessing, mirrored: np.ndarray, draws: np.ndarray
    ) -> torch.Tensor:
        """Levels in NHWC to the network's input. `draws` is (N, DRAWS), and `mirrored` says which to flip."""
        shifts = (draws[:, :2] * (2 * self.translate + 1)).astype(int) - self.translate
        if self.translate or mirrored.any():
            pictures = _move(pictures, shifts, mirrored)
        images = preprocessing.normalise(pictures)
        if self.min_area < 1:
            images = _resized_crop(images, self.min_area, draws[:, 2:6])
        if self.jitter:
            _jitter(images, self.jitter * (2 * draws[:, 6:8] - 1))
        size = np.array(images.shape[2:])
        if self.translate and self.padding == "zeros":
            images.mul_(_boxes(images, -shifts, size - shifts))
        if self.cutout:
            corners = (draws[:, 8:10] * size).astype(int) - self.cutout // 2
            images.mul_(1 - _boxes(images, corners, corners + self.cutout))
        return images


def _beside(tensor: torch.Tensor, values: np.ndarray) -> torch.Tensor:
    """`values` on the device of `tensor`."""
    return send(values.astype(np.int64 if values.dtype.kind == "i" else np.float32), tensor.device)


def _reflected(shifts: torch.Tensor, length: int) -> torch.Tensor:
    """(N, length): where each place of a line comes from, for `shifts` (N, 1)."""
    places, period = torch.arange(length, device=shifts.device) + shifts, max(1, 2 * length - 2)
    return torch.minimum(places % period, -places % period)


def _move(pictures: torch.Tensor, shifts: np.ndarray, mirrored: np.ndarray) -> torch.Tensor:
    """Shift, reflect at the border and flip in two gathers, with no padded copy."""
    count, height, width, channels = pictures.shape
    # A mirror image is what the reflection shows one width further on.
    moves = np.column_stack([height * np.arange(count), shifts[:, 0], shifts[:, 1] + (width - 1) * mirrored])
    first_row, down, right = _beside(pictures, moves).split(1, dim=1)
    lines = pictures.reshape(count * height, -1).index_select(
        0, (first_row + _reflected(down, height)).ravel()
    )
    values = channels * _reflected(right, width)[:, :, None] + torch.arange(channels, device=pictures.device)
    index = values.view(count, 1, -1).expand(-1, height, -1)
    return lines.view(count, height, -1).gather(2, index).view(pictures.shape)


def _resized_crop(images: torch.Tensor, min_area: float, draws: np.ndarray) -> torch.Tensor:
    area = min_area + (1 - min_area) * draws[:, 0]
    stretch = MAX_STRETCH ** (2 * draws[:, 1] - 1)
    stretch = stretch.clip(area, 1 / area)  # so that the crop lies inside the picture
    sides = np.sqrt(np.stack([area * stretch, area / stretch], axis=1))
    matrices = np.zeros((len(draws), 2, 3))
    matrices[:, [0, 1], [0, 1]] = sides
    matrices[:, :, 2] = (1 - sides) * (2 * draws[:, 2:] - 1)
    grid = functional.affine_grid(_beside(images, matrices), list(images.shape), align_corners=False)
    crops = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return crops.contiguous(memory_format=torch.channels_last)


def _jitter(images: torch.Tensor, changes: np.ndarray) -> None:
    """Normalised pictures span about four units, with the mean colour at zero."""
    brightness, contrast = _beside(images, changes).T[:, :, None, None, None]
    images.mul_(1 + contrast).add_(2 * brightness)


def _boxes(images: torch.Tensor, starts: np.ndarray, ends: np.ndarray) -> torch.Tensor:
    """Like `images`: 1 inside each picture's box and 0 outside. Corners are (N, 2), row then column."""
    count, channels, height, width = images.shape
    rows, columns = (
        (starts[:, axis, None] <= places) & (places < ends[:, axis, None])
        for axis, places in enumerate((np.arange(height), np.arange(width).repeat(channels)))
    )
    mask = _beside(images, rows)[:, :, None] * _beside(images, columns)[:, None, :]
    return mask.view(count, height, width, channels).permute(0, 3, 1, 2)
