"""`quick` for longer, on a wider network, with six views at test time."""

from dataclasses import replace
from typing import Any, Self

from resnetkit.data import Dataset
from resnetkit.recipes.model_choice import ModelChoice
from resnetkit.recipes.quick import Quick


class Accurate(Quick):
    int16 = False

    @classmethod
    def model_options(cls, dataset: Dataset) -> dict[str, Any]:
        return {"widths": (64, 160, 256)}

    @classmethod
    def for_muon(cls, dataset: Dataset, model: ModelChoice) -> Self:
        quick = super().for_muon(dataset, model)
        return replace(
            quick,
            epochs=round(quick.epochs * 2.4),
            batch_size=quick.batch_size * 2,
            lr=0.1,
            image_scales=quick.image_scales[:1] + (1.0,) * 5 if len(quick.image_scales) > 1 else (1.0,),
            augmentation=replace(quick.augmentation, translate=round(min(quick.size) / 16)),
            view_shift=1,
        )
