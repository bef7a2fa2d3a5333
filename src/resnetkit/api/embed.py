"""`resnet embed`: a vector for each picture, for search, clustering or another model."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from resnetkit.api.loading import Model, load
from resnetkit.inference.prediction.streaming import score_sources, sources_of
from resnetkit.support.console import ConsoleProgress
from resnetkit.support.errors import UserError, nothing_read
from resnetkit.support.files import atomic, refuse_existing
from resnetkit.support.progress import Progress


@dataclass(frozen=True, eq=False)
class Embeddings:
    paths: list[str]  # for a picture that was not given as a file, its place among the inputs
    embeddings: np.ndarray  # float32, with a row for each path
    errors: list[tuple[str, str]]  # each file that could not be read, and the cause


def embed(
    model: Model,
    inputs: Any,
    out: str | PathLike[str] | None = None,
    *,
    file_column: str | int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | None = None,
) -> Embeddings:
    """The vector that the model's head takes, for each picture. `out` gets `paths` and `embeddings`."""
    progress = progress or ConsoleProgress()
    if out is not None and Path(out).suffix != ".npz":
        raise UserError(f"Embeddings are written in NumPy's format, so {out} must end in .npz.")
    refuse_existing(out, overwrite)
    scorer, sources = load(model, device=device, progress=progress).scorer, sources_of(inputs, file_column)
    rows, outcomes = [], []
    with progress.task("Embedding", len(sources), "images") as advance:
        for batch in score_sources(scorer, sources, progress):
            outcomes += list(zip(batch.paths, batch.errors, strict=True))
            if batch.scores is not None:
                rows.append(batch.scores.embeddings.numpy())
            advance(len(batch.paths))
    named = [(path or str(place), error) for place, (path, error) in enumerate(outcomes)]
    errors = [(name, error) for name, error in named if error is not None]
    if not rows:
        raise nothing_read(errors)
    result = Embeddings([name for name, error in named if error is None], np.concatenate(rows), errors)
    if out is not None:
        with atomic(Path(out)) as partial, partial.open("wb") as file:
            np.savez(file, paths=np.array(result.paths), embeddings=result.embeddings)
    return result
