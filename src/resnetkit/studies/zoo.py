"""Plain and residual twins of the CIFAR family: making them, training them, and keeping them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
import xxhash
from pydantic import TypeAdapter, ValidationError

from resnetkit.acceleration import accelerate, worth_capturing
from resnetkit.data import Batches, Dataset, Order, Split
from resnetkit.inference import Classifier
from resnetkit.models import Architecture, Network, architecture, build
from resnetkit.studies.sample import Sample, sample, shrunk
from resnetkit.studies.settings import DepthSettings, TwinSettings
from resnetkit.support.errors import UserError
from resnetkit.support.files import patiently, write_text
from resnetkit.support.plain import to_json
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted
from resnetkit.training.callbacks import Callback
from resnetkit.training.checkpoints import Checkpoint
from resnetkit.training.loop import Trainer
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.state import Phase, Record
from resnetkit.training.stopping import SharedError

FORMAT = 1  # of the folder of finished runs
TEST_IMAGES = 1000


@dataclass(frozen=True)
class History:
    """One network's training. The curves have a point for each epoch; final errors are in evaluation mode."""

    name: str
    depth: int
    plain: bool
    seed: int
    parameters: int
    training_curve: list[tuple[float, float]]  # epoch, and the error on its batches
    test_curve: list[tuple[float, float]]
    training_error: float
    test_error: float


class Twin(NamedTuple):
    """A network of the CIFAR family. Its shortcuts have no weights, so twins have equal parameters."""

    depth: int
    plain: bool
    seed: int

    @property
    def name(self) -> str:
        return f"{'plain' if self.plain else 'resnet'}{self.depth}"

    def architecture(self, dataset: Dataset, **options: object) -> Architecture:
        options |= {"plain": self.plain, "num_classes": len(dataset.classes)}
        options["in_channels"] = dataset.preprocessing.channels
        return replace(architecture(f"resnet{self.depth}-cifar", **options), name=self.name)


def twins(settings: TwinSettings) -> list[Twin]:
    cases = product(settings.all_seeds, settings.depths, (True, False))
    return [Twin(depth, plain, seed) for seed, depth, plain in cases]


def seeded_network(design: Architecture, seed: int) -> Network:
    """Twins get the same starting weights from the same seed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return build(design)


def optimisation_for(settings: DepthSettings) -> Optimisation:
    """The paper's SGD, with one short cycle of the rate in place of its long steps."""
    return Optimisation(
        epochs=settings.epochs,
        batch_size=64,
        lr=0.05,
        nesterov=True,
        weight_decay=1e-4,
        schedule="cosine",
        warmup=0.2,
        refit_images=1024,
    )


@dataclass(frozen=True)
class _EachEpoch(Callback):
    call: Callable[[], None]

    def on_epoch(self, phase: Phase, record: Record) -> None:
        self.call()


class ModelZoo:
    """Trains the family's networks on one sample, and keeps them in a folder named for data and recipe.

    So a run that was finished is never repeated or replaced, and one that was stopped goes on.
    """

    def __init__(
        self, dataset: Dataset, settings: DepthSettings, out: Path, device: torch.device, progress: Progress
    ) -> None:
        digest = dataset.digest
        dataset = dataset.for_training(progress, keep_all=True)
        dataset = dataset if "test" in dataset.splits else dataset.with_validation()
        preprocessing = shrunk(dataset, settings.size)
        self.dataset, self.device, self.progress = dataset, device, progress
        self.training = sample(dataset.train, settings.images, preprocessing, progress)
        self.test = sample(_held_out(dataset, self.training), TEST_IMAGES, preprocessing, progress)
        self.optimisation = optimisation_for(settings)
        recipe = to_json([FORMAT, len(self.training.labels), preprocessing, self.optimisation])
        self.folder = out / "networks" / f"{digest[:8]}-{xxhash.xxh32_hexdigest(recipe.encode())}"

    def model_file(self, twin: Twin) -> Path:
        return self.folder / f"{twin.name}-seed{twin.seed}.safetensors"

    def histories(self, twins: list[Twin]) -> list[History]:
        """The record of each network's training. Those that the folder lacks are trained first."""
        records = {twin: self.model_file(twin).with_suffix(".json") for twin in twins}
        missing = [twin for twin in twins if not (records[twin].exists() and self.model_file(twin).exists())]
        if kept := len(twins) - len(missing):
            self.progress.note(f"Keeping {counted(kept, 'network')} from an earlier run, in {self.folder}.")
        work = round(self.optimisation.epochs) * sum(twin.depth for twin in missing)
        with self.progress.task("Training networks", work) as advance:
            for number, twin in enumerate(missing, start=1):
                advance(0, f"network {number} of {len(missing)}")
                self._train(twin, on_epoch=partial(advance, twin.depth))
        return [_read_history(path) for path in records.values()]

    def _train(self, twin: Twin, on_epoch: Callable[[], None]) -> None:
        design, model, seed = twin.architecture(self.dataset), self.model_file(twin), twin.seed
        network = seeded_network(design, seed).to(self.device)
        pixels = self.training.pictures[..., 0].size * self.optimisation.epochs
        fast = accelerate(network, self.progress, capture=worth_capturing(pixels, training=True))
        checkpoint = Checkpoint(model.with_suffix(".checkpoint"))
        trainer = Trainer(
            network,
            seed=seed,
            checkpoint=checkpoint,
            callbacks=[_EachEpoch(on_epoch)],
            progress=self.progress,
        )
        try:
            records = trainer.fit(
                fast,
                self._batches(seed),
                self.optimisation,
                validate=lambda: {"test_error": self.test.error(fast)},
                description=f"{design.name}, seed {seed}",
            )
        except SharedError as error:
            patiently(lambda: checkpoint.path.unlink(missing_ok=True))
            raise UserError(
                f"{twin.name} cannot be trained: its numbers overflow, as `resnet study gradients` shows.\n"
                "Leave its depth out of --depths. The networks that are finished are kept."
            ) from error
        history = History(
            name=twin.name,
            **twin._asdict(),
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            training_curve=[(record["epoch"], 1 - record["accuracy"]) for record in records],
            test_curve=[(r["epoch"], r["test_error"]) for r in records if "test_error" in r],
            training_error=self.training.error(fast),
            test_error=records[-1]["test_error"],
        )
        seen = {"train": self.training.fingerprints}
        Classifier(
            network, design, self.dataset.classes, self.training.preprocessing, fingerprints=seen
        ).save(model)
        write_text(model.with_suffix(".json"), to_json(history))
        patiently(lambda: checkpoint.path.unlink(missing_ok=True))

    def _batches(self, seed: int) -> Batches:
        """No augmentation: the question is whether a network can fit its training pictures at all."""
        data = self.training
        order = Order(data.labels, self.optimisation.batch_size, seed)
        return Batches(data.pictures, order, data.preprocessing, device=self.device)


def _held_out(dataset: Dataset, training: Sample) -> Split:
    """The test split, or else the validation split, without copies of the pictures to train on."""
    split = dataset.splits.get("test") or dataset.splits.get("validation")
    if not split or not (split := split.subset(~split.copies_of(training.fingerprints))):
        raise UserError(f"{dataset.name} has no pictures to test on besides those to train on.")
    return split


def _read_history(path: Path) -> History:
    try:
        return TypeAdapter(History).validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(f"{path} is damaged. Delete it, and that network is trained again.") from error


def saved_network(dataset: Dataset, out: Path, plain: bool) -> Path | None:
    """The deepest ResNet trained on this data in `out`, or else beside it, and the newest of several.

    Of plain networks it is the shallowest, since deep ones do not learn.
    """
    kind = "plain" if plain else "resnet"
    pattern = f"networks/{dataset.digest[:8]}-*/{kind}[0-9]*-seed*.safetensors"
    found = list(out.glob(pattern)) or list(out.absolute().parent.glob(f"*/{pattern}"))

    def depth_then_age(path: Path) -> tuple[int, float]:
        depth = int(path.name.removeprefix(kind).partition("-")[0])
        return -depth if plain else depth, path.stat().st_mtime

    return max(found, key=depth_then_age, default=None)
