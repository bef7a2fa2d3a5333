"""The `resnet` command. Commands parse, call one function of `resnetkit.api`, and print.

Nothing here imports PyTorch or `resnetkit.api` at the top, so that help and completion are instant.
"""

import gc
import io
import sys


def main() -> None:
    from resnetkit.cli.app import app
    from resnetkit.support.allocator import keep_freed_memory
    from resnetkit.support.shell import expanded

    keep_freed_memory()
    # A pipe on Windows would get a local code page. No name may end a command.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        app(expanded(sys.argv[1:]) if sys.platform == "win32" else None, prog_name="resnet")
    finally:
        # Python would search all of PyTorch for garbage on its way out. But Triton, which PyTorch's
        # compiler imports, prints a page about leaks unless that search frees its objects.
        if "triton" not in sys.modules:
            gc.freeze()
