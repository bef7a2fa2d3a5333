import copy
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import resnetkit as rk
from resnetkit.inference import Views, activation_maps, model_file
from resnetkit.inference.prediction import scoring
from resnetkit.kernels.convolution import convolution_kernel
from resnetkit.support.tensor_files import write_tensors
from tests.inference.toys import CLASSES, SIDE, squares


def own_module():
    return nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    )


@pytest.fixture(scope="module")
def saved(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "model.safetensors"
    classifier.save(path)
    return path


def test_the_file_alone_gives_the_same_answers(classifier, saved):
    loaded, pictures = rk.load(saved.parent, device="cpu"), squares(20, 5)[0]
    assert loaded.predict(pictures, top=3) == classifier.predict(pictures, top=3)
    assert (loaded.fingerprints["train"] == classifier.fingerprints["train"]).all()
    assert all(parameter.requires_grad for parameter in loaded.network.parameters())
    assert set(classifier.network.state_dict()) <= set(safetensors.torch.load_file(saved))


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_damaged_file_is_never_loaded(saved, where, cut):
    content = bytearray(saved.read_bytes())
    place = int(where * len(content))
    if cut:
        del content[place:]
    else:
        content[place] ^= 0x40
    damaged = saved.with_name("damaged.safetensors")
    damaged.write_bytes(content)
    with pytest.raises(rk.UserError, match=r"damaged|not a resnetkit model file"):
        rk.load(damaged)


def test_other_files_are_named_for_what_they_are(tmp_path):
    torch.save(own_module().state_dict(), tmp_path / "weights.pth")
    safetensors.torch.save_file(own_module().state_dict(), tmp_path / "weights.safetensors")
    write_tensors(tmp_path / "newer", model_file.KIND, model_file.FORMAT + 1, {}, {})
    (tmp_path / "config.toml").touch()
    for name, message in {
        "weights.pth": "resnet import",
        "weights.safetensors": "resnet import",
        "newer": "Upgrade",
        "absent": "There is no model",
        "": "resnet resume",
    }.items():
        with pytest.raises(rk.UserError, match=message):
            rk.load(tmp_path / name)


def test_a_module_of_ones_own_is_restored_into_its_class(classifier, tmp_path):
    mine = rk.Classifier(own_module(), None, CLASSES, classifier.preprocessing)
    mine.save(tmp_path / "mine")
    pictures = squares(3, 1)[0]
    assert rk.load(tmp_path / "mine", model=own_module()).predict(pictures) == mine.predict(pictures)
    with pytest.raises(rk.UserError, match="model=your_module"):
        rk.load(tmp_path / "mine")
    other = nn.Sequential(nn.Conv2d(3, 4, 3))
    before = other[0].weight.clone()
    with pytest.raises(rk.UserError, match=r"left over: 4\.bias, 4\.weight"):
        rk.load(tmp_path / "mine", model=other)
    assert torch.equal(other[0].weight, before)


def test_every_kind_of_input_gives_the_same_answer(classifier, photos):
    path = photos / "blue" / "2.png"
    image = Image.open(path)
    inputs = [path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), image, np.asarray(image)]
    answers = classifier.predict(inputs)
    assert [answer.label for answer in answers] == ["blue"] * 6
    assert [answer.probability for answer in answers] == pytest.approx([answers[0].probability] * 6)
    assert [answer.path for answer in answers] == [str(path)] * 2 + [None] * 4
    assert classifier.predict([]) == []


def test_a_bad_file_keeps_its_place_and_spoils_no_other(classifier, photos, tmp_path):
    (photos / "blue" / "0.jpg").write_text("<html>")
    (tmp_path / "empty").mkdir()
    *answers, empty = classifier.predict([photos, tmp_path / "empty"])
    assert [a.label for a in answers] == [CLASSES[0]] * 2 + [CLASSES[1]] * 2 + [None] + [CLASSES[2]] * 2
    assert "web page" in answers[4].error
    assert "without pictures" in empty.error


def test_views_average_the_logits(classifier):
    pictures = squares(2, 3)[0]
    padded = np.pad(pictures, [(0, 0), (2, 2), (2, 2), (0, 0)], "reflect")
    views = [pictures, padded[:, :-4, :-4], padded[:, 4:, 4:]]
    views += [view[:, :, ::-1] for view in views]
    logits = torch.stack([classifier.network(classifier.preprocessing.normalise(view)) for view in views])
    scores = replace(classifier, views=Views(mirror=True, shift=2)).scorer.score(pictures)
    torch.testing.assert_close(scores.logits, logits.mean(0))
    torch.testing.assert_close(scores.one_view_logits, logits[0])


def test_predicting_leaves_a_network_in_training_as_it_was(classifier):
    network = rk.create("resnet8", num_classes=3)
    network.bn1.eval()
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    rk.Classifier(network, None, CLASSES, classifier.preprocessing).predict(squares(4, 0)[0])
    torch.testing.assert_close(network.state_dict(), before)
    assert network.training and network.layer1[0].bn1.training and not network.bn1.training


def test_two_threads_get_their_own_answers(classifier):
    batches = [squares(40, seed)[0] for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(classifier.predict, batches)) == [classifier.predict(batch) for batch in batches]


def test_the_header_is_the_documented_one(saved):
    with safetensors.safe_open(saved, "pt") as file:
        about = json.loads(file.metadata()["resnetkit"])
    assert (about["kind"], about["version"]) == ("model file", 2)
    assert json.loads(about["header"])["classes"] == list(CLASSES)


def test_a_classic_network_that_flattens_with_view(classifier):
    class Classic(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.fc = nn.Conv2d(3, 4, 3, 2, 1), nn.Linear(4 * 12 * 12, 3)

        def forward(self, x):
            return self.fc(self.conv(x).relu().view(-1, 4 * 12 * 12))

    mine, pictures = rk.Classifier(Classic(), None, CLASSES, classifier.preprocessing), squares(3, 0)[0]
    plain = mine.scorer.score(pictures)
    assert plain.embeddings.shape == (3, 4 * 12 * 12)
    assert activation_maps(mine, pictures, [0, 1, 2]).shape == (3, 24, 24)
    mine.scorer.expect(10**6)
    torch.testing.assert_close(mine.scorer.score(pictures), plain, atol=1e-4, rtol=1e-4)


def test_much_work_moves_to_the_kernels_and_gives_the_same_answers(classifier):
    copy, pictures = replace(classifier, network=rk.accelerate(classifier.network)), squares(1100, 8)[0]
    assert copy.network is classifier.network
    launches = convolution_kernel.launches
    few, many = copy.predict(pictures[:9]), copy.predict(pictures)
    assert convolution_kernel.launches > launches
    assert [a.probability for a in many[:9]] == pytest.approx([a.probability for a in few], abs=1e-4)


def test_a_loaded_classifier_keeps_a_snapshot_until_its_network_is_asked_for(
    classifier, tmp_path, monkeypatch
):
    monkeypatch.setattr(scoring, "WORTH_ACCELERATING", 0)
    classifier.save(tmp_path / "model.safetensors")
    loaded, pictures = rk.load(tmp_path / "model.safetensors", device="cpu"), squares(6, 8)[0]
    expected = [answer.probability for answer in classifier.predict(pictures)]
    assert [loaded.predict(each)[0].probability for each in pictures] == pytest.approx(expected, abs=1e-4)
    assert loaded.scorer.snapshot.coverage.fused["convolution"] == 9
    monkeypatch.setattr(scoring, "WORTH_FREEZING", 0)
    head = loaded.network.fc
    for label in 0, 1:
        head.bias.data[label] = 1000 * (label + 1)
        assert {answer.label for answer in loaded.predict(pictures)} == {loaded.classes[label]}


def test_a_module_from_elsewhere_is_told_what_it_needs_and_then_works(classifier, tmp_path):
    module = torch.nn.Sequential(copy.deepcopy(classifier.network))
    data = squares(12, 70)[:2]
    for call, argument in (rk.predict, data[0]), (rk.evaluate, data), (rk.export, tmp_path / "own.pth"):
        with pytest.raises(rk.UserError, match=r"Classifier\.from_module"):
            call(module, argument)
    with pytest.raises(rk.UserError, match="3 outputs, and 2 names"):
        rk.Classifier.from_module(module, "ab", size=SIDE)
    own = rk.Classifier.from_module(module, CLASSES, size=SIDE)
    assert [answer.index for answer in rk.predict(own, data[0])] == data[1].tolist()
    assert rk.evaluate(own, data).accuracy == 1
