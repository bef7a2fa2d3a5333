"""The `resnet` command. Commands parse, call one function of `resnetkit.api`, and print.

Nothing here imports PyTorch or `resnetkit.api` at the top, so that help and completion are instant.
"""


def main() -> None:
    from resnetkit.cli.app import app

    app(prog_name="resnet")
