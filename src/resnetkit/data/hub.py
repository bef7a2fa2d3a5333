"""Files from the Hugging Face Hub. Its client keeps them, and never uses one that is half written."""

import io
import logging
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from tqdm import tqdm

from resnetkit.support.errors import UserError
from resnetkit.support.progress import SILENT, Advance, Progress

TIMEOUT = 5  # seconds without an answer, after which the network counts as absent


class HubError(UserError):
    """A download failed. The caller knows how else the user can supply the files."""


class HubFileMissing(HubError):
    """The repository answers, but lacks the file."""


def download(repository: str, file: str, repo_type: str, progress: Progress = SILENT) -> Path:
    """One file. If it was downloaded before, the network is not touched."""
    with explained(repository):
        kept = hub.try_to_load_from_cache(repository, file, repo_type=repo_type)
        if isinstance(kept, str):
            return Path(kept)
        url = hub.hf_hub_url(repository, file, repo_type=repo_type)
        size = hub.get_hf_file_metadata(url, timeout=TIMEOUT).size or 0  # fails at once, with no retries
        return fetch(repository, {file: size}, repo_type, progress) / file


def fetch(
    repository: str, sizes: Mapping[str, int], repo_type: str, progress: Progress, revision: str | None = None
) -> Path:
    """Download files of known sizes, and give the folder that stands for the repository."""
    with progress.task(f"Downloading {repository}", sum(sizes.values()) or None, "bytes") as advance:
        for file in sizes:
            path = hub.hf_hub_download(
                repository, file, repo_type=repo_type, revision=revision, tqdm_class=_reporter(advance)
            )
    return Path(path).parents[file.count("/")]


def _reporter(advance: Advance) -> Any:
    class Reporter(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), file=io.StringIO())

        def update(self, n: float | None = 1) -> None:
            advance(int(n or 0))

    return Reporter


@contextmanager
def explained(repository: str) -> Iterator[None]:
    """One line for a failure, in place of the client's traceback and its log of retries."""
    verbosity = hub.logging.get_verbosity()
    hub.logging.set_verbosity(logging.ERROR)
    try:
        yield
    except UserError:
        raise
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise HubError(
            f"The Hub has no {repository} that you may read. If it is private or gated, run `hf auth login`."
        ) from error
    except errors.RemoteEntryNotFoundError as error:
        raise HubFileMissing(
            f"{repository} has no file {error.response.url.path.rpartition('/')[2]}."
        ) from error
    except errors.OfflineModeIsEnabled as error:
        raise HubError(f"{repository} is not downloaded yet, and HF_HUB_OFFLINE is set. Unset it.") from error
    except Exception as error:  # the client passes on the errors of whichever HTTP library it uses
        raise HubError(
            f"Cannot download {repository} ({_cause(error)}). Check the network and try again."
        ) from error
    finally:
        hub.logging.set_verbosity(verbosity)


def _cause(error: Exception) -> str:
    if isinstance(error, errors.HfHubHTTPError):
        return f"the server answers with status {error.response.status_code}"
    text = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return textwrap.shorten(text, 80, placeholder=" ...") or type(error).__name__
