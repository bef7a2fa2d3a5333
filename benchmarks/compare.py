"""Run resnetkit beside each peer, and write the tables of docs/performance.md.

    python benchmarks/compare.py [PART ...] --cifar CIFAR-10.npz --photos FOLDER --fashion FOLDER

Each part is a script in this folder, with its method in its own help. All of them take about two
hours on two cores, most of it for `cifar10`. Nothing else should run meanwhile.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
# Each part, and the option that names its data.
PARTS = {
    "step": None,
    "memory": None,
    "shapes": None,
    "networks": None,
    "inference": None,
    "predict": "photos",
    "cifar10": "cifar",
    "fashion": "fashion",
    "startup": None,
    "peak": None,
}


def write_table(part, table):
    """A part's table stands under a comment with its name. One that has no such comment is only printed."""
    PAGE.write_text(re.sub(rf"(<!-- {part} -->\n)(\|.*\n)*", lambda old: old[1] + table, PAGE.read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    for option in filter(None, PARTS.values()):
        parser.add_argument(f"--{option}")
    args = parser.parse_args()
    commands = {}
    for part in args.parts or PARTS:
        if part not in PARTS:
            parser.error(f"choose parts from: {', '.join(PARTS)}")
        if PARTS[part] and not getattr(args, PARTS[part]):
            parser.error(f"{part} needs --{PARTS[part]}")
        commands[part] = [getattr(args, PARTS[part])] if PARTS[part] else ["--compile"] * (part == "step")
    for part, arguments in commands.items():
        table = subprocess.check_output([sys.executable, HERE / f"{part}.py", *arguments], text=True)
        table = "".join(line for line in table.splitlines(True) if line.startswith("|"))  # Peers print too.
        print(table, flush=True)
        write_table(part, table)


if __name__ == "__main__":
    main()
