"""The list of commands, and what they share: the version, help with examples, and plain errors."""

import inspect
import re
import shutil
import signal
from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from resnetkit.cli.output import complain
from resnetkit.support.errors import UserError

HELP_WIDTH = min(shutil.get_terminal_size().columns, 100) - 2

# Each command's function, as MODULE:FUNCTION under `resnetkit.cli`, in the order that --help lists them.
COMMANDS: dict[str, str] = {
    "train": "train:train",
    "resume": "train:resume",
    "compare": "compare:compare",
    "check": "check:check",
    "evaluate": "evaluate:evaluate",
    "calibrate": "calibrate:calibrate",
    "predict": "predict:predict",
    "explain": "explain:explain",
    "embed": "embed:embed",
    "export": "export:export",
    "import": "imports:import_checkpoint",
    "models": "models:models",
    "study": "study:study",
}


UsageError: Any = typer.BadParameter.__base__  # Typer does not export it


class PlainErrors(TyperGroup):
    """Turns a user's mistake, or the system's refusal, into its message and a failing status."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # `resnet predict ... | head`: Typer ends quietly
            raise
        except UsageError as error:
            complain(f"Error: {error.format_message()}\nSee: {(error.ctx or ctx).command_path} --help")
            raise typer.Exit(error.exit_code) from error
        except (UserError, OSError) as error:
            complain(f"Error: {error}")
            raise typer.Exit(1) from error
        except KeyboardInterrupt as stop:
            complain(str(stop) or "Stopped.")  # the training loop's own says where, and knows its signal
            raise typer.Exit(128 + getattr(stop, "number", signal.SIGINT)) from stop


def help_of(function: Callable[..., None]) -> dict[str, Any]:
    """Split a docstring into the help and its closing `Examples:`, whose lines are never wrapped."""
    text, examples = re.split(r"\n\n(?=Examples?:\n)", inspect.getdoc(function) or "")
    return {"help": text, "short_help": text.partition("\n")[0], "epilog": f"\b\n{examples}"}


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
    context_settings={"help_option_names": ["-h", "--help"], "terminal_width": HELP_WIDTH},
)
app.callback(**help_of(resnet))(resnet)
for name, place in COMMANDS.items():
    module, _, attribute = place.partition(":")
    command = getattr(import_module(f"resnetkit.cli.{module}"), attribute)
    app.command(name, **help_of(command))(command)
