"""Commands to paste into the user's shell, and the arguments that come from one."""

import os
import re
import shlex
import sys
from contextlib import suppress
from functools import cache
from glob import glob

import shellingham


def quoted(word: str | os.PathLike[str], shell: str | None = None) -> str:
    """`word` as one argument in `shell`, by default the one that started this process."""
    word, shell = os.fspath(word), shell or _shell()
    if shell not in ("cmd", "powershell", "pwsh"):
        return shlex.quote(word)
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    if shell != "cmd":  # PowerShell takes curly quotes for straight ones
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    # cmd expands %NAME% within quotes too, but not %"NAME"%. A backslash before a quote would escape it.
    return "%".join('"' + re.sub(r"\\+$", r"\g<0>\g<0>", part) + '"' for part in word.split("%"))


@cache
def _shell() -> str:
    if sys.platform != "win32":
        return "sh"
    with suppress(OSError):
        return shellingham.detect_shell()[0]
    return "cmd"


def expanded(arguments: list[str]) -> list[str]:
    """With `~` and wildcards filled in, which Windows' shells leave to the program.

    Brackets are common in names there, and are no wildcard.
    """
    words = []
    for argument in map(os.path.expanduser, arguments):
        pattern = argument.replace("[", "[[]")
        words += sorted(glob(pattern, recursive=True)) or [argument]  # noqa: PTH207
    return words
