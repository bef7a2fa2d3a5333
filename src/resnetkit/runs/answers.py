"""What a run answered for each picture that it was scored on, and whether two runs differ by chance."""

import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from resnetkit.support.errors import UserError
from resnetkit.support.files import atomic
from resnetkit.tasks.curves import Curve

if TYPE_CHECKING:
    from resnetkit.inference import Evaluation


@dataclass(frozen=True, eq=False)
class Answers:
    """Each array but `classes` has a row for each picture."""

    classes: np.ndarray
    fingerprints: np.ndarray
    labels: np.ndarray
    outputs: np.ndarray  # the predicted class, each label's probability, or each predicted number

    @classmethod
    def of(cls, evaluation: Evaluation) -> Self:
        metrics = evaluation.metrics
        outputs = getattr(metrics, "probabilities", metrics.predicted)
        return cls(np.array(metrics.classes), evaluation.fingerprints, metrics.labels, outputs)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with np.load(path) as arrays:
                return cls(**arrays)
        except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged. Delete it, and the run is scored again.") from error

    def write(self, path: Path) -> None:
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, **asdict(self))

    def by_name(self, rows: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The labels and outputs of `rows`, in a form that does not depend on the order of the classes."""
        if self.labels.ndim == 1:
            return self.classes[self.labels[rows]][:, None], self.classes[self.outputs[rows]][:, None]
        cells = np.ix_(rows, [self.classes.tolist().index(name) for name in names])
        return self.labels[cells], self.outputs[cells]


@dataclass(frozen=True)
class PairedTest:
    """Two runs' scores on the pictures that both were scored on and label alike."""

    pictures: int
    baseline_score: float
    score: float
    p_value: float  # how often equally good models would differ by as much


def paired_test(task: str, baseline: Answers, other: Answers) -> PairedTest | None:
    """McNemar's exact test of accuracies, or else a paired t-test. None without two shared pictures."""
    from scipy import stats

    _, ours, theirs = np.intersect1d(baseline.fingerprints, other.fingerprints, return_indices=True)
    names = np.intersect1d(baseline.classes, other.classes)
    (labels, first), (other_labels, second) = baseline.by_name(ours, names), other.by_name(theirs, names)
    alike = (labels == other_labels).all(1)
    if alike.sum() < 2 or not len(names):
        return None
    before, after = (PICTURE_SCORES[task](labels[alike], outputs[alike]) for outputs in (first, second))
    gains = after - before
    if not gains.any():
        p_value = 1.0
    elif task == "single-label":
        p_value = stats.binomtest(int((gains > 0).sum()), int((gains != 0).sum())).pvalue
    else:
        p_value = stats.ttest_rel(after, before).pvalue
    return PairedTest(len(gains), float(before.mean()), float(after.mean()), float(p_value))


def _precision_shares(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Pseudo-values: their mean is the mean average precision, and their spread gives its standard error.

    A picture's is that score, plus how fast the score grows with the picture's weight.
    """
    columns = []
    for positive, scores in zip(labels.T, probabilities.T, strict=True):
        curve = Curve.of(scores, positive)
        if (area := curve.average_precision) is None:
            continue
        point = np.searchsorted(-curve.thresholds, -scores)
        # A picture counts in the precision of every positive picture that it is ranked at or above.
        weights = np.diff(curve.hits, prepend=0) / (curve.hits + curve.false_alarms)
        as_hit, as_answer = (
            terms[::-1].cumsum()[::-1][point] for terms in (weights, weights * curve.precision)
        )
        slope = (positive * (curve.precision[point] - area + as_hit) - as_answer) / curve.positives
        columns.append(area + len(scores) * slope)
    return np.mean(columns or [np.zeros(len(labels))], axis=0)


# For each task, a number for each picture whose mean is the task's headline score.
PICTURE_SCORES = {
    "single-label": lambda labels, predicted: (labels == predicted).mean(1),
    "multi-label": _precision_shares,
    "regression": lambda labels, values: abs(labels - values).mean(1),
}
