"""From typed settings and data to a `Job`: which recipe, which model, and the value of every setting."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from resnetkit.data import Augmentation, Dataset, decide_mirror, open_dataset
from resnetkit.data.preprocessing import is_small
from resnetkit.inference import Classifier
from resnetkit.models import Architecture
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.progress import Progress
from resnetkit.support.validation import validated
from resnetkit.training import recipes
from resnetkit.training.config import OWN_MODULE, Typed
from resnetkit.training.devices import choose_device, default_precision
from resnetkit.training.finetune import Finetune, describe_start, finetune, run_finetune
from resnetkit.training.folders import RunFolder
from resnetkit.training.from_scratch import describe_model, train_from_scratch
from resnetkit.training.job import Job, RunSettings
from resnetkit.training.recipes import Recipe
from resnetkit.training.stopping import SharedError
from resnetkit.training.world import World


@dataclass(frozen=True)
class Method:
    """A recipe by name: its defaults, its model, and the function that carries it out."""

    defaults: Callable[[Dataset, Typed], Recipe]
    model: str
    model_options: Callable[[Dataset], Typed] = lambda dataset: {}  # for that model only
    published: bool = False  # float32, every picture and its own flips, whatever the data and the device
    kind: type[Recipe] = Recipe
    describe: Callable[[Dataset, str, Typed, Typed], dict[str, Any]] = describe_model
    run: Callable[[Job], Classifier] = train_from_scratch


METHODS = {
    "quick": Method(recipes.quick, "resnet-quick", recipes.quick_model),
    "accurate": Method(recipes.accurate, "resnet-quick", lambda _: {"widths": (64, 256, 256)}),
    "finetune": Method(finetune, "resnet50", kind=Finetune, describe=describe_start, run=run_finetune),
    "scratch": Method(recipes.scratch, "resnet18", lambda _: {"zero_init_residual": True}),
    "tutorial": Method(
        recipes.tutorial, "resnet18", lambda _: {"stem": "imagenet", "init": "default"}, published=True
    ),
    "paper": Method(recipes.paper, "resnet20", published=True),
}


@dataclass(frozen=True)
class Sized:
    """The one setting that reading the data needs, so that photos are decoded once."""

    size: recipes.Size | None = None


class Notebook(Progress):
    """Keeps notes for the report. It shows none before `open`, so that the recipe is named first."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.is_open = progress, False
        self.notes: list[str] = []

    def open(self, first_line: str) -> None:
        self.is_open = True
        for text in (first_line, *self.notes):
            self.progress.note(text)

    def note(self, text: str) -> None:
        self.notes.append(text)
        if self.is_open:
            self.progress.note(text)

    def task(self, description: str, total: int | None = None, unit: str = "") -> Any:
        return self.progress.task(description, total, unit)


def plan(
    data: Any, typed: Typed, module: nn.Module | None, folder: RunFolder, world: World, progress: Progress
) -> Job:
    """Read the data, and settle every setting. `data` may be None where `typed` says where it is."""
    world.share(lambda: check_typed(typed, module))
    device = choose_device(typed.get("device", "auto"), world.local_rank)
    notebook = Notebook(progress)
    name, dataset = read_data(typed["data"] if data is None else data, typed, notebook)
    method = METHODS[name]
    model = typed.get("model", method.model)
    recipe = world.share(lambda: settle_recipe(name, dataset, typed | {"model": model}, notebook))
    options = world.share(lambda: settle_model(method, dataset, model, pick(typed, Architecture)))

    split = dataset.with_validation(recipe.holdout, recipe.holdout_limit)
    if len(set(world.gather(split.digest))) > 1:
        raise SharedError("The processes see different data. Give every machine the same files.")
    sizes = ", ".join(f"{len(part):,} {part.name}" for part in split.splits.values())
    notebook.note(f"Data: {len(split.classes):,} classes. Pictures: {sizes}.")
    if recipe.batch_size > len(split.train):
        recipe = replace(recipe, batch_size=len(split.train))
        notebook.note(f"The batch size is {recipe.batch_size}, since there are no more training pictures.")

    chosen: Typed = {"precision": "float32" if method.published else default_precision(device)}
    chosen |= pick(typed, RunSettings)
    chosen["device"] = str(device) if ":" in typed.get("device", "") else device.type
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
        notes=notebook.notes,
    )


def read_data(source: Any, typed: Typed, notebook: Notebook) -> tuple[str, Dataset]:
    """The recipe's name, which is said as soon as the pictures' size is known, and the data for it."""

    def announce(size: tuple[int, int]) -> None:
        notebook.open("Recipe: {}{}.".format(*choose_recipe(size, typed)))

    size = validated(Sized, pick(typed, Sized)).size
    dataset = open_dataset(source, progress=notebook, size=size, on_size=announce)
    name, _ = choose_recipe(dataset.size, typed)
    return name, dataset.for_training(notebook, keep_all=METHODS[name].published)


def names_in(*kinds: type) -> list[str]:
    return [
        field.name for kind in kinds for field in fields(kind) if field.name not in ("name", "augmentation")
    ]


def pick(typed: Typed, kind: type) -> Typed:
    return {key: typed[key] for key in names_in(kind) if key in typed}


def check_typed(typed: Typed, module: nn.Module | None) -> None:
    """Refuse what can be refused before any data is read."""
    for key in ("data", "recipe", "model"):
        if not isinstance(typed.get(key, ""), str):
            raise UserError(f"Wrong setting {key} = {typed[key]!r}: it must be text.")
    if typed.get("recipe", "quick") not in METHODS:
        raise unknown("recipe", typed["recipe"], METHODS)
    _check_keys(typed, [method.kind for method in METHODS.values()], "setting")
    for kind in (RunSettings, Sized):
        validated(kind, pick(typed, kind))
    if module is None and typed.get("model", "").startswith(OWN_MODULE):
        raise UserError(
            f"This run trains your own {typed['model'].removeprefix(OWN_MODULE)}, whose code is not stored.\n"
            "In Python, give resnetkit.resume or resnetkit.train the argument model=your_module."
        )
    if module is not None and (options := pick(typed, Architecture)):
        raise UserError(f"{', '.join(options)} can change a named model, but not your own module.")


def _check_keys(typed: Typed, recipe_kinds: Iterable[type], noun: str) -> None:
    known = ["data", "recipe", "model", *names_in(RunSettings, Augmentation, Architecture, *recipe_kinds)]
    for key in typed:
        if key == "learning_rate":
            raise UserError("Unknown setting 'learning_rate'. Did you mean lr?")
        if key not in known:
            raise unknown(noun, key, dict.fromkeys(known))


def choose_recipe(size: tuple[int, int], typed: Typed) -> tuple[str, str]:
    """The recipe's name, and why if the user gave none."""
    model = typed.get("model", "")
    if "recipe" in typed:
        return typed["recipe"], ""
    if model.startswith("hf:") or (model and Path(model).exists()):
        return "finetune", f", since {model} has weights to start from"
    sides = f"{size[1]} x {size[0]}"
    if is_small(size):
        return "quick", f", the default for small images (these are {sides})"
    if model.startswith(OWN_MODULE):
        return "scratch", ", the default for your own module on photos"
    return "finetune", f", the default for photos (these are about {sides})"


def settle_recipe(name: str, dataset: Dataset, typed: Typed, progress: Progress) -> Recipe:
    """The recipe's defaults for this data, under the typed settings."""
    method = METHODS[name]
    _check_keys(typed, [method.kind], f"setting of the {name} recipe")
    defaults = method.defaults(dataset, typed)
    flip = defaults.augmentation.flip
    if "flip" in typed or not method.published:
        flip = settle_flip(dataset, flip, typed.get("flip"), progress)
    changes = asdict(defaults.augmentation) | pick(typed, Augmentation) | {"flip": flip}
    values = asdict(defaults) | pick(typed, method.kind) | {"augmentation": validated(Augmentation, changes)}
    recipe = validated(method.kind, values)
    for key, need in recipe.unused().items():
        if key in typed and getattr(recipe, key) != getattr(defaults, key):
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
