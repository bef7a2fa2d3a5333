from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from torch.nn import functional as F

from resnetkit.recipes.finetune import ridge
from resnetkit.recipes.finetune.features import Vectors


def clouds(counts, width=20, apart=2.0, seed=0):
    labels = np.repeat(np.arange(len(counts)), counts)
    points = np.random.default_rng(seed).normal(size=(len(labels), width)) + apart * np.eye(width)[labels]
    return points.astype(np.float32), labels


def fitted(points, labels, groups=None, balance=0.0, parts=None):
    groups = np.random.default_rng(0).permutation(len(labels)) if groups is None else groups
    weights = np.bincount(labels)[labels] ** -balance
    return fit_to(points, classified(labels, weights / weights.mean(), groups), F.cross_entropy, parts)


def classified(labels, weights, groups):
    targets = torch.tensor(labels)
    return ridge.Examples(targets, F.one_hot(targets).float(), torch.tensor(weights).float(), groups)


def fit_to(points, examples, loss, parts=None):
    with closing(Vectors(points.shape[1])) as vectors:
        vectors.append(points)
        return ridge.fit_ridge(vectors, parts or [points.shape[1]], examples, loss)


def answers(fit, points):
    return (torch.tensor(points) @ fit.weight.T + fit.bias).argmax(1).numpy()


def test_cross_validation_is_scikit_learns():
    (points, labels), folds, weights = clouds([10, 10, 10]), np.arange(30) % 4, np.linspace(0.5, 2, 30)
    model, with_bias = Ridge(0.3, fit_intercept=False), np.c_[points, np.ones(30)]
    options = {"cv": PredefinedSplit(folds), "params": {"sample_weight": weights}}
    ours = ridge.solve(torch.tensor(points @ points.T), classified(labels, weights, folds), 0.3)[1]
    np.testing.assert_allclose(
        ours, cross_val_predict(model, with_bias, np.eye(3)[labels], **options), atol=2e-3
    )


def test_more_pictures_than_one_block_give_the_fit_to_all():
    points, labels = clouds([1300, 1300], width=400)
    assert len(labels) > ridge.BLOCK
    ours, theirs = np.diff(fitted(points, labels).weight, axis=0)[0], Ridge(200).fit(points, labels).coef_
    assert np.corrcoef(ours, theirs)[0, 1] > 0.97


def test_twins_do_not_vouch_for_each_other():
    points, labels = (np.repeat(part, 2, axis=0) for part in clouds([30, 30], width=200, apart=0))
    together, apart = (fitted(points, labels, groups) for groups in (np.arange(120) // 2, np.arange(120)))
    assert (together.held_out.argmax(1).numpy() == labels).mean() < 0.7
    assert (apart.held_out.argmax(1).numpy() == labels).mean() > 0.9


@pytest.mark.parametrize("noise_first", [False, True])
def test_the_part_that_knows_the_class_is_heard_over_louder_noise(noise_first):
    def examples(seed):
        (signal, labels), noise = clouds([40, 40], 5, 3, seed), 100 * clouds([40, 40], 50, 0, seed + 9)[0]
        return np.hstack([noise, signal] if noise_first else [signal, noise]), labels

    fit, (points, labels) = fitted(*examples(0), parts=[50, 5] if noise_first else [5, 50]), examples(1)
    assert (answers(fit, points) == labels).mean() > 0.9


def test_a_rare_class_is_found_though_its_few_examples_are_memorised():
    fit = fitted(*clouds([400, 8], width=500, apart=5), balance=0.82)
    points, labels = clouds([200, 200], width=500, apart=5, seed=1)
    assert min((answers(fit, points) == labels)[labels == label].mean() for label in (0, 1)) > 0.8


def test_numbers_and_several_labels_come_out_on_the_scale_of_their_loss():
    points = clouds([400], width=5, apart=0)[0]
    numbers = torch.tensor(points[:, :2] * [1, -2] + [0, 0.5]).float()
    fit = fit_to(points, ridge.Examples(numbers, numbers, torch.ones(400), np.arange(400)), F.mse_loss)
    np.testing.assert_allclose(fit.weight, [[1, 0, 0, 0, 0], [0, -2, 0, 0, 0]], atol=0.02)
    np.testing.assert_allclose(fit.bias, [0, 0.5], atol=0.02)

    labels = (numbers > 1).float()
    examples = ridge.Examples(labels, labels, torch.ones(400), np.arange(400))
    fit = fit_to(points, examples, F.binary_cross_entropy_with_logits)
    assert ((fit.held_out > 0) == labels).float().mean() > 0.9


@given(st.lists(st.integers(1, 4), min_size=2, max_size=5), st.sampled_from([0.0, 0.5]))
def test_the_smallest_sets_learn_their_own_pictures(counts, balance):
    points, labels = clouds(counts, apart=20)
    assert (answers(fitted(points, labels, balance=balance), points) == labels).all()
