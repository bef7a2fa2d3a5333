"""What a run leaves in its folder once training is over."""

import time
from pathlib import Path

from resnetkit.api.finished import write_result
from resnetkit.api.report import write_run_report
from resnetkit.inference import Classifier
from resnetkit.training.job import Job
from resnetkit.training.runs import score_model


def write_results(job: Job, classifier: Classifier, started: float) -> None:
    """Score and save the model, draw the report, and last of all write the file that says "finished"."""
    folder, splits = job.folder, job.dataset.splits
    outcome = score_model(job, classifier)
    outcome.classifier.save(folder.model)
    score = outcome.result

    final = {f"{name}_accuracy": one.value for name, one in outcome.scores.items()}
    *earlier, last = job.records or [{"phase": 0, "step": 0, "epoch": 0}]
    records = [*earlier, last | final]
    folder.write_metrics(records)

    def seconds() -> float:
        return round(job.earlier_seconds + time.monotonic() - started, 2)

    with job.progress.task("Writing the report"):
        write_run_report(
            folder.report,
            outcome.classifier,
            score,
            splits[score.split],
            title=Path(job.dataset.name).name or job.dataset.name,
            records=records if job.records else [],
            settings=job.config(),
            notes=job.notes,
            seconds=seconds(),
            suspects=[*job.suspects, *((splits[name], one) for name, one in outcome.scores.items())],
        )
    names = ("classes", "split", "accuracy", "balanced_accuracy", "one_view_accuracy", "correct", "total")
    result = {name: ({"classes": classifier.classes} | score.summary())[name] for name in names}
    write_result(folder, {"data": job.source, "recipe": job.recipe_name, **result, "seconds": seconds()})
