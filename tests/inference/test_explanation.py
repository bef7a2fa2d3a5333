import copy
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import center_of_mass
from torch import nn

import resnetkit as rk
from resnetkit.data import Preprocessing
from resnetkit.inference import activation_maps
from resnetkit.inference.explanation import class_index
from tests.inference.toys import CLASSES, SIDE, SQUARE, squares


def test_the_peak_is_on_the_object(classifier):
    pictures, labels, corners = squares(40, 21)
    maps = activation_maps(classifier, pictures, labels)
    cells = np.stack(np.unravel_index(maps.reshape(40, -1).argmax(1), maps.shape[1:]), 1)
    offsets = (cells + 0.5) * SIDE / maps.shape[1] - corners
    assert ((offsets >= 0) & (offsets <= SQUARE)).all(1).mean() >= 0.9


def test_grad_cam_of_a_frozen_foreign_module_is_the_same_map(classifier):
    foreign = nn.Sequential(copy.deepcopy(classifier.network)).requires_grad_(False)
    pictures, labels, _ = squares(4, 2)
    theirs = activation_maps(replace(classifier, network=foreign), pictures, labels)
    np.testing.assert_allclose(theirs, activation_maps(classifier, pictures, labels), atol=1e-5)


def test_a_module_without_maps_says_so(classifier):
    flat = replace(classifier, network=nn.Sequential(nn.Flatten(), nn.Linear(SIDE * SIDE * 3, 3)))
    with pytest.raises(rk.UserError, match="no feature map"):
        activation_maps(flat, *squares(1, 0)[:2])


def test_the_map_of_a_chosen_class_lies_on_the_upright_photo(classifier, tmp_path):
    upright = np.full((200, 300, 3), 110, np.uint8)
    upright[10:80, 10:110, 0] = upright[120:190, 190:290, 2] = 240
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(upright).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif)
    red, blue = (
        rk.explain(
            classifier, tmp_path / "turned.jpg", tmp_path / "maps", label=label, overwrite=True
        ).pictures[0]
        for label in (CLASSES[0], "blue")
    )
    assert max(red.peak) < 0.45 and min(blue.peak) > 0.55
    assert Image.open(blue.file).size == (300, 200)


def test_classes_by_name_synonym_or_number():
    classes = ("1", "tabby, tabby cat", "crane", "crane")
    assert [class_index(classes, label) for label in ("1", 1, "Tabby cat", "3")] == [0, 1, 1, 3]
    with pytest.raises(rk.UserError, match="2 or 3"):
        class_index(classes, "crane")


def test_strides_do_not_shift_the_map():
    """With all weights equal, the evidence is the brightness, and its centre is the bright square's."""
    network = rk.create("resnet18", layers=(1, 1, 1), widths=(2, 2, 2), stem_width=2, num_classes=2)
    for parameter in network.parameters():
        nn.init.constant_(parameter, 0.1 if parameter.ndim > 1 else 1.0)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        nn.init.zeros_(norm.bias)
    nn.init.zeros_(network.fc.weight[1])
    picture = np.zeros((1, 256, 320, 3), np.uint8)
    picture[0, 100:140, 150:190] = 255
    classifier = rk.Classifier(network, None, ("a", "b"), Preprocessing((256, 320), mean=(0, 0, 0)))
    heat = activation_maps(classifier, picture, [0])[0]
    centre = (np.array(center_of_mass(heat)) + 0.5) * 256 / len(heat)
    assert centre == pytest.approx([120, 170], abs=1.5)


def test_a_class_whose_name_repeats_gets_its_own_probability(classifier, photos, tmp_path):
    photo, twins = photos / "blue/2.png", replace(classifier, classes=("crane", "other", "crane"))
    expected = dict(classifier.predict(photo, top=3)[0].top)[classifier.classes[0]]
    (found,) = rk.explain(twins, photo, tmp_path / "maps", label=0).pictures
    assert found.probability == pytest.approx(expected, rel=1e-4) and expected < 0.5
