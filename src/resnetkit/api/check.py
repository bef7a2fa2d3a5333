"""`resnet check`: what is in a data set, and what is wrong with it."""

import os
from pathlib import Path
from typing import Any

from resnetkit.data import DataOptions, Findings, TaskName, open_dataset
from resnetkit.data.sources.options import Columns
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import refuse_existing, write_text
from resnetkit.support.progress import Progress


def check(
    data: Any,
    page: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    *,
    overwrite: bool = False,
    file_column: str | int | None = None,
    label_column: Columns | None = None,
    class_depth: int | None = None,
    task: TaskName | None = None,
) -> Findings:
    """Count the pictures of `data`, and find unreadable ones, copies, conflicting labels and leaks.

    Nothing is written, except an HTML `page` with the pictures if one is asked for.
    """
    if page is not None and Path(page).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The page is an HTML file, so its name must end in .html: {page}")
    refuse_existing(page, overwrite)
    options = DataOptions(file_column, label_column, class_depth, task)
    dataset = open_dataset(data, progress=progress or ConsoleProgress(), look_only=True, options=options)
    findings = dataset.findings()
    if page is not None:
        from resnetkit.reports.check import check_page

        write_text(Path(page), check_page(findings, dataset.image))
    return findings
