"""A map whose last steps are put off, so that the next kernel can do them as it reads."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from resnetkit.kernels.activations import IDENTITY, Activation
from resnetkit.kernels.functions import Compute
from resnetkit.kernels.processor import LANES


@dataclass(slots=True)
class Pending:
    """The map `activation(raw * scale + shift + residual)`, not yet computed.

    Its tensors are channels-last, with `channels` padded to whole vectors. Only ReLU follows a residual.
    """

    raw: Tensor
    channels: int
    coefficients: Tensor | None = None
    residual: Tensor | None = None
    activation: Activation = IDENTITY
    tensor: Tensor | None = None  # once computed

    @property
    def shape(self) -> tuple[int, int, int, int]:
        images, _, height, width = self.raw.shape
        return images, self.channels, height, width

    @property
    def plain(self) -> bool:
        return self.coefficients is None and self.residual is None and not self.activation.curve

    @property
    def parts(self) -> tuple[Tensor, Tensor | None, Tensor | None, Activation]:
        return self.raw, self.coefficients, self.residual, self.activation

    def remember(self, computed: Tensor) -> None:
        self.tensor = computed if computed.shape[1] == self.channels else computed[:, : self.channels]


def tensor(value: Any) -> Any:
    """A pending map as a tensor, the same one each time. Anything else stays as it is."""
    if not isinstance(value, Pending):
        return value
    if value.tensor is None:
        value.remember(value.raw if value.plain else Compute.apply(*value.parts))
    return value.tensor


def usable(value: Any) -> Pending | Tensor | None:
    """The value if the kernels can read it: still pending, or else a tensor."""
    if isinstance(value, Pending) and value.tensor is None:
        return value
    x = tensor(value)
    return x if readable(x) and x.dim() == 4 and x.numel() else None


def laid_out(x: Pending | Tensor) -> Pending:
    if isinstance(x, Pending):
        return x
    channels = x.shape[1]
    if channels % LANES:
        x = functional.pad(x.permute(0, 2, 3, 1), (0, -channels % LANES)).permute(0, 3, 1, 2)
    return Pending(x.contiguous(memory_format=torch.channels_last), channels)


def pending(value: Any) -> Pending | None:
    return None if (x := usable(value)) is None else laid_out(x)


def readable(x: Any) -> bool:
    return (
        type(x) in (Tensor, nn.Parameter)
        and x.dtype is torch.float32
        and x.is_cpu
        and x.layout is torch.strided
    )
