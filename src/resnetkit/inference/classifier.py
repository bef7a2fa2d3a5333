"""A network with all that it takes to use it, kept in one file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from resnetkit.data import Dataset, Preprocessing
from resnetkit.inference import model_file
from resnetkit.inference.prediction.confidence import (
    DEFAULT_THRESHOLDS,
    Calibration,
    Postprocessor,
    Thresholds,
)
from resnetkit.inference.prediction.scoring import Scorer, device_of
from resnetkit.inference.prediction.streaming import Prediction, predictions, score_sources, sources_of
from resnetkit.inference.prediction.views import Views
from resnetkit.inference.weights import fit, network_with
from resnetkit.models import Architecture
from resnetkit.models.describing import Changed, described
from resnetkit.support.errors import UserError, first_line
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.validation import validated
from resnetkit.tasks import SingleLabel, Task, task_named

# Tensors beside the network's. A state dict's names have no slash.
_REFERENCES = "calibration/references"
_LIKENESSES = "calibration/likenesses"
_FINGERPRINTS = "fingerprints/"
COPIES = "copies"  # beside the splits' fingerprints: those of held-out copies of training pictures


@dataclass(frozen=True, eq=False)
class Classifier:
    """A network with its task, classes and preprocessing, as `load` gives it.

    It runs in float32, on the device that its network is on. Several threads may use it at once.
    """

    network: nn.Module = field(repr=False)
    architecture: Architecture | None  # None for a module of the user's own
    classes: tuple[str, ...]  # the names of its outputs: classes, labels or numbers
    preprocessing: Preprocessing
    views: Views = field(default_factory=Views)
    calibration: Calibration | None = field(default=None, repr=False)
    fingerprints: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)  # uint64, by split
    file: Path | None = field(default=None, repr=False)  # that it was read from
    stated_classes: bool = False  # by the user or the file of an import, so that even numbers are names
    task: Task = field(default_factory=SingleLabel)

    def __post_init__(self) -> None:
        if type(self.network).__module__.startswith("resnetkit.acceleration"):  # importing that takes a while
            object.__setattr__(self, "network", self.network.original)

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattribute__(self, name: str) -> Any:
            """A loaded classifier predicts with a snapshot, until someone asks for its network."""
            if name == "network" and "scorer" in vars(self):
                self.scorer.share_network()
            return super().__getattribute__(name)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.network, self.preprocessing, self.views)

    def postprocessor(self, thresholds: Thresholds = DEFAULT_THRESHOLDS) -> Postprocessor:
        return Postprocessor(self.task, self.calibration, thresholds)

    def labelling(self, dataset: Dataset, progress: Progress = SILENT) -> Dataset:
        """`dataset` with its labels counting these classes."""
        return dataset.with_classes(
            self.classes, progress, is_foreign=not ("train" in self.fingerprints or self.stated_classes)
        )

    def on(self, device: torch.device) -> Classifier:
        """This classifier if it is on `device`, or else a copy that is."""
        if device_of(self.network) == torch.empty(0, device=device).device:  # which has a number
            return self
        return replace(self, network=deepcopy(self.network).to(device))

    def predict(
        self,
        inputs: Any,
        *,
        top: int = 1,
        threshold: float | None = None,
        familiarity: float = DEFAULT_THRESHOLDS.familiarity,
    ) -> list[Prediction]:
        """An answer for each picture in `inputs`, in order.

        `inputs` is a file, a folder, bytes, a Pillow image, an array, a batch, or a list of any of these.
        A picture is unsure below `threshold` (its probability) or `familiarity`; 0 turns either test off.
        The default threshold is the model's own.
        """
        return list(self.stream(inputs, top, Thresholds(threshold, familiarity)))

    def stream(
        self,
        inputs: Any,
        top: int = 1,
        thresholds: Thresholds = DEFAULT_THRESHOLDS,
        progress: Progress = SILENT,
    ) -> Iterator[Prediction]:
        """`predict`, with each answer given as soon as it is known."""
        if top < 1:
            raise UserError(f"top must be at least 1, not {top}.")
        if top > 1 and not isinstance(self.task, SingleLabel):
            raise UserError(f"top would have no effect: this model answers for all its {self.task.nouns[1]}.")
        postprocessor, sources = self.postprocessor(thresholds), sources_of(inputs)
        with progress.task("Predicting", len(sources), "images") as advance:
            for batch in score_sources(self.scorer, sources, progress):
                advance(len(batch.paths))
                with progress.aside():
                    yield from predictions(batch, postprocessor, self.classes, top)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, whole or not at all. A network that it could not restore is refused."""
        try:
            architecture = self.architecture and described(self.network, self.architecture)
        except Changed as error:
            raise UserError(
                f"Cannot save {path}: {error}, so the file would load as another network.\n"
                "Save dataclasses.replace(classifier, architecture=None), "
                "and load that with resnetkit.load(path, model=your_module)."
            ) from error
        tensors = dict(self.network.state_dict())
        for split, fingerprints in self.fingerprints.items():
            tensors[_FINGERPRINTS + split] = torch.tensor(np.asarray(fingerprints, np.uint64).view(np.int64))
        if self.calibration:
            tensors |= {_REFERENCES: self.calibration.references, _LIKENESSES: self.calibration.likenesses}
        description = model_file.Description(
            architecture,
            type(self.network).__name__,
            tuple(self.classes),
            self.preprocessing,
            self.views,
            self.task,  # type: ignore[arg-type]
            self.stated_classes,
            self.postprocessor().least_probability,
        )
        model_file.write(Path(path), description, tensors)

    @classmethod
    def from_module(
        cls,
        module: nn.Module,
        classes: Sequence[str],
        *,
        size: int | tuple[int, int],
        task: str = "single-label",
        **preprocessing: Any,
    ) -> Classifier:
        """A module that was trained elsewhere, with a name for each of its outputs.

        It gets whole pictures at `size` with ImageNet's mean and deviation, unless keywords such as `mean`,
        `std` or `fit` say otherwise. It must return logits, or for "regression" the numbers themselves.
        """
        sides = (size, size) if isinstance(size, int) else size
        made = validated(Preprocessing, {"size": sides, **preprocessing})
        names, kind = tuple(map(str, classes)), task_named(task)
        classifier = cls(module, None, names, made, stated_classes=True, task=kind.for_outputs(len(names)))
        try:
            outputs = classifier.scorer.score(np.zeros((1, *made.shape), made.pixel_format.dtype)).logits
        except RuntimeError as error:
            cause = first_line(error)
            raise UserError(f"The module cannot take pictures of size {size}: {cause}") from error
        if outputs.shape[1] == 1 and kind is SingleLabel:
            raise UserError(
                'A module with one output needs one name, and task="multi-label" or "regression".'
            )
        if outputs.shape[1] != len(names):
            raise UserError(f"The module has {outputs.shape[1]} outputs, and {len(names)} names were given.")
        return classifier

    @classmethod
    def from_file(cls, path: Path, model: nn.Module | None = None) -> Classifier:
        """Read a model file. If `model` is given, the weights go into it."""
        said, tensors = model_file.read(path)
        fingerprints = {
            name.removeprefix(_FINGERPRINTS): tensors.pop(name).numpy().view(np.uint64)
            for name in list(tensors)
            if name.startswith(_FINGERPRINTS)
        }
        calibration = None
        if _REFERENCES in tensors:
            calibration = Calibration(tensors.pop(_REFERENCES), tensors.pop(_LIKENESSES), said.threshold)
        if model is not None:
            model.load_state_dict(fit(model, tensors, f"{path} does not fit this {type(model).__name__}"))
            try:
                said = replace(said, architecture=said.architecture and described(model, said.architecture))
            except Changed:
                said = replace(said, architecture=None)
        elif said.architecture is not None:
            model = network_with(said.architecture, tensors, str(path))
        else:
            raise UserError(
                f"{path} holds the weights of your own module ({said.module}), but not its code.\n"
                "Load it in Python: resnetkit.load(path, model=your_module)"
            )
        parts = (said.architecture, said.classes, said.preprocessing, said.views, calibration, fingerprints)
        return cls(model.eval(), *parts, path.absolute(), said.stated_classes, said.task)
