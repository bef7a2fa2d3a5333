"""Data sets on the Hugging Face Hub. Its client keeps the files, and uses none that is half written."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from tqdm import tqdm

from resnetkit.data.sources.listing import Listing
from resnetkit.data.sources.paths import from_path
from resnetkit.data.sources.tables import SUFFIXES as TABLE_SUFFIXES
from resnetkit.data.walking import SUFFIXES as PICTURE_SUFFIXES
from resnetkit.support.errors import UserError
from resnetkit.support.progress import Advance, Progress

TIMEOUT = 5  # seconds without an answer, after which the network counts as absent


def from_hub(name: str, progress: Progress) -> Listing:
    """`OWNER/NAME`, or `OWNER/NAME/FOLDER` for a part: its Parquet files, or else its pictures and tables."""
    parts = name.strip("/").split("/")
    if len(parts) < 2 or ".." in parts:
        raise UserError(f"A data set on the Hub is written hf:OWNER/NAME, not hf:{name}.")
    repository, folder = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    advice = "Or download its files yourself, and give their folder."
    with _explained(repository, advice):
        try:
            info = hub.HfApi().dataset_info(repository, timeout=TIMEOUT, files_metadata=True)
        except Exception:
            if not (snapshot := _earlier_download(repository, folder)):
                raise
            progress.note(f"The Hub does not answer: using the earlier download of {repository}.")
        else:
            sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
            files = _wanted([file for file in sizes if file.startswith(folder)], name)
            snapshot = _fetch(repository, {file: sizes[file] for file in files}, progress, info.sha)
            _receipt(repository, folder).write_text(str(snapshot), encoding="utf-8")
    return replace(from_path(snapshot / folder), name=f"hf:{name}")


def download_files(repository: str, files: list[str], advice: str, progress: Progress) -> list[Path]:
    """Files of a fixed data set. Those that were downloaded before need no network."""
    kept = [hub.try_to_load_from_cache(repository, file, repo_type="dataset") for file in files]
    if all(isinstance(path, str) for path in kept):
        return [Path(str(path)) for path in kept]
    with _explained(repository, advice):
        urls = {file: hub.hf_hub_url(repository, file, repo_type="dataset") for file in files}
        sizes = {file: hub.get_hf_file_metadata(url, timeout=TIMEOUT).size or 0 for file, url in urls.items()}
        snapshot = _fetch(repository, sizes, progress)
    return [snapshot / file for file in files]


def _wanted(files: list[str], name: str) -> list[str]:
    for suffixes in (".parquet", (*PICTURE_SUFFIXES, *TABLE_SUFFIXES)):
        if found := [file for file in files if file.lower().endswith(suffixes)]:
            return found
    raise UserError(
        f"hf:{name} has neither Parquet files nor pictures. Download and unpack it, and give the folder."
    )


def _fetch(repository: str, sizes: dict[str, int], progress: Progress, revision: str | None = None) -> Path:
    """Download the files, and give the folder that holds them."""
    with progress.task(f"Downloading {repository}", sum(sizes.values()) or None, "bytes") as advance:
        for file in sizes:
            path = hub.hf_hub_download(
                repository, file, repo_type="dataset", revision=revision, tqdm_class=_reporter(advance)
            )
    return Path(path).parents[file.count("/")]


def _reporter(advance: Advance) -> Any:
    class Reporter(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), file=io.StringIO())

        def update(self, n: float | None = 1) -> None:
            advance(int(n or 0))

    return Reporter


def _receipt(repository: str, folder: str) -> Path:
    """Names the latest whole download, since the client's cache may hold only some shards of one."""
    owner, name = repository.split("/")
    return hub.cached_assets_path("resnetkit", owner, f"{name}/{folder}") / "snapshot-1.txt"


def _earlier_download(repository: str, folder: str) -> Path | None:
    with suppress(OSError):
        snapshot = Path(_receipt(repository, folder).read_text(encoding="utf-8"))
        return snapshot if snapshot.is_dir() else None
    return None


@contextmanager
def _explained(repository: str, advice: str) -> Iterator[None]:
    """One message for a failure, in place of the client's traceback and its log of retries."""
    verbosity = hub.logging.get_verbosity()
    hub.logging.set_verbosity(logging.ERROR)
    try:
        yield
    except UserError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"The Hub has no data set {repository} that you may read. If it is private or gated, "
            f"run `hf auth login`.\n{advice}"
        ) from error
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:80] or type(error).__name__
        raise UserError(
            f"Cannot download {repository} ({cause}). Check the network and try again.\n{advice}"
        ) from error
    finally:
        hub.logging.set_verbosity(verbosity)
