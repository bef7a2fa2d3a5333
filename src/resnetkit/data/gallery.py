"""Decodes a collection once: surveys every picture, and keeps it at the network's size."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from resnetkit.data.ahead import ahead
from resnetkit.data.cache import Cache, cut
from resnetkit.data.decoding import Unreadable, decode_with_size
from resnetkit.data.duplicates import copy_groups
from resnetkit.data.images import ArrayImages, Images
from resnetkit.data.pictures import Pictures
from resnetkit.data.preprocessing import USUAL_DETAIL, Preprocessing
from resnetkit.data.survey import survey_pixels, survey_type
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.threads import thread_quota

PHOTO_CHUNK, SMALL_CHUNK = 64, 1024  # pictures in a cache file, on average: some megabytes either way
MEMORY_BYTES = 256 * 2**20  # small pictures stay in memory up to here


@dataclass(frozen=True)
class Chunk:
    """Neighbouring pictures that share their two cache files."""

    rows: range
    survey: Path
    pictures: Path


@dataclass(frozen=True)
class Reading:
    """What decoding one picture gave."""

    survey: np.ndarray | None = None
    picture: np.ndarray | None = None
    cause: str = ""


class Gallery:
    """After `read`, `survey` has a row for each picture, and `causes` says why some have none."""

    def __init__(self, images: Images, small: bool, cache: Cache) -> None:
        self.images = images
        self.small = small
        self.cache = cache
        self.survey = np.zeros(len(images), survey_type(small))
        self.causes: dict[int, str] = {}
        self._pictures: dict[object, Pictures] = {}

    def read(self, preprocessing: Preprocessing | None, progress: Progress = SILENT) -> None:
        """Survey all pictures. With `preprocessing`, the same pass keeps them at that size."""
        if isinstance(self.images, ArrayImages):
            self.survey = survey_pixels(self.images.pixels, self.survey.dtype)
        else:
            self._decode(preprocessing, progress)

    def pictures(self, preprocessing: Preprocessing, progress: Progress = SILENT) -> Pictures:
        if isinstance(self.images, ArrayImages) and _is_kept_as_it_is(self.images.pixels, preprocessing):
            return Pictures.of(self.images.pixels)
        if preprocessing.geometry not in self._pictures:
            self._decode(preprocessing, progress)
        return self._pictures[preprocessing.geometry]

    @cached_property
    def copies(self) -> np.ndarray:
        """For each readable picture, a number that it shares with its copies."""
        readable = np.flatnonzero(self.survey["size"][:, 0])
        numbers = np.full(len(self.images), -1)
        numbers[readable] = copy_groups(self.survey, readable)
        return numbers

    @cached_property
    def _stamps(self) -> np.ndarray:
        return self.images.stamps()

    def _decode(self, preprocessing: Preprocessing | None, progress: Progress) -> None:
        shape = (*preprocessing.size, 3) if preprocessing else (0,)
        chunks = self._reserve(preprocessing, math.prod(shape))
        fits = self.small and len(self.images) * math.prod(shape) <= MEMORY_BYTES
        memory = np.zeros((len(self.images), *shape), np.uint8) if fits else None
        missing = [chunk for chunk in chunks if not self._recall(chunk, math.prod(shape), memory)]
        for chunk, pictures in self._decode_chunks(missing, preprocessing, shape, progress):
            self.cache.write(chunk.survey, self.survey[chunk.rows])
            if preprocessing:
                self.cache.write(chunk.pictures, pictures)
            if memory is not None:
                memory[chunk.rows] = pictures
        if preprocessing:
            starts = np.array([chunk.rows.start for chunk in chunks])
            store = partial(self._fetch, chunks, starts, preprocessing) if memory is None else memory
            self._pictures[preprocessing.geometry] = Pictures(store, np.arange(len(self.images)))

    def _reserve(self, preprocessing: Preprocessing | None, picture_bytes: int) -> list[Chunk]:
        kinds = self.survey.dtype.descr, preprocessing and preprocessing.geometry
        chunks = [
            Chunk(rows, *(self.cache.path(self._stamps[rows], kind) for kind in kinds))
            for rows in cut(self._stamps, SMALL_CHUNK if self.small else PHOTO_CHUNK)
        ]
        surveys = {chunk.survey: len(chunk.rows) * self.survey.itemsize for chunk in chunks}
        self.cache.reserve(surveys | {chunk.pictures: len(chunk.rows) * picture_bytes for chunk in chunks})
        return chunks

    def _recall(self, chunk: Chunk, picture_bytes: int, memory: np.ndarray | None) -> bool:
        """Take what the cache has of a chunk, and say whether that makes decoding it needless."""
        rows = slice(chunk.rows.start, chunk.rows.stop)
        size = len(chunk.rows) * picture_bytes
        if not self.cache.read(chunk.survey, self.survey[rows]):
            return False
        for row in np.flatnonzero(self.survey["size"][rows, 0] == 0).tolist():
            self.causes[rows.start + row] = self._examine(None, rows.start + row).cause
            if not self.causes[rows.start + row]:  # the failure has passed, as a network drive's may
                return False
        if memory is not None and size:
            return self.cache.read(chunk.pictures, memory[rows])
        return not size or self.cache.holds(chunk.pictures, size) or not self.cache.accepts(chunk.pictures)

    def _decode_chunks(
        self,
        chunks: list[Chunk],
        preprocessing: Preprocessing | None,
        shape: tuple[int, ...],
        progress: Progress,
    ) -> Iterator[tuple[Chunk, np.ndarray]]:
        if not chunks:
            return
        rows = (row for chunk in chunks for row in chunk.rows)
        threads = 0 if self.small else thread_quota()  # small pictures cost Python time, which threads share
        with (
            progress.task("Reading pictures", sum(len(chunk.rows) for chunk in chunks), "images") as advance,
            closing(ahead(partial(self._examine, preprocessing), rows, threads)) as readings,
        ):
            for chunk in chunks:
                pictures = np.zeros((len(chunk.rows), *shape), np.uint8)
                for row, reading in zip(chunk.rows, readings, strict=False):
                    self._record(row, reading)
                    if reading.picture is not None:
                        pictures[row - chunk.rows.start] = reading.picture
                    advance(1)
                yield chunk, pictures

    def _examine(self, preprocessing: Preprocessing | None, row: int) -> Reading:
        """A fingerprint is always taken at the usual detail, so that it does not depend on the model."""
        try:
            source = self.images[row]
            image, size = decode_with_size(source, USUAL_DETAIL)
            pixels = np.asarray(image)[None]
            survey = survey_pixels(pixels, self.survey.dtype)
            survey["size"] = size
            if preprocessing is None:
                return Reading(survey)
            if _is_kept_as_it_is(pixels, preprocessing):
                return Reading(survey, pixels[0])
            enough = preprocessing.detail == USUAL_DETAIL or size == image.size[::-1]
            return Reading(survey, preprocessing.resize(image) if enough else preprocessing.load(source))
        except Unreadable as error:
            return Reading(cause=error.cause)

    def _record(self, row: int, reading: Reading) -> None:
        if reading.survey is not None:
            self.survey[row] = reading.survey[0]
            self.causes.pop(row, None)
        elif self._pictures and row not in self.causes:  # it was readable, and splits count on it
            raise Unreadable(reading.cause, self.images.names[row])
        else:
            self.survey[row] = 0
            self.causes[row] = reading.cause

    def _fetch(
        self, chunks: list[Chunk], starts: np.ndarray, preprocessing: Preprocessing, rows: np.ndarray
    ) -> np.ndarray:
        pictures = np.empty((len(rows), *preprocessing.size, 3), np.uint8)
        places = np.searchsorted(starts, rows, side="right") - 1
        for picture, row, place in zip(pictures, rows.tolist(), places.tolist(), strict=True):
            chunk = chunks[place]
            if not self.cache.read(chunk.pictures, picture, (row - chunk.rows.start) * picture.nbytes):
                picture[:] = preprocessing.load(self.images[row])
        return pictures


def _is_kept_as_it_is(pixels: np.ndarray, preprocessing: Preprocessing) -> bool:
    whole = preprocessing.fit == "stretch" or preprocessing.crop_fraction == 1
    return whole and pixels.shape[1:3] == preprocessing.size
