"""Decodes a collection once: takes each picture's signature, and keeps it at the network's size."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image

from resnetkit.data.audit.duplicates import LookAlikes
from resnetkit.data.audit.signatures import fingerprints_of, has_colour, signature_type, signatures_of
from resnetkit.data.images.collections import Images
from resnetkit.data.images.decoding import Unreadable, decode, decode_with_size
from resnetkit.data.images.preprocessing import USUAL_DETAIL, Preprocessing
from resnetkit.data.loading.decoding_pass import DecodingPass
from resnetkit.data.loading.pictures import Pictures
from resnetkit.support.progress import SILENT, Progress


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
