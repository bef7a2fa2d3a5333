"""One step of training: forward, loss, backward, update."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.data.loading.transfer import send
from resnetkit.gpu.graphs import Replayed
from resnetkit.support.errors import UserError
from resnetkit.training.devices import Precision, autocast
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.optimisers import Optimiser, Rate

Loss = Callable[[Tensor, Tensor], Tensor]  # From outputs and targets to the mean loss of the batch.
BatchMetrics = Callable[[Tensor, Tensor], dict[str, Tensor]]


def shrink(images: Tensor, scale: float) -> Tensor:
    """`images` with each side scaled to the nearest multiple of 4, which halves twice without a rest."""
    if scale == 1:
        return images
    size = [min(side, max(4 * round(side * scale / 4), 8)) for side in images.shape[2:]]
    if not images.is_cuda:
        return F.interpolate(images, size, mode="bilinear")
    # The same values. On CUDA, `interpolate` gives a pixel of all the images to one thread.
    grid = _whole_grid(*size, images.device).expand(len(images), -1, -1, -1)
    smaller = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return smaller.contiguous(memory_format=torch.channels_last)


@cache
def _whole_grid(height: int, width: int, device: torch.device) -> Tensor:
    return F.affine_grid(torch.eye(2, 3)[None], [1, 1, height, width], align_corners=False).to(device)


class Stepper:
    """Takes steps, and keeps their scores on the device, so that a step never waits for it."""

    def __init__(
        self,
        module: nn.Module,
        settings: Optimisation,
        loss: Loss,
        metrics: BatchMetrics,
        precision: Precision,
        replay: bool = False,
    ) -> None:
        self.device = next(module.parameters()).device
        self.module, self.metrics, self.precision = module, metrics, precision
        self.loss = loss.to(self.device) if isinstance(loss, nn.Module) else loss
        self.optimiser: Any = Optimiser(module, settings)
        self.optimiser.zero_grad()
        # Small gradients vanish in float16 unless the loss is scaled up.
        self.scaler = torch.amp.GradScaler(self.device.type) if precision == "float16" else None
        self.replayed = Replayed(self.device) if replay else None
        self.names: list[str] = []  # Of the scores, with the loss first.
        self._scores: list[tuple[Tensor, int]] = []

    def step(self, inputs: Tensor, targets: Tensor, lr_scale: float, image_scale: float) -> None:
        inputs, targets = shrink(send(inputs, self.device), image_scale), send(targets, self.device)
        if self.replayed is None:
            score = self._learn(inputs, targets, lr_scale)
        else:  # A plain number would be recorded for good.
            score = self.replayed(self._learn, inputs, targets, torch.full((), lr_scale, device=self.device))
        self._scores.append((score, len(targets)))

    def _learn(self, inputs: Tensor, targets: Tensor, lr_scale: Rate) -> Tensor:
        """Update the weights. Returns the batch's mean scores."""
        with autocast(self.device, self.precision):
            outputs = self.module(inputs).float()
        loss = self.loss(outputs, targets)
        if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
            raise UserError("The loss must be one number that has a gradient: the mean over the batch.")
        if self.scaler is None:
            loss.backward()
            self.optimiser.step(lr_scale)
        else:
            self.scaler.scale(loss).backward()
            self.scaler.unscale_(self.optimiser)
            self.scaler.step(self.optimiser, lr_scale)
            self.scaler.update()
        scores = {"loss": loss.detach(), **self.metrics(outputs.detach(), targets)}
        self.names = list(scores)
        return torch.stack(list(scores.values()))

    def take_sums(self) -> list[float]:
        """Each score summed over the images since the last call, then their number. Waits for the device."""
        (scores, sizes), self._scores = zip(*self._scores, strict=True), []
        return [*(math.sumprod(means, sizes) for means in torch.stack(scores).T.tolist()), sum(sizes)]

    def scaler_state(self) -> dict[str, Any]:
        return self.scaler.state_dict() if self.scaler else {}

    def restore(self, optimiser: Mapping[str, Tensor], scaler: dict[str, Any]) -> None:
        for name, tensor in self.optimiser.state().items():
            tensor.copy_(optimiser[name])
        if self.scaler and scaler:
            self.scaler.load_state_dict(scaler)
