"""Files from the Hugging Face Hub. Its client keeps them, and never uses one that is half written."""

import logging
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import errors
from huggingface_hub.utils import httpx, parse_ratelimit_headers
from tqdm import tqdm

from resnetkit.support.errors import UserError, first_line
from resnetkit.support.progress import SILENT, Advance, Progress

# The client's own limits, which it applies to only some of its requests.
TIMEOUT: Any = httpx.Timeout(max(60, hub.constants.HF_HUB_ETAG_TIMEOUT), connect=10)
WAITS = (1, 2, 4, 8, 8)
BUSY = (408, 429, 500, 502, 503, 504)
LONGEST_WAIT = 600  # seconds. If the Hub asks for more, the user had better come back later.
RENEW = "Renew it with `hf auth login`, or in HF_TOKEN if that is set."


class HubError(UserError):
    """A download failed. The caller knows how else the user can supply the files."""


class Repository:
    """A model or data set on the Hub. What fails for good is a `HubError`."""

    def __init__(self, name: str, kind: str, progress: Progress = SILENT) -> None:
        self.name, self.kind, self.progress = name, kind, progress
        self._token: bool | None = None  # the user's, if there is one; False once the Hub has refused it

    def file(self, *names: str) -> Path:
        """The first of these files that exists. If one was downloaded before, the network is not touched."""
        with self._explained():
            for name in names:
                if isinstance(kept := hub.try_to_load_from_cache(self.name, name, repo_type=self.kind), str):
                    return Path(kept)
            for name in names:
                url = hub.hf_hub_url(self.name, name, repo_type=self.kind)
                with suppress(errors.RemoteEntryNotFoundError):
                    size = self._ask(partial(hub.get_hf_file_metadata, url, timeout=TIMEOUT)).size
                    return self.fetch({name: size or 0}) / name
        raise HubError(f"{self.name} has no file {' or '.join(names)}.")

    def dataset_info(self, patient: bool) -> hub.DatasetInfo:
        request = partial(hub.HfApi().dataset_info, self.name, timeout=TIMEOUT, files_metadata=True)
        with self._explained():
            return self._ask(request, WAITS if patient else ())

    def fetch(self, sizes: Mapping[str, int], revision: str | None = None) -> Path:
        """Download files of known sizes, and give the folder that stands for the repository."""
        total = sum(sizes.values()) or None
        with self._explained(), self.progress.task(f"Downloading {self.name}", total, "bytes") as advance:
            for file, size in sizes.items():
                count = _ByteCount(size, advance)
                options = {"repo_type": self.kind, "revision": revision, "tqdm_class": count.bar_class()}
                path = self._ask(partial(hub.hf_hub_download, self.name, file, **options), resumes=True)
                count.reach(size)
        return Path(path).parents[file.count("/")]

    def _ask[T](self, request: Callable[..., T], waits: tuple[int, ...] = WAITS, resumes: bool = False) -> T:
        """Tries again while a failure may pass. A request that `resumes` outlasts a bad connection itself."""
        failures = 0
        while True:
            try:
                return self._as_anyone(request)
            except errors.HfHubHTTPError as error:
                asked = _wait_asked_for(error.response.headers)
                if error.response.status_code not in BUSY or failures >= len(waits) or asked > LONGEST_WAIT:
                    raise
                cause, wait = _cause(error), max(waits[failures], asked)
            except httpx.TransportError as error:
                # Someone without a network should hear of it soon.
                is_offline = failures and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                if resumes or is_offline or failures >= len(waits):
                    raise
                cause, wait = _cause(error), waits[failures]
            if wait > 1:
                self.progress.note(f"Cannot download {self.name} yet ({cause}). Trying again in {wait} s.")
            time.sleep(wait)
            failures += 1

    def _as_anyone[T](self, request: Callable[..., T]) -> T:
        """The Hub refuses a stale token even for public files, which need none."""
        try:
            return request(token=self._token)
        except errors.HfHubHTTPError as error:
            if error.response.status_code != 401 or "authorization" not in error.response.request.headers:
                raise
        self._token = False
        self.progress.note(f"The Hub refuses your token, so {self.name} is asked for without it. {RENEW}")
        return request(token=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """One line for a failure, in place of the client's traceback and its log of retries."""
        verbosity = hub.logging.get_verbosity()
        hub.logging.set_verbosity(logging.ERROR)
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # The client passes on the errors of its HTTP library and of Xet.
            wraps = isinstance(error, errors.LocalEntryNotFoundError)
            raise HubError(self._message((wraps and error.__cause__) or error)) from error
        finally:
            hub.logging.set_verbosity(verbosity)

    def _message(self, error: BaseException) -> str:
        name = self.name
        match error:
            case errors.RepositoryNotFoundError() if self._token is False:
                return f"{name} is not public, and the Hub refuses your token. {RENEW}"
            case errors.GatedRepoError():
                page = "/".join([hub.constants.ENDPOINT, *["datasets"] * (self.kind == "dataset"), name])
                return f"{name} is gated: accept its terms at {page}, and sign in with `hf auth login`."
            case errors.RepositoryNotFoundError() | errors.HFValidationError():
                return f"The Hub has no {name} that you may read. If it is private, run `hf auth login`."
            case errors.OfflineModeIsEnabled():
                return f"{name} cannot be downloaded while HF_HUB_OFFLINE is set. Unset it."
            case errors.HfHubHTTPError():
                advice = " Try again later." if error.response.status_code in BUSY else ""
            case OSError(errno=int()):  # Those of the network come as the HTTP library's.
                advice = f" It goes to {hub.constants.HF_HUB_CACHE}, or where HF_HOME says."
            case _:
                advice = " Check the network and try again."
        return f"Cannot download {name} ({_cause(error)}).{advice}"


class _ByteCount:
    """How far one file has come. The client counts bytes twice: as they arrive, and as they are written."""

    def __init__(self, size: int, advance: Advance) -> None:
        self.size, self.advance, self.done = size, advance, 0

    def reach(self, count: int) -> None:
        if (step := min(count, self.size or count) - self.done) > 0:
            self.done += step
            self.advance(step)

    def bar_class(self) -> Any:
        reach = self.reach

        class Bar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(disable=True)
                self.arrived = self.written = 0

            def update(self, n: Any = 1) -> None:
                self.written += n
                reach(self.written)

            def update_transfer(self, n: int) -> None:
                self.arrived += n
                reach(self.arrived)

            def set_transfer_postfix_str(self, *arguments: Any, **options: Any) -> None:
                pass

        return Bar


def _wait_asked_for(headers: Mapping[str, str]) -> int:
    if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
        return limit.reset_in_seconds + 1
    seconds = headers.get("Retry-After", "")
    return int(seconds) if seconds.isdecimal() else 0


def _cause(error: BaseException) -> str:
    if isinstance(error, errors.HfHubHTTPError):
        said = error.response.headers.get("X-Error-Message")
        text = f"the Hub answers with status {error.response.status_code}{f': {said}' if said else ''}"
    else:
        text = getattr(error, "strerror", None) or first_line(error)
    return textwrap.shorten(text, 120, placeholder=" ...") or type(error).__name__
