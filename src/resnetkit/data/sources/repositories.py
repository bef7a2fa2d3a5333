"""Any data set on the Hugging Face Hub: its Parquet files, or else its pictures and tables."""

import posixpath
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub

from resnetkit.data.sources import walking
from resnetkit.data.sources.formats.parquet import several_sets, splits_of_shards
from resnetkit.data.sources.hub import HubError, Repository
from resnetkit.data.sources.listing import Listing, split_of
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.data.sources.paths import from_path
from resnetkit.data.sources.tables import sheets
from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.progress import Progress
from resnetkit.support.text import some


def from_repository(name: str, progress: Progress, options: DataOptions = NO_OPTIONS) -> Listing:
    """`OWNER/NAME`, or `OWNER/NAME/FOLDER` for a part of it."""
    parts = name.strip("/").split("/")
    if len(parts) < 2 or ".." in parts:
        raise UserError(f"A data set on the Hub is written hf:OWNER/NAME, not hf:{name}.")
    repository, folder = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    earlier = _earlier_download(repository, folder)
    try:
        snapshot = _download(Repository(repository, "dataset", progress), folder, patient=not earlier)
    except HubError as error:
        if not earlier:
            raise UserError(f"{error}\nOr download its files yourself, and give their folder.") from error
        progress.note(f"Using the earlier download of {repository}, since asking for a newer one failed.")
        snapshot = earlier
    listing = from_path(snapshot / folder, options, progress)
    return replace(listing.spelt_right(), name=f"hf:{name}")


def _download(repository: Repository, folder: str, patient: bool) -> Path:
    """What the files' names show to be unusable is refused before any is downloaded."""
    info, name = repository.dataset_info(patient), f"hf:{repository.name}/{folder}".rstrip("/")
    sizes = {
        file.rfilename: file.size or 0 for file in info.siblings or () if file.rfilename.startswith(folder)
    }
    shards = [file for file in sizes if file.lower().endswith(".parquet")]
    pictures = [file for file in sizes if file.lower().endswith(walking.SUFFIXES)]
    if not shards and not pictures:
        raise UserError(f"{name} has no Parquet files or pictures. Unpack it yourself, and give the folder.")
    _refuse_several_configurations(name, folder, shards or pictures, info.card_data)
    splits_of_shards(name, [Path(file) for file in shards], Path(folder))
    wanted = shards or pictures + [file for file in sizes if file.lower().endswith(sheets.SUFFIXES)]
    snapshot = repository.fetch({file: sizes[file] for file in wanted}, info.sha)
    with suppress(OSError):  # It only serves a later run without a network.
        write_text(_receipt(repository.name, folder), str(snapshot))
    return snapshot


def _refuse_several_configurations(name: str, folder: str, files: Collection[str], card: Any) -> None:
    """Read as one, they would be mixed, or taken for classes. One that holds all the others is no mixture."""
    sets = {}
    for configuration in (card and card.get("configs")) or ():
        title, patterns = str(configuration.get("config_name")), _patterns(configuration)
        chosen = {file for file in files if any(fnmatchcase(file, pattern) for pattern in patterns)}
        if chosen and split_of(title) is None:
            sets[title] = chosen
    if not sets or set().union(*sets.values()) in sets.values():
        return
    places = {posixpath.commonpath(map(posixpath.dirname, chosen)) + "/" for chosen in sets.values()}
    if len(places) > 1 and not places & {folder, "/"}:
        raise several_sets(name, (place.removeprefix(folder).rstrip("/") for place in places))
    raise UserError(
        f"{name} holds several data sets ({some(list(sets))}), which share a folder.\n"
        "Download the files of one yourself, and give their folder."
    )


def _patterns(configuration: dict[str, Any]) -> list[str]:
    """A card gives a pattern, a list of them, or a list of splits, each with either as its `path`."""

    def flat(given: Any) -> list[str]:
        if isinstance(given, list):
            return [pattern for item in given for pattern in flat(item)]
        return flat(given.get("path", [])) if isinstance(given, dict) else [str(given)]

    below = configuration.get("data_dir") or ""
    patterns = flat(configuration.get("data_files") or "*")
    return [posixpath.normpath(posixpath.join(below, one)).replace("**/", "*") for one in patterns]


def _receipt(repository: str, folder: str) -> Path:
    """Names the latest whole download, since the client's cache may hold only some shards of one."""
    owner, name = repository.split("/")
    return huggingface_hub.cached_assets_path("resnetkit", owner, f"{name}/{folder}") / "snapshot-1.txt"


def _earlier_download(repository: str, folder: str) -> Path | None:
    with suppress(OSError, ValueError):
        snapshot = Path(_receipt(repository, folder).read_text(encoding="utf-8"))
        whole = snapshot.parent.name == "snapshots"  # a receipt that is cut off may name another folder
        return snapshot if whole and snapshot.is_dir() else None
    return None
