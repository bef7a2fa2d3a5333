import shutil
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import resnetkit as rk
from resnetkit.data.sources.hub import HubError
from resnetkit.recipes.finetune import features
from resnetkit.training.stopping import Stopped
from tests.data.making import Notes, class_folders
from tests.training.helpers import records_of, same_model, small_net

pytestmark = pytest.mark.usefixtures("no_report")


class StopIn(Notes):
    """Presses Ctrl-C once a task has advanced `steps` times."""

    def __init__(self, description, steps):
        super().__init__()
        self.description, self.left = description, steps

    def task(self, description, total=None, unit=""):
        def advance(units, status="", slowdown=1.0):
            self.left -= description == self.description
            if self.left == 0 and description == self.description:
                signal.raise_signal(signal.SIGINT)

        return nullcontext(advance)


def train(data, model, **options):
    notes = options.pop("progress", None) or Notes()
    return rk.train(data, model=model, progress=notes, **{"accelerate": False} | options), "\n".join(
        notes.lines
    )


def changed_parts(run, start):
    ours, theirs = load_file(run.model), load_file(start)
    shared = [key for key in ours if key in theirs and not key.startswith("fc.")]
    return {key.partition(".")[0] for key in shared if not torch.equal(ours[key], theirs[key])}


def test_an_earlier_model_learns_new_classes_with_its_layers_frozen(photos, earlier):
    run, said = train(photos, start := earlier(), unfreeze="none")
    assert (run.recipe, run.classes, run.split) == ("finetune", ["blue", "green", "red"], "test")
    assert run.accuracy > 0.9 and "%" not in said
    assert changed_parts(run, start) == set()  # batch-norm statistics too
    assert rk.load(run).preprocessing.mean == (0.4, 0.5, 0.6)
    assert rk.evaluate(run, photos, progress=Notes()).accuracy == records_of(run)[-1]["test_accuracy"]
    assert train(photos, run.run)[0].accuracy > 0.9


@pytest.mark.parametrize(
    ("unfreeze", "parts"),
    [
        ("auto", {"layer3", "layer4"}),
        ("last", {"layer4"}),
        ("all", {"conv1", "bn1", "layer1", "layer2", "layer3", "layer4"}),
    ],
)
def test_unfreezing_trains_those_layers_for_the_typed_epochs_and_rate(photos, earlier, unfreeze, parts):
    options = {"epochs": 2, "lr": 0.003, "schedule": "constant", "accelerate": unfreeze == "all"}
    run, _ = train(photos, start := earlier(), unfreeze=unfreeze, **options)
    assert changed_parts(run, start) == parts and run.accuracy > 0.9
    assert [record["lr"] for record in records_of(run)] == [0.003, 0.003]


def test_the_head_sees_past_a_useless_last_stage_unless_it_is_the_standard_one(photos, earlier):
    assert train(photos, earlier(blind=True), unfreeze="none")[0].accuracy > 0.9
    plain, _ = train(photos, earlier(blind=True), unfreeze="none", head_covariance=0)
    assert load_file(plain.model)["fc.weight"].shape == (3, 16) and plain.accuracy < 0.5


def test_the_model_exports_to_onnx_and_names_the_way_to_torchvision(photos, earlier):
    pytest.importorskip("onnxruntime")
    run, _ = train(photos, earlier())
    assert rk.export(run, "model.onnx", progress=Notes()).difference < 1e-3
    with pytest.raises(rk.UserError, match="head_covariance=0"):
        rk.export(run, "model.pth", progress=Notes())


@pytest.mark.parametrize("task", ["multi-label", "regression"])
def test_tints_are_learnt_as_labels_and_as_numbers(earlier, task):
    random = np.random.default_rng(0)
    tints = random.uniform(0, 150, (240, 2))
    pictures = random.uniform(0, 60, (240, 32, 32, 3))
    pictures[..., :2] += tints[:, None, None]
    data = pictures.astype(np.uint8), tints if task == "regression" else tints > 75
    run, _ = train(data, earlier(), epochs=1)
    assert run.task == task
    assert run.mean_absolute_error < 15 if task == "regression" else run.mean_average_precision > 0.9


def test_trained_layers_that_validate_worse_are_dropped(photos, earlier):
    class Ruin(rk.Callback):
        def on_end(self, phase):
            phase.network.conv1.weight.data.zero_()

    run, said = train(photos, earlier(), epochs=1, callbacks=[Ruin()])
    assert "layers are dropped" in said and same_model(run, train(photos, earlier(), unfreeze="none")[0])


def test_a_stop_leaves_a_model_and_ends_in_the_unbroken_runs_weights(photos, earlier, picture_cache):
    options = {"model": earlier(), "stochastic_depth": 0.1, "unfreeze": "all", "epochs": 2}
    whole, _ = train(photos, **options)
    shutil.rmtree(picture_cache)
    with pytest.raises(Stopped):
        train(photos, out="run", progress=StopIn("Computing features", 1), **options)
    with pytest.raises(Stopped):
        rk.resume("run", progress=StopIn("Training the layers", 8))
    so_far = rk.evaluate("run", photos, progress=Notes())
    assert so_far.accuracy > 0.9
    with pytest.raises(Stopped):
        rk.resume("run", progress=StopIn("Scoring", 1))
    assert same_model(rk.resume("run", progress=Notes()), whole)


def test_a_second_run_takes_its_features_from_the_cache_and_its_settings_from_the_first(
    photos, earlier, monkeypatch
):
    first, _ = train(photos, earlier(), seed=3, unfreeze="none")
    monkeypatch.delattr(features, "_compute")
    assert same_model(rk.train(config=first.run / "config.toml", progress=Notes()), first)


def test_a_misfiled_training_photo_is_the_first_suspect(photos, earlier, monkeypatch):
    seen = {}
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: seen.update(kwargs))
    train(photos, earlier())
    [(split, scores)] = [pair for pair in seen["suspects"] if pair[0].name == "train"]
    assert split.names[scores.indices[scores.metrics.suspects()[0]]].endswith("red/misfiled.png")


def test_a_rare_class_gets_the_benefit_of_the_doubt(earlier):
    """Classes that overlap, at 50 to 1. With enough examples, each could have a recall of about 90%."""

    def tinted(counts, seed):
        random, labels = np.random.default_rng(seed), np.repeat([0, 1], counts)
        images = random.integers(0, 60, (len(labels), 32, 32, 3)) + random.integers(
            0, 60, (len(labels), 1, 1, 3)
        )
        images[..., 0] += 50 * labels[:, None, None]
        return images.astype(np.uint8), labels

    data = {"train": tinted([400, 8], 0), "test": tinted([60, 60], 1)}
    run, _ = train(data, earlier(), unfreeze="none")
    assert run.balanced_accuracy > 0.8


def test_classes_of_one_and_two_photos(earlier, tmp_path):
    run, _ = train(class_folders(tmp_path / "few", {"a": 2, "b": 1}), earlier())
    assert (run.split, run.total) == ("validation", 1)
    assert rk.evaluate(run, tmp_path / "few", split="train", progress=Notes()).total >= 2


def test_your_own_module_gets_the_same_recipe_and_resumes(photos):
    options = {"recipe": "finetune", "unfreeze": "all", "epochs": 2, "size": 16}
    whole, _ = train(photos, module := small_net(), **options)
    assert whole.accuracy > 0.9 and not torch.equal(module[0].weight, small_net()[0].weight)
    with pytest.raises(Stopped):
        train(photos, small_net(), out="run", progress=StopIn("Computing features", 1), **options)
    with pytest.raises(Stopped):
        rk.resume("run", model=small_net(seed=1), progress=StopIn("Training the layers", 8))
    assert same_model(rk.resume("run", model=small_net(seed=2), progress=Notes()), whole)


def test_a_vision_transformer_gets_its_usual_size_and_another_is_refused_plainly():
    from timm.models import VisionTransformer

    module = VisionTransformer(patch_size=56, embed_dim=8, depth=1, num_heads=1, num_classes=2)
    data = np.random.default_rng(0).integers(0, 256, (12, 70, 140, 3), np.uint8), np.arange(12) % 2
    run, _ = train(data, module, recipe="finetune", epochs=1)
    assert rk.load(run, model=module).preprocessing.size == (224, 224)
    with pytest.raises(rk.UserError, match="cannot take pictures of 3 x 112 x 112"):
        train(data, module, recipe="finetune", size=112)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_head_that_is_frozen_or_not_linear_is_not_overwritten(photos, frozen):
    module = small_net() if frozen else small_net().append(torch.nn.Softplus())
    before = module[9].requires_grad_(not frozen).weight.clone()
    train(photos, module, recipe="finetune", epochs=1, size=16)
    torch.testing.assert_close(module[9].weight, before, rtol=0, atol=0 if frozen else 0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unfreeze": "none", "jitter": 0.2}, "jitter would have no effect"),
        ({"widths": (8, 8, 8, 8)}, "cannot change widths"),
        ({"model": "resnet20"}, r"no pretrained weights(.|\n)*--recipe scratch"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(photos, earlier, options, message, tmp_path):
    with pytest.raises(rk.UserError, match=message):
        train(photos, **{"model": earlier(), "out": "run"} | options)
    assert not (tmp_path / "run").exists()


def test_without_weights_the_choices_are_named(photos, monkeypatch, tmp_path):
    def offline(repository, *args):
        raise HubError(f"Cannot download {repository.name} (no network).")

    monkeypatch.setattr("resnetkit.data.sources.hub.Repository.file", offline)
    with pytest.raises(
        rk.UserError, match=r"pretrained weights of resnet50.*\n.*--model FILE.*--recipe scratch"
    ):
        rk.train(photos, out="run", progress=Notes())
    assert not (tmp_path / "run").exists()


def test_damaged_features_are_computed_again(photos, earlier, picture_cache):
    start = earlier()
    first, _ = train(photos, start, unfreeze="none")
    for file in picture_cache.glob("pictures/*"):
        content = file.read_bytes()
        file.write_bytes(content[:64] + bytes(len(content) - 64))
    assert same_model(train(photos, start, unfreeze="none")[0], first)


def test_a_deleted_block_of_the_starting_model_stays_deleted(photos, earlier):
    start = rk.load(earlier())
    start.network.layer1[0].deleted = True
    start.save("lesioned.safetensors")
    run, _ = train(photos, "lesioned.safetensors", unfreeze="none")
    assert [block.deleted for block in rk.load(run).network.blocks()][:2] == [True, False]
