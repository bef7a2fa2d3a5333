"""Decides from the training pictures whether a mirror image still belongs to its class.

A linear classifier is fitted to features of the pictures as they are. Each picture is then scored by the
fit that leaves it out, once as it is and once mirrored. If mirroring costs a class its score by more than
chance explains, as with arrows, letters and digits, training must not mirror.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from resnetkit.data.dataset import Split

SAMPLE = 1200
MAX_CLASSES = 100
SIDE = 32
PATCH = 6
FILTERS = 64
RIDGE = 0.3
TOLERATED_LOSS = 0.25  # of a class's score


@dataclass(frozen=True)
class Mirror:
    flip: bool
    reason: str


def decide_mirror(split: Split, count: int = SAMPLE) -> Mirror:
    """The decision from random local features, which need no trained network."""
    sample = _probe_sample(split, count)
    return _compare_views(*_local_features(sample), sample)


def _local_features(sample: Split) -> tuple[torch.Tensor, torch.Tensor]:
    """Of the pictures and of their mirror images."""
    pictures = sample.pictures(sample.dataset.preprocessing)
    small = torch.cat([_shrunk(pictures[start : start + 64]) for start in range(0, len(sample), 64)])
    if sample.dataset.store.format.is_plain:
        small = small.mean(1, keepdim=True)
    else:  # What matters may be in one band, and faint.
        small = (small - small.mean((0, 2, 3), keepdim=True)) / (small.std((0, 2, 3), keepdim=True) + 1e-7)
    filters = _filters(small)
    return _describe(small, filters), _describe(small.flip(3), filters)


def _probe_sample(split: Split, count: int) -> Split:
    """Pictures for the test: one of each set of copies, and enough of each class that takes part."""
    _, distinct = np.unique(split.dataset.store.look_alikes.groups[split.rows], return_index=True)
    largest = np.argsort(-np.bincount(split.strata), kind="stable")[:MAX_CLASSES]
    return split.subset(distinct[np.isin(split.strata[distinct], largest)]).sample(count)


def _memberships(labels: np.ndarray) -> np.ndarray:
    """bool (N, classes). A label is a class, and so are the lowest and the highest third of a number."""
    if labels.ndim == 1:
        return labels[:, None] == np.unique(labels)
    if labels.dtype == bool:
        return labels[:, labels.any(axis=0)]
    low, high = np.quantile(labels, [1 / 3, 2 / 3], axis=0)
    members = np.hstack([labels <= low, labels >= high])
    return members[:, ~members.all(axis=0)]


def _compare_views(plain: torch.Tensor, mirrored: torch.Tensor, sample: Split) -> Mirror:
    """The decision from features (N, D) of the sample's pictures and of their mirror images."""
    members = _memberships(sample.labels)
    views = _scores(plain, mirrored, members)
    by_class = [[scores[rows, column] for scores in views] for column, rows in enumerate(members.T)]
    before, after = (scores[members] for scores in views)
    losses = [_loss(plain_scores, mirrored_scores, 4.0) for plain_scores, mirrored_scores in by_class]
    if max([*losses, _loss(before, after, 2.5)]) > TOLERATED_LOSS:
        return Mirror(False, "a quick test could not rule out that left and right matter")
    # A number that the test cannot learn may be an angle or a place, which mirroring would change.
    must_work = [scores for scores, _ in by_class] if sample.dataset.task == "regression" else []
    if not all(_is_clear(scores, 2.0) for scores in (before, *must_work)):
        return Mirror(False, "these pictures are too few or too varied to tell whether it is safe")
    return Mirror(True, "a quick test found that left and right do not matter")


def _is_clear(values: np.ndarray, errors: float) -> bool:
    """Whether the mean lies this many standard errors above zero."""
    return len(values) > 2 and values.mean() > errors * values.std(ddof=1) / np.sqrt(len(values))


def _loss(before: np.ndarray, after: np.ndarray, errors: float) -> float:
    """The share of the score that is lost, or 0 if chance could explain it."""
    clear = _is_clear(before, 2.0) and _is_clear(before - after, errors)
    return float(1 - after.mean() / before.mean()) if clear else 0.0


def _scores(
    plain: torch.Tensor, mirrored: torch.Tensor, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(N, classes) for each view: its score for a class, above what pictures of other classes get for it."""
    both = torch.cat([plain, mirrored]).float().cpu()
    both = functional.normalize((both - both.mean(0)) / (both.std(0) + 0.1 * both.std() + 1e-6), dim=1)
    plain, mirrored = both.chunk(2)
    targets = torch.from_numpy(members).float()
    before, after = left_out_scores(plain @ plain.T + 1, mirrored @ plain.T + 1, targets)
    others = (before * (1 - targets)).sum(0) / (1 - targets).sum(0).clamp(min=1)
    return (before - others).numpy(), (after - others).numpy()


def left_out_scores(gram: torch.Tensor, across: torch.Tensor, targets: torch.Tensor) -> list[torch.Tensor]:
    """Ridge regression without each picture in turn, in closed form: the scores of its two views.

    `gram` holds the products of the pictures' features with each other, and `across` those of the other views
    with them.
    """
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + RIDGE * torch.eye(len(gram))))
    weights = inverse @ targets
    own_part = weights / inverse.diagonal()[:, None]
    return [
        kernel @ weights - (kernel * inverse).sum(1, keepdim=True) * own_part for kernel in (gram, across)
    ]


def _shrunk(pictures: np.ndarray) -> torch.Tensor:
    images = torch.from_numpy(pictures).permute(0, 3, 1, 2)  # shrunk as bytes, which is much quicker
    small = functional.interpolate(images, (SIDE, SIDE), mode="bilinear", antialias=True)
    return small.float() / 255


def _filters(small: torch.Tensor) -> torch.Tensor:
    """Patches of the pictures themselves, drawn by their contrast."""
    patches = (
        functional.unfold(small[:: len(small) // 200 + 1], PATCH, stride=3).transpose(1, 2).flatten(0, 1)
    )
    patches = patches - patches.mean(1, keepdim=True)
    generator = torch.Generator().manual_seed(0)
    chosen = torch.multinomial(patches.norm(dim=1) + 1e-9, FILTERS, replacement=True, generator=generator)
    return functional.normalize(patches[chosen], dim=1).view(FILTERS, -1, PATCH, PATCH)


def _describe(small: torch.Tensor, filters: torch.Tensor) -> torch.Tensor:
    """Which filters answer best, in each quarter of a picture and anywhere in it."""
    features = []
    for block in small.split(50):
        answers = functional.conv2d(
            block, filters.contiguous(memory_format=torch.channels_last), stride=2
        ).abs()
        best = (answers - answers.mean(1, keepdim=True)).relu()
        peaks = functional.normalize(best.amax((2, 3)), dim=1)
        quarters = functional.normalize(functional.adaptive_avg_pool2d(best, 2).flatten(1), dim=1)
        features.append(torch.cat([peaks, quarters * 2], dim=1))
    return torch.cat(features)
