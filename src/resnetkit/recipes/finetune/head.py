"""Fits a network's head to its layers as they are, with no step of training."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.data import Split
from resnetkit.inference import Classifier
from resnetkit.inference.prediction.scoring import device_of, evaluating, last_linear
from resnetkit.models import ExtendedResNet
from resnetkit.recipes.base import Recipe
from resnetkit.recipes.finetune.features import Vectors, features
from resnetkit.recipes.finetune.ridge import Examples, fit_ridge
from resnetkit.training.loop import Trainer

AXES_FROM = 48 * 224 * 224  # pixels, which give ten points for each of ResNet-50's 1,024 channels


def linear_head(classifier: Classifier) -> nn.Linear | None:
    """The trainable linear layer that gives the logits. The user's own module may have none."""
    head = last_linear(classifier.network)
    if head is None or not all(parameter.requires_grad for parameter in head.parameters()):
        return None
    if classifier.scorer.ours:
        return head
    scores = classifier.scorer.score(np.full((1, *classifier.preprocessing.shape), 99, np.uint8))
    if (scores.features.shape[1], scores.logits.shape[1]) != (head.in_features, head.out_features):
        return None
    with torch.no_grad():  # A log-softmax after it changes nothing.
        alone = head(scores.features.to(head.weight.device)).cpu()
    same = torch.allclose(alone.log_softmax(1), scores.one_view_logits.log_softmax(1), atol=1e-3)
    return head if same and head.bias is not None else None


@torch.no_grad()
def fit_head(
    classifier: Classifier, head: nn.Linear, train: Split, recipe: Recipe, trainer: Trainer
) -> Tensor:
    """Returns each training picture's outputs by a head that has not seen it, or its near-twins."""
    pool = getattr(classifier.network, "covariance", None)
    pairs = pool.out_features if pool and classifier.architecture else 0
    parts = [width for width in (head.in_features - pairs, pairs) if width]
    examples = _examples(classifier, train, recipe)
    loss = deepcopy(trainer.loss).cpu() if isinstance(trainer.loss, nn.Module) else trainer.loss
    assert loss is not None
    with closing(Vectors(head.in_features)) as vectors:
        for chunk in features(classifier, head, train, trainer):
            vectors.append(chunk)
        with trainer.progress.task("Fitting the head"):
            fit = trainer.processes.share(lambda: fit_ridge(vectors, parts, examples, loss))
    head.weight.copy_(fit.weight)
    head.bias.copy_(fit.bias)
    return fit.held_out


def _examples(classifier: Classifier, train: Split, recipe: Recipe) -> Examples:
    targets = torch.tensor(classifier.task.targets(train.labels))
    matrix = classifier.task.target_matrix(targets, len(classifier.classes))
    weights = torch.tensor(np.bincount(train.strata)[train.strata] ** -float(recipe.balance)).float()
    groups = np.unique(train.group_keys(recipe.bursts), return_inverse=True)[1]
    return Examples(targets, matrix, weights / weights.mean(), groups)


@torch.no_grad()
def fit_axes(classifier: Classifier, train: Split, trainer: Trainer) -> None:
    """Have the covariance pool keep the principal axes of these pictures' features, half whitened."""
    network, (height, width) = classifier.network, classifier.preprocessing.size
    if not isinstance(network, ExtendedResNet) or network.covariance is None:
        return
    reduce, sample = network.covariance.reduce, train.sample(AXES_FROM // (height * width) + 1)

    def axes() -> tuple[Tensor, Tensor]:
        points = _points(classifier, network, sample)
        centre = points.mean(0)
        variances, vectors = torch.linalg.eigh((points - centre).T @ (points - centre) / len(points))
        variances = variances.clamp(min=1e-4 * variances[-1].item() + 1e-12)
        rows = (vectors / variances**0.25).T.flip(0)[: reduce.out_channels]
        return rows, -rows @ centre

    with trainer.progress.task("Finding the features' axes"):
        rows, bias = trainer.processes.share(axes)
    reduce.weight.zero_()[: len(rows), :, 0, 0] = rows.to(trainer.runtime.device)
    reduce.bias.zero_()[: len(rows)] = bias.to(trainer.runtime.device)  # type: ignore[union-attr]


def _points(classifier: Classifier, network: ExtendedResNet, sample: Split) -> Tensor:
    """(N * H * W, C): every place of the map that enters the last stage."""
    early = nn.Sequential(*network.layers()[:-1])
    pictures, maps = torch.tensor(sample.pictures(classifier.preprocessing)[:]), []
    with evaluating(network):
        for batch in pictures.split(max(1, len(pictures) // 8)):
            maps.append(early(network.stem(classifier.preprocessing.normalise(batch.to(device_of(network))))))
    return torch.cat(maps).permute(0, 2, 3, 1).flatten(0, 2).cpu()
