"""The `resnet` command. Commands parse, call one function of `resnetkit.api`, and print.

Nothing here imports PyTorch or `resnetkit.api` at the top, so that help and completion are instant.
"""

import io
import sys


def main() -> None:
    from resnetkit.cli.app import app

    if isinstance(
        sys.stdout, io.TextIOWrapper
    ):  # a name that the stream cannot encode must not end a command
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="resnet")
