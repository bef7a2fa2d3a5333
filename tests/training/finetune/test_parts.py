from contextlib import closing

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import PredefinedSplit, cross_val_predict

from resnetkit.models import architecture, build
from resnetkit.training.finetune import probe
from resnetkit.training.finetune.features import Pooled, Vectors
from resnetkit.training.finetune.head import Head, centre_and_scale


def test_cross_validation_is_scikit_learns():
    torch.manual_seed(0)
    vectors, labels, folds = torch.randn(30, 7), torch.arange(30) % 3, np.arange(30) % 4
    points = (vectors / centre_and_scale(vectors, [3, 4])[1]).numpy()
    model = KernelRidge(alpha=probe.RIDGE, kernel="rbf", gamma=1 / (2 * points.var(axis=0).sum()))
    theirs = cross_val_predict(model, points, np.eye(3)[labels], cv=PredefinedSplit(folds))
    np.testing.assert_allclose(probe.cross_validate(vectors, [3, 4], labels, folds, 3), theirs, atol=1e-4)


def test_stages_weigh_the_same_and_few_pictures_scale_their_channels_alike():
    torch.manual_seed(0)
    vectors = torch.randn(2000, 6) * torch.tensor([1, 5, 100, 100, 100, 300])
    for count, ratios in ((2000, (2.5, 3)), (10, (1, 1.15))):
        scale = centre_and_scale(vectors[:count], [2, 4])[1]
        first, second = (vectors[:count] / scale).var(0, correction=0).split([2, 4])
        torch.testing.assert_close(first.sum(), second.sum())
        assert ratios[0] < scale[1] / scale[0] < ratios[1]


@pytest.mark.parametrize("head_width", [0, 12])
@torch.no_grad()
def test_the_installed_head_answers_as_it_did_on_vectors(head_width):
    torch.manual_seed(0)
    options = {
        "layers": (1, 1),
        "widths": (4, 8),
        "stem_width": 4,
        "num_classes": 3,
        "head_width": head_width,
        "head_bypass": True,
    }
    network, images = build(architecture("resnet18", **options)).eval(), torch.randn(6, 3, 32, 32)
    with closing(Vectors([8, 4])) as vectors:
        for part in images.split(4):
            vectors.append(Pooled(network, [2])(part).numpy())
        head = Head(network, vectors, torch.tensor([0.0, 1.0, 2.0])).eval()
        for parameter in head.parameters():
            parameter.normal_()
        head.install(network)
        order = np.array([5, 0, 3])
        torch.testing.assert_close(network(images[order]), head(vectors[order]), atol=1e-3, rtol=1e-4)
