"""The settings that the loop reads, and how the rate and the image size change over a run."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Momentum = Annotated[float, Field(ge=0, lt=1)]
Scales = Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1)]
Count = Annotated[int, Field(ge=0)]

# A rate that suits one optimiser is a hundred times off for another.
USUAL: dict[str, dict[str, Any]] = {
    "sgd": {"lr": 0.05, "momentum": 0.9},
    "adamw": {"lr": 0.002, "momentum": 0.9},
    "muon": {"lr": 0.12, "momentum": 0.6, "nesterov": True, "rest_lr": 0.012},
}


@dataclass(frozen=True, kw_only=True)
class Optimisation:
    """How weights are fitted. Rates are for the mean loss of a batch; a share is of all steps."""

    epochs: Positive
    batch_size: Annotated[int, Field(ge=2)]  # It is shared among the processes.

    optimiser: Literal["sgd", "adamw", "muon"] = "sgd"
    lr: Positive
    momentum: Momentum = 0.9  # This is AdamW's first beta too.
    nesterov: bool = False
    weight_decay: NotNegative = 0.0
    decay_vectors: bool = True  # Whether biases and batch-norm scales decay too.
    norm_bias_lr_scale: NotNegative = 1.0  # It multiplies the rate of batch norm's biases.
    norm_weight_lr_scale: NotNegative = 1.0  # It multiplies the rate of batch norm's scales.

    # Muon takes only the filters, at `lr` and `momentum`. Another optimiser takes the rest.
    muon_iterations: Annotated[int, Field(ge=1)] = 3
    rest_optimiser: Literal["sgd", "adamw"] = "adamw"
    rest_lr: Positive = 0.001
    rest_momentum: Momentum = 0.85

    schedule: Literal["constant", "steps", "linear", "cosine"] = "constant"
    drops: tuple[Share, ...] = (0.5, 0.75)  # Here "steps" divides the rate by 10.
    final_lr_scale: Share = 0.0  # Here "linear" and "cosine" end.
    warmup: Share = 0.0
    warmup_lr_scale: Share = 0.1  # Here the warm-up starts.
    warmup_shape: Literal["ramp", "flat"] = "ramp"

    label_smoothing: Share = 0.0
    image_scales: Scales = (1.0,)  # Each multiplies the images' sides for an equal share.
    refit_images: Count = 0  # So many fit batch norm's statistics to the final weights.
    log_every: Count = 0  # Steps between records within an epoch. Its end is recorded anyway.
    print_loss: bool = False  # Whether those records are printed too.

    def with_optimiser(self, name: Any) -> Self:
        """These settings for another optimiser, at its usual rate and momentum."""
        return self if name == self.optimiser else replace(self, optimiser=name, **USUAL[name])

    def steps(self, steps_per_epoch: int) -> int:
        return max(1, round(self.epochs * steps_per_epoch))

    def lr_scale(self, step: int, steps: int) -> float:
        """What multiplies every rate at `step`, counted from 0."""
        warmup_steps = min(math.ceil(round(self.warmup * steps, 6)), steps - 1)
        if step < warmup_steps:
            risen = step / warmup_steps if self.warmup_shape == "ramp" else 0.0
            return self.warmup_lr_scale + (1 - self.warmup_lr_scale) * risen
        if self.schedule == "constant":
            return 1.0
        if self.schedule == "steps":
            return 0.1 ** sum(step >= drop * steps for drop in self.drops)
        done = (step - warmup_steps) / (steps - warmup_steps)
        left = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
        return self.final_lr_scale + (1 - self.final_lr_scale) * left

    def image_scale(self, step: int, steps: int) -> float:
        """What multiplies the sides of the images at `step`."""
        return self.image_scales[step * len(self.image_scales) // steps]

    def pixel_scale(self, start: int, end: int, steps: int) -> float:
        """The mean area of the images from step `start` to `end`, as a share of their full area."""
        size = steps / len(self.image_scales)
        spans = (min(end, size * (n + 1)) - max(start, size * n) for n in range(len(self.image_scales)))
        areas = (max(span, 0) * scale**2 for span, scale in zip(spans, self.image_scales, strict=True))
        return sum(areas) / max(end - start, 1)

    def unused(self) -> dict[str, str]:
        """The fields that have no effect beside the others, each with the setting that it needs."""
        needs = {
            "optimiser = muon": (
                self.optimiser == "muon",
                ("muon_iterations", "rest_optimiser", "rest_lr", "rest_momentum"),
            ),
            "optimiser = sgd or muon, with momentum": (
                self.optimiser != "adamw" and self.momentum > 0,
                ("nesterov",),
            ),
            "weight_decay above 0": (self.weight_decay > 0, ("decay_vectors",)),
            "schedule = steps": (self.schedule == "steps", ("drops",)),
            "schedule = linear or cosine": (self.schedule in ("linear", "cosine"), ("final_lr_scale",)),
            "warmup above 0": (self.warmup > 0, ("warmup_lr_scale", "warmup_shape")),
            "log_every above 0": (self.log_every > 0, ("print_loss",)),
        }
        return {field: need for need, (met, fields) in needs.items() if not met for field in fields}
