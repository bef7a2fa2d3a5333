"""What a recipe is handed to do its work: the data, the settings, and the run's bookkeeping."""

import math
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from resnetkit.acceleration import worth_capturing
from resnetkit.data import Batches, Dataset, Order, Preprocessing, Split
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.gpu.startup import trouble_with_triton
from resnetkit.inference import Evaluation
from resnetkit.models import Network
from resnetkit.support.errors import UserError
from resnetkit.support.plain import plain
from resnetkit.support.progress import Progress, importing
from resnetkit.training.checkpoints import Checkpoint, Record, Saved
from resnetkit.training.config import flatten, write_config
from resnetkit.training.devices import Precision, autocast
from resnetkit.training.folders import RunFolder
from resnetkit.training.identity import Identity, describe_hardware, describe_machine
from resnetkit.training.loop import Trainer
from resnetkit.training.memory import check_room, kept_for_backward
from resnetkit.training.optimisation import NotNegative
from resnetkit.training.recipes import Recipe
from resnetkit.training.step import shrink
from resnetkit.training.world import World


@dataclass(frozen=True)
class RunSettings:
    """The settings outside the recipe and the model. All but the seed may change when a run resumes."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    device: str = "auto"
    precision: Precision = "float32"
    accelerate: bool = True
    checkpoint_seconds: NotNegative | Literal["auto"] = "auto"


@dataclass
class Job:
    source: str | None  # where the data is, unless it came from Python
    dataset: Dataset
    recipe_name: str
    recipe: Recipe
    model: str
    model_options: dict[str, Any]  # fields of the architecture
    module: nn.Module | None  # the user's own, in place of a named model
    settings: RunSettings
    device: torch.device
    world: World
    folder: RunFolder
    progress: Progress
    notes: list[str] = field(default_factory=list)  # for the report
    data_options: DataOptions = NO_OPTIONS
    records: list[Record] = field(default_factory=list)
    suspects: list[tuple[Split, Evaluation]] = field(default_factory=list)  # more to search for wrong labels
    earlier_seconds: float = 0.0  # of training, before this process

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def on_kernels(self) -> bool:
        return (
            self.settings.accelerate
            and self.device.type == "cpu"
            and self.settings.precision in ("float32", "int16")
        )

    @property
    def static(self) -> bool:
        """Whether a GPU may replay a step. Only our own networks are known to do the same for all data."""
        return self.settings.accelerate and self.module is None and self.world.size == 1

    @property
    def hardware(self) -> str:
        return describe_hardware(self.device, self.settings.precision, self.world.size)

    def note(self, text: str) -> None:
        """Say something now, and again in the report."""
        if text not in self.notes:
            self.notes.append(text)
            self.progress.note(text)

    def config(self) -> dict[str, Any]:
        """Every setting, as the tables of config.toml."""
        recipe = plain(self.recipe)
        augmentation = recipe.pop("augmentation")
        return {
            **({"data": self.source} if self.source else {}),
            **self.data_options.given(),
            **asdict(self.settings),
            "recipe": {"name": self.recipe_name, **recipe},
            "augmentation": augmentation,
            "model": {"name": self.model, **plain(self.model_options)},
        }

    def fast(self, module: nn.Module, epochs: float) -> nn.Module:
        """`module` on the best path for the device. It shares the module's parameters."""
        if self.device.type == "cuda":
            return self._fused(module)
        if not self.on_kernels:
            self.note(f"Path: stock PyTorch operators on {self.hardware}.")
            return module
        with importing(self.progress, "Numba"):
            from resnetkit.acceleration import accelerate

        precision: Any = "int16" if self.settings.precision == "int16" else "float32"
        capture = worth_capturing(
            len(self.dataset.train) * math.prod(self.recipe.size) * epochs, training=True
        )
        fast = accelerate(module, self.progress, precision=precision, capture=capture)
        coverage = fast.coverage
        path = "fast kernels" if coverage.fused else "stock PyTorch operators"
        self.note(f"Path: {path} on {self.hardware}.")
        if coverage.left:
            self.note(f"Left to PyTorch: {'; '.join(coverage.left)}.")
        return fast

    def _fused(self, module: nn.Module) -> nn.Module:
        """Only in a graph, since Python takes longer to launch Triton's kernels than PyTorch's."""
        path, why = "stock PyTorch operators", ""
        if self.static and isinstance(module, Network):
            with importing(self.progress, "Triton"):
                why = trouble_with_triton(self.device)
            if not why:
                from resnetkit.gpu.fusing import Fused

                path, module = "fused kernels", Fused(module)
        self.note(f"Path: {path} on {self.hardware}. {why}".strip())
        return module

    def order(self, labels: np.ndarray, batch_size: int) -> Order:
        """This process's share of the batches of some examples, drawn as the recipe says."""
        return Order(
            labels,
            batch_size,
            self.seed,
            drop_last=self.recipe.drop_last,
            balance=self.recipe.balance,
            rank=self.world.rank,
            world_size=self.world.size,
        )

    def batches(self, preprocessing: Preprocessing) -> Batches:
        """The training pictures in that order, with the recipe's augmentation."""
        train = self.dataset.train
        pictures = train.pictures(preprocessing, self.progress)
        order = self.order(train.labels, self.recipe.batch_size)
        return Batches(pictures, order, preprocessing, self.recipe.augmentation, self.device)

    def check(self, module: nn.Module, shape: tuple[int, ...]) -> None:
        """Refuse a module that cannot take inputs of `shape`, score each class, or fit a batch in memory."""
        count = len(self.dataset.classes)
        where, tried = "size=N", shape
        try:
            with autocast(self.device, self.settings.precision):
                trials = (torch.zeros(size, *shape, device=self.device) for size in (1, 2))
                (output, for_one), (_, for_two) = (kept_for_backward(module, inputs) for inputs in trials)
                for scale in sorted(set(self.recipe.image_scales) - {1}):
                    smaller = shrink(torch.zeros(1, *shape, device=self.device), scale)
                    where, tried = "image_scales=1", tuple(smaller.shape[1:])
                    kept_for_backward(module, smaller)
        except torch.OutOfMemoryError, torch.AcceleratorError:  # no fault of the pictures' size
            raise
        except (RuntimeError, ValueError, AssertionError) as error:
            sizes, cause = " x ".join(map(str, tried)), str(error).partition("\n")[0]
            raise UserError(
                f"The model cannot take pictures of {sizes} (see --set {where}): {cause}"
            ) from error
        if not isinstance(output, Tensor) or output.shape != (1, count):
            got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
            raise UserError(f"The model must give {count} logits a picture, one for each class, not {got}.")
        if not output.requires_grad:
            raise UserError("The model has no parameter to train: all are frozen.")
        if self.device.type != "cuda":  # which raises an error in time
            check_room(for_two - for_one, self.recipe.batch_size, self.world.size)

    def trainer(self, network: nn.Module) -> Trainer:
        """The trainer of `network`, at the run's checkpoint. From here on the run's folder is kept."""
        checkpoint = Checkpoint(self.folder.checkpoint, self.settings.checkpoint_seconds)
        trainer = Trainer(
            network,
            seed=self.seed,
            checkpoint=checkpoint,
            progress=self.progress,
            world=self.world,
            precision=self.settings.precision,
            skips_parameters=self.module is not None,
            static=self.static,
            on_record=self.folder.add_metric if self.world.leads else lambda record: None,
        )
        state, now = trainer.state, self._identity()
        before = state.decisions.get("run")
        if before:
            if changes := now.check_continues(Identity(**before), self.folder.config):
                self.note(f"The weights will differ from an unbroken run's, since {changes}.")
            self.notes += [note for note in state.decisions.get("notes", []) if note not in self.notes]
            done = f"step {state.step:,}" + (f" of phase {state.phase + 1}" if state.phase else "")
            self.progress.note(f"Resuming from {done}.")
        state.decisions |= {"run": asdict(now), "notes": self.notes}
        self.records, self.earlier_seconds = state.records, state.seconds

        def open_books() -> None:
            write_config(self.folder.config, self.config())
            self.folder.write_metrics(state.records)
            if not before:  # a named model's first weights follow from the seed, and a module's do not
                checkpoint.write(Saved(state, {} if self.module is None else network.state_dict(), {}))

        self.world.share(open_books)
        return trainer

    def _identity(self) -> Identity:
        config = self.config()
        fixed = flatten((key, config[key]) for key in ("seed", "recipe", "augmentation", "model"))
        machine = self.world.share(lambda: describe_machine(self.hardware, self.on_kernels))
        return Identity(self.dataset.digest, fixed, machine)
