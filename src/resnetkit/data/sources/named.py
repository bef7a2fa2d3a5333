"""Data sets by name: a copy under `./data` if there is one, or else the Hugging Face Hub's."""

from dataclasses import dataclass, replace
from pathlib import Path

from resnetkit.data.sources.arrays import digits
from resnetkit.data.sources.listing import Listing
from resnetkit.data.sources.options import DataOptions
from resnetkit.data.sources.paths import from_path
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Progress

LOCAL = Path("data")
DIGITS = tuple("0123456789")
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CLOTHES = (
    "T - shirt / top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


@dataclass(frozen=True)
class Published:
    repository: str
    folder: str
    copies: tuple[str, ...]  # what its authors and torchvision call it on disk
    classes: tuple[str, ...] = ()  # for forms that hold only numbers


def _cifar_copies(number: int, *unpacked: str) -> tuple[str, ...]:
    return *unpacked, f"cifar-{number}-python.tar.gz", f"cifar-{number}-binary.tar.gz"


PUBLISHED = {
    "cifar10": Published(
        "uoft-cs/cifar10",
        "plain_text",
        _cifar_copies(10, "cifar-10-batches-py", "cifar-10-batches-bin"),
        CIFAR10,
    ),
    "cifar100": Published(
        "uoft-cs/cifar100", "cifar100", _cifar_copies(100, "cifar-100-python", "cifar-100-binary")
    ),
    "mnist": Published("ylecun/mnist", "mnist", ("MNIST/raw",), DIGITS),
    "fashion-mnist": Published(
        "zalando-datasets/fashion_mnist", "fashion_mnist", ("FashionMNIST/raw",), CLOTHES
    ),
}
NAMED = ("digits", *PUBLISHED)


def from_name(name: str, progress: Progress, options: DataOptions) -> Listing:
    if name == "digits":
        options.refuse(name)
        return digits()
    published = PUBLISHED[name]
    places = [LOCAL / copy for copy in (*published.copies, f"{name}.npz", name, published.folder)]
    if copy := next((place for place in [*places, Path(name)] if place.exists()), None):
        progress.note(f"Using the copy of {name} in {copy}.")
        listing = from_path(copy, options, progress)
    else:
        listing = _download(name, published, progress, options)
    if listing.numbered and published.classes and set(listing.labels) == set(DIGITS):
        listing = listing.renamed(DIGITS, published.classes)
    return replace(listing, name=name)


def _download(name: str, published: Published, progress: Progress, options: DataOptions) -> Listing:
    from resnetkit.data.sources.formats.parquet import from_parquet
    from resnetkit.data.sources.hub import HubError, Repository

    files = [f"{published.folder}/{split}-00000-of-00001.parquet" for split in ("train", "test")]
    repository = Repository(published.repository, "dataset", progress)
    try:
        paths = [repository.file(file) for file in files]
    except HubError as error:
        raise UserError(
            f"{error}\nOr supply the files: put them at {LOCAL / published.copies[0]} or {LOCAL / name}, "
            f"or give their path in place of {name}."
        ) from error
    return from_parquet(name, paths, None, options).spelt_right()
