"""The `resnet` command. Commands parse, call one function of `resnetkit.api`, and print.

Nothing here imports PyTorch or `resnetkit.api` at the top, so that help and completion are instant.
"""

import gc
import io
import sys


def main() -> None:
    from resnetkit.cli.app import app

    # A name that the stream cannot encode must not end a command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="resnet")
    finally:
        # Python would search all of PyTorch for garbage on its way out. But Triton, which PyTorch's
        # compiler imports, prints a page about leaks unless that search frees its objects.
        if "triton" not in sys.modules:
            gc.freeze()
