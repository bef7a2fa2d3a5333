from contextlib import suppress

import numpy as np
import pytest
from PIL import Image

from resnetkit import UserError
from resnetkit.data import image_files, open_dataset
from tests.data.making import by_name, encoded, photo, pixels_of, write_photos

LAYOUTS = {
    "classes": {"cat/1.jpg": ("cat", "train"), "dog/more/2.JPG": ("dog", "train")},
    "splits in any case": {
        "Train/cat/1.jpg": ("cat", "train"),
        "Train/dog/2.jpg": ("dog", "train"),
        "VALID/dog/3.jpg": ("dog", "validation"),
        "test/cat/4.jpg": ("cat", "test"),
    },
    "a wrapper": {"zip/train/a/1.jpg": ("a", "train"), "zip/val/b/2.jpg": ("b", "validation")},
    "a wrapper of classes": {"zip/a/1.jpg": ("a", "train"), "zip/b/2.jpg": ("b", "train")},
    "a wrapper called train": {"train/train/a/1.jpg": ("a", "train"), "train/test/b/2.jpg": ("b", "test")},
    "only a training split": {"train/a/1.jpg": ("a", "train"), "train/b/2.jpg": ("b", "train")},
    "doubled splits": {
        "seg_train/seg_train/a/1.jpg": ("a", "train"),
        "seg_test/seg_test/b/2.jpg": ("b", "test"),
    },
    "vehicles": {
        "train/1.jpg": ("train", "train"),
        "bus/2.jpg": ("bus", "train"),
        "car/3.jpg": ("car", "train"),
    },
    "vehicles with folders": {"train/steam/1.jpg": ("train", "train"), "bus/red/2.jpg": ("bus", "train")},
    "vehicles in splits": {"train/train/1.jpg": ("train", "train"), "test/bus/2.jpg": ("bus", "test")},
    "classes that contain split words": {
        "toy train/red/1.jpg": ("toy train", "train"),
        "test tube/tall/2.jpg": ("test tube", "train"),
        "cup/blue/3.jpg": ("cup", "train"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, tmp_path):
    assert by_name(open_dataset(write_photos(tmp_path, LAYOUTS[layout])), tmp_path) == LAYOUTS[layout]


def test_clutter_is_neither_class_nor_image(tmp_path):
    clutter = [".ipynb_checkpoints/1.jpg", "__MACOSX/a/1.jpg", ".git/x/1.jpg", "a/._1.jpg", "a/@eaDir/1.jpg"]
    write_photos(tmp_path, ["a/1.jpg", "b/2.jfif", *clutter])
    (tmp_path / "docs").mkdir()
    for name in ("a/Thumbs.db", "a/notes.txt", "docs/readme.md", "sizes.csv"):
        (tmp_path / name).write_text("BMW photos from May")
    (tmp_path / "b" / "no extension").write_bytes(encoded(photo(50)))
    dataset = open_dataset(tmp_path)
    assert sorted(by_name(dataset, tmp_path)) == ["a/1.jpg", "b/2.jfif", "b/no extension"]
    assert (dataset.classes, dataset.unreadable) == (("a", "b"), ())
    assert list(map(str, image_files(tmp_path))) == dataset.train.names


def test_names_are_text_and_accent_forms_are_one_class(tmp_path):
    names = ["1", "2", "10", "007", "7", "NA", "caf\u00e9", "cafe\u0301"]
    dataset = open_dataset(write_photos(tmp_path, [f"{name}/{n}.png" for n, name in enumerate(names)]))
    assert dataset.classes == ("1", "2", "007", "7", "10", "NA", "café")
    assert dataset.train.counts()[-1] == 2


def test_what_is_passed_over_is_said(tmp_path):
    dataset = open_dataset(
        write_photos(tmp_path, ["train/a/1.jpg", "train/b/2.jpg", "train/3.jpg", "test/4.jpg"])
    )
    assert list(dataset.splits) == ["train"]
    assert f"1 in {tmp_path / 'test'}, 1 in {tmp_path / 'train'}" in dataset.notes[0]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_photos(tmp_path, ["data/a/1.jpg", "elsewhere/2.jpg"])
    with suppress(OSError):
        (tmp_path / "data/b").symlink_to(tmp_path / "elsewhere")
    if not (tmp_path / "data/b").is_symlink():
        pytest.skip("needs the right to make links")
    (tmp_path / "data/a/up").symlink_to(tmp_path)
    (tmp_path / "data/a/broken.jpg").symlink_to(tmp_path / "gone.jpg")
    dataset = open_dataset(tmp_path / "data")
    assert sorted(by_name(dataset, tmp_path)) == ["data/a/1.jpg", "data/b/2.jpg"]
    assert [problem.cause for problem in dataset.unreadable] == ["no such file or directory"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "no labelled pictures"),
        (["1.jpg", "2.jpg"], "no labelled pictures"),
        (["train/1.jpg", "test/2.jpg"], "no labelled pictures"),
        (["train/a/1.jpg", "train/b/2.jpg", "samples/3.jpg"], "a split or a class"),
    ],
)
def test_a_folder_that_says_too_little_is_refused(files, message, tmp_path):
    with pytest.raises(UserError, match=message):
        open_dataset(write_photos(tmp_path, files))


def test_a_wrong_path_or_name_gets_a_hint(tmp_path):
    (tmp_path / "photos").mkdir()
    with pytest.raises(UserError, match=r"Did you mean .*photos\?"):
        open_dataset(tmp_path / "photo")
    with pytest.raises(UserError, match=r"Did you mean cifar10\?"):
        open_dataset("CIFAR-10")


def test_small_pictures_as_files_are_the_data_set_that_their_array_is(tmp_path):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (150, 8, 8, 3), np.uint8), np.arange(150) // 75
    for number, (picture, label) in enumerate(zip(pixels, labels, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(picture).save(tmp_path / f"{label}/{number:03}.png")
    (tmp_path / "0/010 empty.png").touch()
    files, array = (open_dataset(source).with_validation() for source in (tmp_path, (pixels, labels)))
    assert files.digest == array.digest and len(files.unreadable) == 1
    np.testing.assert_array_equal(pixels_of(files, "train"), pixels_of(array, "train"))
