"""Tables and lists among the files to predict. They need no labels."""

import os
from collections.abc import Sequence
from pathlib import Path

from resnetkit.data.sources import archives
from resnetkit.data.sources.options import Column
from resnetkit.data.sources.tables import sheets
from resnetkit.data.sources.tables.finder import Finder, root_of
from resnetkit.data.sources.tables.table import NoPictures, read_tables
from resnetkit.support.errors import UserError


def files_in_tables(paths: Sequence[str | None], file_column: Column | None = None) -> dict[int, list[str]]:
    """For the place of each table among `paths`, the files that it names, in its order.

    A note among other files, as `photos/*` gives, is left to fail as a picture.
    """
    if len(paths) == 1 and paths[0] and paths[0].lower().endswith(archives.SUFFIXES):
        raise UserError(f"{paths[0]} is an archive. Unpack it, and give the folder.")
    listed, finders = {}, dict[Path, Finder]()
    for place, name in enumerate(paths):
        if name and name.lower().endswith((*sheets.SUFFIXES, ".parquet")) and os.path.isfile(name):  # noqa: PTH113
            path = Path(name)
            if path.parent not in finders:
                finders[path.parent] = Finder(root_of(path))
            try:
                tables = read_tables(path, finders[path.parent], file_column)
                listed[place] = [file for table in tables for file in table.files()]
            except NoPictures:
                if len(paths) == 1:
                    raise
    if file_column and not listed:
        raise UserError("--file-column is for a table, and there is none among the files.")
    return listed
