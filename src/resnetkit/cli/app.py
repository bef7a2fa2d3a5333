"""The list of commands, and what they share: the version, help with examples, and plain errors."""

import inspect
import re
import signal
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from resnetkit.support.errors import UserError
from resnetkit.support.text import printable

# Each command's function, as MODULE:FUNCTION under `resnetkit.cli`, in the order that --help lists them.
COMMANDS: dict[str, str] = {
    "train": "train:train",
    "resume": "train:resume",
    "check": "check:check",
    "evaluate": "evaluate:evaluate",
    "predict": "predict:predict",
    "explain": "explain:explain",
    "embed": "embed:embed",
    "export": "export:export",
    "import": "imports:import_checkpoint",
    "models": "models:models",
    "study": "study:study",
}


class PlainErrors(TyperGroup):
    """Turns a user's mistake, or the system's refusal, into its message and a failing status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # `resnet predict ... | head`: Typer ends quietly
            raise
        except (UserError, OSError) as error:
            _complain(f"Error: {error}")
            raise typer.Exit(1) from error
        except (
            KeyboardInterrupt
        ) as stop:  # the training loop's own says where it stopped, and on which signal
            _complain(str(stop) or "Stopped.")
            raise typer.Exit(128 + getattr(stop, "number", signal.SIGINT)) from stop


def _complain(message: str) -> None:
    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)


def help_of(function: Callable[..., None]) -> dict[str, Any]:
    """Split a docstring into the help and its closing `Examples:`, whose lines are never wrapped."""
    text, examples = re.split(r"\n\n(?=Examples?:\n)", inspect.getdoc(function) or "")
    return {"help": text, "epilog": f"\b\n{examples}"}


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"resnetkit {version('resnetkit')}")
        raise typer.Exit


def resnet(
    version: Annotated[
        bool,
        typer.Option("--version", callback=show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Train, understand and ship residual networks.

    Examples:
      resnet train digits
      resnet train photos/ --out runs/photos
      resnet predict runs/photos new.jpg
    """


app = typer.Typer(
    cls=PlainErrors,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.callback(**help_of(resnet))(resnet)
for name, place in COMMANDS.items():
    module, _, attribute = place.partition(":")
    command = getattr(import_module(f"resnetkit.cli.{module}"), attribute)
    app.command(name, **help_of(command))(command)
