"""What each threshold on a probability catches and costs, and how one is chosen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from resnetkit.support.errors import UserError

ASSURANCE = 0.75  # that a recall is reached. More would cost many false alarms on a small validation split.


@dataclass(frozen=True, eq=False)
class Curve:
    """The ROC and precision-recall curves of one class, with a point for each distinct probability."""

    thresholds: np.ndarray  # falling
    hits: np.ndarray  # pictures of the class at or above each threshold
    false_alarms: np.ndarray  # other pictures at or above it

    @classmethod
    def of(cls, probabilities: np.ndarray, positive: np.ndarray) -> Self:
        negated, places = np.unique(-np.nan_to_num(probabilities.astype(float)), return_inverse=True)
        hits, alarms = (np.bincount(places[rows], minlength=len(negated)) for rows in (positive, ~positive))
        return cls(-negated, hits.cumsum(), alarms.cumsum())

    @property
    def positives(self) -> int:
        return int(self.hits[-1])

    @property
    def negatives(self) -> int:
        return int(self.false_alarms[-1])

    @property
    def recall(self) -> np.ndarray:
        return self.hits / self.positives

    @property
    def precision(self) -> np.ndarray:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def false_alarm_rate(self) -> np.ndarray:
        return self.false_alarms / self.negatives

    @property
    def average_precision(self) -> float | None:
        """The area under the precision-recall curve, in steps. None if the class has no pictures."""
        return float(np.diff(self.recall, prepend=0) @ self.precision) if self.positives else None

    @property
    def roc_auc(self) -> float | None:
        """None unless there are pictures both of the class and not of it."""
        if not (self.positives and self.negatives):
            return None
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, self.false_alarm_rate]))

    def best_f1_threshold(self) -> float:
        return self._below(int(np.argmax(self.hits / (self.hits + self.false_alarms + self.positives))))

    def threshold_for(self, recall: float, name: str) -> float:
        """The highest threshold that can be trusted to find that share of new pictures of `name`."""
        if not self.positives:
            raise UserError(f"No validation picture is of {name}, so no threshold can be chosen for it.")
        needed = self.positives - max(allowed_misses(recall, self.positives), 0)
        return self._below(int(np.searchsorted(self.hits, needed)))

    def _below(self, point: int) -> float:
        """Halfway to the next probability, so that rounding moves no known picture across."""
        return float(np.r_[self.thresholds, 0][point : point + 2].mean())


def allowed_misses(recall: float, count: int) -> int:
    """How many of `count` validation pictures a threshold may miss, or -1 if they are too few to tell.

    A threshold with just that recall would miss more of them at least `ASSURANCE` of the time. One that
    reached the recall only on the validation pictures would fall short of it on new ones every second time.
    """
    from scipy.special import bdtr  # SciPy takes a while to load.

    return int((bdtr(np.arange(count), count, 1 - recall) <= 1 - ASSURANCE).sum()) - 1


@dataclass(frozen=True)
class ClassScore:
    name: str
    precision: float | None  # None if the class was never predicted
    recall: float | None  # None if it has no pictures
    support: int
    false_alarms: int  # other pictures that were given this class
    false_alarm_rate: float | None  # their share of all other pictures
    average_precision: float | None = None  # These three are for two classes, and for each label.
    roc_auc: float | None = None
    threshold: float | None = None

    @classmethod
    def of(
        cls, name: str, hits: int, said: int, support: int, total: int, curve: Curve | None, at: float | None
    ) -> Self:
        """Of `total` pictures, `support` are of the class, `said` were given it, and `hits` are both."""
        alarms, others = said - hits, total - support
        precision, recall = hits / said if said else None, hits / support if support else None
        areas = (curve.average_precision, curve.roc_auc) if curve else (None, None)
        return cls(name, precision, recall, support, alarms, alarms / others if others else None, *areas, at)
