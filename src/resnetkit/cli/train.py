"""`resnet train` and `resnet resume`."""

from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated

import typer

from resnetkit.cli.options import (
    ClassDepthOption,
    FileColumnOption,
    LabelColumnOption,
    RecallOption,
    numbers_by_name,
    set_option,
    settings_of,
)
from resnetkit.cli.output import JsonFlag, complain, print_json, print_line
from resnetkit.recipes import RECIPES
from resnetkit.support.shell import quoted
from resnetkit.support.text import duration
from resnetkit.tasks.wording import METRICS, folds_in_words, headline, price_of_recall

if TYPE_CHECKING:
    from resnetkit.runs.result import Run

Device = Annotated[
    str | None, typer.Option(metavar="D", help="cpu, cuda, cuda:N or mps. By default CUDA if there is one.")
]


def train(
    data: Annotated[
        str | None,
        typer.Argument(
            metavar="[DATA]", help="digits, cifar10, hf:OWNER/NAME, or a folder, table, archive or .npz file."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's folder. By default a new one under runs/.")
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            metavar="R",
            help=f"One of {', '.join(RECIPES)}. By default quick for small images, and finetune for photos.",
            autocompletion=lambda: list(RECIPES),
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="A name from `resnet models`, or an earlier model to fine-tune."),
    ] = None,
    epochs: Annotated[float | None, typer.Option(metavar="N", help="Passes over the training data.")] = None,
    batch_size: Annotated[int | None, typer.Option(metavar="N", help="Over all processes.")] = None,
    lr: Annotated[float | None, typer.Option(metavar="X", help="The peak learning rate.")] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The same seed gives the same weights.")
    ] = None,
    flip: Annotated[
        bool | None, typer.Option("--flip/--no-flip", help="Mirror images. By default the images decide.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="single-label, multi-label or regression. By default the labels decide."
        ),
    ] = None,
    recall: RecallOption = None,
    class_weight: Annotated[
        list[str] | None, typer.Option(metavar="CLASS=WEIGHT", help="How much a class counts in the loss.")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(metavar="K", help="Cross-validate on K folds, before the final model.")
    ] = None,
    corrections: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE.csv", help="An earlier run's suspects.csv, with its labels corrected."),
    ] = None,
    log: Annotated[
        str | None, typer.Option(metavar="tensorboard", help="Also write the curves for TensorBoard.")
    ] = None,
    device: Device = None,
    precision: Annotated[
        str | None,
        typer.Option(metavar="P", help="float32, int16 (on the CPU kernels), bfloat16 or float16."),
    ] = None,
    accelerate: Annotated[
        bool | None,
        typer.Option("--accelerate/--no-accelerate", help="Use the fast kernels. On by default."),
    ] = None,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Settings, such as an earlier run's config.toml.")
    ] = None,
    assignments: Annotated[list[str] | None, set_option("Any setting of config.toml.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, and write it and its report.

    Ctrl-C saves and stops; `resnet resume` goes on from there.

    Examples:
      resnet train digits
      resnet train photos/ --out runs/photos
      resnet train cifar10 --recipe paper --model resnet56 --epochs 20 --set stochastic_depth=0.1
    """
    from resnetkit.api.train import train

    settings = settings_of(
        assignments,
        data=data,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
        recipe=recipe,
        model=model,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        seed=seed,
        flip=flip,
        task=task,
        recall=numbers_by_name("--recall", recall) or None,
        class_weights=numbers_by_name("--class-weight", class_weight) or None,
        folds=folds,
        corrections=corrections,
        log=log,
        device=device,
        precision=precision,
        accelerate=accelerate,
    )
    show(lambda: train(out=out, config=config, settings=settings), as_json)


def resume(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run that was stopped.")],
    data: Annotated[
        str | None, typer.Option("--data", metavar="DATA", help="Where the same data is, if it has moved.")
    ] = None,
    file_column: FileColumnOption = None,
    label_column: LabelColumnOption = None,
    class_depth: ClassDepthOption = None,
    device: Device = None,
    assignments: Annotated[
        list[str] | None, set_option("precision, accelerate or checkpoint_seconds.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Go on with a run that was stopped or killed.

    On the same machine with the same threads, it ends in the very weights of an unbroken run.

    Examples:
      resnet resume runs/cifar10
      resnet resume runs/photos --data /mnt/photos --device cpu
    """
    from resnetkit.api.train import resume

    settings = settings_of(
        assignments,
        device=device,
        file_column=file_column,
        label_column=label_column,
        class_depth=class_depth,
    )
    show(lambda: resume(run, data=data, settings=settings), as_json)


def show(work: Callable[[], Run], as_json: bool) -> None:
    """Do `work` and print how it ended. Of several processes, only the leader says what all of them know."""
    from resnetkit.training.processes import is_leader
    from resnetkit.training.stopping import SharedError, Stopped

    try:
        run = work()
    except Stopped as stop:
        if is_leader():
            complain(str(stop))
        raise typer.Exit(128 + stop.number) from None
    except SharedError:
        if is_leader():
            raise
        raise typer.Exit(1) from None
    if is_leader():
        print_json(run.summary()) if as_json else print_summary(run)


def print_summary(run: Run) -> None:
    folder = quoted(run.run)
    print_line(f"Trained by the {run.recipe} recipe in {duration(run.seconds)}.")
    for line in headline(run.summary()):
        print_line(line)
    for score in run.scores.get("recall", ()):
        print_line(price_of_recall(SimpleNamespace(**score)))
    if folds := run.scores.get("folds"):
        print_line(folds_in_words(next(metric for metric in METRICS if metric in run.scores), folds))
    print_line(f"Model: {run.model}")
    print_line(f"Report: {run.report}")
    print_line()
    print_line("Next, open the report in a browser, or try:")
    if run.data:
        print_line(f"  resnet evaluate {folder} {quoted(run.data)}")
    if run.data == "digits":
        print_line("  resnet train cifar10")
        print_line("  resnet train FOLDER, with a folder of photos for each class in it")
    print_line(f"  resnet predict {folder} PICTURE...")
    print_line(f"  resnet export {folder} --out model.onnx")
