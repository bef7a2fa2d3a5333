"""Runs tests on Windows' Python under Wine, or on 64-bit Arm Linux's under QEMU, from x86-64 Linux.

    python3 tests/emulate.py windows tests/data -x
    python3 tests/emulate.py arm tests/kernels

What follows the system's name goes to pytest. The first call installs that system's Python and packages.
"""

import argparse
import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTHON = (ROOT / ".python-version").read_text(encoding="utf-8").strip()
LINTERS = ("ruff", "mypy", "import-linter")


class System:
    """A foreign Python in `home`, with the project's libraries."""

    tools: tuple[str, ...]
    conda_platform: str
    wheel_platforms: tuple[str, ...]
    packages: Path

    def __init__(self, home: Path) -> None:
        self.home, self.python = home, home / "python"

    def set_up(self) -> None:
        raise NotImplementedError

    def run(self, arguments: list[str]) -> int:
        raise NotImplementedError

    def make_ready(self) -> None:
        """Install afresh if the project's needs have changed. A second call waits for the first."""
        self.home.mkdir(parents=True, exist_ok=True)
        stamp, wanted = self.home / "installed", "\n".join([PYTHON, *requirements().values()])
        with (self.home / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not stamp.exists() or stamp.read_text() != wanted:
                print(f"Installing in {self.home}, which takes some minutes.", file=sys.stderr, flush=True)
                stamp.unlink(missing_ok=True)
                shutil.rmtree(self.python, ignore_errors=True)
                self.set_up()
                stamp.write_text(wanted)

    def create_python(self, *more: str) -> None:
        place = "--root-prefix", self.home / "conda", "--prefix", self.python
        source = "--override-channels", "--channel", "conda-forge", "--platform", self.conda_platform
        call("micromamba", "create", "--yes", "--quiet", *place, *source, f"python={PYTHON}", *more)

    def install(self, *arguments: object) -> None:
        wheels = [f"--platform={name}" for name in self.wheel_platforms]
        wheels += [f"--python-version={PYTHON}", "--only-binary=:all:", f"--target={self.packages}"]
        call(sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", *wheels, *arguments)

    def environment(self) -> dict[str, str]:
        """The source comes from the checkout, and what is compiled from it stays apart from the host's."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        return inherited | {
            "PYTHONPATH": str(ROOT / "src"),
            "PYTHONPYCACHEPREFIX": str(self.home / "bytecode"),
            "RESNETKIT_CACHE": str(self.home / "cache"),
        }


class Windows(System):
    """Most of this makes up for what Wine 8 lacks."""

    tools = ("wine", "ld")
    conda_platform, wheel_platforms = "win-64", ("win_amd64",)

    @property
    def packages(self) -> Path:
        return self.python / "Lib" / "site-packages"

    def set_up(self) -> None:
        self.create_python()
        # pip takes a package's conditions to be about the host, so Windows' own needs are spelled out.
        needs = requirements()
        with_torch = [needs.pop(name) for name in ("torch", "torchvision", "timm")]
        self.install(*needs.values(), "colorama", "fsspec", "networkx", "setuptools", "sympy")
        self.install("--no-deps", *with_torch, ROOT)
        # Rust's standard library gets its random bytes from this, and an older function gives the same.
        exports = self.home / "bcryptprimitives.def"
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        call("ld", "-mi386pep", "--shared", "--entry=0", exports, "-o", self.python / "bcryptprimitives.dll")
        (self.packages / "no_copyfile2.pth").write_text("import _winapi; vars(_winapi).pop('CopyFile2', 0)\n")
        call("wine", "winecfg", "-v", "win10", env=self.environment())

    def environment(self) -> dict[str, str]:
        # Wine's C and C++ runtimes crash in NumPy and in PyTorch's exceptions, so Microsoft's are used.
        runtimes = "ucrtbase", "vcruntime140", "vcruntime140_1", "msvcp140", "msvcp140_atomic_wait"
        # Its WMI aborts, and its helper programs would open windows or hold pipes open.
        off = "wbemprox", "mscoree", "mshtml", "explorer.exe", "winedbg.exe", "winemenubuilder.exe"
        found = super().environment()
        paths = {
            name: f"Z:{found[name]}" for name in ("PYTHONPATH", "PYTHONPYCACHEPREFIX", "RESNETKIT_CACHE")
        }
        wine = {"WINEPREFIX": str(self.home / "wine"), "WINEDEBUG": "-all"}
        wine["WINEDLLOVERRIDES"] = f"{','.join(runtimes)}=native,builtin;{','.join(off)}="
        return found | paths | wine | {"KMP_AFFINITY": "disabled"}  # Wine cannot list NUMA nodes for OpenMP

    def run(self, arguments: list[str]) -> int:
        """Through pipes, since Python under Wine does not start if a standard stream is a file."""
        command = ["wine", self.python / "python.exe", *arguments]
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, env=self.environment(), **streams) as process:
            process.stdin.close()
            while output := process.stdout.read1():
                os.write(sys.stdout.fileno(), output)
        return process.returncode


class Arm(System):
    tools = ("qemu-aarch64",)
    conda_platform = "linux-aarch64"
    wheel_platforms = ("manylinux2014_aarch64", *(f"manylinux_2_{minor}_aarch64" for minor in range(17, 35)))
    processor = "neoverse-n1"
    description = (
        "Features\t: fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp asimdrdm asimddp\n"
        "CPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0c\n"
        "CPU revision\t: 1\n"
    )

    @property
    def packages(self) -> Path:
        return self.python / "lib" / f"python{PYTHON}" / "site-packages"

    @property
    def launcher(self) -> Path:
        return self.python / "bin" / "python-in-qemu"

    @property
    def sysroot(self) -> Path:
        """QEMU looks here first for every file that a program opens."""
        return self.python / "aarch64-conda-linux-gnu" / "sysroot"

    def set_up(self) -> None:
        self.create_python("sysroot_linux-aarch64", "libstdcxx")
        self.install(*requirements().values())
        self.install("--no-deps", ROOT)
        # As argument 0, the launcher becomes `sys.executable`, so child processes are emulated too.
        qemu = ["qemu-aarch64", "-cpu", self.processor, "-0", self.launcher, "-L", self.sysroot]
        qemu += ["-E", f"LD_LIBRARY_PATH={self.python / 'lib'}", self.python / "bin" / f"python{PYTHON}"]
        self.launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, qemu))} "$@"\n')
        self.launcher.chmod(0o755)

    def run(self, arguments: list[str]) -> int:
        # The host's /proc/cpuinfo would crash PyTorch, and hide the processor from Numba.
        cores = [f"processor\t: {core}\n{self.description}\n" for core in range(os.cpu_count())]
        (self.sysroot / "proc").mkdir(exist_ok=True)
        (self.sysroot / "proc" / "cpuinfo").write_text("".join(cores))
        return subprocess.call([self.launcher, *arguments], env=self.environment())


SYSTEMS = {"windows": Windows, "arm": Arm}


def requirements() -> dict[str, str]:
    """All that the tests import, by name, without conditions."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    named = {re.match(r"[\w-]+", need)[0]: need.partition(";")[0] for group in groups for need in group}
    return {name: need for name, need in named.items() if name not in (project["name"], *LINTERS)}


def call(*command: object, env: dict[str, str] | None = None) -> None:
    if subprocess.call(list(map(str, command)), env=env, stdin=subprocess.DEVNULL):
        sys.exit(f"The set-up stopped, because {command[0]} failed.")


def main() -> int:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--folder", type=Path, default=cache, help="where to install (default: %(default)s)")
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="for pytest")
    given = parser.parse_args()
    system = SYSTEMS[given.system](given.folder.resolve() / f"resnetkit-{given.system}")
    if missing := [tool for tool in ("micromamba", *system.tools) if not shutil.which(tool)]:
        sys.exit(f"Install {' and '.join(missing)} first. docs/architecture.md names the packages.")
    system.make_ready()
    return system.run(["-m", "pytest", *given.options])


if __name__ == "__main__":
    sys.exit(main())
