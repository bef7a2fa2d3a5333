"""`resnet compare`: what differs between runs, and whether their scores differ by more than chance."""

import os
from collections.abc import Iterable
from pathlib import Path

from resnetkit.reports.comparison import comparison_page, is_comparison_page
from resnetkit.runs.answers import Answers, paired_test
from resnetkit.runs.comparison import ComparedRun, Comparison, differing, short_names, verdict
from resnetkit.runs.config_file import read_config
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.result import Run, read_result
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import refuse_existing, write_text
from resnetkit.support.progress import Progress, importing
from resnetkit.tasks.wording import METRICS

type RunPath = str | os.PathLike[str]


def compare(
    *runs: RunPath | Iterable[RunPath],
    page: RunPath | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Comparison:
    """Compare finished `runs`, given one by one or as a list, with the first of them.

    `page` names an HTML file for the curves. It may replace an earlier comparison, but no other file.
    """
    progress = progress or ConsoleProgress()
    paths = [path for one in runs for path in ([one] if isinstance(one, str | os.PathLike) else one)]
    folders = [RunFolder(Path(path).expanduser()) for path in paths]
    if len(folders) < 2:
        raise UserError("Give two or more runs to compare.")
    if page is not None:
        _check_page(Path(page), overwrite)
    results = [_finished(folder) for folder in folders]
    task, metric = results[0].task, next(name for name in METRICS if name in results[0].scores)
    if other := next((result for result in results if result.task != task), None):
        raise UserError(f"{other.run} is {other.task} and the first run {task}, so they share no score.")

    baseline, *others = (_answers(result, progress) for result in results)
    tests = [None, *(paired_test(task, baseline, one) if baseline and one else None for one in others)]
    names = short_names([folder.path for folder in folders])
    compared = [
        ComparedRun(
            run=result.run,
            name=name,
            score=result.scores[metric],
            split=result.split,
            total=result.total,
            seconds=result.seconds,
            curves=_curves(folder, metric),
            paired=test,
            verdict=verdict(test, metric, len(others)) if test else None,
        )
        for folder, result, name, test in zip(folders, results, names, tests, strict=True)
    ]
    # [from_data] only repeats those settings that were chosen from the data.
    settings = differing([read_config(folder.config) | {"from_data": {}} for folder in folders])
    comparison = Comparison(task, metric, compared, settings, None if page is None else Path(page))
    if comparison.page:
        with progress.task("Drawing the page"):
            write_text(comparison.page, comparison_page(comparison))
    return comparison


def _check_page(page: Path, overwrite: bool) -> None:
    if page.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The page is an HTML file, so its name must end in .html: {page}")
    refuse_existing(page, overwrite or (page.is_file() and is_comparison_page(page.read_bytes())))


def _finished(folder: RunFolder) -> Run:
    if not folder.config.is_file():
        raise UserError(f"{folder.path} is not the folder of a run.")
    if not folder.result.is_file():
        raise UserError(f"{folder.path} has not finished. To go on, run: {folder.resume_command}")
    return read_result(folder)


def _curves(folder: RunFolder, metric: str) -> dict[str, list[tuple[float, float]]]:
    records = folder.read_metrics()
    keys = ("loss", metric, "validation_loss", f"validation_{metric}")
    return {key: [(record["epoch"], record[key]) for record in records if key in record] for key in keys}


def _answers(result: Run, progress: Progress) -> Answers | None:
    """Those that the run stored. One that has none is scored again, if its data is still there."""
    folder = RunFolder(result.run)
    if folder.answers.exists():
        return Answers.read(folder.answers)
    with importing(progress):
        from resnetkit.api.loading import load
        from resnetkit.api.training_data import open_for
        from resnetkit.data import DataOptions
        from resnetkit.inference import evaluate
        from resnetkit.inference.evaluation.splits import choose_split

    try:
        if result.data is None:
            raise UserError("Its data came from Python.")
        classifier = load(folder.path, progress=progress)
        dataset = classifier.labelling(open_for(classifier, result.data, DataOptions(), progress), progress)
        return Answers.of(evaluate(classifier, choose_split(classifier, dataset, result.split)[1], progress))
    except UserError as error:
        progress.note(f"{folder.path} has no stored answers, and cannot be scored again. {error}")
        return None
