"""Splits from lists of files, such as `train.txt` and `test.txt`, for pictures whose labels are known."""

from dataclasses import replace

from resnetkit.data.sources.listing import TRAIN
from resnetkit.data.sources.reading import Reading
from resnetkit.data.sources.tables.columns import Roles
from resnetkit.data.sources.tables.table import Table
from resnetkit.support.errors import UserError
from resnetkit.support.text import some


def with_listed_splits(reading: Reading, tables: list[Table]) -> Reading:
    """`reading` as it is if it has splits, or if the lists contradict each other, as those of folds do.

    A picture that no list names is for training.
    """
    if set(reading.split_ids) != {None}:
        return reading
    known, split_ids, used = set(reading.files), dict[str, int](), []
    for table in tables:
        if table.path in reading.tables or table.holds_answers:
            continue
        try:
            own = [table.split_id if split_id is None else split_id for split_id in Roles(table).split_ids]
            rows = zip(table.files(), own, strict=True) if set(own) != {None} else ()
            listed = {file: split_id for file, split_id in rows if split_id is not None and file in known}
        except UserError:  # it is named among the files that were not used
            continue
        if any(split_ids.setdefault(file, split_id) != split_id for file, split_id in listed.items()):
            return reading
        used += [table.path] * bool(listed)
    chosen: list[int | None] = [split_ids.get(file, TRAIN) for file in reading.files]
    if TRAIN not in chosen or len(set(chosen)) < 2:
        return reading
    origin = f"{reading.origin}, with splits from {some([path.name for path in used], 3)}"
    return replace(reading, origin=origin, split_ids=chosen, tables=reading.tables + used)
