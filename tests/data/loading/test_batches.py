import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from resnetkit.data import Augmentation, Batches, Order, Preprocessing, in_order, open_dataset
from tests.data.making import class_folders

PLAIN = Preprocessing((6, 8), mean=(0, 0, 0), std=(1 / 255,) * 3)
PIXELS = np.random.default_rng(0).integers(1, 256, (40, 6, 8, 3), np.uint8)
EVERYTHING = Augmentation("random", translate=2, cutout=3, jitter=0.2, min_area=0.5)


def batches(augmentation, pixels=PIXELS, **options):
    """Each picture is its own class, so that a label says which picture it was."""
    return Batches(pixels, Order(np.arange(len(pixels)), 8, **options), PLAIN, augmentation)


def pictures_of(source, epoch):
    pairs = (pair for batch in source.epoch(epoch) for pair in zip(*batch, strict=True))
    return {int(label): image.permute(1, 2, 0).numpy() for image, label in pairs}


@given(st.integers(4, 60), st.integers(4, 70), st.integers(1, 2))
def test_an_epoch_has_each_example_once_and_no_batch_of_one(count, batch_size, processes):
    seen = []
    for rank in range(processes):
        order = Order(np.arange(count) % 2, batch_size, drop_last=False, rank=rank, world_size=processes)
        shares = [order.indices(3, step)[order.share] for step in range(order.steps)]
        assert min(map(len, shares)) >= 2
        seen += np.concatenate(shares).tolist()
    assert sorted(seen) == list(range(count))


def test_balancing_draws_classes_equally_often():
    labels = np.repeat([0, 1, 2], [500, 90, 10])
    drawn = Order(labels, 600, balance=1).indices(0, 0)
    assert np.bincount(labels[drawn]).tolist() == [200, 200, 200]
    assert np.bincount(drawn)[590:].tolist() == [20] * 10
    assert len(set(drawn[labels[drawn] == 0])) == 200


@pytest.mark.parametrize(("padding", "mode"), [("reflect", "reflect"), ("zeros", "constant")])
def test_a_translation_is_a_crop_of_the_padded_picture(padding, mode):
    source, found = batches(Augmentation("random", translate=1, padding=padding)), set()
    for epoch in range(4):
        for index, picture in pictures_of(source, epoch).items():
            matches = set()
            for flipped in (False, True):
                padded = np.pad(PIXELS[index, :, :: -1 if flipped else 1], ((1, 1), (1, 1), (0, 0)), mode)
                crops = {(flipped, y, x): padded[y : y + 6, x : x + 8] for y in range(3) for x in range(3)}
                matches |= {key for key, crop in crops.items() if np.allclose(crop, picture)}
            assert len(matches) == 1
            found |= matches
    assert len(found) == 18


def test_alternate_flips_show_both_sides_in_two_epochs():
    source = batches(Augmentation("alternate"))
    first, second = pictures_of(source, 0), pictures_of(source, 1)
    assert all(np.array_equal(first[index], second[index][:, ::-1]) for index in range(40))
    assert 8 < sum(np.allclose(first[index], PIXELS[index]) for index in range(40)) < 32


def test_cutout_blanks_one_square():
    blanks = [
        (picture == 0).all(axis=2) for picture in pictures_of(batches(Augmentation(cutout=3)), 0).values()
    ]
    assert all(blank.sum() == blank.any(0).sum() * blank.any(1).sum() >= 4 for blank in blanks)
    assert max(blank.sum() for blank in blanks) == 9


def test_resized_crops_keep_the_stated_area():
    rows, columns = np.mgrid[:64, :64]
    ramps = np.stack([rows, columns, rows], axis=2).astype(np.uint8)[None].repeat(200, 0)
    preprocessing = Preprocessing((64, 64), mean=PLAIN.mean, std=PLAIN.std)
    source = Batches(ramps, Order(np.zeros(200), 200), preprocessing, Augmentation(min_area=0.4))
    images = source.batch(0, 0)[0]
    spans = (images[:, :2, -1, -1] - images[:, :2, 0, 0]) / 63
    assert 0.39 < spans.prod(1).min() < 0.45 and 0.9 < spans.prod(1).max() <= 1
    assert (spans[:, 0] / spans[:, 1]).log().abs().max() < np.log(4 / 3) + 0.02


def test_a_batch_depends_only_on_seed_epoch_and_step():
    unbroken = list(batches(EVERYTHING).epoch(2))
    for ours, theirs in zip(batches(EVERYTHING).epoch(2, start=3), unbroken[3:], strict=True):
        assert torch.equal(ours[0], theirs[0]) and torch.equal(ours[1], theirs[1])
    assert not torch.equal(batches(EVERYTHING, seed=1).batch(2, 0)[1], unbroken[0][1])
    assert not torch.equal(batches(EVERYTHING).batch(1, 0)[1], unbroken[0][1])


def test_processes_share_the_batch_of_one_process():
    whole = batches(EVERYTHING).batch(1, 2)[0]
    for rank in range(2):
        torch.testing.assert_close(
            batches(EVERYTHING, rank=rank, world_size=2).batch(1, 2)[0], whole[rank::2]
        )


def test_photos_on_disk_give_the_batches_of_photos_in_memory(tmp_path):
    dataset = open_dataset(class_folders(tmp_path, {"a": 7, "b": 6}), PLAIN)
    pictures, labels = dataset.train.pictures(PLAIN), dataset.train.labels
    assert not pictures.in_memory
    loaded = np.stack([PLAIN.load(name) for name in dataset.train.names])
    disk, memory = (Batches(p, Order(labels, 4), PLAIN, EVERYTHING).epoch(0) for p in (pictures, loaded))
    assert all(torch.equal(a[0], b[0]) for a, b in zip(disk, memory, strict=True))
    assert torch.equal(torch.cat(list(in_order(pictures, PLAIN, 5))), PLAIN.normalise(loaded))
