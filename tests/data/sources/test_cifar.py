import gzip
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

from resnetkit import UserError
from resnetkit.data import open_dataset
from tests.data.making import parquet_bytes, pixels_of

IMAGES = np.random.default_rng(0).integers(0, 256, (24, 32, 32, 3), np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(24, -1)
LABELS = np.arange(24) % 3
NAMES = ["ant", "bee", "cat"]
BATCHES = {f"data_batch_{n + 1}": slice(4 * n, 4 * n + 4) for n in range(5)} | {"test_batch": slice(20, 24)}


def python_2(record):
    """A batch as Python 2 wrote them: its text and its pixels are byte strings."""

    def text(content):
        return b"T" + struct.pack("<I", len(content)) + content

    count = bytes([len(record["labels"])])
    dtype = (
        b"cnumpy\ndtype\n"
        + text(b"u1")
        + b"K\0K\1\x87R(K\3"
        + text(b"|")
        + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    array += b"(K\1K" + count + b"M\0\x0c\x86" + dtype + b"\x89" + text(record["data"].tobytes()) + b"tb"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in record["labels"]) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + labels + b"u."


def write_python(root, dumps=pickle.dumps):
    for name, part in BATCHES.items():
        (root / name).write_bytes(dumps({"data": PLANES[part], "labels": LABELS[part].tolist()}))
    (root / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}))
    return root


def write_binary(root):
    for name, part in BATCHES.items():
        (root / f"{name}.bin").write_bytes(np.c_[LABELS[part], PLANES[part]].astype(np.uint8).tobytes())
    (root / "batches.meta.txt").write_text("\n".join(NAMES) + "\n\n")
    return root


def write_hundred(root):
    for name, part in (("train", slice(20)), ("test", slice(20, 24))):
        record = {"data": PLANES[part], "fine_labels": LABELS[part].tolist(), "coarse_labels": [0] * 20}
        (root / name).write_bytes(pickle.dumps(record))
    (root / "meta").write_bytes(pickle.dumps({"fine_label_names": NAMES, "coarse_label_names": ["all"]}))
    return root


def write_hundred_binary(root):
    records = np.c_[np.zeros(24), LABELS, PLANES].astype(np.uint8)
    (root / "train.bin").write_bytes(records[:20].tobytes())
    (root / "test.bin").write_bytes(records[20:].tobytes())
    (root / "fine_label_names.txt").write_text("\n".join(NAMES))
    return root


def write_parquet(root):
    (root / "train-00000-of-00001.parquet").write_bytes(parquet_bytes(IMAGES[:20], LABELS[:20], NAMES))
    (root / "test-00000-of-00001.parquet").write_bytes(parquet_bytes(IMAGES[20:], LABELS[20:], NAMES))
    return root


def write_npz(root):
    splits = {"x_train": IMAGES[:20], "y_train": LABELS[:20], "x_test": IMAGES[20:], "y_test": LABELS[20:]}
    np.savez(root / "cifar.npz", **splits, classes=NAMES)
    return root / "cifar.npz"


def packed(root):
    with tarfile.open(root.with_suffix(".tar.gz"), "w:gz") as archive:
        archive.add(root, root.name)
    return root.with_suffix(".tar.gz")


FORMS = {
    "python 2": lambda root: write_python(root, python_2),
    **{
        f"protocol {n}": lambda root, n=n: write_python(root, lambda r: pickle.dumps(r, n)) for n in (2, 4, 5)
    },
    "binary": write_binary,
    "parent folder": lambda root: write_binary(root).parent,
    "python archive": lambda root: packed(write_python(root)),
    "binary archive": lambda root: packed(write_binary(root)),
    "hundred": write_hundred,
    "hundred binary": write_hundred_binary,
    "parquet": write_parquet,
    "npz": write_npz,
}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data" / "cifar-10-batches-py").mkdir(parents=True)
    return tmp_path / "data" / "cifar-10-batches-py"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pixels(form, root):
    dataset = open_dataset(FORMS[form](root))
    assert dataset.classes == tuple(NAMES) and dataset.small
    for name, part in (("train", slice(20)), ("test", slice(20, 24))):
        np.testing.assert_array_equal(pixels_of(dataset, name), IMAGES[part])
        np.testing.assert_array_equal(dataset.splits[name].labels, LABELS[part])


def test_png_files_have_the_fingerprints_of_the_batches(root, tmp_path):
    for index in range(20):
        (tmp_path / "png" / NAMES[LABELS[index]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(IMAGES[index]).save(tmp_path / "png" / NAMES[LABELS[index]] / f"{index}.png")
    files, batches = open_dataset(tmp_path / "png"), open_dataset(write_python(root))
    assert set(files.train.fingerprints) == set(batches.train.fingerprints)


def test_the_name_uses_a_copy_under_data(root, tmp_path, monkeypatch):
    write_python(root)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(pixels_of(open_dataset("cifar10"), "test"), IMAGES[20:])


def test_a_pickle_that_holds_code_is_refused_and_not_run(root, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (write_python(root) / "data_batch_3").write_bytes(pickle.dumps({"data": MakesAFolder()}))
    with pytest.raises(UserError, match=r"Refused .*data_batch_3.*mkdir"):
        open_dataset(root)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("write", "name", "keep"),
    [
        (write_python, "data_batch_2", 5000),
        (write_python, "test_batch", 0),
        (write_binary, "test_batch.bin", 5000),
        (write_binary, "data_batch_4.bin", 3073),
        (write_parquet, "test-00000-of-00001.parquet", 5000),
        (write_npz, "cifar.npz", 5000),
    ],
)
def test_a_cut_off_file_is_named(root, write, name, keep):
    write(root)
    os.truncate(root / name, keep)
    with pytest.raises(UserError, match=rf"{name}.* cut off"):
        open_dataset(root)


@pytest.mark.parametrize("lost", [4, 30_000])
def test_a_cut_off_archive_is_named(root, lost):
    archive = packed(write_python(root))
    os.truncate(archive, archive.stat().st_size - lost)
    with pytest.raises(UserError, match=r"tar\.gz is cut off"):
        open_dataset(archive)


def test_missing_and_foreign_batches_are_named(root):
    (write_python(root) / "data_batch_5").write_bytes(pickle.dumps([1, 2]))
    with pytest.raises(UserError, match="data_batch_5 is not a CIFAR batch"):
        open_dataset(root)
    (root / "data_batch_5").unlink()
    with pytest.raises(UserError, match="lacks data_batch_5"):
        open_dataset(root)


def test_idx_files_where_torchvision_keeps_them(tmp_path, monkeypatch):
    folder = tmp_path / "data" / "FashionMNIST" / "raw"
    folder.mkdir(parents=True)
    grey, labels = IMAGES[:, :28, :28, 0], (np.arange(24) % 10).astype(np.uint8)
    for prefix, part in (("train", slice(20)), ("t10k", slice(20, 24))):
        header = struct.pack(">4I", 2051, len(grey[part]), 28, 28)
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(header + grey[part].tobytes()))
        header = struct.pack(">2I", 2049, len(grey[part]))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(header + labels[part].tobytes())
    monkeypatch.chdir(tmp_path)
    dataset = open_dataset("fashion-mnist")
    np.testing.assert_array_equal(pixels_of(dataset, "test"), grey[20:, ..., None])
    assert dataset.classes[dataset.train.labels[9]] == "Ankle boot"
    os.truncate(folder / "train-labels-idx1-ubyte", 20)
    with pytest.raises(UserError, match="train-labels-idx1-ubyte is cut off"):
        open_dataset(folder)
