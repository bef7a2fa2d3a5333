import copy
import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import resnetkit as rk
from resnetkit.data import Preprocessing
from resnetkit.inference import Thresholds, Views
from resnetkit.inference.export import checking, graph, rounding
from resnetkit.models import architecture, build
from tests.inference.toys import CLASSES, SIDE, squares, trained


@pytest.fixture(scope="module")
def exported(classifier, tmp_path_factory):
    return rk.export(classifier, tmp_path_factory.mktemp("export") / "toy.onnx")


@pytest.mark.parametrize(("count", "size"), [(1, (SIDE, SIDE)), (7, (101, 67))])
def test_onnx_runtime_answers_as_predict_does(classifier, exported, count, size):
    pictures = np.stack([Image.fromarray(picture).resize(size) for picture in squares(count, 4)[0]])
    pictures[1:2] = 255 - pictures[1:2]
    session = onnxruntime.InferenceSession(exported.path)
    probabilities, unsure = session.run(["probabilities", "unsure"], {"images": pictures})
    answers = classifier.predict(pictures)
    assert probabilities.argmax(1).tolist() == [answer.index for answer in answers]
    assert probabilities.max(1) == pytest.approx([answer.probability for answer in answers], abs=0.01)
    assert unsure.tolist() == [answer.unsure for answer in answers]
    assert unsure[1:2].all()


def test_it_is_one_sound_file_that_says_nothing_of_this_machine(exported):
    onnx.checker.check_model(exported.path, full_check=True)
    metadata = {entry.key: entry.value for entry in onnx.load(exported.path).metadata_props}
    assert json.loads(metadata["classes"]) == list(CLASSES)
    assert b"site-packages" not in exported.path.read_bytes()
    assert list(exported.path.parent.iterdir()) == [exported.path]


def test_the_printed_lines_run(exported, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(squares(3, 0)[0][2]).save("photo.jpg")
    exec(exported.usage)
    assert capsys.readouterr().out.startswith("blue ")


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.tuples(st.integers(8, 40), st.integers(8, 40)),
    st.sampled_from([("stretch", 1.0), ("crop", 1.0), ("crop", 0.875)]),
    st.sampled_from(["bilinear", "bicubic"]),
    st.sampled_from(["nearest", "down"]),
)
def test_the_graph_resizes_as_pillow_does(given_size, size, fit, interpolation, rounding):
    preprocessing = Preprocessing(size, *fit, interpolation=interpolation, crop_rounding=rounding)
    picture = np.random.default_rng(0).integers(60, 200, (*given_size, 3), np.uint8)
    session = onnxruntime.InferenceSession(graph.resizing_graph(preprocessing).SerializeToString())
    found = session.run(None, {"images": picture[None]})[0][0]
    assert np.abs(found.astype(int) - preprocessing.resize(Image.fromarray(picture))).max() <= 2


def test_a_graph_that_differs_from_the_model_is_refused(classifier, exported):
    whole = onnx.load(exported.path)
    assert checking.check(whole, classifier, Thresholds()) < 0.01
    with pytest.raises(rk.UserError, match="does not give the model's answers"):
        checking.check(whole, replace(classifier, views=Views()), Thresholds())


def test_the_quick_network_with_shifted_views_and_a_mean_image(tmp_path):
    shape = architecture("resnet-quick", widths=(8, 8, 8), num_classes=3)
    preprocessing = Preprocessing((8, 8), mean_image=tuple(np.linspace(0, 1, 192)))
    classifier = rk.Classifier(build(shape), shape, CLASSES, preprocessing, Views(mirror=True, shift=1))
    assert rk.export(classifier, tmp_path / "quick.onnx").difference < 0.01


def test_int8_is_measured_beside_float(classifier, tmp_path):
    result = rk.export(classifier, tmp_path / "small.onnx", int8=True, data=trained()[1])
    comparison = result.comparison
    assert (comparison.split, comparison.total, comparison.int8.bytes) == ("test", 90, result.bytes)
    pictures, labels = trained()[1]["test"]
    probabilities, _ = onnxruntime.InferenceSession(result.path).run(None, {"images": pictures})
    assert comparison.int8.accuracy == (probabilities.argmax(1) == labels).mean() > 0.95
    filters = [
        tensor
        for tensor in onnx.load(result.path).graph.initializer
        if len(tensor.dims) == 4 and tensor.dims[0] >= 8
    ]
    assert {tensor.data_type for tensor in filters} == {onnx.TensorProto.INT8}


def test_a_model_that_collapses_in_int8_is_refused(classifier, tmp_path):
    network = copy.deepcopy(classifier.network)
    with torch.no_grad():  # the same function in float, but one channel's range now swamps the others
        network.bn1.weight[0], network.bn1.bias[0] = 0, 1e4
        network.layer1[0].conv1.weight[:, 0] = 0
        network.layer1[0].bn2.weight[0], network.layer1[0].bn2.bias[0] = 0, -1e4
    with pytest.raises(rk.UserError, match="nothing was written"):
        rk.export(replace(classifier, network=network), tmp_path / "out.onnx", int8=True, data=trained()[1])
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.parametrize("channels", [1, 3])
def test_torchvision_loads_the_state_dict_strictly(tmp_path, channels):
    shape = architecture("resnet18", num_classes=3, in_channels=channels)
    preprocessing = Preprocessing((32, 32), mean=(0.5,) * channels, std=(0.2,) * channels)
    ours = rk.Classifier(build(shape).eval(), shape, CLASSES, preprocessing)
    scope, images = {}, torch.randn(2, channels, 32, 32)
    exec(rk.export(ours, tmp_path / "weights.pth").usage, scope)
    assert isinstance(scope["model"], torchvision.models.ResNet)
    torch.testing.assert_close(
        scope["model"](images.expand(2, 3, 32, 32)), ours.network(images), atol=1e-4, rtol=1e-4
    )


def test_the_graph_of_a_grey_model_takes_colour_too():
    preprocessing = Preprocessing((9, 9), mean=(0.5,), std=(0.2,))
    resize = checking.Runtime(graph.resizing_graph(preprocessing))
    colour = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    grey = np.asarray(Image.fromarray(colour).convert("L"))[None, ..., None]
    assert (resize(grey)[0] == grey).all()
    assert np.abs(resize(colour[None])[0].astype(int) - grey).mean() < 0.02


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.pth", {}, "torchvision has no model like this resnet8"),
        ("out.tflite", {}, "must end in"),
        ("out.onnx", {"int8": True}, "needs --data"),
        ("out.pth", {"int8": True}, "for ONNX"),
    ],
)
def test_what_cannot_be_exported_is_refused(classifier, tmp_path, name, options, message):
    with pytest.raises(rk.UserError, match=message):
        rk.export(classifier, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@given(st.integers(0, 99), st.sampled_from([1, 3, 7]))
def test_rounded_filters_lie_on_the_grid_and_keep_their_sums(seed, size):
    filters = np.random.default_rng(seed).normal(size=(4, 5, size, size)).astype(np.float32)
    step = np.abs(filters).max((1, 2, 3), keepdims=True) / rounding.LEVELS
    levels = rounding.rounded(filters) / step
    np.testing.assert_allclose(levels, levels.round(), atol=1e-4)
    assert np.abs(levels).max((1, 2, 3)) == pytest.approx(rounding.LEVELS)
    assert np.abs((levels - filters / step).sum((2, 3))).max() < 0.501


def test_biases_make_up_for_the_rounding_also_in_groups():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        grouped (float[n, 8, 5, 5] x) => (float[n, 6, 5, 5] y) { y = Conv <group = 2> (x, w) }
    """)
    random = np.random.default_rng(0)
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.random((6, 4, 1, 1), np.float32), "w"))
    maps = random.random((3, 8, 5, 5), np.float32) + np.arange(8, dtype=np.float32)[:, None, None]
    before, after = (
        checking.Runtime(m)(maps)[0] for m in (model, rounding.with_rounded_filters(model, [maps]))
    )
    assert np.abs(after - before).max() > 1e-3
    np.testing.assert_allclose(after.mean((0, 2, 3)), before.mean((0, 2, 3)), atol=1e-4)


def test_on_a_python_without_onnx_runtime_export_says_which_one_has_it(classifier, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(sys, "version_info", (3, 15, 0))
    with pytest.raises(rk.UserError, match=r"^Exporting to ONNX needs Python 3\.14, because .*\.$"):
        rk.export(classifier, tmp_path / "toy.onnx")
