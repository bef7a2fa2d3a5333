"""Decodes a collection once: takes each picture's signature, and keeps it at the network's size."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from resnetkit.data.audit.duplicates import LookAlikes
from resnetkit.data.audit.signatures import fingerprints_of, has_colour, signature_type, signatures_of
from resnetkit.data.images import tiny
from resnetkit.data.images.bands import PixelFormat
from resnetkit.data.images.collections import Images
from resnetkit.data.images.decoding import Unreadable, decode, decode_levels, decode_with_size
from resnetkit.data.images.preprocessing import USUAL_DETAIL, Preprocessing
from resnetkit.data.images.profiles import in_srgb
from resnetkit.data.loading.cache import Cache, cut, file_size
from resnetkit.data.loading.pictures import Pictures
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import SILENT, Progress
from resnetkit.support.threads import thread_quota

PHOTO_CHUNK, SMALL_CHUNK = 64, 1024  # pictures in a cache file, on average: some megabytes either way
SMALL_BLOCK = 64  # small pictures that are read at once, since a call costs more than one of them
MEMORY_BYTES = 256 * 2**20  # small pictures stay in memory up to here


class ImageStore:
    """What is known of each picture of a collection. `causes` says why some are unreadable.

    Making one reads them all in the format of `preprocessing`. With `keep`, it stores them at its size.
    """

    def __init__(
        self,
        images: Images,
        strata: np.ndarray,
        small: bool,
        preprocessing: Preprocessing,
        keep: bool,
        progress: Progress = SILENT,
    ) -> None:
        self.images, self.strata, self.small, self._progress = images, strata, small, progress
        self.format = preprocessing.pixel_format
        self.causes: dict[int, str] = {}
        self.has_colour = False  # Whether a picture in a file was found to have any.
        self._pictures: dict[object, Pictures] = {}
        self._signatures: np.ndarray | None = None
        self._levels = images.levels(self.format)
        if self._levels is not None:
            self.fingerprints = fingerprints_of(self._levels)
            self.sizes = np.tile(self._levels.shape[1:3], (len(images), 1))
            return
        first = self._pass(preprocessing if keep else None, progress)
        self._signatures, self.causes = first.signatures, first.causes
        self.fingerprints = first.signatures["fingerprint"].copy()
        self.sizes = first.signatures["size"].astype(np.int64)
        self.has_colour = self.format.channels > 1 or has_colour(first.signatures)
        if keep:
            self._pictures[preprocessing.geometry] = first.pictures()

    def image(self, row: int) -> Image.Image:
        """A picture to look at."""
        return decode(self.images[row], USUAL_DETAIL, self.format.value_range)

    def comparable(self, row: int) -> Image.Image:
        """A picture as copies are told by, whatever colour profile it has."""
        return decode_with_size(self.images[row], USUAL_DETAIL, self.format.value_range)[0]

    @cached_property
    def look_alikes(self) -> LookAlikes:
        with self._progress.task("Looking for copies"):
            return LookAlikes(
                self.signatures(), self.strata, self.comparable if self.format.channels in (1, 3) else None
            )

    def copies(self, rows: np.ndarray, kinds: np.ndarray) -> np.ndarray:
        """See `LookAlikes.copies`."""
        return self.look_alikes.copies(rows, kinds, self._progress)

    def signatures(self) -> np.ndarray:
        """A row for each picture. It is large, so it is not kept: a second call reads it again."""
        if self._levels is not None:
            return signatures_of(self._levels, signature_type(self.small))
        signatures, self._signatures = self._signatures, None
        return self._pass(None, self._progress).signatures if signatures is None else signatures

    def _pass(self, preprocessing: Preprocessing | None, progress: Progress) -> DecodingPass:
        return DecodingPass(self.images, self.small, self.format, preprocessing, progress)

    def pictures(self, preprocessing: Preprocessing, progress: Progress = SILENT) -> Pictures:
        """Without a range of its own, `preprocessing` gets that of the collection."""
        preprocessing = replace(
            preprocessing, value_range=preprocessing.value_range or self.format.value_range
        )
        if (
            self._levels is not None
            and preprocessing.pixel_format == self.format
            and preprocessing.keeps(self._levels.shape[1:])
        ):
            return Pictures.of(self._levels)
        if preprocessing.geometry not in self._pictures:
            again = self._pass(preprocessing, progress)
            for row, cause in again.causes.items():
                if row not in self.causes:  # it was readable, and splits count on it
                    raise Unreadable(cause, self.images.names[row])
            self._pictures[preprocessing.geometry] = again.pictures()
        return self._pictures[preprocessing.geometry]


@dataclass(frozen=True)
class Chunk:
    """Neighbouring pictures that share their two cache files."""

    rows: range
    signatures: Path
    pictures: Path


class DecodingPass:
    """Goes over a collection, and decodes what the cache lacks. With no preprocessing it writes nothing."""

    def __init__(
        self,
        images: Images,
        small: bool,
        own: PixelFormat,
        preprocessing: Preprocessing | None,
        progress: Progress,
    ) -> None:
        """Signatures are taken in the collection's `own` format."""
        self.images, self.small, self.format, self.preprocessing = images, small, own, preprocessing
        self.signatures = np.zeros(len(images), signature_type(small))
        self.causes: dict[int, str] = {}
        self.shape = preprocessing.shape if preprocessing else (0,)
        self.dtype = (preprocessing.pixel_format if preprocessing else own).dtype
        self.picture_bytes = math.prod(self.shape) * self.dtype.itemsize
        fits = small and 0 < len(images) * self.picture_bytes <= MEMORY_BYTES
        self.memory = np.zeros((len(images), *self.shape), self.dtype) if fits else None
        self.cache = Cache()
        self.chunks = self._reserve()
        missing = [chunk for chunk in self.chunks if not self._recall(chunk)]
        for chunk, pictures in self._decode(missing, progress):
            self.cache.write(chunk.signatures, self.signatures[chunk.rows])
            self.cache.write(chunk.pictures, pictures)
            if self.memory is not None:
                self.memory[chunk.rows] = pictures

    def pictures(self) -> Pictures:
        if self.memory is not None:
            return Pictures.of(self.memory)
        assert self.preprocessing
        return Pictures(
            CacheReader(self.images, self.preprocessing, self.chunks), np.arange(len(self.images))
        )

    def _reserve(self) -> list[Chunk]:
        stamps = self.images.stamps()
        format_key = self.format.value_range if self.format.is_plain else self.format
        kinds = (self.signatures.dtype.descr, format_key), self.preprocessing and self.preprocessing.geometry
        chunks = [
            Chunk(rows, *(self.cache.path(stamps[rows], kind) for kind in kinds))
            for rows in cut(stamps, SMALL_CHUNK if self.small else PHOTO_CHUNK)
        ]
        if self.preprocessing:
            sizes = {
                chunk.signatures: file_size(len(chunk.rows), self.signatures.itemsize) for chunk in chunks
            }
            sizes |= {chunk.pictures: file_size(len(chunk.rows), self.picture_bytes) for chunk in chunks}
            self.cache.reserve(sizes)
        return chunks

    def _recall(self, chunk: Chunk) -> bool:
        """Take what the cache has of a chunk, and say whether that makes decoding it needless."""
        rows = slice(chunk.rows.start, chunk.rows.stop)
        if not self.cache.read(chunk.signatures, self.signatures[rows]):
            return False
        for row in (rows.start + np.flatnonzero(self.signatures["size"][rows, 0] == 0)).tolist():
            self._read(range(row, row + 1))
            if row not in self.causes:  # the failure has passed, as a network drive's may
                return False
        if self.memory is not None:
            return self.cache.read(chunk.pictures, self.memory[rows])
        size = file_size(len(chunk.rows), self.picture_bytes)
        return not self.cache.accepts(chunk.pictures) or self.cache.holds(chunk.pictures, size)

    def _decode(self, chunks: list[Chunk], progress: Progress) -> Iterator[tuple[Chunk, np.ndarray]]:
        if not chunks:
            return
        blocks = (block for chunk in chunks for block in self._blocks(chunk.rows))
        threads = 0 if self.small else thread_quota()  # small pictures cost Python time, which threads share
        with (
            progress.task("Reading pictures", sum(len(chunk.rows) for chunk in chunks), "images") as advance,
            threadpool_limits(1, "blas"),  # or each of our threads would start a team of its own
            closing(prefetch(self._read, blocks, threads)) as readings,
        ):
            for chunk in chunks:
                parts = []
                for block in self._blocks(chunk.rows):
                    parts.append(next(readings))
                    advance(len(block))
                yield chunk, np.concatenate(parts)

    def _blocks(self, rows: range) -> list[range]:
        length = SMALL_BLOCK if self.small else 1
        return [rows[start : start + length] for start in range(0, len(rows), length)]

    def _read(self, rows: range) -> np.ndarray:
        """Fill in these rows of the signatures and their causes, and give the pictures."""
        pictures, by_shape = np.zeros((len(rows), *self.shape), self.dtype), defaultdict(list)
        contents = self.images.read_together(rows, tiny.MAX_BYTES) if self.small else {}
        for row, picture in zip(rows, pictures, strict=True):
            try:
                pixels, size = self._load(row, picture, contents.get(row))
            except Unreadable as error:
                self.signatures[row], self.causes[row] = 0, error.cause
            else:
                self.causes.pop(row, None)
                by_shape[pixels.shape].append((row, size, pixels))
        for alike in by_shape.values():
            places, sizes, stack = map(np.array, zip(*alike, strict=True))
            self.signatures[places] = signatures_of(stack, self.signatures.dtype)
            self.signatures["size"][places] = sizes
        return pictures

    def _load(
        self, row: int, picture: np.ndarray, content: bytes | None
    ) -> tuple[np.ndarray, tuple[int, int]]:
        """Fill `picture`. Gives the pixels at the usual detail, which no model changes, and the size."""
        wanted, source = self.preprocessing, self.images[row]
        if not self.format.is_plain:
            pixels = decode_levels(source, self.format)
            if wanted:
                picture[:] = (
                    wanted.resize(pixels) if wanted.pixel_format == self.format else wanted.load(source)
                )
            return pixels, pixels.shape[:2]
        if (tiny_one := tiny.tiny_pixels(content or source)) is not None and not (wanted and wanted.deep):
            if wanted:
                picture[:] = (
                    tiny_one
                    if wanted.keeps(tiny_one.shape)
                    else wanted.resize(
                        Image.fromarray(tiny_one.squeeze(2) if tiny_one.shape[2] == 1 else tiny_one)
                    )
                )
            return tiny_one, tiny_one.shape[:2]
        image, size = decode_with_size(source, USUAL_DETAIL, self.format.value_range)
        pixels = np.asarray(image)
        if wanted:
            is_enough = wanted.pixel_format.is_plain and wanted.value_range == self.format.value_range
            is_enough &= wanted.detail <= USUAL_DETAIL or size == pixels.shape[:2]
            picture[:] = wanted.resize(in_srgb(image)) if is_enough else wanted.load(source)
        return pixels, size


class CacheReader:
    """Reads pictures from the cache, or from their source where it has no sound copy of them."""

    def __init__(self, images: Images, preprocessing: Preprocessing, chunks: list[Chunk]) -> None:
        self.images, self.preprocessing, self.chunks = images, preprocessing, chunks
        self.starts = np.array([chunk.rows.start for chunk in chunks])
        self.cache = Cache()

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        pictures = np.empty((len(rows), *self.preprocessing.shape), self.preprocessing.pixel_format.dtype)
        places = np.searchsorted(self.starts, rows, side="right") - 1
        for picture, row, place in zip(pictures, rows.tolist(), places.tolist(), strict=True):
            chunk = self.chunks[place]
            if not self.cache.read(chunk.pictures, picture[None], row - chunk.rows.start):
                picture[:] = self.preprocessing.load(self.images[row])
                self.cache.mend(chunk.pictures, picture[None], row - chunk.rows.start)
        return pictures
