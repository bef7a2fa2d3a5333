"""Finish: what a run leaves in its folder once training is over."""

import time
from dataclasses import replace
from pathlib import Path

from resnetkit.api.report import write_run_report
from resnetkit.data import Dataset
from resnetkit.runs.answers import Answers
from resnetkit.runs.config import RunConfig
from resnetkit.runs.fit import Fitted
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.folds import CrossValidation
from resnetkit.runs.label_tables import write_out_of_fold, write_suspects
from resnetkit.runs.notes import Notes
from resnetkit.runs.result import Run, read_result, write_result
from resnetkit.runs.scoring import score
from resnetkit.support.text import counted
from resnetkit.tasks.wording import folds_in_words


def finish(
    fitted: Fitted,
    dataset: Dataset,
    config: RunConfig,
    folder: RunFolder,
    notes: Notes,
    started: float,
    folds: CrossValidation | None = None,
) -> Run:
    """Score and save the model, draw the report, and last of all write the file that says "finished"."""
    classifier, scores = score(fitted.classifier, dataset, config, notes)
    classifier.save(folder.model)
    *_, result = scores.values()
    Answers.of(result).write(folder.answers)

    *earlier, last = fitted.records or [{"phase": 0, "step": 0, "epoch": 0}]
    records = [*earlier, last | {f"{name}_{one.task.metric}": one.value for name, one in scores.items()}]
    folder.write_metrics(records)

    summary, held_out = result.summary(), fitted.held_out
    if config.recall:
        summary["recall"] = [one for one in result.metrics.per_class if one.name in config.recall]
    if folds:
        summary["folds"], held_out = folds.summary(), [folds.joined()]
        scores.pop("validation", None)  # The folds have scored those pictures too.
        write_out_of_fold(folder.out_of_fold, folds.folds)
        notes.kept.append(folds_in_words(result.task.metric, summary["folds"]) + ".")
    scored = [*held_out, *((dataset.splits[name], one) for name, one in scores.items())]
    if count := write_suspects(folder.suspects, scored):
        notes.note(
            f"{folder.suspects.name} lists {counted(count, 'label')} that may be wrong. "
            "Correct that file, and give it to the next run with --corrections."
        )

    def seconds() -> float:
        return round(fitted.earlier_seconds + time.monotonic() - started, 2)

    tables = tuple(Path(table).name for table in config.corrections)  # A report names no folders.
    with notes.task("Writing the report"):
        write_run_report(
            folder.report,
            classifier,
            result,
            dataset.splits[result.split],
            title=Path(dataset.name).name or dataset.name,
            records=records if fitted.records else [],
            settings=replace(config, from_data={}, corrections=tables).tables(),
            notes=notes.kept,
            seconds=seconds(),
            suspects=scored,
        )
    facts = {key: summary.pop(key) for key in ("task", "split", "total")}
    facts |= {"classes": list(dataset.classes), "seconds": seconds(), "notes": notes.kept}
    write_result(Run(folder.path, config.data, config.recipe_name, scores=summary, **facts))
    return read_result(folder)
