"""`resnet import`."""

from pathlib import Path
from typing import Annotated

import typer

from resnetkit.cli.options import set_option, settings_of
from resnetkit.cli.output import JsonFlag, OverwriteFlag, loading, print_json, print_line
from resnetkit.support.text import counted


def import_checkpoint(
    checkpoint: Annotated[
        Path,
        typer.Argument(metavar="CHECKPOINT", help="A PyTorch or safetensors file, or a Hub model's folder."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model file to write.")],
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The architecture. By default the tensors tell it.")
    ] = None,
    mean: Annotated[str | None, typer.Option(metavar="R,G,B", help="Taken off pixels of 0 to 1.")] = None,
    std: Annotated[str | None, typer.Option(metavar="R,G,B", help="What they are then divided by.")] = None,
    classes: Annotated[str | None, typer.Option(metavar="A,B,...", help="The class names, in order.")] = None,
    task: Annotated[
        str | None, typer.Option(metavar="T", help="single-label, unless it is multi-label or regression.")
    ] = None,
    assignments: Annotated[
        list[str] | None, set_option("skip, head_relu, or a field of the architecture or preprocessing.")
    ] = None,
    overwrite: OverwriteFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Turn a checkpoint from elsewhere into a model file.

    Finds the ResNet in a state dict, a whole model or a training script's checkpoint, and says what it
    passed over and had to assume. No code in the file runs.

    Examples:
      resnet import resnet20.th --out resnet20.safetensors
      resnet import best.pth --out pets.safetensors --classes cat,dog --set fit=stretch
    """
    with loading():
        from resnetkit.api import imports

    typed = [f"{key}={value}" for key, value in (("mean", mean), ("std", std)) if value is not None]
    settings = settings_of([*typed, *(assignments or [])])
    names = None if classes is None else [name.strip() for name in classes.split(",")]
    result = imports.import_checkpoint(
        checkpoint, out, model=model, classes=names, task=task, overwrite=overwrite, settings=settings
    )
    classifier = result.classifier
    assert classifier.architecture is not None
    name, parameters = classifier.architecture.name, sum(p.numel() for p in classifier.network.parameters())
    if as_json:
        facts = {"path": out, "model": name, "parameters": parameters, "classes": classifier.classes}
        return print_json(facts | {"task": classifier.task.name, "assumptions": result.assumptions})
    count = counted(len(classifier.classes), *classifier.task.nouns)
    print_line(f"Wrote {out}: {name}, {parameters:,} parameters, {count}, uncalibrated.")
    if result.assumptions:
        print_line("Understood or assumed:")
    for assumption in result.assumptions:
        print_line(f"  {assumption}")
