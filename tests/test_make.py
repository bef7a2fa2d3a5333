"""`make.py`, on computers that are simulated: a real installation takes minutes."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import make


class Computer:
    """Answers `subprocess.run`. An environment is a folder with a file that holds its Python's version."""

    def __init__(self, venv):
        self.venv, self.pythons, self.ran, self.failing = venv, {}, [], None

    def version(self, program):
        if program.startswith(str(self.venv)):
            return int((self.venv / "version").read_text())
        if program not in self.pythons:
            raise FileNotFoundError(program)
        return self.pythons[program]

    def run(self, command, **options):
        version, code = self.version(command[0]), 0
        if "-c" in command:
            fake = SimpleNamespace(version_info=(3, version, 1), exit=int)
            code = eval(command[-1].removeprefix("import sys; "), {"sys": fake})
        elif "venv" in command:
            self.venv.mkdir()
            (self.venv / "version").write_text(str(version))
        else:
            self.ran.append(("pip" if "pip" in command else command[-1], version))
        if self.failing in command:
            raise subprocess.CalledProcessError(1, command)
        return subprocess.CompletedProcess(command, code)

    def make(self, *words):
        self.ran, sys.argv = [], ["make.py", *words]
        make.main()
        return self.ran


@pytest.fixture
def computer(tmp_path, monkeypatch):
    computer = Computer(tmp_path / ".venv")
    (tmp_path / "pyproject.toml").write_text("first")
    for name, value in {"ROOT": tmp_path, "VENV": computer.venv, "SCRIPTS": computer.venv / "bin"}.items():
        monkeypatch.setattr(make, name, value)
    monkeypatch.setattr(subprocess, "run", computer.run)
    monkeypatch.setattr(sys, "argv", [])
    return computer


@pytest.mark.parametrize("started", [9, 15])
@pytest.mark.parametrize("command", ["python3.14", "py"])
def test_the_pinned_python_is_taken_wherever_it_is(computer, started, command):
    computer.pythons = {sys.executable: started, command: 14}
    assert computer.make("demo") == [("pip", 14), ("digits", 14)]


def test_a_later_python_runs_the_demo_and_the_tests_wait_for_the_pinned_one(computer, tmp_path):
    computer.pythons = {sys.executable: 15}
    assert computer.make("demo") == [("pip", 15), ("digits", 15)]
    with pytest.raises(SystemExit, match=r"^The tests need Python 3\.14, because ONNX Runtime .*\.$"):
        computer.make("test")
    assert computer.make("demo") == [("digits", 15)]
    computer.pythons["python3.14"] = 14
    assert computer.make("demo") == [("pip", 14), ("digits", 14)]
    assert computer.make("test", "-x") == [("pip", 14), ("-x", 14)]
    assert (tmp_path / ".venv.old1/version").read_text() == "15"


def test_an_older_python_alone_is_refused(computer):
    computer.pythons = {sys.executable: 13}
    with pytest.raises(SystemExit, match=r"needs Python 3\.14 or newer"):
        computer.make("demo")


@pytest.mark.parametrize("step", ["venv", "pip"])
def test_a_failed_step_is_done_again(computer, step):
    computer.pythons, computer.failing = {sys.executable: 14}, step
    with pytest.raises(subprocess.CalledProcessError):
        computer.make("demo")
    assert computer.venv.exists() == (step == "pip")
    computer.failing = None
    assert computer.make("demo") == [("pip", 14), ("digits", 14)]


def test_changed_requirements_are_installed(computer, tmp_path):
    computer.pythons = {sys.executable: 14}
    computer.make("demo")
    (tmp_path / "pyproject.toml").write_text("second")
    assert computer.make("demo") == [("pip", 14), ("digits", 14)]
