import shutil
import signal
import tomllib
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import resnetkit as rk
from resnetkit.data import Mirror
from resnetkit.data.hub import HubError
from resnetkit.training.finetune import features
from resnetkit.training.finetune.phases import SCORE, Phases
from resnetkit.training.stopping import Stopped
from tests.data.making import Notes, arrows, class_folders
from tests.training.helpers import records_of, same_model, small_net

pytestmark = pytest.mark.usefixtures("no_report")
BRIEF = {"head_width": 32, "accelerate": False, "epochs": 10, "batch_size": 32}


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
    return rk.train(data, model=model, progress=notes, **BRIEF | options), "\n".join(notes.lines)


def changed_parts(run, start):
    ours, theirs = load_file(run.model), load_file(start)
    shared = [key for key in ours if key in theirs and not key.startswith("fc.")]
    return {key.partition(".")[0] for key in shared if not torch.equal(ours[key], theirs[key])}


def test_an_earlier_model_learns_new_classes_with_its_layers_frozen(photos, earlier):
    start = earlier()
    run, said = train(photos, start, unfreeze="none", epochs=60, accelerate=True)
    assert (run.recipe, run.classes, run.split) == ("finetune", ["blue", "green", "red"], "test")
    assert run.accuracy > 0.9 and "fast kernels" in said
    assert changed_parts(run, start) == set()  # batch-norm statistics too
    assert rk.load(run).preprocessing.mean == (0.4, 0.5, 0.6)
    assert rk.evaluate(run, photos, progress=Notes()).accuracy == run.accuracy
    head_alone = records_of(run)[-1]["validation_balanced_accuracy"]
    assert rk.evaluate(run, photos, split="validation", progress=Notes()).balanced_accuracy == pytest.approx(
        head_alone
    )


@pytest.mark.parametrize(
    ("unfreeze", "parts"),
    [("last", {"layer4"}), ("all", {"conv1", "layer1", "layer2", "layer3", "layer4"})],
)
def test_unfreezing_trains_those_layers_for_the_typed_epochs(photos, earlier, unfreeze, parts):
    run, _ = train(photos, start := earlier(), unfreeze=unfreeze, epochs=2)
    assert changed_parts(run, start) == parts
    assert sum(record["phase"] == 1 for record in records_of(run)) == 2


def test_a_useless_last_stage_is_dropped_unless_the_user_keeps_it(photos, earlier):
    run, said = train(photos, earlier(blind=True), unfreeze="none")
    assert rk.load(run).architecture.layers == (1, 1, 1) and "first 3 of its 4 stages" in said
    assert run.accuracy > 0.9
    plain, _ = train(photos, earlier(blind=True), unfreeze="none", stages=4, head_width=0)
    assert load_file(plain.model)["fc.weight"].shape == (3, 16) and plain.accuracy < 0.5
    again, _ = train(photos, run.run, unfreeze="none")
    assert again.accuracy > 0.9


def test_a_head_on_all_stages_sees_the_last_two(photos, earlier):
    run, _ = train(photos, earlier(blind=True), unfreeze="none", stages=4, epochs=60)
    assert load_file(run.model)["hidden.weight"].shape == (32, 16 + 16) and run.accuracy > 0.9
    assert train(photos, run.run, unfreeze="none", epochs=60)[0].accuracy > 0.9


def pretend_that_the_head_scores(score, monkeypatch):
    fit_head = Phases.fit_head
    monkeypatch.setattr(Phases, "fit_head", lambda *given: fit_head(*given) | {SCORE: score})


def test_trained_layers_that_validate_worse_are_dropped(photos, earlier, monkeypatch):
    head_alone, _ = train(photos, earlier(), unfreeze="none")
    pretend_that_the_head_scores(1.1, monkeypatch)
    run, said = train(photos, earlier(), good_enough=1)
    assert "layers are dropped" in said and records_of(run)[-1]["phase"] == 1
    assert same_model(run, head_alone)


def test_trained_layers_are_kept_if_validation_cannot_tell(photos, earlier, monkeypatch):
    pretend_that_the_head_scores(0.9, monkeypatch)
    monkeypatch.setattr(Phases, "fit_layers", lambda *_: {SCORE: 0.9 - 1 / 21})  # one picture worse
    assert "layers are kept" in train(photos, earlier(), good_enough=1)[1]


def test_layers_that_suit_the_pictures_are_left_alone_unless_a_bar_is_typed(photos, earlier, monkeypatch):
    monkeypatch.setattr("resnetkit.training.finetune.recipe.TINY", 0)
    monkeypatch.setattr("resnetkit.training.finetune.run._held_out_accuracy", lambda *_: 0.5)
    monkeypatch.setattr("resnetkit.training.finetune.examples.loss_of", lambda _, widths, __: 1 / len(widths))
    run, said = train(photos, earlier())
    assert "layers suit these pictures" in said and records_of(run)[-1]["phase"] == 0
    assert records_of(train(photos, earlier(), good_enough=0.9, epochs=1)[0])[-1]["phase"] == 1


def test_stops_in_every_part_end_in_the_unbroken_runs_weights(photos, earlier, picture_cache, monkeypatch):
    pretend_that_the_head_scores(0.1, monkeypatch)
    options = {"model": earlier(), "stochastic_depth": 0.1, "good_enough": 1}
    whole, said = train(photos, **options)
    assert "layers are kept" in said and "layer1" in changed_parts(whole, options["model"])
    shutil.rmtree(picture_cache)
    with pytest.raises(Stopped):
        train(photos, out="run", progress=StopIn("Computing validation features", 1), **options)
    for stop in (StopIn("Training the head", 4), StopIn("Training the layers", 9), StopIn("Calibrating", 1)):
        with pytest.raises(Stopped):
            rk.resume("run", progress=stop)
        shutil.rmtree(picture_cache)
    assert same_model(rk.resume("run", progress=Notes()), whole)


def test_a_second_run_takes_its_features_from_the_cache_and_its_settings_from_the_first(
    photos, earlier, monkeypatch
):
    first, _ = train(photos, earlier(), seed=3, unfreeze="none")
    monkeypatch.delattr(features.Extractor, "_compute")
    assert same_model(rk.train(config=first.run / "config.toml", progress=Notes()), first)


def test_a_misfiled_training_photo_is_the_first_suspect(photos, earlier, monkeypatch):
    from resnetkit.api.report import doubtful

    seen = {}
    monkeypatch.setattr("resnetkit.api.results.write_run_report", lambda *args, **kwargs: seen.update(kwargs))
    train(photos, earlier(), unfreeze="none")
    [(split, scores)] = [pair for pair in seen["suspects"] if pair[0].name == "train"]
    assert split.names[scores.indices[doubtful(scores)[0]]].endswith("red/misfiled.png")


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
    run, _ = train(data, earlier(), unfreeze="none", epochs=20)  # the default number
    assert run.balanced_accuracy > 0.8


def test_classes_of_one_and_two_photos(earlier, tmp_path):
    run, _ = train(class_folders(tmp_path / "few", {"a": 2, "b": 1}), earlier())
    assert (run.split, run.total) == ("validation", 1)
    assert rk.evaluate(run, tmp_path / "few", split="train", progress=Notes()).total >= 2


def test_your_own_module_is_trained_whole(photos):
    module = small_net()
    before = module[0].weight.clone()
    run = rk.train(
        photos, model=module, recipe="finetune", epochs=1, size=16, accelerate=False, progress=Notes()
    )
    assert not torch.equal(module[0].weight, before)
    assert tomllib.loads((run.run / "config.toml").read_text())["recipe"]["unfreeze"] == "all"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jitter": 0.2}, "jitter would have no effect"),
        ({"unfreeze": "none", "good_enough": 0.5}, "good_enough would have no effect"),
        ({"widths": (8, 8, 8, 8)}, "do not fit a change of widths"),
        ({"stages": 5}, "not 5"),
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

    monkeypatch.setattr("resnetkit.data.hub.Repository.file", offline)
    with pytest.raises(
        rk.UserError, match=r"pretrained weights of resnet50.*\n.*--model FILE.*--recipe scratch"
    ):
        rk.train(photos, out="run", progress=Notes())
    assert not (tmp_path / "run").exists()


def test_pretrained_features_overrule_a_wrong_decision_to_mirror(monkeypatch):

    try:
        rk.create("resnet18", pretrained=True)
    except HubError:
        pytest.skip("needs the pretrained resnet18")
    monkeypatch.setattr(
        "resnetkit.training.plans.decide_mirror", lambda split: Mirror(True, "a test says so")
    )
    data = {"train": arrows(80, 96, [1, -1]), "test": arrows(40, 96, [1, -1], seed=1)}
    run, said = train(data, "resnet18", size=96, head_width=256, epochs=100)  # the default number
    assert "Mirroring is off after all" in said and run.accuracy >= 0.95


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
