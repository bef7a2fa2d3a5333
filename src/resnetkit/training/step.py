"""One step of training: forward, loss, backward, update."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.training.devices import Precision, autocast
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.optimisers import Optimiser


def shrink(images: Tensor, scale: float) -> Tensor:
    """`images` with each side scaled to the nearest multiple of 4, which halves twice without a rest."""
    if scale == 1:
        return images
    size = [min(side, max(4 * round(side * scale / 4), 8)) for side in images.shape[2:]]
    return F.interpolate(images, size, mode="bilinear")


class Stepper:
    """Takes steps, and keeps their score on the device, so that a step never waits for it."""

    def __init__(self, module: nn.Module, settings: Optimisation, precision: Precision) -> None:
        self.device = next(module.parameters()).device
        self.module, self.settings, self.precision = module, settings, precision
        self.optimiser: Any = Optimiser(module, settings)
        self.optimiser.zero_grad()
        # Small gradients vanish in float16 unless the loss is scaled up.
        self.scaler = torch.amp.GradScaler(self.device.type) if precision == "float16" else None
        self._scores: list[tuple[Tensor, Tensor, Tensor]] = []

    def step(self, inputs: Tensor, labels: Tensor, lr_scale: float, image_scale: float) -> None:
        inputs, labels = (tensor.to(self.device, non_blocking=True) for tensor in (inputs, labels))
        inputs = shrink(inputs, image_scale)
        with autocast(self.device, self.precision):
            logits = self.module(inputs)
        loss = F.cross_entropy(logits.float(), labels, label_smoothing=self.settings.label_smoothing)
        if self.scaler is None:
            loss.backward()
            self.optimiser.step(lr_scale)
        else:
            self.scaler.scale(loss).backward()
            self.scaler.unscale_(self.optimiser)
            self.scaler.step(self.optimiser, lr_scale)
            self.scaler.update()
        self._scores.append((loss.detach(), logits.detach().argmax(1), labels))

    def take_score(self) -> tuple[float, int, int]:
        """The summed loss, the right answers and the images since the last call. Waits for the device."""
        scores, self._scores = self._scores, []
        loss = sum(loss.item() * len(labels) for loss, _, labels in scores)
        right = sum(int((answers == labels).sum()) for _, answers, labels in scores)
        return loss, right, sum(len(labels) for _, _, labels in scores)

    def scaler_state(self) -> dict[str, Any]:
        return self.scaler.state_dict() if self.scaler else {}

    def restore(self, optimiser: Mapping[str, Tensor], scaler: dict[str, Any]) -> None:
        for name, tensor in self.optimiser.state().items():
            tensor.copy_(optimiser[name])
        if self.scaler and scaler:
            self.scaler.load_state_dict(scaler)
