import json
import os
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
import typer
from typer.testing import CliRunner

from resnetkit.cli import study
from resnetkit.cli.app import COMMANDS, PlainErrors, app
from resnetkit.cli.output import print_json_list, print_line, print_table
from resnetkit.support.errors import UserError
from resnetkit.training.stopping import Stopped


def test_version():
    assert CliRunner().invoke(app, ["--version"]).output == f"resnetkit {version('resnetkit')}\n"


def test_the_names_that_are_completed_are_the_librarys():

    from resnetkit.api.study import STUDIES

    assert list(STUDIES) == study.NAMES


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from resnetkit.cli.app import app; app(['--help'], standalone_mode=False);"
        "assert not {'torch', 'numpy', 'matplotlib', 'pydantic', 'PIL'} & set(sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert all(name in shown for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_examples_that_the_command_accepts(name):
    shown = CliRunner().invoke(app, [name, "--help"]).output
    examples = [shlex.split(line, comments=True) for line in shown.splitlines() if f"  resnet {name}" in line]
    assert examples
    command = typer.main.get_command(app).commands[name]
    for words in examples:
        end = next((place for place, word in enumerate(words) if word in ("|", ">")), None)
        command.make_context(name, words[2:end])


@pytest.mark.parametrize(
    ("words", "completed"),
    [("resnet pre", "predict"), ("resnet study les", "lesion"), ("resnet train --recipe tu", "tutorial")],
)
def test_completion(words, completed):
    asking = {"_RESNET_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    assert CliRunner().invoke(app, env=asking, prog_name="resnet").output.split() == [completed]


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (UserError("No [b]x\x1b[0m.\nTry y."), 1, "Error: No [b]x\\x1b[0m.\nTry y.\n"),
        (PermissionError(13, "Permission denied", "a"), 1, "Error: [Errno 13] Permission denied: 'a'\n"),
        (KeyboardInterrupt(), 130, "Stopped.\n"),
        (Stopped("Stopped at step 3.", 15), 143, "Stopped at step 3.\n"),
    ],
)
def test_failures_are_plain_lines_on_standard_error(error, status, message):
    failing = typer.Typer(cls=PlainErrors, callback=lambda: None)

    @failing.command()
    def fail():
        raise error

    result = CliRunner().invoke(failing, ["fail"])
    assert (result.exit_code, result.stdout, result.stderr) == (status, "", message)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --epoch 3", "--epochs"),
        ("train --epochs x", "--epochs"),
        ("predict", "MODEL"),
        ("trian", "trian"),
    ],
)
def test_a_wrong_command_line_gets_two_lines(line, cause):
    result = CliRunner().invoke(app, line.split(), prog_name="resnet")
    error, advice = result.stderr.splitlines()
    assert result.exit_code == 2 and cause in error and advice.endswith("--help")


def test_names_stay_text_and_rows_stay_whole_in_a_pipe(capsys):
    name = "[red]:smile:[/] <b> " + "x" * 200
    print_table(["[b]Class", "N"], [(name, 1), ("a\nb\x1b", 22)], right=["N"])
    print_line(name)
    header, first, second, line = capsys.readouterr().out.splitlines()
    assert header.split() == ["[b]Class", "N"]
    assert (first, second.split(), line) == (f"{name}   1", ["a\\nb\\x1b", "22"], name)


def test_a_narrow_terminal_breaks_no_name_or_number(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(["Model", "Block", "Side", "Parameters"], [("wide-resnet101-2", "basic", 32, "126,886,696")])
    assert (
        capsys.readouterr().out == "wide-resnet101-2\n  Block: basic  Side: 32\n  Parameters: 126,886,696\n"
    )


@pytest.mark.parametrize("values", [[], [{"a": 1}], [{"a": "猫"}, {"a": None}]])
def test_a_streamed_list_is_one_json_value(values, capsys):
    print_json_list(iter(values))
    assert json.loads(capsys.readouterr().out) == values


def test_triton_reports_no_leaks_at_exit():
    pytest.importorskip("triton", reason="only PyTorch's builds for GPUs bring Triton")
    program = "import triton; from resnetkit.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, check=True)
    assert result.stderr == b""


def test_a_pipe_gets_utf_8_whatever_the_code_page():
    script = (
        "from sys import stdout, stderr; from resnetkit.cli import main, app;"
        "app.app = lambda *_, **__: [print('\\u732b\\xe9', file=f, end='') for f in (stdout, stderr)];"
        "main()"
    )
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert done.stdout == done.stderr == "猫é".encode()
