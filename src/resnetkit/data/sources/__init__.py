"""Recognises what form the data has. Each reader is imported when it is needed, with its libraries."""

import os
from pathlib import Path
from typing import Any

from resnetkit.data.sources.listing import Listing
from resnetkit.data.sources.options import NO_OPTIONS, DataOptions
from resnetkit.support.progress import SILENT, Progress


def list_source(source: Any, progress: Progress = SILENT, options: DataOptions = NO_OPTIONS) -> Listing:
    from resnetkit.data.sources.archives import archive_around
    from resnetkit.data.sources.named import NAMED, from_name
    from resnetkit.data.sources.paths import from_path, not_found

    if not isinstance(source, str | os.PathLike):
        from resnetkit.data.sources.objects import from_objects

        options.refuse("data from Python")
        return from_objects(source, progress)
    if isinstance(source, str) and source.startswith("hf:"):
        from resnetkit.data.sources.repositories import from_repository

        return from_repository(source.removeprefix("hf:"), progress, options)
    if isinstance(source, str) and source in NAMED:
        return from_name(source, progress, options)
    path = Path(source).expanduser()
    if not path.exists() and not archive_around(path):
        raise not_found(path, NAMED)
    with progress.task("Finding pictures"):
        return from_path(path, options, progress)
