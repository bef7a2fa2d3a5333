"""`resnet evaluate`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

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
    _print_summary(score)
    _print_classes(score)
    if listed := score.wrong[:wrong]:
        print_line()
        print_line(f"Mistakes, the most confident first ({len(listed)} of {len(score.wrong):,}):")
        rows = ((m.path, m.label, m.predicted, _percent(m.probability)) for m in listed)
        print_table(["Picture", "Label", "Predicted", "Probability"], rows, right=["Probability"])


def _print_summary(score: Score) -> None:
    low, high = score.interval
    which = "pictures" if score.split == "all" else f"{score.split} pictures"
    print_line(f"Accuracy {score.accuracy:.2%}: {score.correct:,} of {score.total:,} {which}")
    print_line(f"95% interval {low:.1%} to {high:.1%}; balanced accuracy {score.balanced_accuracy:.2%}")
    if score.views > 1:
        print_line(f"With one view in place of {score.views}: {score.one_view_accuracy:.2%}")
    state = "" if score.calibrated else " (uncalibrated)"
    print_line(f"Calibration error {score.calibration_error:.3f}{state}; unsure of {score.unsure:.1%}")
    if score.seen_in_training:
        print_line(TRAINED_ON if score.split == "train" else VALIDATED_ON)
    if score.training_copies:
        print_line(f"Left out: {counted(score.training_copies, 'picture')} that the model was trained on")
    paths_by_cause = defaultdict(list)
    for problem in score.left_out:
        paths_by_cause[problem["error"]].append(problem["path"])
    for cause, (first, *others) in paths_by_cause.items():
        print_line(f"Left out: {first}{f' and {len(others):,} more' if others else ''}: {cause}")


def _print_classes(score: Score) -> None:
    classes = [c for c in score.per_class if c.support or c.precision is not None]
    print_line()
    if len(classes) > SHOWN_CLASSES:
        print_line(f"The weakest of {len(classes):,} classes (--json has all):")
        classes = sorted((c for c in classes if c.support), key=lambda c: c.recall or 0)[:SHOWN_CLASSES]
    columns = ["Class", "Precision", "Recall", "Pictures"]
    rows = ((c.name, _percent(c.precision), _percent(c.recall), f"{c.support:,}") for c in classes)
    print_table(columns, rows, right=columns[1:])


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
