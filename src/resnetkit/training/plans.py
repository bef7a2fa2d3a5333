"""From typed settings and data to a `Job`: which recipe, which model, and the value of every setting."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from torch import nn

from resnetkit.data import Augmentation, Dataset, decide_mirror, open_dataset
from resnetkit.inference import Classifier
from resnetkit.models import Architecture
from resnetkit.support.errors import UserError, unknown
from resnetkit.support.progress import Progress
from resnetkit.support.text import counted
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


def plan(
    data: Any, typed: Typed, module: nn.Module | None, folder: RunFolder, world: World, progress: Progress
) -> Job:
    """Read the data, and settle every setting. `data` may be None where `typed` says where it is."""
    world.share(lambda: check_names(typed, module))
    typed_for_run = pick(typed, RunSettings)
    settings = world.share(lambda: validated(RunSettings, typed_for_run))
    device = choose_device(settings.device, world.local_rank)

    held_back = HeldNotes(progress)
    size = world.share(lambda: validated(Sized, pick(typed, Sized)).size)
    dataset = open_dataset(typed["data"] if data is None else data, progress=held_back, size=size)
    name, reason = choose_recipe(dataset, typed)
    method = METHODS[name]
    progress.note(f"Recipe: {name}{reason}.")
    held_back.release()
    dataset = dataset.for_training(held_back, keep_all=method.published)

    model = typed.get("model", method.model)
    recipe, remarks = world.share(lambda: settle_recipe(name, dataset, typed | {"model": model}))
    options = world.share(lambda: settle_model(method, dataset, model, pick(typed, Architecture)))
    dataset = dataset.with_validation(recipe.holdout, recipe.holdout_limit)
    if len(set(world.gather(dataset.digest))) > 1:
        raise SharedError("The processes see different data. Give every machine the same files.")

    chosen = {"precision": "float32" if method.published else default_precision(device)} | typed_for_run
    chosen["device"] = device.type if settings.device == "auto" else settings.device
    settings = validated(RunSettings, chosen)
    parts = (name, recipe, model, options, module, settings, device, world, folder, progress)
    job = Job(typed.get("data"), dataset, *parts, notes=held_back.notes)
    sizes = ", ".join(f"{len(split):,} {split.name}" for split in dataset.splits.values())
    job.note(f"Data: {counted(len(dataset.classes), 'class', 'classes')}; pictures: {sizes}.")
    for remark in remarks:
        job.note(remark)
    return job


class HeldNotes(Progress):
    """Keeps notes for the report, and shows none before `release`, so that the recipe is named first."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.task, self.released = progress, progress.task, False  # type: ignore[method-assign]
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)
        if self.released:
            self.progress.note(text)

    def release(self) -> None:
        self.released = True
        for text in self.notes:
            self.progress.note(text)


def names_in(*kinds: type) -> list[str]:
    return [
        field.name for kind in kinds for field in fields(kind) if field.name not in ("name", "augmentation")
    ]


def pick(typed: Typed, kind: type) -> Typed:
    return {key: typed[key] for key in names_in(kind) if key in typed}


def check_names(typed: Typed, module: nn.Module | None) -> None:
    """Refuse what can be refused before any data is read."""
    for key in ("data", "recipe", "model"):
        if not isinstance(typed.get(key, ""), str):
            raise UserError(f"Wrong setting {key} = {typed[key]!r}: it must be text.")
    if typed.get("recipe", "quick") not in METHODS:
        raise unknown("recipe", typed["recipe"], METHODS)
    _check_keys(typed, [method.kind for method in METHODS.values()], "setting")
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
        if key not in known:
            raise unknown(noun, key, dict.fromkeys(known))


def choose_recipe(dataset: Dataset, typed: Typed) -> tuple[str, str]:
    """The recipe's name, and why if the user gave none."""
    model = typed.get("model", "")
    if "recipe" in typed:
        return typed["recipe"], ""
    if model.startswith("hf:") or (model and Path(model).exists()):
        return "finetune", f", since {model} has weights to start from"
    size = f"{dataset.size[1]} x {dataset.size[0]}"
    if dataset.small:
        return "quick", f", the default for small images (these are {size})"
    if model.startswith(OWN_MODULE):
        return "scratch", ", the default for your own module on photos"
    return "finetune", f", the default for photos (these are about {size})"


def settle_recipe(name: str, dataset: Dataset, typed: Typed) -> tuple[Recipe, list[str]]:
    """The recipe's defaults under the typed settings, and what the user should be told of them."""
    method = METHODS[name]
    _check_keys(typed, [method.kind], f"setting of the {name} recipe")
    defaults = method.defaults(dataset, typed)
    flip, remarks = settle_flip(dataset, defaults.augmentation.flip, typed.get("flip"), method.published)
    changes = asdict(defaults.augmentation) | pick(typed, Augmentation) | {"flip": flip}
    values = asdict(defaults) | pick(typed, method.kind) | {"augmentation": validated(Augmentation, changes)}
    recipe = validated(method.kind, values)
    for key, need in recipe.unused().items():
        if key in typed and getattr(recipe, key) != getattr(defaults, key):
            raise UserError(f"The setting {key} would have no effect: it needs {need}.")
    return recipe, remarks


def settle_flip(dataset: Dataset, style: str, typed: Any, published: bool) -> tuple[Any, list[str]]:
    """How to mirror: in the recipe's `style`, unless the user or the pictures say otherwise."""
    if typed is None and published:
        return style, []
    if typed is None:
        mirror = decide_mirror(dataset.train)
        if mirror.flip:
            return style, [f"Mirroring is on, since {mirror.reason}. --no-flip turns it off."]
        return "none", [f"Mirroring is off, since {mirror.reason}. --flip turns it on."]
    if isinstance(typed, bool):
        typed = "none" if not typed else "random" if style == "none" else style
    return typed, []


def settle_model(method: Method, dataset: Dataset, model: str, typed: Typed) -> dict[str, Any]:
    if model.startswith(OWN_MODULE):
        return {}
    defaults = method.model_options(dataset) if model == method.model else {}
    return method.describe(dataset, model, typed, defaults)
