import numpy as np
import pytest

from resnetkit import UserError
from resnetkit.data import open_dataset
from tests.data.making import pixels_of

GREY = np.random.default_rng(0).integers(0, 256, (6, 8, 8), np.uint8)
LABELS = np.array([0, 2, 0, 2, 2, 0])


def assert_holds_them(dataset, split="train"):
    assert [dataset.classes[label] for label in dataset.splits[split].labels] == list(map(str, LABELS))
    np.testing.assert_array_equal(pixels_of(dataset, split), GREY[..., None])


def test_npy_files_for_each_split(tmp_path):
    for name, array in {
        "X_train": GREY,
        "y_train": LABELS,
        "test_images": GREY,
        "test_labels": LABELS,
    }.items():
        np.save(tmp_path / name, array)
    assert_holds_them(open_dataset(tmp_path), "test")
    assert_holds_them(open_dataset(tmp_path / "X_train.npy"))
    (cut := tmp_path / "cut").mkdir()  # Windows lets no one rewrite a file that is mapped
    np.save(cut / "y_train", LABELS)
    (cut / "X_train.npy").write_bytes((tmp_path / "X_train.npy").read_bytes()[:-9])
    with pytest.raises(UserError, match=r"X_train\.npy is cut off"):
        open_dataset(cut)


@pytest.mark.parametrize("header", ["", "label first", "label last"])
def test_rows_of_pixels(header, tmp_path):
    step, headings = -1 if header == "label last" else 1, ",".join(f"pixel{n}" for n in range(64))
    rows = np.column_stack([LABELS, GREY.reshape(6, 64)][::step])
    first = header and ",".join(["label", headings][::step])
    np.savetxt(tmp_path / "train.csv", rows, "%d", ",", header=first, comments="")
    np.savetxt(tmp_path / "test.csv", GREY.reshape(6, 64), "%d", ",", header=headings, comments="")
    assert_holds_them(open_dataset(tmp_path / "train.csv"))
    assert_holds_them(dataset := open_dataset(tmp_path))
    assert dataset.notes == ("Did not use test.csv, which has no labels.",)


def test_pixels_in_one_cell(tmp_path):
    rows = [
        f"{label},{' '.join(map(str, picture.ravel()))},{usage}\n"
        for usage in ("Training", "PublicTest")
        for label, picture in zip(LABELS, GREY, strict=True)
    ]
    (tmp_path / "faces.csv").write_text("emotion,pixels,Usage\n" + "".join(rows))
    for split in ("train", "test"):
        assert_holds_them(open_dataset(tmp_path), split)


def test_the_order_of_arrays_never_chooses_the_labels(tmp_path):
    np.savez(tmp_path / "a.npz", images=GREY, labels=LABELS, noisy_labels=LABELS[::-1] + 1)
    assert_holds_them(dataset := open_dataset(tmp_path / "a.npz"))
    assert dataset.notes == ("Did not use noisy_labels.",)
    np.savez(tmp_path / "b.npz", images=GREY, fine_labels=LABELS, coarse_labels=LABELS // 2)
    with pytest.raises(UserError, match="both fine_labels and coarse_labels"):
        open_dataset(tmp_path / "b.npz")
