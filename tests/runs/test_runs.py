"""`resnet train` and `resnet resume`, from the options to the run's folder."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

import resnetkit as rk
from resnetkit.acceleration import costs
from resnetkit.kernels.batch_norm import differentiating_kernel
from resnetkit.runs.folder import RunFolder
from tests.training.helpers import (
    TINY,
    TINY_OPTIONS,
    Listener,
    blobs,
    records_of,
    same_model,
    small_net,
    stop_at,
)


def stopped(data, step=4, number=signal.SIGINT, **options):
    with pytest.raises(KeyboardInterrupt) as stop:
        rk.train(data, out="run", progress=stop_at(step, number), **TINY | options)
    return str(stop.value)


def test_the_demo_reaches_98_percent_and_its_model_scores_the_same_later(resnet):
    result = resnet("train", "digits")
    said = [line for line in result.stderr.splitlines() if not line.startswith("Loading PyTorch")]  # if slow
    assert (
        said[0].startswith("Task: single-label, since ")
        and "Recipe: quick" in said[0]
        and "\nPath: " in result.stderr
    )
    assert f"Report: {Path('runs/digits/report.html')}" in result.stdout and "resnet predict" in result.stdout
    assert Path("runs/digits/report.html").stat().st_size > 10_000
    assert Path("runs/digits/checkpoint.safetensors").exists()

    again = resnet("resume", "runs/digits", "--json")
    run = json.loads(again.stdout)
    assert "already finished" in again.stderr
    assert run["accuracy"] >= 0.98 and run["split"] == "test" and run["seconds"] > 0
    assert run["classes"] == list("0123456789")
    for split in ("test", "validation"):
        score = json.loads(resnet("evaluate", run["run"], "digits", "--split", split, "--json").stdout)
        assert score["accuracy"] == records_of(run["run"])[-1][f"{split}_accuracy"]


@pytest.mark.usefixtures("no_report")
class TestSettings:
    def test_the_seed_or_the_config_gives_the_same_weights_and_no_run_is_overwritten(self, resnet, data):
        for options in ([], ["--seed", 0], ["--seed", 1]):
            assert resnet("train", data, *TINY_OPTIONS, "--epochs", 1, *options).exit_code == 0
        assert resnet("train", "--config", "runs/blobs-3/config.toml").exit_code == 0
        assert same_model("runs/blobs", "runs/blobs-2") and same_model("runs/blobs-3", "runs/blobs-4")
        assert not same_model("runs/blobs", "runs/blobs-3")

        before = {path: path.read_bytes() for path in Path("runs/blobs").iterdir()}
        assert "already holds a run" in resnet("train", data, "--out", "runs/blobs").stderr
        assert {path: path.read_bytes() for path in Path("runs/blobs").iterdir()} == before

    def test_typed_options_take_effect(self, resnet, data):
        options = "--epochs", 2, "--lr", 0.03, "--set", "schedule=constant", "--set", "holdout=0"
        resnet("train", data, *TINY_OPTIONS, *options, "--set", "model.layers=0,0,2", "--out", "run")
        last = records_of("run")[-1]
        assert (last["step"], last["lr"]) == (2 * 96 // 16, 0.03)
        assert len(rk.load("run").network.blocks()) == 2

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            (["--recipe", "quik"], "Did you mean quick"),
            (["--model", "resnet21"], "Did you mean resnet20"),
            (["--set", "weight_decy=1"], "Did you mean weight_decay"),
            (["--set", "lr"], "KEY=VALUE"),
            (["--lr", 1, "--set", "lr=2"], "given twice"),
            (["--lr", "nan"], "lr"),
            (["--epochs", 0], "epochs"),
            (["--batch-size", 1], "batch_size"),
            (["--seed", -1], "seed"),
            (["--device", "cuda:99"], "cuda:99"),
            (["--device", "tpu"], "Unknown device"),
            (["--precision", "int8"], "precision"),
            (["--set", "num_classes=7"], "makes it 3"),
            (["--set", "drops=0.1,0.2"], "needs schedule = steps"),
            (["--set", "drops=0.1"], "needs schedule = steps"),
            (["--set", "learning_rate=0.1"], "Did you mean lr"),
            (["--set", "wd=0.1"], "Did you mean weight_decay"),
            (["--set", "zzz=1"], "config.toml of any run"),
            (["--set", "unfreeze=all"], "setting of the finetune recipe"),
            (["--set", "size=2"], "cannot take pictures of 3 x 2 x 2"),
            (["--config", "absent.toml"], "Cannot read absent.toml"),
        ],
    )
    def test_a_mistake_gets_a_plain_error_and_leaves_nothing(self, options, message, resnet, data):
        result = resnet("train", data, "--out", "deep/run", *options)
        error = result.stderr[result.stderr.index("Error: ") :]
        assert result.exit_code == 1 and message in error and error.count("\n") <= 2
        assert list(Path().iterdir()) == [Path(data.name)]

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"epochs": 0}, "epochs"),
            ({"recipe": ""}, "recipe is empty"),
            ({"lr": "fast"}, "lr"),
            ({"cutout": -1}, "cutout"),
            ({"flip": "sideways"}, "flip"),
            ({"widths": (0, 1)}, "widths"),
            ({"unfreeze": "some"}, "unfreeze"),
            ({"model": "resnet21"}, "Did you mean resnet20"),
            ({"model": "vgg"}, "`resnet models` lists them"),
            ({"model": "runs/gone"}, "no model at runs/gone"),
            ({"model": "resnet20", "out": "resnet20"}, "both the model and"),
            ({"recipe": "finetune", "model": "resnet20"}, "no pretrained weights"),
            ({"recipe": "paper", "model": "hf:a/b"}, "use --recipe finetune"),
            ({"recipe": "paper", "unfreeze": "all"}, "setting of the finetune recipe"),
        ],
    )
    def test_a_wrong_setting_is_refused_before_the_data_is_looked_for(self, options, message):
        with pytest.raises(rk.UserError, match=message):
            rk.train("absent", **options)

    def test_a_module_of_one_size_is_refused_smaller_images(self, data):
        module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 3))
        with pytest.raises(rk.UserError, match=r"3 x 8 x 8 \(see --set image_scales=1\)"):
            rk.train(data, model=module, image_scales=0.5, out="run")
        assert not Path("run").exists()

    @pytest.mark.parametrize("spoil", [Path.unlink, lambda path: os.truncate(path, 900)])
    def test_resuming_a_finished_run_mends_its_model_file(self, resnet, data, spoil):
        resnet("train", data, *TINY_OPTIONS, "--epochs", 1, "--out", "run")
        shutil.copytree("run", "before")
        spoil(Path("run/model.safetensors"))
        Path("run/suspects.csv").write_text("corrected by hand")
        assert resnet("resume", "run").stderr.count("written again") == 1
        assert same_model("run", "before") and Path("run/suspects.csv").read_text() == "corrected by hand"

    def test_wrong_places(self, resnet, data):
        assert "absent" in resnet("train", "absent").stderr
        assert "Name the data" in resnet("train").stderr
        assert "inside the data" in resnet("train", ".").stderr
        assert "Cannot make the folder" in resnet("train", data, "--out", data).stderr
        assert "no run in" in resnet("resume", "absent").stderr
        assert list(Path().iterdir()) == [Path(data.name)]

    def test_a_batch_too_large_for_memory_names_the_option(self, resnet, data, monkeypatch):
        monkeypatch.setattr("resnetkit.training.memory.free_memory", lambda: 1_000_000)
        assert "Use --batch-size " in resnet("train", data, "--batch-size", 64).stderr
        assert not Path("runs").exists()

    def test_a_failed_allocation_names_the_option(self, data):
        network = small_net()
        network.register_forward_hook(lambda module, *_: np.empty(2**58) if module.training else None)
        with pytest.raises(rk.UserError, match="--batch-size 8"):
            rk.train(data, model=network, batch_size=16, progress=Listener())

    def test_with_nothing_held_out_the_score_says_that_it_is_on_training_data(self):
        assert rk.train(blobs(30), holdout=0, progress=Listener(), **TINY).split == "train"


@pytest.mark.usefixtures("no_report")
class TestOwnModule:
    def test_it_trains_resumes_and_loads(self, resnet):
        data, options = blobs(90), {"epochs": 6, "batch_size": 16}
        whole = rk.train(data, model=small_net(dropout=0.1), progress=Listener(), **options)
        assert whole.accuracy > 0.9
        with pytest.raises(KeyboardInterrupt, match=r"resnetkit\.resume\('run'"):
            rk.train(data, out="run", model=small_net(dropout=0.1), progress=stop_at(7), **options)
        assert "came from Python" in resnet("resume", "run").stderr
        with pytest.raises(rk.UserError, match="your own Sequential"):
            rk.resume("run", data=data)
        run = rk.resume("run", data=data, model=small_net(seed=5, dropout=0.1), progress=Listener())
        assert same_model(run, whole)
        assert rk.load(run, model=small_net(seed=6)).predict(data[0][2])[0].label == "2"

    @pytest.mark.parametrize("accelerate", [True, False])
    def test_one_that_flattens_with_view_trains(self, accelerate, data):
        class Classic(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.conv, self.fc = torch.nn.Conv2d(3, 4, 5), torch.nn.Linear(4 * 6 * 6, 3)

            def forward(self, x):
                return self.fc(torch.max_pool2d(self.conv(x).relu(), 2).view(-1, 4 * 6 * 6))

        torch.manual_seed(0)
        heard = Listener()
        assert rk.train(data, model=Classic(), accelerate=accelerate, progress=heard).accuracy > 0.9
        assert any(note.startswith("Path: fast kernels") for note in heard.notes) == accelerate

    def test_one_that_does_not_fit_is_refused(self, data):
        with pytest.raises(rk.UserError, match="must give 3 logits"):
            rk.train(data, model=small_net(classes=10), progress=Listener())
        with pytest.raises(rk.UserError, match="not your own module"):
            rk.train(data, model=small_net(), widths=(4, 4), progress=Listener())
        assert not Path("runs").exists()


@pytest.mark.usefixtures("no_report")
class TestResuming:
    @pytest.mark.parametrize(
        "options",
        [{"stochastic_depth": 0.3}, {"recipe": "tutorial", "widths": (4, 4, 4, 4), "size": 32, "epochs": 1}],
    )
    def test_a_stop_prints_the_command_that_ends_in_the_unbroken_run(self, options, resnet, data):
        whole = rk.train(data, progress=Listener(), **TINY | options)
        assert stopped(data, number=signal.SIGTERM, **options).endswith("resnet resume run")
        result = resnet("resume", "run")
        assert "Resuming from step 5." in result.stderr and "differ" not in result.stderr
        assert same_model("run", whole)
        assert [r["loss"] for r in records_of("run")] == [r["loss"] for r in records_of(whole)]

    def test_changed_data_is_refused_and_moved_data_is_taken(self, resnet, data):
        stopped(data)
        shutil.copy(data, "moved.npz")
        arrays = dict(np.load(data))
        arrays["x_train"][5, 0, 0, 0] ^= 1
        np.savez(data, **arrays)
        assert "data has changed" in resnet("resume", "run").stderr
        assert resnet("resume", "run", "--data", "moved.npz").exit_code == 0

    def test_changed_settings_are_refused(self, resnet, data):
        stopped(data)
        assert "cannot change epochs" in resnet("resume", "run", "--set", "epochs=9").stderr
        config = Path("run/config.toml")
        config.write_text(config.read_text().replace("epochs = 3.0", "epochs = 9"))
        assert "epochs was 3.0 and is 9.0" in resnet("resume", "run").stderr

    def test_another_machine_is_told_that_the_bits_will_differ(self, resnet, data, monkeypatch):
        stopped(data)
        monkeypatch.setattr("platform.machine", lambda: "elsewhere")
        result = resnet("resume", "run")
        assert result.exit_code == 0 and "will differ" in result.stderr

    def test_a_folder_in_use_is_refused(self, resnet, data):
        stopped(data)
        with RunFolder(Path("run")).locked():
            assert "Another process is training" in resnet("resume", "run").stderr
            assert "Another process is training" in resnet("train", data, "--out", "run").stderr
        assert "resnet resume run" in resnet("train", data, "--out", "run").stderr

    def test_a_damaged_checkpoint_is_named(self, resnet, data):
        stopped(data)
        path = Path("run/checkpoint.safetensors")
        whole = path.read_bytes()
        for damaged in (b"", whole[:-9], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
            path.write_bytes(damaged)
            assert f"checkpoint {path} is damaged" in resnet("resume", "run").stderr
            assert path.read_bytes() == damaged

    def test_a_full_disk_leaves_the_last_checkpoint_whole(self, resnet, data, monkeypatch):
        whole = rk.train(data, progress=Listener(), **TINY)
        write = Path.write_bytes

        def half_written(path, content):
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with (
            monkeypatch.context() as patch,
            pytest.raises(rk.UserError, match=r"No space.*\n.*resnet resume run"),
        ):
            progress = Listener(lambda step: step == 4 and patch.setattr(Path, "write_bytes", half_written))
            rk.train(data, out="run", progress=progress, checkpoint_seconds=0, **TINY)
        assert not list(Path("run").glob(".*.partial"))
        assert "Resuming from step 4." in resnet("resume", "run").stderr
        assert same_model("run", whole)


def test_a_long_run_is_captured_and_resumes_to_the_same_bits(data, monkeypatch):
    monkeypatch.setattr(costs, "WORTH_CAPTURING", 0)
    launches = differentiating_kernel.launches
    whole = rk.train(data, progress=Listener(), **TINY)
    assert differentiating_kernel.launches > launches  # Without a graph, batch norm stays with PyTorch.
    with pytest.raises(KeyboardInterrupt):
        rk.train(data, out="run", progress=stop_at(4), **TINY)
    assert same_model(rk.resume("run", progress=Listener()), whole)


def test_int16_resumes_to_the_same_bits_and_only_on_the_kernels(data):
    options = TINY | {"widths": (16, 96, 96), "precision": "int16"}
    whole = rk.train(data, progress=Listener(), **options)
    assert whole.accuracy > 0.9
    for name in "run", "other":
        with pytest.raises(KeyboardInterrupt):
            rk.train(data, out=name, progress=stop_at(4), **options)
    assert same_model(rk.resume("run", progress=Listener()), whole)
    assert 'precision = "float32"' in (rk.resume("other", accelerate=False).run / "config.toml").read_text()
    with pytest.raises(rk.UserError, match="Only the CPU kernels"):
        rk.train(data, accelerate=False, progress=Listener(), **options)
