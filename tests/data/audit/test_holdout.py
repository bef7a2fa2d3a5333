import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from resnetkit.data import open_dataset
from resnetkit.data.audit.holdout import hold_out
from tests.data.making import Notes, by_name, class_folders, photo, write_photos


def random_keys(count, seed=0):
    return np.random.default_rng(seed).integers(0, 2**64, count, np.uint64)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(0, 100))
def test_each_class_is_on_both_sides_if_it_can_be(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    held = np.bincount(labels, hold_out(random_keys(len(labels), seed), labels, 0.15))
    assert all(min(1, count // 2) <= out <= count // 2 for out, count in zip(held, counts, strict=True))


def test_the_fraction_and_the_limit():
    labels = np.repeat([0, 1], [9998, 2])
    assert abs(hold_out(random_keys(10_000), labels, 0.15).mean() - 0.15) < 0.01
    assert np.bincount(labels, hold_out(random_keys(10_000), labels, 0.15, 100)).tolist() == [99, 1]


def test_photos_keep_their_side_when_others_are_added(tmp_path):
    class_folders(tmp_path, {"a": 30, "b": 30})
    before = by_name(open_dataset(tmp_path).with_validation(), tmp_path)
    write_photos(tmp_path, [f"{name}/0-{n}.png" for name in "abc" for n in range(20)], first_seed=100)
    for seed in range(30):
        photo(seed).save(tmp_path / f"a/{seed} again.jpg", quality=85)
    after = by_name(open_dataset(tmp_path).with_validation(), tmp_path)
    assert {side for _, side in before.values()} == {"train", "validation"}
    assert before.items() <= after.items()
    assert all(after[f"a/{seed} again.jpg"] == after[f"a/{seed}.png"] for seed in range(30))


@given(st.integers(2, 12))
def test_a_group_stays_on_one_side_even_across_classes(tmp_path_factory, patients):
    folder = write_photos(tmp_path_factory.mktemp("data"), [f"{n}.png" for n in range(24)], (16, 16))
    rows = [f"{n}.png,{'ab'[n // 12]},patient {n % patients}\n" for n in range(24)]
    (folder / "labels.csv").write_text("file,label,group\n" + "".join(rows))
    sides = by_name(open_dataset(folder / "labels.csv").with_validation(), folder)
    assert len({(n % patients, sides[f"{n}.png"][1]) for n in range(24)}) == patients
    assert len(set(sides.values())) == 4


def test_a_class_that_chance_leaves_short_is_named(monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (72, 8, 8, 3), np.uint8)
    monkeypatch.setattr("resnetkit.data.dataset.hold_out", lambda *_: np.r_[:5, 24, 48:53])
    open_dataset((pixels, np.repeat(["a", "b", "c"], 24))).with_validation(progress=(notes := Notes()))
    assert notes.lines == ["Few pictures of b (1 of 24) fell to validation, so their scores are rough."]


@given(st.integers(0, 1000))
def test_a_class_of_24_can_be_assured_of_its_share(seed):
    labels = np.repeat(np.arange(5), 24)
    held = np.bincount(labels, hold_out(random_keys(120, seed), labels, 0.15, assured=3))
    assert held.min() >= 3 and held.max() <= 12


def test_a_burst_stays_on_one_side():
    """Four shots of each scene, moved a little and lit differently, so that they are no look-alikes."""
    scenes = [np.asarray(photo(seed).resize((100, 100))) for seed in range(40)]
    shots = [scene[n : 96 + n, 3 - n : 99 - n] * (1 - n / 8) for scene in scenes for n in range(4)]
    data = open_dataset((np.array(shots, np.uint8), np.arange(160) // 80))

    def held(bursts):
        return set(np.bincount(data.with_validation(bursts=bursts).splits["validation"].rows // 4))

    assert held(True) == {0, 4} != held(False)


def test_a_burst_is_no_likelier_to_be_held_out_than_one_picture():
    """The lowest of six keys lies below 15% six times in ten."""
    scenes = np.random.default_rng(0).integers(0, 200, (100, 1, 16, 16))
    shots = scenes + np.random.default_rng(1).integers(0, 56, (100, 6, 16, 16))
    data = open_dataset((shots.reshape(600, 16, 16).astype(np.uint8), np.arange(600) // 300))
    assert len(set(data.train.group_keys(with_bursts=True))) == 100
    assert 0.06 < len(data.with_validation(bursts=True).splits["validation"]) / 600 < 0.26


def test_a_fixed_cameras_pictures_are_no_burst():
    noise = np.random.default_rng(0).integers(0, 60, (200, 12, 12, 3), np.uint8).repeat(8, 1).repeat(8, 2)
    data = open_dataset((np.asarray(photo(0).resize((96, 96))) // 4 * 3 + noise, np.arange(200) % 2))
    assert 15 < len(data.with_validation(bursts=True).splits["validation"]) < 50
