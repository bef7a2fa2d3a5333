"""`resnet evaluate`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from resnetkit.cli.options import (
    FAMILIARITY,
    ClassDepthOption,
    DataArgument,
    DeviceOption,
    FamiliarityOption,
    FileColumnOption,
    LabelColumnOption,
    ModelArgument,
    ThresholdOption,
)
from resnetkit.cli.output import JsonFlag, loading, print_json, print_line, print_table
from resnetkit.support.text import counted
from resnetkit.tasks.wording import METRICS, figure, headline, metric_value, price_of_recall, words

if TYPE_CHECKING:
    from resnetkit.api.evaluate import Score

SHOWN_CLASSES = 30
TRAINED_ON = "The model learned from these pictures, so new ones will probably score lower."
VALIDATED_ON = (
    "The run held these pictures out: the model did not learn from them, but they helped to tune it."
)


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    split: Annotated[
        str | None,
        typer.Option(metavar="S", help="test, validation, train or all. By default test, then validation."),
    ] = None,
    wrong: Annotated[int, typer.Option(metavar="N", min=0, help="Mistakes to list. --json has all.")] = 10,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    threshold: ThresholdOption = None,
    familiarity: FamiliarityOption = FAMILIARITY,
    device: DeviceOption = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Score a model on labelled pictures.

    Copies of the pictures that it was trained on are left out and counted, unless --split is train.

    Examples:
      resnet evaluate runs/cifar10 cifar10
      resnet evaluate runs/photos more-photos/ --wrong 50
    """
    with loading():
        from resnetkit.api import evaluate as api

    score = api.evaluate(
        model,
        data,
        split,
        threshold=threshold,
        familiarity=familiarity,
        device=device,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
    )
    if as_json:
        return print_json(score)
    print_score(score)
    if listed := score.wrong[:wrong]:
        print_line()
        print_line(f"Mistakes, the worst first ({len(listed)} of {len(score.wrong):,}):")
        columns = ["Picture", "Label", "Predicted", *["Probability"] * (score.task == "single-label")]
        rows = ((m.path, words(m.label), words(m.predicted), _percent(m.probability)) for m in listed)
        print_table(columns, (row[: len(columns)] for row in rows), right=["Probability"])


def print_score(score: Score) -> None:
    _print_summary(score)
    print_line()
    if score.task == "regression":
        _print_numbers(score.per_class)
    else:
        _print_classes(score.per_class, "Label" if score.task == "multi-label" else "Class")


def _print_summary(score: Score) -> None:
    facts = vars(score)
    for line in headline(facts):
        print_line(line)
    if score.views > 1:
        metric = next(name for name in METRICS if name in facts)
        print_line(
            f"With one view in place of {score.views}: {metric_value(metric, facts[f'one_view_{metric}'], 2)}"
        )
    error = f"; calibration error {facts['calibration_error']:.3f}" if "calibration_error" in facts else ""
    print_line(f"Unsure of {score.unsure:.1%}{error}{'' if score.calibrated else ' (uncalibrated)'}")
    if score.seen_in_training:
        print_line(TRAINED_ON if score.split == "train" else VALIDATED_ON)
    if score.training_copies:
        print_line(f"Left out: {counted(score.training_copies, 'picture')} that the model was trained on")
    paths_by_cause = defaultdict(list)
    for problem in score.left_out:
        paths_by_cause[problem["error"]].append(problem["path"])
    for cause, (first, *others) in paths_by_cause.items():
        print_line(f"Left out: {first}{f' and {len(others):,} more' if others else ''}: {cause}")


def _print_classes(scores: Sequence[Any], heading: str) -> None:
    scores = [c for c in scores if c.support or c.precision is not None]
    chosen = [c for c in scores if c.threshold is not None]
    if len(scores) > SHOWN_CLASSES:
        print_line(f"The weakest of {len(scores):,} (--json has all):")
        scores = sorted((c for c in scores if c.support), key=lambda c: c.recall)[:SHOWN_CLASSES]
    shares = {"Precision": "precision", "Recall": "recall"}
    if all(c.average_precision is not None for c in scores if c.support):
        shares |= {
            "False alarms": "false_alarm_rate",
            "Average precision": "average_precision",
            "ROC area": "roc_auc",
        }
    rows = (
        (c.name, *(_percent(getattr(c, key)) for key in shares.values()), f"{c.support:,}") for c in scores
    )
    print_table([heading, *shares, "Pictures"], rows, right=[*shares, "Pictures"])
    if len(chosen) == 1:
        print_line(price_of_recall(chosen[0]))


def _print_numbers(scores: Sequence[Any]) -> None:
    columns = ["Number", "Mean error", "Of the median", "R squared", "Margin", "Coverage"]
    rows = (
        (
            n.name,
            *map(figure, (n.mean_absolute_error, n.baseline_error, n.r_squared, n.margin)),
            _percent(n.coverage),
        )
        for n in scores
    )
    print_table(columns, rows, right=columns[1:])


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
