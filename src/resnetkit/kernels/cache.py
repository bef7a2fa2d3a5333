"""Keeps compiled kernels on disk.

Numba's own cache notices only changes to a function's own file, runs whatever bytes it finds, and raises an
error on a full disk. This one takes its place: an entry that is missing or damaged is compiled again.
"""

import os
import pickle
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import xxhash
from numba.core import serialize
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target

from resnetkit.kernels.processor import LANES
from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic, cache_folder

KEPT_VERSIONS = 4  # so that a few environments, or machines with one home folder, do not undo each other's
_VERSION = re.compile(r"[0-9a-f]{16}")
_CHECKSUM_BYTES = 16


def compiled(function: Callable[..., None], signature: Any, **options: Any) -> CFunc:
    """`function` as a C function, from the cache if it is there."""
    result = CFunc(function, (signature.args, signature.return_type), {}, options)
    result._cache = Entry(function)
    result.compile()
    return result


class Entry:
    """One function's machine code after its checksum. Numba calls the two `overload` methods."""

    def __init__(self, function: Callable[..., None]) -> None:
        own = os.environ.get("RESNETKIT_CACHE") or not numba.config.CACHE_DIR
        root = cache_folder() if own else Path(numba.config.CACHE_DIR)
        self.path = root / "kernels" / _version() / f"{function.__name__}.bin"

    def read(self) -> bytes | None:
        with suppress(OSError):
            stored = self.path.read_bytes()
            checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
            if checksum == xxhash.xxh3_128_digest(code):
                return code
        return None

    def load_overload(self, signature: Any, context: Any) -> CompileResult | None:
        context.refresh()
        if (code := self.read()) is None:
            return None
        with suppress(OSError):
            os.utime(self.path.parent)
        return CompileResult._rebuild(context, *pickle.loads(code))

    def save_overload(self, signature: Any, result: CompileResult) -> None:
        assert not result.library.has_dynamic_globals, "it would hold addresses of this process"
        code = serialize.dumps(result._reduce())
        with suppress(UserError), atomic(self.path) as partial:
            partial.write_bytes(xxhash.xxh3_128_digest(code) + code)
        with suppress(OSError):
            _drop_old_versions(self.path.parent)


def _drop_old_versions(current: Path) -> None:
    others = [path for path in current.parent.iterdir() if _VERSION.fullmatch(path.name) and path != current]
    for path in sorted(others, key=os.path.getmtime, reverse=True)[KEPT_VERSIONS - 1 :]:
        shutil.rmtree(path, ignore_errors=True)


@cache
def _version() -> str:
    """A digest of all that the machine code depends on."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    digest = xxhash.xxh3_64(
        repr((LANES, processor, numba.__version__, llvmlite.__version__, sys.version)).encode()
    )
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
