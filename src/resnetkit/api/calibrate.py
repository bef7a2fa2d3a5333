"""`resnet calibrate`: new thresholds or intervals for a model, without training."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit import inference
from resnetkit.api.evaluate import Score, score_of
from resnetkit.api.loading import Model, load
from resnetkit.api.report import write_run_report
from resnetkit.api.training_data import new_copies, open_for, run_of, training_source
from resnetkit.data import DataOptions, Split
from resnetkit.data.sources.options import Column, Columns
from resnetkit.inference import Classifier, Evaluation
from resnetkit.inference.evaluation.splits import splits_for
from resnetkit.runs.answers import Answers
from resnetkit.runs.config_file import write_config
from resnetkit.runs.folder import RunFolder
from resnetkit.runs.result import read_result, write_result
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError
from resnetkit.support.files import refuse_existing
from resnetkit.support.progress import Progress

type Scored = dict[str, tuple[Split, Evaluation]]  # by split. The last is the result.


@dataclass(frozen=True)
class Calibrated:
    path: Path  # the model file that was written
    score: Score  # on the test split, or else on the pictures that it was calibrated on


def calibrate(
    model: Model,
    data: Any = None,
    *,
    recall: Mapping[str, float] | None = None,
    out: str | PathLike[str] | None = None,
    file_column: Column | None = None,
    label_column: Columns | None = None,
    class_depth: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Calibrated:
    """Fit the temperature and the thresholds or intervals to the validation pictures of `data`.

    `recall` names classes, each with the share of its pictures that must be found. `data` is by default the
    run's own. The model goes to `out`; without that, the run's model, result and report are rewritten.
    """
    progress, recall = progress or ConsoleProgress(), dict(recall or {})
    options = DataOptions(file_column, label_column, class_depth)
    refuse_existing(out, overwrite)
    classifier = load(model, device=device, progress=progress)
    classifier.task.check_recall(recall, classifier.classes)
    run = run_of(classifier)
    if out is None and not (run and run.result.exists() and classifier.calibration):
        raise UserError("Only a finished, calibrated run is changed in place, so give --out FILE.")
    if data is None and (data := training_source(classifier)) is None:
        raise UserError("Name the labelled pictures to calibrate on.")
    splits = splits_for(
        classifier, classifier.labelling(open_for(classifier, data, options, progress), progress)
    )
    if out is None and not _are_the_runs_own(classifier, splits):
        raise UserError("These are not the pictures that the run held out, so give --out FILE.")

    classifier, scored = _calibrated(classifier, splits, recall, progress)
    if out is None:
        assert run is not None
        with run.locked(), progress.task("Writing the report"):
            _rewrite(run, classifier, scored, recall)
        out = run.model
    else:
        classifier.save(out)
    *_, result = scored.values()
    return Calibrated(Path(out), score_of(classifier, *result))


def _are_the_runs_own(classifier: Classifier, splits: Mapping[str, Split]) -> bool:
    return all(
        name in splits and np.array_equal(np.unique(splits[name].fingerprints), np.unique(fingerprints))
        for name, fingerprints in classifier.fingerprints.items()
        if name in ("validation", "test")
    )


def _calibrated(
    classifier: Classifier, splits: Mapping[str, Split], recall: Mapping[str, float], progress: Progress
) -> tuple[Classifier, Scored]:
    """Test pictures never help to choose, so that their score stays honest."""
    name = "validation" if "validation" in splits else "all"
    if name not in splits or splits[name].name == "test":
        raise UserError("This data has no validation split. Give other pictures that the model has not seen.")
    split = splits[name]
    new = np.setdiff1d(inference.unseen(classifier, split), new_copies(classifier, split, progress))
    if not len(new):
        raise UserError("The model was trained on all of these pictures. Give some that it has not seen.")
    split, train = split.subset(new), splits.get("train") if name == "validation" else None
    classifier, evaluation = inference.calibrate(classifier, split, train, progress, recall)
    scored = {name: (split, replace(evaluation, split=name))}
    if (test := splits.get("test")) and len(inference.unseen(classifier, test)):
        copies = new_copies(classifier, test, progress)
        scored["test"] = test, inference.evaluate(classifier, test, progress, also_seen=copies)
    used = np.union1d(classifier.fingerprints.get("validation", split.fingerprints), split.fingerprints)
    return replace(classifier, fingerprints={**classifier.fingerprints, "validation": used}), scored


def _rewrite(folder: RunFolder, classifier: Classifier, scored: Scored, recall: dict[str, float]) -> None:
    """Update each file that depends on the thresholds, but no table that the user may have edited."""
    run, records = read_result(folder), folder.read_metrics()
    settings = tomllib.loads(folder.config.read_text(encoding="utf-8-sig"))  # It keeps its own format.
    settings = {key: value for key, value in (settings | {"recall": recall}).items() if value != {}}
    *_, (split, result) = scored.values()
    scores = {key: value for key, value in (run.scores | result.summary()).items() if key not in vars(run)}
    scores.pop("recall", None)
    if recall:
        scores["recall"] = [one for one in result.metrics.per_class if one.name in recall]
    for record in records[-1:]:
        record |= {f"{name}_{one.task.metric}": one.value for name, (_, one) in scored.items()}

    classifier.save(folder.model)
    write_config(folder.config, settings)
    folder.write_metrics(records)
    Answers.of(result).write(folder.answers)
    write_run_report(
        folder.report,
        classifier,
        result,
        split,
        title=Path(split.dataset.name).name or split.dataset.name,
        records=records if any("loss" in record for record in records) else [],
        settings={key: value for key, value in settings.items() if key not in ("format", "from_data")},
        notes=run.notes,
        seconds=run.seconds,
        suspects=list(scored.values()),
    )
    write_result(replace(run, split=result.split, total=result.total, scores=scores))
