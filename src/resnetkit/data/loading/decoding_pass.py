"""One pass over a collection that fills the cache, and the reader of what it stored."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

from resnetkit.data.audit.signatures import signature_type, signatures_of
from resnetkit.data.images import tiny
from resnetkit.data.images.bands import PixelFormat
from resnetkit.data.images.collections import Images
from resnetkit.data.images.decoding import Unreadable, decode_levels, decode_with_size
from resnetkit.data.images.preprocessing import USUAL_DETAIL, Preprocessing
from resnetkit.data.images.profiles import in_srgb
from resnetkit.data.loading.cache import Cache, cut, file_size
from resnetkit.data.loading.pictures import Pictures
from resnetkit.support.prefetch import prefetch
from resnetkit.support.progress import Progress
from resnetkit.support.threads import thread_quota

PHOTO_CHUNK, SMALL_CHUNK = 64, 1024  # pictures in a cache file, on average: some megabytes either way
SMALL_BLOCK = 64  # small pictures that are read at once, since a call costs more than one of them
MEMORY_BYTES = 256 * 2**20  # small pictures stay in memory up to here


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
        self._may_be_tiny = (
            small and own.is_plain and (not preprocessing or preprocessing.pixel_format.is_plain)
        )
        self.cache = Cache()
        self.chunks = self._reserve()
        missing = [chunk for chunk in self.chunks if not self._recall(chunk)]
        for _ in prefetch(self._store, self._decode(missing, progress), min(thread_quota() - 1, 1)):
            pass  # One chunk is written while the next is decoded.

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
        bulk = max(self.format.channels * self.format.dtype.itemsize // 3, 1)  # Beside RGB bytes.
        chunks = [
            Chunk(rows, *(self.cache.path(stamps[rows], kind) for kind in kinds))
            for rows in cut(stamps, (SMALL_CHUNK if self.small else PHOTO_CHUNK) // bulk or 1)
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

    def _store(self, decoded: tuple[Chunk, list[np.ndarray]]) -> None:
        chunk, blocks = decoded
        rows = slice(chunk.rows.start, chunk.rows.stop)
        pictures = np.concatenate(blocks, out=None if self.memory is None else self.memory[rows])
        self.cache.write(chunk.signatures, self.signatures[rows])
        self.cache.write(chunk.pictures, pictures)

    def _decode(self, chunks: list[Chunk], progress: Progress) -> Iterator[tuple[Chunk, list[np.ndarray]]]:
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
                yield chunk, parts

    def _blocks(self, rows: range) -> list[range]:
        length = SMALL_BLOCK if self.small else 1
        return [rows[start : start + length] for start in range(0, len(rows), length)]

    def _read(self, rows: range) -> np.ndarray:
        """Fill in these rows of the signatures and their causes, and give the pictures."""
        pictures, by_shape = np.zeros((len(rows), *self.shape), self.dtype), defaultdict(list)
        contents = self.images.contents(rows, tiny.MAX_BYTES) if self._may_be_tiny else []
        for place, pixels in enumerate(map(tiny.tiny_pixels, contents) if contents else [None] * len(rows)):
            if pixels is None:
                self._read_one(rows[place], pictures[place])
            else:
                by_shape[pixels.shape].append((place, pixels))
        wanted = self.preprocessing
        for shape, alike in by_shape.items():
            places, stack = map(np.array, zip(*alike, strict=True))
            self.signatures[rows.start + places] = signatures_of(stack, self.signatures.dtype)
            if wanted and wanted.keeps(shape):
                pictures[places] = stack
            elif wanted:
                pictures[places] = [
                    wanted.resize(Image.fromarray(one.squeeze(2) if shape[2] == 1 else one)) for one in stack
                ]
        return pictures

    def _read_one(self, row: int, picture: np.ndarray) -> None:
        try:
            pixels, size = self._load(self.images[row], picture)
        except Unreadable as error:
            self.signatures[row], self.causes[row] = 0, error.cause
        else:
            self.signatures[row] = signatures_of(np.ascontiguousarray(pixels)[None], self.signatures.dtype)[0]
            self.signatures["size"][row] = size

    def _load(self, source: Any, picture: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
        """Fill `picture`. Gives the pixels for the signature, which no model changes, and the full size."""
        wanted = self.preprocessing
        if not self.format.is_plain:
            pixels = decode_levels(source, self.format)
            if wanted:
                picture[:] = (
                    wanted.resize(pixels) if wanted.pixel_format == self.format else wanted.load(source)
                )
            return pixels, pixels.shape[:2]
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
