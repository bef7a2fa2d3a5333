from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.sparse import coo_array, csgraph

from resnetkit.data import decode, open_dataset
from resnetkit.data.audit import comparing, duplicates
from resnetkit.data.audit.comparing import are_copies
from tests.data.making import arrows, class_folders, encoded, photo


def names(groups):
    return sorted(sorted(Path(copy.path).name for copy in group) for group in groups)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=25))
def test_components_are_scipys(edges):
    pairs = np.array(edges, int).reshape(-1, 2)
    theirs = csgraph.connected_components(coo_array((np.ones(len(pairs)), pairs.T), (20, 20)))[1]
    ours = duplicates.components(20, pairs)
    np.testing.assert_array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


def test_copies_conflicts_and_leaks(tmp_path):
    class_folders(tmp_path, {"train/a": 10, "train/b": 10, "test/a": 2}, (200, 150))
    photo(0, (200, 150)).resize((90, 68)).save(tmp_path / "train/a/smaller.jpg", quality=70)
    photo(1, (200, 150)).save(tmp_path / "train/b/misfiled.bmp")
    photo(2, (200, 150)).save(tmp_path / "test/a/leaked.webp", quality=60)
    marked = photo(3, (200, 150))
    marked.paste("white", (50, 50, 62, 62))
    marked.paste("black", (62, 50, 74, 62))
    marked.save(tmp_path / "train/b/scratched.png")
    found = open_dataset(tmp_path).findings()
    assert names(found.duplicates) == [["0.png", "smaller.jpg"]]
    assert names(found.conflicts) == [["1.png", "misfiled.bmp"]]
    assert names(found.leaks) == [["2.png", "leaked.webp"]]
    assert found.conflicts[0][0].exact and not found.leaks[0][0].exact


def test_copies_are_found_among_thousands_with_a_linear_number_of_comparisons(monkeypatch):
    originals = [np.asarray(photo(seed, (32, 32))) for seed in range(3000)]
    saved_again = [
        np.asarray(decode(encoded(photo(seed, (32, 32)), "JPEG", quality=90))) for seed in range(100)
    ]
    compared, compare = [], duplicates._look_the_same
    monkeypatch.setattr(
        duplicates, "_look_the_same", lambda *given: compared.append(len(given[1])) or compare(*given)
    )
    found = open_dataset((np.stack(originals + saved_again), [0] * 3100)).findings()
    assert [[copy.index for copy in group] for group in found.duplicates] == [
        [n, 3000 + n] for n in range(100)
    ]
    assert sum(compared) < 3100


def retaken(seed, count):
    """One picture again and again, with a sensor's noise."""
    noise = np.random.default_rng(seed).integers(-3, 4, (count, 32, 32, 3))
    return list((np.asarray(photo(seed, (32, 32))) + noise).clip(0, 255).astype(np.uint8))


def test_a_long_chain_of_copies_is_one_group_and_stays_in_training():
    for seed in range(100, 112):
        images = retaken(seed, 80) + [np.asarray(photo(n, (32, 32))) for n in range(40)]
        dataset = open_dataset((np.stack(images), [0] * 100 + [1] * 20))
        assert [len(group) for group in dataset.findings().duplicates] == [80]
        assert dataset.with_validation().splits["validation"].rows.min() >= 80


def test_a_fixed_scene_is_not_a_chain_of_copies():
    dataset = open_dataset((np.stack(retaken(0, 80)), [0, 1] * 40))
    assert (
        dataset.findings().conflicts == [] and dataset.with_validation().splits["validation"].counts().all()
    )


def test_look_alikes_are_not_copies():
    found = open_dataset(arrows(500, 32, [1, -1])).findings()
    assert found.duplicates == found.conflicts == []


def test_trashnet_has_its_three_conflicts_and_nothing_else(shared):
    found = open_dataset(shared / "data" / "trashnet", look_only=True).findings()
    assert names(found.conflicts) == [
        ["glass115.jpg", "metal91.jpg"],
        ["glass176.jpg", "plastic152.jpg"],
        ["glass389.jpg", "plastic332.jpg"],
    ]
    assert (len(found.leaks), found.duplicates) == (2, [])
    assert [sum(counts.values()) for counts in found.splits.values()] == [1768, 328, 431]


def cell(seed, mark=None):
    """A product under an inspection camera: always the same bars, with grain of its own."""
    pixels = np.tile(np.linspace(120, 200, 300), (300, 1))
    pixels[60::90] = 20
    pixels += np.random.default_rng(seed).normal(0, 1, pixels.shape)
    if mark:
        pixels[mark[0] : mark[0] + 25, mark[1] : mark[1] + 2] -= 40
    return Image.fromarray(pixels.round().astype(np.uint8))


def test_a_faint_mark_tells_look_alikes_apart_and_their_copies_are_still_found():
    cells = [cell(n, (10 + 90 * (n % 3), 20 + 20 * n)) for n in range(12)]
    again = [encoded(cells[3], "JPEG", quality=60), encoded(cells[8].resize((190, 190)), "JPEG")]
    dataset = open_dataset((cells + again, [0] * 14))
    assert len(set(dataset.store.look_alikes.groups)) == 1
    found = sorted([copy.index for copy in group] for group in dataset.findings().duplicates)
    assert found == [[3, 12], [8, 13]]


def test_plain_pictures_with_a_grain_of_their_own_are_not_copies():
    one, other = map(Image.fromarray, np.random.default_rng(0).integers(112, 128, (2, 96, 96, 3), np.uint8))
    assert not are_copies(one, other) and are_copies(one, decode(encoded(one, "JPEG", quality=40)))


@given(
    st.integers(0, 99),
    st.sampled_from(["JPEG", "WEBP"]),
    st.integers(50, 95),
    st.floats(0.4, 1.5),
    st.sampled_from(Image.Resampling),
)
def test_pixels_confirm_a_picture_that_was_resized_and_saved_again(seed, kind, quality, scale, method):
    original = photo(seed, (200, 150))
    resized = original.resize((round(200 * scale), round(150 * scale)), method)
    assert are_copies(original, decode(encoded(resized, kind, quality=quality)))


def test_look_alikes_cost_a_bounded_number_of_comparisons(monkeypatch):
    compared = []
    monkeypatch.setattr(comparing, "are_copies", lambda *pair: bool(compared.append(1)))
    others = [np.asarray(photo(n, (32, 32))) for n in range(1, 60)]
    assert open_dataset((np.stack(retaken(0, 200) + others), [0] * 259)).findings().duplicates == []
    assert 100 <= len(compared) <= 200 * duplicates.TRIES
