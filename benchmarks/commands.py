"""Time every command, or its Python call, on a tiny input and on large ones. Needs Linux.

    python benchmarks/commands.py [--python] [--only WORD...] [--folder DIR] [--fashion DIR]

Each runs as a whole process in a pseudo-terminal, with an empty picture cache. A silence is a time in which
nothing is written to that terminal. A Python call is timed from after its imports. Later cases use the
runs of earlier ones, so --only needs a --folder that has them. --fashion holds Fashion-MNIST's IDX files.
"""

import argparse
import os
import pty
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from timing import heading, row

from resnetkit.support.files import cache_folder

# The command, and the same as a call.
CASES = {
    "train few --out runs/few": "train('few', out='runs/few')",
    "train photos --out runs/photos": "train('photos', out='runs/photos')",
    "train classes.npz --epochs 1 --out runs/classes": "train('classes.npz', epochs=1, out='runs/classes')",
    "train fashion --epochs 0.2 --out runs/fashion": "train('fashion', epochs=0.2, out='runs/fashion')",
    "train table.csv --epochs 0.05 --out runs/table": "train('table.csv', epochs=0.05, out='runs/table')",
    "resume runs/few": "resume('runs/few')",
    "resume runs/classes": "resume('runs/classes')",
    "check few": "check('few')",
    "check photos": "check('photos')",
    "check fashion": "check('fashion')",
    "check table.csv": "check('table.csv')",
    "evaluate runs/few few": "evaluate('runs/few', 'few')",
    "evaluate runs/classes classes.npz": "evaluate('runs/classes', 'classes.npz')",
    "evaluate runs/fashion fashion": "evaluate('runs/fashion', 'fashion')",
    "predict runs/few few": "predict('runs/few', 'few')",
    "predict resnet50 photos": "predict('resnet50', 'photos')",
    "predict runs/few files --csv out/a.csv": "predict('runs/few', 'files', csv='out/a.csv')",
    "explain runs/few few --out out": "explain('runs/few', 'few', 'out')",
    "explain runs/photos photos --out out": "explain('runs/photos', 'photos', 'out')",
    "embed runs/few few --out out/a.npz": "embed('runs/few', 'few', 'out/a.npz')",
    "embed runs/photos photos --out out/a.npz": "embed('runs/photos', 'photos', 'out/a.npz')",
    "export runs/few --out out/a.onnx": "export('runs/few', 'out/a.onnx')",
    "export resnet50 --out out/a.onnx": "export('resnet50', 'out/a.onnx')",
    "export runs/classes --out out/a.onnx --int8 --data classes.npz --max-drop 1": (
        "export('runs/classes', 'out/a.onnx', int8=True, data='classes.npz', max_drop=1)"
    ),
    "import resnet8.pth --out out/a": "import_checkpoint('resnet8.pth', 'out/a')",
    "import resnet152.pth --out out/a": "import_checkpoint('resnet152.pth', 'out/a')",
    "models resnet20": "describe_model('resnet20')",
    "models": "list_models()",
    "study identity few --model runs/few --out out": "study('identity', 'few', 'out', model='runs/few')",
    "study depth fashion --epochs 1 --out out": "study('depth', 'fashion', 'out', epochs=1)",
}
CALL = """
import time, resnetkit as rk
rk.{function}
print("imported", flush=True)
started = time.perf_counter(), time.process_time()
rk.{call}
print("call", time.perf_counter() - started[0], time.process_time() - started[1])
"""


def watch(arguments, folder, cache, skip):
    """The process's output, its seconds, its use of resources, and its longest silence with what ended it.

    The first `skip` silences do not count.
    """
    ours, theirs = pty.openpty()
    environment = os.environ | {"RESNETKIT_CACHE": str(cache), "TERM": "xterm", "COLUMNS": "100"}
    started = last = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, stdin=theirs, stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    chunks, silences = [], []
    with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:  # the error is its end
        while chunk := terminal.read(65536):
            chunks.append(re.sub(r"\x1b\[[?\d;]*\w", "", chunk.decode(errors="replace")))
            before, last = last, time.perf_counter()
            silences.append((last - before, len(chunks) - 1))
    _, status, usage = os.wait4(process.pid, 0)
    ended = time.perf_counter()
    if status:
        sys.exit(f"Failed: {arguments}\n{''.join(chunks)[-2000:]}")
    silence, place = max([*silences[skip:], (ended - last, len(chunks))])
    return "".join(chunks), ended - started, usage, silence, " ".join("".join(chunks[place:]).split()[:4])


def clear_way(command, folder):
    """A run to resume is left as a kill just after its last step would leave it."""
    name, *words = command.split()
    shutil.rmtree(folder / (words[-1] if name == "train" else "out"), ignore_errors=True)
    if name == "resume":
        (folder / words[0] / "result.json").unlink()


def measure(command, in_python, folder):
    clear_way(command, folder)
    call = CASES[command]
    script = CALL.format(function=call.partition("(")[0], call=call)
    with tempfile.TemporaryDirectory() as cache:
        shutil.copytree(cache_folder(), cache, ignore=shutil.ignore_patterns("pictures"), dirs_exist_ok=True)
        arguments = ["-c", script] if in_python else ["-m", "resnetkit", *command.split()]
        output, seconds, usage, silence, then = watch(arguments, folder, cache, skip=int(in_python))
    processor = usage.ru_utime + usage.ru_stime
    if in_python:
        seconds, processor = map(float, output.split()[-2:])
    figures = f"{seconds:.1f}", f"{processor:.1f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f}", f"{silence:.1f}"
    return f"`rk.{call}`" if in_python else f"`{command}`", *figures, then or "the exit"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", action="store_true", help="time the calls in place of the commands")
    parser.add_argument("--only", nargs="+", default=[""], help="the cases that hold any of these texts")
    parser.add_argument("--folder", type=Path, help="keeps the inputs and the runs for another time")
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch, "inputs")
        if not folder.exists():  # in another process: a child's peak memory starts from its parent's
            script = Path(__file__).with_name("command_inputs.py")
            subprocess.run([sys.executable, script, folder, args.fashion], check=True)
        heading("Case", "Seconds", "Processor seconds", "Peak memory, GB", "Longest silence, s", "Ended by")
        for command in CASES:
            if any(word in command for word in args.only):
                row(*measure(command, args.python, folder))


if __name__ == "__main__":
    main()
