import json
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F
from typer.testing import CliRunner

import resnetkit as rk
from resnetkit.cli.app import app
from resnetkit.inference.importing.checkpoints import read_checkpoint
from resnetkit.reports.studies.depth import report
from resnetkit.studies.sample import Sample
from resnetkit.support.progress import SILENT
from resnetkit.training.optimisation import Optimisation
from tests.reports.reading import Page

SMALL = {"depths": (8, 14), "epochs": 2, "images": 48, "size": 8}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Three classes of noisy pictures, each with one bright channel."""
    labels = np.arange(90) % 3
    pictures = np.random.default_rng(0).integers(120, size=(90, 12, 12, 3), dtype=np.uint8)
    pictures[np.arange(90), :, :, labels] += 120
    path = tmp_path_factory.mktemp("data") / "colours.npz"
    np.savez(path, x_train=pictures[:60], y_train=labels[:60], x_test=pictures[60:], y_test=labels[60:])
    return path


@pytest.fixture(scope="module")
def depth(data, tmp_path_factory):
    return rk.study(
        "depth", data, tmp_path_factory.mktemp("studies") / "depth", seeds=2, progress=SILENT, **SMALL
    )


def saved(depth, name):
    return next(depth.page.parent.glob(f"networks/*/{name}-seed0.safetensors"))


def run(*words):
    result = CliRunner().invoke(app, ["study", *map(str, words), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_depth_writes_a_page_figures_numbers_and_models_that_score_as_it_says(depth, data):
    page = Page(depth.page.read_text(encoding="utf-8"))
    assert page.is_self_contained()
    assert "48 of the 60 training pictures" in page.text
    assert "resized from 12 x 12 to 8 x 8 pixels" in page.text
    assert len(page.images("svg")) == len(list(depth.page.parent.glob("figures/depth-*.svg"))) == 2

    runs = json.loads(depth.page.with_suffix(".json").read_text())["result"]["runs"]
    assert len(runs) == len({(one["name"], one["seed"]) for one in runs}) == 8
    assert len({(one["depth"], one["parameters"]) for one in runs}) == 2
    assert all(len(one["training_curve"]) == len(one["test_curve"]) == 2 for one in runs)
    deep = [one for one in runs if one["name"] == "resnet14"]
    assert f"{fmean(one['training_error'] for one in deep):.1%} (" in page.text
    score = rk.evaluate(saved(depth, "resnet14"), data, progress=SILENT)
    assert score.accuracy == pytest.approx(1 - deep[0]["test_error"])


def test_a_stopped_study_keeps_its_finished_runs_and_ends_the_same(depth, data, tmp_path, monkeypatch):
    error, calls = Sample.error, []

    def stop_in_the_second_run(self, module):
        calls.append(module)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return error(self, module)

    monkeypatch.setattr(Sample, "error", stop_in_the_second_run)
    with pytest.raises(KeyboardInterrupt):
        rk.study("depth", data, tmp_path, progress=SILENT, **SMALL)
    (finished,) = tmp_path.glob("networks/*/*.safetensors")
    written = finished.stat().st_mtime_ns
    again = run(
        "depth", data, "--out", tmp_path, "--depths", "14,8", "--epochs", 2, "--images", 48, "--size", 8
    )
    assert finished.stat().st_mtime_ns == written
    assert (
        again["result"]["runs"]
        == json.loads(depth.page.with_suffix(".json").read_text())["result"]["runs"][:4]
    )

    rk.study("depth", data, tmp_path, progress=SILENT, **SMALL | {"depths": (8,), "epochs": 1})
    assert finished.stat().st_mtime_ns == written
    assert len(list(tmp_path.glob("networks/*/plain8-seed0.safetensors"))) == 2


def test_gradients_vanish_where_they_should_and_the_page_says_so(data, tmp_path):
    done = run(
        "gradients", data, "--out", tmp_path, "--depths", "8,56", "--images", 4, "--size", 12, "--seed", 7
    )
    probes = {(p["plain"], p["batch_norm"], p["init"], p["depth"]): p for p in done["result"]["probes"]}
    assert len(probes) == 16
    assert probes[True, False, "default", 56]["fate"] == "vanishes"
    assert probes[False, False, "default", 56]["fate"] == probes[False, True, "he", 56]["fate"] == "alive"
    assert {(p["seed"], len(p["weight_gradients"])) for p in probes.values()} == {(7, 7), (7, 55)}
    assert (
        "Batch norm by itself stops the vanishing"
        in Page((tmp_path / "gradients.html").read_text("utf-8")).text
    )


def test_without_a_model_the_networks_of_a_depth_study_beside_it_are_used(depth, data):
    out = depth.page.parent.with_name("others")
    identity = run("identity", data, "--out", out, "--images", 9)["result"]
    assert [one["name"] for one in identity["responses"]] == ["resnet14", "plain8"]
    assert (identity["deepening"]["blocks_after"], identity["deepening"]["same_answers"]) == (12, 9)

    lesion = run("lesion", data, "--out", out, "--seeds", 2)["result"]
    assert (lesion["residual"]["name"], lesion["plain"]["name"]) == ("resnet14", "plain8")
    assert [one["block"] for one in lesion["plain"]["deletions"]] == [0]
    assert {one["seed"] for one in lesion["several"]} == {one["seed"] for one in lesion["shuffles"]} == {0, 1}

    paths = run("paths", data, "--out", out, "--samples", 2, "--seeds", 1)["result"]
    assert paths["path_shares"] == pytest.approx(np.array([1, 6, 15, 20, 15, 6, 1]) / 64)
    product = np.array(paths["path_shares"]) * 10 ** np.array(paths["log10_gradients"][0])
    assert paths["gradient_shares"] == [pytest.approx(product / product.sum())]
    assert not (out / "networks").exists()


def test_with_nothing_saved_a_network_is_trained(data, tmp_path):
    result = run("identity", data, "--out", tmp_path / "out", "--epochs", 1, "--images", 3)["result"]
    assert (result["name"], len(result["blocks"])) == ("resnet56", 27)


def test_a_network_that_has_learned_nothing_gets_no_credit_for_small_residuals(depth, data, tmp_path):
    model = rk.load(saved(depth, "resnet14"))
    done = rk.study("identity", data, tmp_path, model=model)
    trained, untrained = ([b.ratio for b in one] for one in (done.result.blocks, done.result.untrained))
    assert trained == pytest.approx(untrained, rel=0.2)
    assert done.verdict == "partly supported"


def test_pictures_held_out_of_data_in_one_piece_are_not_called_training_pictures(depth, data, tmp_path):
    arrays = np.load(data)
    whole = arrays["x_train"], arrays["y_train"]
    done = rk.study("lesion", whole, tmp_path, model=saved(depth, "resnet14"), seeds=4, progress=SILENT)
    assert "all 12 unseen pictures" in Page(done.page.read_text(encoding="utf-8")).text
    assert all(shuffle.order != sorted(shuffle.order) for shuffle in done.result.shuffles)


def test_only_identity_takes_pictures_of_other_classes(depth, data, tmp_path):
    model = replace(rk.load(saved(depth, "resnet8")), classes=("a", "b"))
    assert len(rk.study("identity", data, tmp_path, model=model).result.blocks) == 3
    with pytest.raises(rk.UserError, match="knows none of the classes"):
        rk.study("lesion", data, tmp_path, model=model)


def test_the_depth_findings_give_the_means_over_the_seeds(depth):
    errors = {"plain8": (0.1, 0.2), "plain14": (0.5, 0.6), "resnet8": (0.02, 0.04), "resnet14": (0.0, 0.02)}
    runs = [replace(one, training_error=errors[one.name][one.seed]) for one in depth.result.runs]
    plain, residual, _ = report(replace(depth.result, runs=runs)).findings
    assert "15.0% at 8 layers and 55.0% at 14" in plain.text
    assert "3.0% at 8 layers and 1.0% at 14" in residual.text


def test_a_result_against_the_claim_is_called_so(depth):
    def verdict(**errors):
        by_seed = {name: np.broadcast_to(error, 2).tolist() for name, error in errors.items()}
        runs = [replace(one, training_error=by_seed[one.name][one.seed]) for one in depth.result.runs]
        return report(replace(depth.result, runs=runs)).verdict

    assert verdict(plain8=0.1, plain14=0.3, resnet8=0.1, resnet14=0.05) == "supported"
    assert verdict(plain8=0.1, plain14=0.3, resnet8=0.1, resnet14=0.2) == "partly supported"
    assert verdict(plain8=0.1, plain14=0.05, resnet8=0.1, resnet14=0.05) == "contradicted"
    for shallow, deep in ((0.1, (0.05, 0.6)), (0.3, 0.35), (0.62, 0.9), (0.66, 0.6)):  # chance is 0.67
        assert verdict(plain8=shallow, plain14=deep, resnet8=0.1, resnet14=0.05) == "not tested"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lession"], "Did you mean lesion?"),
        (["depth", "--depths", "21"], "such as 20 or 26"),
        (["depth", "--depths", "20,x"], "valid integer"),
        (["depth", "--seeds", "0"], "seeds = 0"),
        (["depth", "--model", "resnet14"], "has no --model"),
        (["paths", "--depths", "8"], "has no --depths"),
        (["paths", "--model", "resnet14", "--epochs", "1"], "when there is no --model"),
        (["paths", "--model", "plain14"], "plain14 has no shortcuts"),
        (["lesion", "--plain", "resnet14"], "resnet14 has shortcuts"),
        (["gradients", "--device", "abacus"], "Unknown device"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(words, message, depth, data, tmp_path):
    name, *options = (str(saved(depth, word)) if word.endswith("14") else word for word in words)
    result = CliRunner().invoke(app, ["study", name, str(data), "--out", str(tmp_path / "out"), *options])
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_foreign_module_and_a_place_that_takes_no_study_are_refused(depth, data, tmp_path):
    foreign = replace(rk.load(saved(depth, "resnet8")), network=torch.nn.Conv2d(3, 3, 1), architecture=None)
    with pytest.raises(rk.UserError, match="Conv2d has none"):
        rk.study("lesion", data, tmp_path, model=foreign)
    with pytest.raises(rk.UserError, match="one class for each picture"):
        rk.study("depth", (np.load(data)["x_train"], np.linspace(0, 1, 60)), tmp_path)
    with pytest.raises(rk.UserError, match="Cannot write"):
        rk.study("depth", data, data / "out")
    with pytest.raises(rk.UserError, match="inside the data"):
        rk.study("depth", tmp_path, tmp_path / "out")


@pytest.mark.parametrize("name", ["gradients", "identity", "paths"])
def test_a_batch_that_would_not_fit_in_memory_is_refused(name, depth, data, tmp_path, monkeypatch):
    monkeypatch.setattr("resnetkit.studies.sample.free_memory", lambda: 1000)
    options = {"depths": [8]} if name == "gradients" else {"model": saved(depth, "resnet8")}
    with pytest.raises(rk.UserError, match="fewer --images"):
        rk.study(name, data, tmp_path, **options)


def test_a_network_that_overflows_is_named(data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "resnetkit.studies.zoo.optimisation_for", lambda _: Optimisation(epochs=3, batch_size=48, lr=1e30)
    )
    with pytest.raises(rk.UserError, match="plain8 cannot be trained: its numbers overflow"):
        rk.study("depth", data, tmp_path, **SMALL)


def test_lesions_of_a_published_resnet56_are_those_made_by_hand(shared, tmp_path):
    """The reference takes the checkpoint's tensors through PyTorch's functions, and no model of ours."""
    checkpoint = shared / "data/weights/resnet56-4bfd9763.th"
    weights = {name.removeprefix("state_dict."): t for name, t in read_checkpoint(checkpoint).tensors.items()}
    count = 20
    row = np.asarray(Image.open(shared / "data/cifar10/test.webp").convert("RGB"))[:32, : 32 * count]
    pictures = np.stack(np.split(row, count, axis=1))
    labels = np.array(list((shared / "data/cifar10/test.labels").read_text()[:count]), int)
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    images = ((torch.tensor(pictures) / 255 - mean) / std).permute(0, 3, 1, 2)

    def layer(x, place, number, stride=1):
        norm = [
            weights[f"module.{place}bn{number}.{k}"]
            for k in ("running_mean", "running_var", "weight", "bias")
        ]
        return F.batch_norm(
            F.conv2d(x, weights[f"module.{place}conv{number}.weight"], None, stride, 1), *norm
        )

    def logits_without(deleted):
        x = layer(images, "", 1).relu()
        for number in range(27):
            place, stride = f"layer{number // 9 + 1}.{number % 9}.", 2 if number in (9, 18) else 1
            kept = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, *[x.shape[1] // 2] * 2)) if stride == 2 else x
            x = (
                kept
                if number in deleted
                else (kept + layer(layer(x, place, 1, stride).relu(), place, 2)).relu()
            )
        return F.linear(x.mean((2, 3)), weights["module.linear.weight"], weights["module.linear.bias"])

    model = rk.import_checkpoint(checkpoint, tmp_path / "model", progress=SILENT).classifier
    result = rk.study("lesion", (pictures, labels), tmp_path, model=model, seeds=1, progress=SILENT).result
    trials = [([n], result.residual.deletions[n].error) for n in (0, 9, 18, 26)]
    trials += [(one.blocks, one.error) for one in result.several[-2:]]
    for blocks, error in trials:
        expected = logits_without(blocks)
        assert error == (expected.argmax(1).numpy() != labels).mean()
        torch.testing.assert_close(
            rk.delete_blocks(model.network, blocks)(images), expected, atol=1e-3, rtol=1e-3
        )
    assert len({error for _, error in trials}) > 2


def test_a_page_names_the_data_but_not_the_folder_that_it_lies_in(depth, data):
    page = depth.page.read_text(encoding="utf-8")
    assert "pictures of colours.npz" in page and str(data.parent) not in page
