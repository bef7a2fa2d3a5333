"""Degradation (He et al. 2015, figure 6): plain and residual twins, trained alike at several depths."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import xxhash

from resnetkit.acceleration import accelerate
from resnetkit.data import Batches, Dataset
from resnetkit.inference import Classifier
from resnetkit.models import Architecture, Network, architecture, build
from resnetkit.studies.sample import Origin, Sample, sample, shrunk
from resnetkit.studies.settings import DepthSettings
from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.plain import to_json
from resnetkit.support.progress import Progress
from resnetkit.training.checkpoints import Checkpoint
from resnetkit.training.devices import own_generators, seed_generators
from resnetkit.training.loop import Trainer
from resnetkit.training.optimisation import Optimisation

FORMAT = 1  # of the folder of finished runs
TEST_IMAGES = 1000


@dataclass(frozen=True)
class Run:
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


@dataclass(frozen=True)
class DepthResult:
    train: Origin
    test: Origin
    optimisation: Optimisation
    runs: list[Run]


def member(depth: int, plain: bool, classes: int, **options: object) -> Architecture:
    """A network of the CIFAR family. Its shortcuts have no weights, so twins have equal parameters."""
    found = architecture(f"resnet{depth}-cifar", plain=plain, num_classes=classes, **options)
    return Architecture(**asdict(found) | {"name": f"{'plain' if plain else 'resnet'}{depth}"})


def seeded_network(design: Architecture, seed: int) -> Network:
    """Twins get the same starting weights from the same seed."""
    cpu = torch.device("cpu")
    with own_generators(cpu):
        seed_generators(cpu, seed)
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


class Nursery:
    """Trains the family's networks on one sample, and keeps them in a folder named for data and recipe.

    So a run that was finished is never repeated or replaced, and one that was stopped goes on.
    """

    def __init__(
        self, dataset: Dataset, settings: DepthSettings, out: Path, device: torch.device, progress: Progress
    ) -> None:
        digest = dataset.digest
        dataset = dataset.for_training(progress, keep_all=True)
        dataset = dataset if "test" in dataset.splits else dataset.with_validation()
        held_out = dataset.splits.get("test") or dataset.splits.get("validation")
        if held_out is None:
            raise UserError(f"{dataset.name} has too few pictures to hold any out.")
        preprocessing = shrunk(dataset, settings.size)
        self.dataset, self.device, self.progress = dataset, device, progress
        self.train = sample(dataset.train, settings.images, preprocessing, progress)
        self.test = sample(held_out, TEST_IMAGES, preprocessing, progress)
        self.optimisation = optimisation_for(settings)
        recipe = to_json([FORMAT, len(self.train.labels), preprocessing, self.optimisation])
        self.folder = out / "networks" / f"{digest[:8]}-{xxhash.xxh32_hexdigest(recipe.encode())}"

    def model_file(self, name: str, seed: int) -> Path:
        return self.folder / f"{name}-seed{seed}.safetensors"

    def run(self, depth: int, plain: bool, seed: int) -> Run:
        design = member(depth, plain, len(self.dataset.classes))
        model = self.model_file(design.name, seed)
        record, checkpoint = model.with_suffix(".json"), model.with_suffix(".checkpoint")
        if record.exists() and model.exists():
            self.progress.note(f"Keeping {design.name}, seed {seed}, from an earlier run.")
            return Run(**json.loads(record.read_text(encoding="utf-8")))
        network = seeded_network(design, seed).to(self.device)
        run = self._train(network, design, seed, Checkpoint(checkpoint))
        seen = {"train": self.train.fingerprints}
        Classifier(network, design, self.dataset.classes, self.train.preprocessing, fingerprints=seen).save(
            model
        )
        write_text(record, to_json(run))
        checkpoint.unlink(missing_ok=True)
        return run

    def _train(self, network: Network, design: Architecture, seed: int, checkpoint: Checkpoint) -> Run:
        fast = accelerate(network, self.progress)
        records = Trainer(network, seed=seed, checkpoint=checkpoint, progress=self.progress).fit(
            fast,
            self._batches(self.train, seed),
            self.optimisation,
            validate=lambda: {"test_error": self.test.error(fast)},
            description=f"{design.name}, seed {seed}",
        )
        return Run(
            name=design.name,
            depth=design.depth,
            plain=design.plain,
            seed=seed,
            parameters=sum(parameter.numel() for parameter in network.parameters()),
            training_curve=[(record["epoch"], 1 - record["accuracy"]) for record in records],
            test_curve=[
                (record["epoch"], record["test_error"]) for record in records if "test_error" in record
            ],
            training_error=self.train.error(fast),
            test_error=records[-1]["test_error"],
        )

    def _batches(self, train: Sample, seed: int) -> Batches:
        """No augmentation: the question is whether a network can fit its training pictures at all."""
        size = self.optimisation.batch_size
        return Batches(
            train.pictures, train.labels, train.preprocessing, batch_size=size, seed=seed, device=self.device
        )


def study_depth(
    dataset: Dataset, settings: DepthSettings, out: Path, device: torch.device, progress: Progress
) -> DepthResult:
    nursery = Nursery(dataset, settings, out, device, progress)
    wanted = [
        (depth, plain, seed)
        for seed in settings.all_seeds
        for depth in settings.depths
        for plain in (True, False)
    ]
    runs: list[Run] = []
    with progress.task("Depth study", sum(depth for depth, _, _ in wanted)) as advance:
        for depth, plain, seed in wanted:
            advance(0, f"network {len(runs) + 1} of {len(wanted)}")
            runs.append(nursery.run(depth, plain, seed))
            advance(depth)
    return DepthResult(nursery.train.origin, nursery.test.origin, nursery.optimisation, runs)


def saved_networks(dataset: Dataset, out: Path, kind: str, shallowest: bool = False) -> list[Path]:
    """The `plain` or `resnet` models trained on this data in `out`, or else beside it.

    The deepest come first, or the shallowest; and of those, the newest.
    """
    pattern = f"networks/{dataset.digest[:8]}-*/{kind}[0-9]*-seed*.safetensors"
    found = list(out.glob(pattern)) or list(out.absolute().parent.glob(f"*/{pattern}"))

    def depth_then_age(path: Path) -> tuple[int, float]:
        depth = int(path.name.removeprefix(kind).partition("-")[0])
        return -depth if shallowest else depth, path.stat().st_mtime

    return sorted(found, key=depth_then_age, reverse=True)
