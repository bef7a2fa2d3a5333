import numpy as np
import pytest
import torch

from resnetkit.data import decide_mirror, mirror, open_dataset
from tests.data.making import arrows

LEFT, RIGHT, UP, DOWN = -1, 1, -1j, 1j


def flips(data):
    return decide_mirror(open_dataset(data).train).flip


@pytest.mark.parametrize(("count", "side"), [(10, 32), (40, 32), (400, 32), (60, 224)])
def test_left_and_right_arrows_are_not_mirrored(count, side):
    assert not flips(arrows(count, side, [LEFT, RIGHT]))


def test_up_and_down_arrows_are_mirrored():
    assert flips(arrows(400, 32, [UP, DOWN]))


def test_one_mirrored_pair_among_many_classes_is_enough():
    images, labels = arrows(200, 32, [LEFT, RIGHT])
    levels = np.arange(800) % 8
    stripes = 128 + 100 * np.sin(np.arange(32)[:, None, None] * (levels[:, None, None, None] + 1) / 3)
    others = (stripes + np.random.default_rng(0).normal(0, 8, (800, 32, 32, 3))).clip(0, 255).astype(np.uint8)
    assert flips((others, levels))
    assert not flips((np.concatenate([images, others]), np.concatenate([labels, levels + 2])))


def test_digits_are_not_mirrored():
    assert not flips("digits")


def test_cifar_is_mirrored(shared):
    from PIL import Image

    sheet = np.asarray(Image.open(shared / "data/cifar10/train-1.webp").convert("RGB"))
    images = sheet.reshape(100, 32, 100, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
    labels = np.array(list((shared / "data/cifar10/train-1.labels").read_text().strip()))
    assert all(flips((images[part], labels[part])) for part in np.split(np.arange(6000), [500, 2000]))


def test_the_closed_form_is_a_fit_without_each_picture():
    torch.manual_seed(0)
    plain, mirrored = torch.randn(2, 9, 5, dtype=torch.float64)
    targets = torch.randn(9, 3, dtype=torch.float64)
    ours = mirror.left_out_scores(plain @ plain.T, mirrored @ plain.T, targets)
    for index in range(9):
        rest = torch.arange(9) != index
        x, y = plain[rest], targets[rest]
        weights = torch.linalg.solve(x.T @ x + mirror.RIDGE * torch.eye(5), x.T @ y)
        torch.testing.assert_close(ours[0][index], plain[index] @ weights)
        torch.testing.assert_close(ours[1][index], mirrored[index] @ weights)


def test_labels_and_numbers_that_a_mirror_would_change_are_not_mirrored():
    images, labels = arrows(400, 32, [LEFT, RIGHT, UP, DOWN])
    sideways = np.column_stack([labels == 0, labels < 2, labels == 2, labels > 1])
    assert not flips((images, sideways))
    assert flips((images, sideways[:, 1:]))
    height, across = np.array([0, 0, 0.5, -0.5])[labels], np.array([-0.5, 0.5, 0, 0])[labels]
    assert flips((images, height))
    assert not flips((images, np.column_stack([height, across])))
    assert not flips((images, np.column_stack([height, np.random.default_rng(0).random(400)])))
