import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset, TensorDataset

from resnetkit import UserError
from resnetkit.data import open_dataset
from tests.data.making import class_folders, encoded, pixels_of

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 10, 12, 3), np.uint8)
LABELS = np.array([0, 1, 2, 0, 1, 2])
TENSORS = torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255, torch.tensor(LABELS)
FORMS = {
    "arrays": (IMAGES, LABELS),
    "a list of two arrays": [IMAGES, LABELS],
    "fractions and a column": (IMAGES / 255, LABELS[:, None]),
    "one-hot": (IMAGES, np.eye(3)[LABELS]),
    "tensors": TENSORS,
    "Pillow images and names": ([Image.fromarray(image) for image in IMAGES], list("012012")),
    "bytes": ([encoded(Image.fromarray(image)) for image in IMAGES], LABELS),
    "Dataset": TensorDataset(*TENSORS),
    "records": [{"image": image, "label": label} for image, label in zip(IMAGES, LABELS, strict=True)],
    "splits": {"Train": (IMAGES, LABELS), "val": TensorDataset(*TENSORS)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(form):
    dataset = open_dataset(FORMS[form])
    assert dataset.classes == ("0", "1", "2")
    np.testing.assert_array_equal(pixels_of(dataset, "train"), IMAGES)
    np.testing.assert_array_equal(dataset.train.labels, LABELS)


def test_torchvision_folders_keep_their_names_and_are_matched_by_them(tmp_path):
    from torchvision.datasets import ImageFolder

    class_folders(tmp_path, {"train/ant": 1, "train/bee": 1, "test/bee": 1})
    dataset = open_dataset(
        {"train": Subset(ImageFolder(tmp_path / "train"), [1, 0]), "test": ImageFolder(tmp_path / "test")}
    )
    assert dataset.classes == ("ant", "bee")
    assert (dataset.train.labels.tolist(), dataset.splits["test"].labels.tolist()) == ([1, 0], [1])


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    dataset, theirs = open_dataset("digits"), load_digits()
    np.testing.assert_allclose(pixels_of(dataset, "test")[..., 0], theirs.images[::5] * 255 / 16, atol=0.5)
    np.testing.assert_array_equal(dataset.splits["test"].labels, theirs.target[::5])
    assert len(dataset.train) == 1437


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((IMAGES, LABELS[:5]), "6 pictures, but labels of shape"),
        ((IMAGES, LABELS * 1j), "names or real numbers"),
        ((IMAGES.reshape(6, -1), LABELS), "picture's pixels"),
        ((IMAGES / 128 - 1, LABELS), "normalised"),
        ({"learn": (IMAGES, LABELS)}, "Unknown split 'learn'"),
        (DataLoader(TensorDataset(*TENSORS)), "Cannot read a DataLoader"),
        (IMAGES, "has no labels"),
    ],
)
def test_wrong_objects_are_refused(data, message):
    with pytest.raises(UserError, match=message):
        open_dataset(data)


def test_an_npz_file_must_hold_plain_named_arrays(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}]), y=[0])
    with pytest.raises(UserError, match="other than plain arrays"):
        open_dataset(tmp_path / "objects.npz")
    np.savez(tmp_path / "unnamed.npz", IMAGES, LABELS)
    with pytest.raises(UserError, match=r"x_train.*It has: arr_0, arr_1"):
        open_dataset(tmp_path / "unnamed.npz")


@pytest.mark.parametrize(
    ("shape", "message"), [((10**6, 10**4, 10**4), "too short for its shape"), (None, "not a NumPy array")]
)
def test_an_npz_member_is_not_believed(tmp_path, shape, message):
    np.savez(path := tmp_path / "set.npz", y=[0, 1])
    with zipfile.ZipFile(path, "a") as file, file.open("x.npy", "w") as member:
        if shape:
            np.lib.format.write_array_header_1_0(
                member, {"descr": "|u1", "fortran_order": False, "shape": shape}
            )
        member.write(b"only a few words")
    with pytest.raises(UserError, match=f"x in .*{message}"):
        open_dataset(path)


def test_an_npz_file_larger_than_the_memory_is_refused_unread(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "set.npz", x=np.zeros((2, 500, 500), np.uint8), y=[0, 1])
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=900_000))
    with pytest.raises(UserError, match="half of the memory"):
        open_dataset(tmp_path / "set.npz")
