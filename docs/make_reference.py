"""Writes reference.md from the commands' help and the docstrings. A test holds the page against this."""

import dataclasses
import inspect
import re
import textwrap
import typing
from pathlib import Path

import typer

import resnetkit as rk
from resnetkit.cli.app import app

PAGE = Path(__file__).with_name("reference.md")
WIDTH = 110

INTRODUCTION = """\
# Reference

Every [command](#commands) and every [Python name](#python). `make reference` writes this page from the code.

| Word | Is |
| --- | --- |
| DATA | A name, a folder or a file: see [the sources](data.md#sources) |
| MODEL | A run folder, a model file, or a pretrained name such as `resnet50` or `hf:OWNER/NAME` |
| RUN | [A run folder](training.md#the-run-folder) |

## Commands

`python -m resnetkit` is the same as `resnet`. `resnet --version` gives the version, and
`resnet --install-completion` sets up Tab completion in bash, zsh, fish or PowerShell.

Results go to standard output, and progress to standard error: a live line in a terminal or a notebook, and
a line every 15 seconds in a log. With `--json`, standard output is one JSON value, whose keys are in
[formats](formats.md).

| Exit status | Means |
| --- | --- |
| 0 | Done |
| 1 | A mistake in the input, or some file could not be read. The message says which |
| 2 | A wrong command line |
| 130, 143 | Stopped by Ctrl-C, or by SIGTERM. Training has saved its checkpoint |
"""
PYTHON = """\
## Python

All names are in `import resnetkit as rk`, and have type annotations. A mistake that the caller can mend is a
`UserError`. A call that takes `progress` reports on standard error; `progress=rk.Progress()` silences it.
"""


def command_section(name, command):
    arguments = [one for one in command.params if not one.opts[0].startswith("-")]
    usage = " ".join(["resnet", name, *(one.metavar for one in arguments)])
    rows = [f"| `{spelling(one)}` | {meaning(one)} |" for one in command.params]
    examples = textwrap.dedent(command.epilog.split("\n", 2)[2])
    text = re.sub(r"\x08\n(.*?)(?=\n\n)", r"```text\n\1\n```", command.help, flags=re.S)
    table = "\n".join(["| | |", "| --- | --- |", *rows])
    return f"### `{usage}`\n\n{text}\n\n{table}\n\n```sh\n{examples}\n```\n"


def spelling(parameter):
    if not parameter.opts[0].startswith("-"):
        return parameter.metavar
    return " ".join(
        filter(None, [", ".join([*parameter.opts, *parameter.secondary_opts]), parameter.metavar])
    )


def meaning(parameter):
    if parameter.required:
        return parameter.help + (" Required." if parameter.opts[0].startswith("-") else "")
    return parameter.help + (f" Default: `{parameter.default}`." if parameter.default else "")


def signature(name, function):
    """The call without annotations, whose spelling depends on Python's version."""
    found = inspect.signature(function)
    parameters = [
        one.replace(annotation=one.empty) for one in found.parameters.values() if one.name != "self"
    ]
    text = re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", f"{name}{inspect.Signature(parameters)}")
    text = re.sub(r"<(?:\w+\.)*(\w+) object at \w+>", r"\1()", text)
    return f"```text\n{textwrap.fill(text, WIDTH, subsequent_indent='    ')}\n```"


def field_names(kind):
    properties = [name for name, member in vars(kind).items() if isinstance(member, property)]
    return ", ".join(f"`{name}`" for name in [*(one.name for one in dataclasses.fields(kind)), *properties])


def result_of(function):
    """The fields of what `function` returns, unless that has a section of its own."""
    kind = function.__annotations__.get("return")
    kind = next(iter(typing.get_args(kind)), kind)
    if not dataclasses.is_dataclass(kind):
        return []
    if kind.__name__ in rk.__all__:
        return [f"See [`{kind.__name__}`](#rk{kind.__name__.lower()})."]
    return [textwrap.fill(f"A result has {field_names(kind)}.", WIDTH)]


def python_section(name):
    thing = getattr(rk, name)
    parts = [f"### `rk.{name}`"]
    if inspect.isfunction(thing):
        parts += [signature(name, thing), inspect.getdoc(thing), *result_of(thing)]
    elif dataclasses.is_dataclass(thing):
        parts += [inspect.getdoc(thing), textwrap.fill(f"It has {field_names(thing)}.", WIDTH)]
    else:
        has_arguments = inspect.isfunction(thing.__init__)
        parts += [*([signature(name, thing.__init__)] if has_arguments else []), inspect.getdoc(thing)]
    for method, member in vars(thing).items():
        if callable(member) and member.__doc__ and not method.startswith("_"):
            parts += [signature(f"{name}.{method}", member), inspect.getdoc(member)]
    return "\n\n".join(parts) + "\n"


def reference():
    commands = typer.main.get_command(app).commands
    names = sorted(rk.__all__, key=lambda name: (name[0].isupper(), name))
    sections = [INTRODUCTION, *(command_section(*item) for item in commands.items())]
    return "\n".join([*sections, PYTHON, *map(python_section, names)])


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
