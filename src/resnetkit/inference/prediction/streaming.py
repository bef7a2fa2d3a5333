"""Answers for a stream of files and pictures, which threads decode a batch at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from resnetkit.data import Unreadable, image_files
from resnetkit.data.sources.tables.lists import files_in_tables
from resnetkit.inference.prediction.confidence import Postprocessor
from resnetkit.inference.prediction.scoring import Scorer, Scores, device_of
from resnetkit.support.errors import UserError
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.threads import thread_quota


@dataclass(frozen=True)
class Prediction:
    """The answer for one picture. The model's task decides which fields are filled.

    A picture that could not be read has an `error` and no answer.
    """

    path: str | None  # None for a picture that was not given as a file
    label: str | None = None
    probability: float = 0.0
    unsure: bool = True
    reason: str | None = None  # why it is unsure: "unfamiliar" or "ambiguous"
    index: int | None = None  # of the class: ImageNet has two classes called "crane"
    top: tuple[tuple[str, float], ...] = ()
    error: str | None = None
    labels: list[str] | None = None  # multi-label: those that the picture has, the likeliest first
    probabilities: dict[str, float] | None = None  # multi-label: of every label
    values: dict[str, float] | None = None  # regression: in the units of the training labels
    intervals: dict[str, tuple[float, float]] | None = None  # regression: where 90% of true values lie


class Batch(NamedTuple):
    paths: list[str | None]
    errors: list[str | None]
    scores: Scores | None  # a row for each picture without an error; None if there is no such picture


def sources_of(inputs: Any, file_column: str | int | None = None) -> list[Any]:
    """One item for each picture in `inputs`: a picture, file, folder, table or batch, or several."""
    given = _items(inputs)
    listed = files_in_tables(list(map(path_of, given)), file_column)
    return [source for place, item in enumerate(given) for source in listed.get(place, [item])]


def _items(inputs: Any) -> list[Any]:
    if isinstance(inputs, str | os.PathLike):
        if not os.path.isdir(inputs):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            return [inputs]
        return list(image_files(Path(inputs))) or [inputs]
    if hasattr(inputs, "read"):
        return [inputs.read()]
    if isinstance(inputs, np.ndarray | torch.Tensor):
        return list(inputs) if inputs.ndim == 4 else [inputs]
    if isinstance(inputs, Iterable) and not isinstance(inputs, bytes | bytearray | memoryview):
        return [item for part in inputs for item in _items(part)]
    return [inputs]


def path_of(source: Any) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def cause_of(error: UserError) -> str:
    """Why a picture could not be read. Any other error is of a format whose extra is not installed."""
    return error.cause if isinstance(error, Unreadable) else str(error)


def score_sources(scorer: Scorer, sources: Sequence[Any], progress: Progress = SILENT) -> Iterator[Batch]:
    """Score `sources` in order. For a GPU, decoding stays two batches ahead, which bounds the memory.

    On the CPU they take turns: a decoder that displaced one of the network's threads would stall them all.
    """

    def read(source: Any) -> np.ndarray | str:
        if (path := path_of(source)) is not None and os.path.isdir(path):  # noqa: PTH112
            return "a folder without pictures"
        try:
            return scorer.preprocessing.load(source)
        except UserError as error:
            return cause_of(error)

    def read_batch(start: int) -> tuple[list[str | None], list[np.ndarray | str]]:
        batch = sources[start : start + scorer.batch_size]
        return [path_of(source) for source in batch], list(prefetch(read, batch, threads))

    threads = thread_quota() if len(sources) > 1 else 0
    score = scorer.expect(len(sources), progress)
    overlapped = threads > 0 and device_of(scorer.network).type != "cpu"
    for paths, results in prefetch(read_batch, range(0, len(sources), scorer.batch_size), int(overlapped)):
        pictures = [result for result in results if not isinstance(result, str)]
        errors = [result if isinstance(result, str) else None for result in results]
        yield Batch(paths, errors, score(np.stack(pictures)) if pictures else None)


def predictions(
    batch: Batch, postprocessor: Postprocessor, classes: Sequence[str], top: int
) -> Iterator[Prediction]:
    """The answers for one batch, each with its `top` most likely classes."""
    answers: Iterator[Any] = iter(())
    if batch.scores is not None:
        reading, ambiguous, unfamiliar = postprocessor(batch.scores.logits, batch.scores.descriptors)
        fields = postprocessor.task.answers(reading, classes, top)
        answers = zip(fields, ambiguous.tolist(), unfamiliar.tolist(), strict=True)
    for path, error in zip(batch.paths, batch.errors, strict=True):
        if error is not None:
            yield Prediction(path, error=error)
            continue
        answer, ambiguous, unfamiliar = next(answers)
        reason = "unfamiliar" if unfamiliar else "ambiguous" if ambiguous else None
        yield Prediction(path, unsure=reason is not None, reason=reason, **answer)
