"""Any data set on the Hugging Face Hub: its Parquet files, or else its pictures and tables."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import huggingface_hub

from resnetkit.data import hub, walking
from resnetkit.data.sources import tables
from resnetkit.data.sources.listing import Listing
from resnetkit.data.sources.paths import from_path
from resnetkit.support.errors import UserError
from resnetkit.support.files import write_text
from resnetkit.support.progress import Progress


def from_repository(name: str, progress: Progress) -> Listing:
    """`OWNER/NAME`, or `OWNER/NAME/FOLDER` for a part of it."""
    parts = name.strip("/").split("/")
    if len(parts) < 2 or ".." in parts:
        raise UserError(f"A data set on the Hub is written hf:OWNER/NAME, not hf:{name}.")
    repository, folder = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    try:
        snapshot = _download(repository, folder, progress)
    except hub.HubError as error:
        if not (earlier := _earlier_download(repository, folder)):
            raise UserError(f"{error}\nOr download its files yourself, and give their folder.") from error
        progress.note(f"The Hub cannot be reached: using the earlier download of {repository}.")
        snapshot = earlier
    return replace(from_path(snapshot / folder), name=f"hf:{name}")


def _download(repository: str, folder: str, progress: Progress) -> Path:
    with hub.explained(repository):
        info = huggingface_hub.HfApi().dataset_info(repository, timeout=hub.TIMEOUT, files_metadata=True)
        sizes = {
            file.rfilename: file.size or 0
            for file in info.siblings or ()
            if file.rfilename.startswith(folder)
        }
        for suffixes in (".parquet", (*walking.SUFFIXES, *tables.SUFFIXES)):
            if wanted := {file: size for file, size in sizes.items() if file.lower().endswith(suffixes)}:
                snapshot = hub.fetch(repository, wanted, "dataset", progress, info.sha)
                write_text(_receipt(repository, folder), str(snapshot))
                return snapshot
    raise UserError(
        f"hf:{repository}/{folder} has no Parquet files or pictures. Unpack it yourself, and give the folder."
    )


def _receipt(repository: str, folder: str) -> Path:
    """Names the latest whole download, since the client's cache may hold only some shards of one."""
    owner, name = repository.split("/")
    return huggingface_hub.cached_assets_path("resnetkit", owner, f"{name}/{folder}") / "snapshot-1.txt"


def _earlier_download(repository: str, folder: str) -> Path | None:
    with suppress(OSError, ValueError):
        snapshot = Path(_receipt(repository, folder).read_text(encoding="utf-8"))
        return snapshot if snapshot.is_dir() else None
    return None
