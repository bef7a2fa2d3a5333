"""Installs the project into .venv and runs a task there, on Windows, macOS and Linux.

It needs only the standard library, and starts on any Python from 3.9 on, so that it can look for a newer one.
"""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
# The oldest Python that the project runs on, and the only one on which all of it does.
PINNED = (ROOT / ".python-version").read_text(encoding="utf-8").strip()


class Task(NamedTuple):
    extras: str
    commands: list[str]
    needs_onnx: bool = False


TASKS = {
    "demo": Task("heif,onnx", ["resnet train digits"]),
    "test": Task("test", ["pytest -n auto --maxprocesses 4 --dist worksteal"], needs_onnx=True),
    "lint": Task("test", ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]),
    "reference": Task("heif,onnx", ["python docs/make_reference.py"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="passed on to the task's last command")
    arguments = parser.parse_args()
    task = TASKS[arguments.task]
    prepare_environment(task.needs_onnx)
    install(task.extras)
    commands = [command.split() for command in task.commands]
    commands[-1] += arguments.options
    for command in commands:
        run(*command)


def prepare_environment(needs_onnx: bool) -> None:
    """With the pinned Python if it is installed. Else with a later one, where that will do."""
    present = [str(SCRIPTS / "python")]
    places = [present, [sys.executable], [f"python{PINNED}"], ["py", f"-{PINNED}"]]
    python = next((one for one in places if is_usable(one, exactly=True)), None)
    if not python and needs_onnx:
        sys.exit(f"The tests need Python {PINNED}, because ONNX Runtime has no build for a later one yet.")
    python = python or next((one for one in places[:2] if is_usable(one, exactly=False)), None)
    if not python:
        sys.exit(f"resnetkit needs Python {PINNED} or newer, and this is {sys.version.split()[0]}.")
    if python is not present:
        create_environment(python)


def is_usable(python: list[str], exactly: bool) -> bool:
    """Whether the command starts the pinned Python or, unless `exactly`, a later one."""
    pinned = tuple(map(int, PINNED.split(".")))
    check = f"import sys; sys.exit(not sys.version_info[:2] {'==' if exactly else '>='} {pinned})"
    try:
        return subprocess.run([*python, "-c", check], capture_output=True, env=asking_pyenv()).returncode == 0
    except OSError:
        return False


def asking_pyenv() -> dict[str, str]:
    """pyenv's shims start only a version that is selected."""
    return {**os.environ, "PYENV_VERSION": PINNED}


def create_environment(python: list[str]) -> None:
    """An environment that is in the way may hold packages installed by hand, so it is kept."""
    if os.path.lexists(VENV):
        names = (ROOT / f".venv.old{number}" for number in itertools.count(1))
        aside = VENV.rename(next(name for name in names if not os.path.lexists(name)))
        say(f".venv does not run Python {PINNED}, so it is made again. The old one is now {aside.name}.")
    try:
        subprocess.run([*python, "-m", "venv", str(VENV)], check=True, env=asking_pyenv())
    except BaseException:
        shutil.rmtree(VENV, ignore_errors=True)  # Half of one has a Python, but no pip.
        raise


def install(extras: str) -> None:
    """Runs pip, unless it has succeeded since pyproject.toml last changed."""
    requirements, stamp = (ROOT / "pyproject.toml").read_bytes(), VENV / f"installed-{extras}"
    if not stamp.exists() or stamp.read_bytes() != requirements:
        run("python", "-m", "pip", "install", "-e", f".[{extras}]")
        stamp.write_bytes(requirements)


def run(program: str, *arguments: str) -> None:
    say(" ".join([program, *arguments]))
    subprocess.run([str(SCRIPTS / program), *arguments], check=True, cwd=ROOT)


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:  # The command has said why.
        sys.exit(error.returncode)
    except OSError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
