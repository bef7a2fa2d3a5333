"""`resnet models`: the variants, and what each costs."""

from collections.abc import Mapping
from typing import Any

from resnetkit.inference.importing.pretrained import REPOSITORIES
from resnetkit.models import NAMES, architecture
from resnetkit.models.summary import Summary, summarise


def describe_model(
    name: str, image_size: int | None = None, settings: Mapping[str, Any] | None = None, **options: Any
) -> Summary:
    """The stages, shapes, parameters and multiply-adds of one variant.

    An option of the model, such as `stem="small"`, can be a keyword or a key of `settings`.
    """
    return summarise(architecture(name, **{**(settings or {}), **options}), image_size)


def list_models() -> list[dict[str, Any]]:
    """The variants that have a well-known name. The CIFAR families come in other depths too."""
    return [
        {
            "name": summary.name,
            "depth": summary.depth,
            "block": summary.architecture.block,
            "image_size": summary.input[1],
            "parameters": summary.parameters,
            "multiply_adds": summary.multiply_adds,
            "pretrained": REPOSITORIES.get(summary.name),
        }
        for summary in map(describe_model, NAMES)
    ]
