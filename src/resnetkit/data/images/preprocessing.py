"""The one definition of how a picture becomes a network's input. It is stored in the model file."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from PIL import Image

from resnetkit.data.images.bands import MAX_BANDS, PixelFormat
from resnetkit.data.images.decoding import decode, decode_levels, decode_with_size
from resnetkit.data.images.profiles import in_srgb
from resnetkit.data.images.ranges import ORDINARY, Range
from resnetkit.support.errors import UserError, unknown

if TYPE_CHECKING:
    import torch

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
MAX_SIDE = 4096
USUAL_DETAIL = 512
SMALL_AREA = 64 * 64
PHOTO_SIDE = 224
LEAST_PHOTO_SIDE = 128
STRIDE = 32


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size` (height, width), scale to 0..1, subtract `mean` and divide by `std`.

    `stretch` keeps the whole picture. `crop` scales it to cover `size / crop_fraction` and keeps the centre,
    as ImageNet models expect. `mean_image`, flat in HWC order, takes the place of `mean` if it is given.
    `value_range` is black and white in pictures of more than 8 bits, which otherwise get a fixed rule.
    There is a channel for each `mean`. Levels run from 0 to 255, as bytes, or if `deep` as unrounded float32.
    """

    size: tuple[int, int]
    fit: Literal["stretch", "crop"] = "stretch"
    crop_fraction: float = 1.0
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    crop_rounding: Literal["nearest", "down"] = "nearest"  # of an odd margin: torchvision, Transformers
    mean_image: tuple[float, ...] | None = field(default=None, repr=False)
    value_range: Range | None = None
    deep: bool = False

    def __post_init__(self) -> None:
        for name in ("size", "mean", "std", "mean_image", "value_range"):  # JSON gives lists
            if getattr(self, name) is not None:
                object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.size) != 2 or not all(1 <= side <= MAX_SIDE for side in self.size):
            raise UserError(
                f"The picture size is a height and a width from 1 to {MAX_SIDE}, not {self.size}."
            )
        if not 1 <= len(self.mean) == len(self.std) <= MAX_BANDS or min(self.std) <= 0:
            raise UserError("mean and std have one number for each channel, and std is above zero.")
        if self.mean_image is not None and len(self.mean_image) != math.prod(self.shape):
            raise UserError("mean_image does not fit the picture size.")
        if self.value_range and not -math.inf < self.value_range[0] < self.value_range[-1] < math.inf:
            raise UserError(
                f"value_range is the value of black and a higher one of white, not {self.value_range}."
            )
        if not 0 < self.crop_fraction <= 1:
            raise UserError(f"crop_fraction is above 0 and at most 1, not {self.crop_fraction}.")
        if self.fit not in ("stretch", "crop"):
            raise unknown("fit", self.fit, ("stretch", "crop"))
        if self.interpolation not in FILTERS:
            raise unknown("interpolation", self.interpolation, FILTERS)

    @property
    def channels(self) -> int:
        return len(self.mean)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the result of `load`."""
        return *self.size, self.channels

    @property
    def pixel_format(self) -> PixelFormat:
        return PixelFormat(self.channels, self.deep, self.value_range)

    def with_format(self, wanted: PixelFormat) -> Preprocessing:
        """For other channels, each gets the average of the present `mean` and `std`."""
        if wanted.channels != self.channels:
            mean, std = ((round(fmean(values), 4),) * wanted.channels for values in (self.mean, self.std))
            return replace(self, mean=mean, std=std, mean_image=None).with_format(wanted)
        return replace(self, deep=wanted.deep, value_range=wanted.value_range)

    @property
    def geometry(self) -> tuple[object, ...]:
        """All that the result of `load` depends on."""
        return (
            self.size,
            self.fit,
            self.crop_fraction,
            self.crop_rounding,
            self.interpolation,
            *self.pixel_format,
        )

    @property
    def detail(self) -> int:
        """The shorter side that a large picture keeps when it is decoded at reduced size."""
        # A published model gives its published answers only from the full picture. With few pixels, one
        # level in some of them can change a label, which would then differ from the exported model's.
        if self.fit == "crop" or is_small(self.size):
            return MAX_SIDE
        return max(USUAL_DETAIL, 2 * min(self.size))

    @property
    def own_range(self) -> Range | None:
        """`value_range`, unless that is only another way to write ordinary photos."""
        return None if self.value_range in ORDINARY and not self.deep else self.value_range

    @property
    def cover(self) -> tuple[int, int]:
        """The height and width that a picture is scaled to cover before it is cropped."""
        return int(self.size[0] / self.crop_fraction), int(self.size[1] / self.crop_fraction)

    def load(self, source: Any) -> np.ndarray:
        """Decode and resize anything that `decode` takes: HWC."""
        if self.pixel_format.is_plain:
            return self.resize(in_srgb(decode_with_size(source, self.detail, self.value_range)[0]))
        return self.resize(decode_levels(source, self.pixel_format))

    def decode(self, source: Any) -> Image.Image:
        """The picture to look at, in this range: 8-bit RGB."""
        return decode(source, self.detail, self.value_range)

    def resize(self, picture: Image.Image | np.ndarray) -> np.ndarray:
        """An RGB image, or levels in HWC with this format, at the network's size: HWC."""
        if isinstance(picture, Image.Image):
            return np.atleast_3d(self._resized(picture.convert("L") if self.channels == 1 else picture))
        if self.keeps(picture.shape):
            return np.ascontiguousarray(picture)
        return np.dstack([self._resized(Image.fromarray(band)) for band in np.moveaxis(picture, 2, 0)]).clip(
            0, 255
        )

    def keeps(self, shape: tuple[int, ...]) -> bool:
        """Whether `resize` leaves levels of this shape as they are."""
        return shape == self.shape and (self.fit == "stretch" or self.crop_fraction == 1)

    def _resized(self, image: Image.Image) -> np.ndarray:
        size, resample = self.size[::-1], FILTERS[self.interpolation]
        if self.fit == "stretch":
            return np.array(image.resize(size, resample))
        columns, rows, left, top = self._scaled(*image.size)
        if columns * rows > 16 * math.prod(size):  # the same to within one level, without making the rest
            return np.array(image.resize(size, resample, self.box(*image.size)))
        return np.array(
            image.resize((columns, rows), resample).crop((left, top, left + size[0], top + size[1]))
        )

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """Left, top, right and bottom of the part of a picture that the network sees."""
        if self.fit == "stretch":
            return 0, 0, width, height
        columns, rows, left, top = self._scaled(width, height)
        bottom, right = top + self.size[0], left + self.size[1]
        return left * width / columns, top * height / rows, right * width / columns, bottom * height / rows

    def _scaled(self, width: int, height: int) -> tuple[int, int, int, int]:
        """A picture's width and height before the crop, and the crop's left and top."""
        rows, columns = self.cover
        if rows * width >= columns * height:
            columns = rows * width // height
        else:
            rows = columns * height // width
        whole = round if self.crop_rounding == "nearest" else math.floor
        return columns, rows, whole((columns - self.size[1]) / 2), whole((rows - self.size[0]) / 2)

    def normalise(self, pictures: np.ndarray | torch.Tensor) -> torch.Tensor:
        """Levels in NHWC to float32 NCHW, laid out channels-last."""
        import torch

        from resnetkit.data.loading.transfer import send

        if isinstance(pictures, np.ndarray):
            pictures = torch.from_numpy(np.require(pictures, requirements=["C", "W"]))
        scale, shift = (send(values, pictures.device) for values in self._affine)
        return pictures.to(torch.float32, copy=True).mul_(scale).add_(shift).permute(0, 3, 1, 2)

    @cached_property
    def _affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Scale and shift for a whole row of pixels: broadcasting over a few channels would not vectorise."""
        std = np.tile(self.std, (self.size[1], 1))
        mean = self.mean if self.mean_image is None else np.reshape(self.mean_image, self.shape)
        return (1 / (255 * std)).astype(np.float32), (-(mean / std)).astype(np.float32)


def is_small(size: tuple[int, int]) -> bool:
    """Whether pictures of this size are trained on as they are, from scratch."""
    return math.prod(size) <= SMALL_AREA


def whole_picture(size: tuple[int, int]) -> Preprocessing:
    """Whole pictures of about the shape of `size`, in whole strides, on about as many pixels as ImageNet's.

    Smaller ones are enlarged only to twice their sides, past which a network finds nothing new.
    """
    side = min(max(2 * math.sqrt(math.prod(size)), LEAST_PHOTO_SIDE), PHOTO_SIDE)
    stretch = math.sqrt(min(max(size[0] / size[1], 1 / 12), 12))
    height, width = (max(1, round(length / STRIDE)) * STRIDE for length in (side * stretch, side / stretch))
    return Preprocessing((height, width), interpolation="bicubic")


def suggest(size: tuple[int, int]) -> Preprocessing:
    """The preprocessing for data whose typical picture has this height and width."""
    return Preprocessing(size) if is_small(size) else whole_picture(size)
