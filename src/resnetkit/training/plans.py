"""From typed settings and data to a `Job`: which recipe, which model, and the value of every setting."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import nn

from resnetkit.data import Augmentation, DataOptions, Dataset, decide_mirror, open_dataset
from resnetkit.gpu.startup import warming_up
from resnetkit.models import Architecture, architecture
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress
from resnetkit.support.validation import validated
from resnetkit.training.config import OWN_MODULE, Typed, pick
from resnetkit.training.devices import choose_device, default_precision
from resnetkit.training.folders import RunFolder
from resnetkit.training.job import Job, RunSettings
from resnetkit.training.methods import METHODS, Method, choose_recipe
from resnetkit.training.recipes import Recipe, Size
from resnetkit.training.refusals import check_for_recipe, check_typed
from resnetkit.training.stopping import SharedError
from resnetkit.training.wide import suited
from resnetkit.training.world import World


@dataclass(frozen=True)
class Sized:
    """The one setting that reading the data needs, so that photos are decoded once."""

    size: Size | None = None


class Notes(Progress):
    """Keeps notes for the report. It shows none before `open`, so that the recipe is named first."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.is_open = False
        self.kept: list[str] = []

    def open(self, first_line: str) -> None:
        self.is_open = True
        for text in (first_line, *self.kept):
            self.progress.note(text)

    def note(self, text: str) -> None:
        self.kept.append(text)
        if self.is_open:
            self.progress.note(text)

    def task(self, description: str, total: int | None = None, unit: str = "") -> Any:
        return self.progress.task(description, total, unit)


def plan(
    data: Any, typed: Typed, module: nn.Module | None, folder: RunFolder, world: World, progress: Progress
) -> Job:
    """Read the data, and settle every setting. `data` may be None where `typed` says where it is."""
    world.share(lambda: check_typed(typed, module, folder))
    notes = Notes(progress)
    wanted = typed.get("device", "auto")
    with warming_up(lambda: choose_device(wanted, notes, world.local_rank)) as chosen_device:
        if wanted != "auto":
            chosen_device.result()  # a mistake is refused before the data is read
        name, dataset = read_data(typed["data"] if data is None else data, typed, folder, world, notes)
    device = chosen_device.result()
    if len(set(world.gather(device.type))) > 1:
        raise SharedError("Only some of the processes have a GPU that works. Use --device cpu, or fewer.")
    method = METHODS[name]
    model = typed.get("model", method.model)
    options = world.share(lambda: settle_model(method, dataset, model, pick(typed, Architecture)))

    def settle() -> Recipe:
        defaults = method.defaults(dataset, typed | {"model": model})
        if module is None and not method.has_start:
            defaults = suited(defaults, architecture(model, **options), dataset, typed, notes)
        return settle_recipe(method, defaults, dataset, typed, folder, notes)

    with progress.task("Choosing settings"):
        recipe = world.share(settle)

    split = dataset.with_validation(recipe.holdout, recipe.holdout_limit, notes, recipe.bursts)
    if len(set(world.gather(split.digest))) > 1:
        raise SharedError("The processes see different data. Give every machine the same files.")
    sizes = ", ".join(f"{len(part):,} {part.name}" for part in split.splits.values())
    notes.note(f"Data: {len(split.classes):,} classes. Pictures: {sizes}.")
    if recipe.batch_size > len(split.train):
        recipe = replace(recipe, batch_size=len(split.train))
        notes.note(f"The batch size is {recipe.batch_size}, since there are no more training pictures.")

    chosen = pick(typed, RunSettings)
    on_kernels = device.type == "cpu" and chosen.get("accelerate", True)
    if "precision" not in chosen:
        usual = default_precision(device, int16=method.int16 and on_kernels and module is None)
        chosen["precision"] = "float32" if method.published else usual
    if chosen["precision"] == "int16" and not on_kernels:
        raise UserError("Only the CPU kernels multiply in int16. Use --precision float32 without them.")
    chosen["device"] = str(device) if ":" in wanted else device.type
    return Job(
        source=typed.get("data"),
        dataset=split,
        recipe_name=name,
        recipe=recipe,
        model=model,
        model_options=options,
        module=module,
        settings=validated(RunSettings, chosen),
        device=device,
        world=world,
        folder=folder,
        progress=progress,
        notes=notes.kept,
        data_options=DataOptions.among(typed),
    )


def read_data(
    source: Any, typed: Typed, folder: RunFolder, world: World, notes: Notes
) -> tuple[str, Dataset]:
    """The recipe's name, which is said as soon as the pictures' size is known, and the data for it."""

    def announce(size: tuple[int, int]) -> None:
        name, why = choose_recipe(size, typed)
        notes.open(f"Recipe: {name}{why}.")
        world.share(lambda: check_for_recipe(name, typed, folder))

    size = validated(Sized, pick(typed, Sized)).size
    dataset = open_dataset(
        source, progress=notes, size=size, on_size=announce, options=DataOptions.among(typed)
    )
    name, _ = choose_recipe(dataset.size, typed)
    return name, dataset.for_training(notes, keep_all=METHODS[name].published)


def settle_recipe(
    method: Method, defaults: Recipe, dataset: Dataset, typed: Typed, folder: RunFolder, progress: Progress
) -> Recipe:
    """The recipe's `defaults` for this data, under the typed settings."""
    flip = defaults.augmentation.flip
    if "flip" in typed or not method.published:
        flip = settle_flip(dataset, flip, typed.get("flip"), progress)
    changes = asdict(defaults.augmentation) | pick(typed, Augmentation) | {"flip": flip}
    values = asdict(defaults) | pick(typed, method.kind) | {"augmentation": validated(Augmentation, changes)}
    recipe = validated(method.kind, values)
    if folder.checkpoint.exists():  # what looks typed may be the default of the release that began the run
        return recipe
    chosen, usual = (vars(one) | vars(one.augmentation) for one in (recipe, defaults))
    for key, need in recipe.unused().items():
        if key in typed and chosen[key] != usual[key]:
            raise UserError(f"The setting {key} would have no effect: it needs {need}.")
    if "validation" in dataset.splits and recipe.holdout != defaults.holdout:
        progress.note("holdout is not used, since the data has a validation split of its own.")
    return recipe


def settle_flip(dataset: Dataset, style: str, typed: Any, progress: Progress) -> Any:
    """How to mirror: in the recipe's `style`, unless the user or the pictures say otherwise."""
    if typed is None:
        mirror = decide_mirror(dataset.train)
        state, option = ("on", "--no-flip") if mirror.flip else ("off", "--flip")
        progress.note(f"Mirroring is {state}, since {mirror.reason}. {option} overrides that.")
        typed = mirror.flip
    if typed is True:
        return "random" if style == "none" else style
    return "none" if typed is False else typed


def settle_model(method: Method, dataset: Dataset, model: str, typed: Typed) -> dict[str, Any]:
    if model.startswith(OWN_MODULE):
        return {}
    defaults = method.model_options(dataset) if model == method.model else {}
    return method.describe(dataset, model, typed, defaults)
