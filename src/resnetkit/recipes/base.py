"""What every recipe has: its settings, and the steps that train a network from its first weights."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from resnetkit.data import Augmentation, Batches, Dataset, Order, Preprocessing, Split
from resnetkit.data.images.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from resnetkit.inference import Classifier, Evaluation, Views
from resnetkit.inference.evaluation.scores import score_split
from resnetkit.models import QuickNet, architecture, build
from resnetkit.recipes.model_choice import ModelChoice, has_weights
from resnetkit.recipes.whitening import WHITENING_PIXELS, fit_whitening
from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.validation import validated
from resnetkit.tasks import Task
from resnetkit.training.dry_run import dry_run, make_channels_last
from resnetkit.training.loop import Trainer
from resnetkit.training.optimisation import Count, Optimisation, Positive, Share
from resnetkit.training.runtime import Runtime
from resnetkit.training.trimming import trimmed

Side = Annotated[int, Field(ge=1, le=4096)]
Size = Annotated[tuple[Side, Side], BeforeValidator(lambda s: (s, s) if isinstance(s, int) else s)]
HeldOut = list[tuple[Split, Evaluation]]  # Answers for pictures by a model that has not seen them.

WATCHED_IMAGES = 1000  # So many validation pictures are scored after an epoch.
MULTI_LABEL_AREA = 0.7  # A smaller crop often loses one of a picture's subjects, and keeps its label.
FIXED_STATISTICS = {"half": ((0.5,) * 3, (0.5,) * 3), "imagenet": (IMAGENET_MEAN, IMAGENET_STD)}


@dataclass(frozen=True, kw_only=True)
class Recipe(Optimisation):
    """An optimisation, with what is done to the pictures before it and to the model after it.

    A subclass names its default model and gives its `defaults`. A run calls the methods in their order here.
    """

    default_model: ClassVar[str]
    model_settings: ClassVar[tuple[str, ...] | None] = None  # The model options that it takes, if not all.
    published: ClassVar[bool] = False  # It keeps float32, every picture and its own flips, whatever the data.
    int16: ClassVar[bool] = False  # It trains in int16 where that is faster.

    size: Size  # Height and width. One number stands for both.
    normalise: Literal["channels", "pixels", "half", "imagenet"] = "channels"
    whitening_epsilon: Positive = 5e-4  # For a network with a whitening layer.
    augmentation: Augmentation = field(default_factory=Augmentation)
    balance: Share = 0.0  # 0 draws each picture once an epoch, and 1 draws each class equally often.
    drop_last: bool = True  # Whether an epoch leaves out the pictures that do not fill a batch.

    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.15  # To validate on, if the data has no such split.
    holdout_limit: Annotated[int, Field(ge=1)] = 5000
    bursts: bool = False  # Whether near-twins are held out together, and a small class gets its share.
    calibrate: bool = True
    mirror_view: bool = False  # At test time, if training mirrors too.
    view_shift: Count = 0  # Two more views are moved by so many pixels.

    @classmethod
    def check_model(cls, name: str) -> None:
        """Refuse a model that the recipe cannot start from. This comes before the data is read."""
        if has_weights(name):
            raise UserError(
                "This recipe starts from random weights, so --model takes a name such as resnet20.\n"
                f"To start from the weights of {name}, use --recipe finetune."
            )

    @classmethod
    def model_options(cls, dataset: Dataset) -> dict[str, Any]:
        """How the recipe changes its default model."""
        return {}

    @classmethod
    def choose_model(
        cls, name: str, changes: Mapping[str, Any], dataset: Dataset, progress: Progress
    ) -> ModelChoice:
        """The model `name` for this data, with the user's `changes` to its architecture."""
        options = cls.model_options(dataset) if name == cls.default_model else {}
        if dataset.small and architecture(name).image_size > 32:
            options.setdefault("stem", "small")
        return ModelChoice(name, architecture(name, **{**options, **changes}))

    @classmethod
    def defaults(cls, dataset: Dataset, model: ModelChoice) -> Self:
        """The recipe's settings for this data and model."""
        raise NotImplementedError

    def for_task(self, task: str) -> Self:
        """These defaults, without the crops that would change a picture's target."""
        if task == "regression":  # Whatever is counted or measured must stay in the picture, and only once.
            whole = replace(self.augmentation, translate=0, cutout=0, min_area=1.0)
            return replace(self, augmentation=whole, view_shift=0)
        if task == "multi-label":
            least = max(self.augmentation.min_area, MULTI_LABEL_AREA)
            return replace(self, augmentation=replace(self.augmentation, min_area=least))
        return self

    def changed(self, **changes: Any) -> Self:
        """These settings under the user's own, which are checked."""
        usual = self.with_optimiser(changes.get("optimiser", self.optimiser))
        return validated(type(self), asdict(usual) | changes)

    def unused(self) -> dict[str, str]:
        needs = super().unused()
        if self.augmentation.flip == "none":
            needs["mirror_view"] = "--flip"
        if not self.holdout:
            needs["holdout_limit"] = "holdout above 0"
        return needs

    def hold_out(self, dataset: Dataset, progress: Progress) -> Dataset:
        return dataset.with_validation(self.holdout, self.holdout_limit, progress, self.bursts)

    def start(
        self, model: ModelChoice, dataset: Dataset, task: Task, runtime: Runtime, progress: Progress
    ) -> Classifier:
        """The classifier before any training, on its device."""
        network = model.module if model.architecture is None else build(model.architecture)
        assert network is not None
        preprocessing = self.preprocessing(dataset, progress)
        example = blank(preprocessing, runtime.device)
        dry_run(network.to(runtime.device), example, len(dataset.classes), self, runtime)
        if isinstance(network, QuickNet):
            sample = dataset.train.sample(max(WHITENING_PIXELS // math.prod(self.size), 1))
            images = preprocessing.normalise(sample.pictures(preprocessing)[:])
            images = images.to(runtime.device) if runtime.device.type == "cuda" else images  # MPS: no float64
            fit_whitening(network.whiten, images, self.whitening_epsilon)
        return Classifier(network, model.architecture, dataset.classes, preprocessing, self.views, task=task)

    def fit(
        self, classifier: Classifier, dataset: Dataset, trainer: Trainer, save: Callable[[Classifier], None]
    ) -> HeldOut:
        """Train the classifier in place. A recipe that has a usable model early may `save` it."""
        network, example = classifier.network, blank(classifier.preprocessing, trainer.runtime.device)
        batches = self.batches(classifier, dataset.train, trainer)
        validate = None
        if validation := dataset.splits.get("validation"):
            validate = partial(validation_scores, classifier, validation.sample(WATCHED_IMAGES))
        with trimmed(network, example, self) if classifier.architecture else nullcontext():
            fast = trainer.runtime.fast(network, self.pixels(dataset), trainer.progress)
            trainer.fit(fast, batches, self, validate=validate)
        return []

    @property
    def views(self) -> Views:
        return Views(self.mirror_view and self.augmentation.flip != "none", self.view_shift)

    def pixels(self, dataset: Dataset) -> float:
        """How many pixels training will see."""
        return len(dataset.train) * math.prod(self.size) * self.epochs

    def preprocessing(self, dataset: Dataset, progress: Progress) -> Preprocessing:
        sized = replace(dataset.preprocessing, size=self.size)
        train = replace(dataset, preprocessing=sized).train
        pictures = train.pictures(sized, progress)
        mean, std = FIXED_STATISTICS.get(self.normalise) or train.statistics()
        preprocessing = replace(sized, mean=mean, std=std).with_format(sized.pixel_format)
        if self.normalise != "pixels":
            return preprocessing
        total = sum(pictures[start : start + 256].sum(0, np.float64) for start in range(0, len(train), 256))
        mean_image = np.round(total / (255 * len(train)), 5)
        return replace(preprocessing, mean_image=tuple(mean_image.ravel().tolist()))

    def batches(self, classifier: Classifier, train: Split, trainer: Trainer) -> Batches:
        """This process's share of the training batches, in the fastest layout that the network takes."""
        preprocessing, device = classifier.preprocessing, trainer.runtime.device
        order = Order(
            classifier.task.targets(train.labels),
            self.batch_size,
            trainer.seed,
            drop_last=self.drop_last,
            balance=self.balance,
            rank=trainer.processes.rank,
            world_size=trainer.processes.size,
        )
        kind = Batches if make_channels_last(classifier.network, blank(preprocessing, device)) else Contiguous
        pictures = train.pictures(preprocessing, trainer.progress)
        return kind(pictures, order, preprocessing, self.augmentation, device)


class Contiguous(Batches):
    """The same batches in PyTorch's usual layout."""

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        return ((inputs.contiguous(), targets) for inputs, targets in super().epoch(epoch, start))


def blank(preprocessing: Preprocessing, device: torch.device) -> Tensor:
    """A batch of one empty input."""
    return torch.zeros(1, len(preprocessing.mean), *preprocessing.size, device=device)


def outputs_and_targets(
    classifier: Classifier, split: Split, progress: Progress = SILENT
) -> tuple[Tensor, Tensor]:
    outputs = torch.cat([batch.logits for batch in score_split(classifier, split, "Validating", progress)])
    return outputs, torch.tensor(classifier.task.targets(split.labels))


def validation_scores(classifier: Classifier, split: Split) -> dict[str, float]:
    """Scores for the curves. They decide nothing: the last weights are kept."""
    task, (outputs, targets) = classifier.task, outputs_and_targets(classifier, split)
    loss = task.loss()(outputs, targets).item()
    return {f"validation_{task.metric}": task.measure(outputs, targets), "validation_loss": loss}
