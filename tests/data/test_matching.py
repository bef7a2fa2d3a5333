from functools import partial

import numpy as np
import pytest
import timm.data
import torch
from torchvision.datasets import ImageFolder

import resnetkit as rk
from resnetkit.data import DataOptions, open_dataset
from resnetkit.data.matching import numbered
from tests.data.making import Notes, class_folders

NUMBERS = numbered(12)

open_classes = partial(open_dataset, options=DataOptions(task="single-label"))


def labels_by_folder(dataset):
    return {
        name.split("/")[-2]: label
        for name, label in zip(
            [n.replace("\\", "/") for n in dataset.train.names], dataset.train.labels.tolist(), strict=True
        )
    }


@pytest.fixture
def imported(tmp_path):
    torch.save(rk.create("resnet8", num_classes=12).state_dict(), tmp_path / "in")
    return lambda **options: rk.load(rk.import_checkpoint(tmp_path / "in", tmp_path / "out", **options).path)


@pytest.mark.parametrize(
    "names", [[f"grade{n}" for n in NUMBERS], NUMBERS, numbered(13)[1:], [*"abcdef", *"UVWXYZ"]]
)
def test_an_import_without_names_counts_folders_as_image_folder_does_and_says_so(tmp_path, imported, names):
    folder, notes = class_folders(tmp_path / "set", dict.fromkeys(names, 1)), Notes()
    dataset = imported().labelling(open_classes(folder), notes)
    assert labels_by_folder(dataset) == ImageFolder(folder).class_to_idx
    assert any("order is a guess" in note for note in notes.lines)


def test_numbers_that_were_stated_or_are_labels_are_no_guess(tmp_path, imported):
    classifier, notes = imported(classes=NUMBERS), Notes()
    dataset = classifier.labelling(
        open_classes(class_folders(tmp_path / "set", dict.fromkeys(NUMBERS, 1))), notes
    )
    assert labels_by_folder(dataset) == {name: int(name) for name in NUMBERS}
    arrays = open_classes((np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8), np.arange(12)))
    assert imported(overwrite=True).labelling(arrays, notes).labels.tolist() == list(range(12))
    assert not notes.lines
    arrays.with_classes("abcdefghijkl", notes)
    assert "0 is a, 1 is b" in notes.lines[0]


def test_imagenets_classes_are_known_by_their_ids_and_synonyms(tmp_path):
    info = timm.data.ImageNetInfo()
    ids, classes = info.label_names(), info.label_descriptions()
    pictures = np.zeros((1000, 1, 1), np.uint8)
    for names in (classes, numbered(1000)):
        assert open_classes((pictures, ids)).with_classes(names).labels.tolist() == list(range(1000))
    some = open_classes((pictures[:2], ["tench", "English springer"]))
    assert some.with_classes(classes).labels.tolist() == [0, 217]
