"""Finish: what a run leaves in its folder once training is over."""

import time
from pathlib import Path

from resnetkit.api.report import write_run_report
from resnetkit.data import Dataset
from resnetkit.runs.answers import Answers
from resnetkit.runs.config import RunConfig
from resnetkit.runs.fit import Fitted
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.notes import Notes
from resnetkit.runs.result import Run, read_result, write_result
from resnetkit.runs.scoring import score


def finish(
    fitted: Fitted, dataset: Dataset, config: RunConfig, folder: RunFolder, notes: Notes, started: float
) -> Run:
    """Score and save the model, draw the report, and last of all write the file that says "finished"."""
    classifier, scores = score(fitted.classifier, dataset, config, notes)
    classifier.save(folder.model)
    *_, result = scores.values()
    Answers.of(result).write(folder.answers)

    *earlier, last = fitted.records or [{"phase": 0, "step": 0, "epoch": 0}]
    records = [*earlier, last | {f"{name}_{one.task.metric}": one.value for name, one in scores.items()}]
    folder.write_metrics(records)

    def seconds() -> float:
        return round(fitted.earlier_seconds + time.monotonic() - started, 2)

    with notes.task("Writing the report"):
        write_run_report(
            folder.report,
            classifier,
            result,
            dataset.splits[result.split],
            title=Path(dataset.name).name or dataset.name,
            records=records if fitted.records else [],
            settings=config.tables(),
            notes=notes.kept,
            seconds=seconds(),
            suspects=[*fitted.held_out, *((dataset.splits[name], one) for name, one in scores.items())],
        )
    summary = result.summary()
    facts = {key: summary.pop(key) for key in ("task", "split", "total")}
    facts |= {"classes": list(dataset.classes), "seconds": seconds(), "notes": notes.kept}
    write_result(Run(folder.path, config.data, config.recipe_name, scores=summary, **facts))
    return read_result(folder)
