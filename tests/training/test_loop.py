import signal

import pytest
import torch
from torch.nn import functional as F

from resnetkit import UserError
from resnetkit.training.checkpoints import Checkpoint, Saved
from resnetkit.training.loop import Trainer
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.runtime import Runtime
from resnetkit.training.state import State
from resnetkit.training.stopping import Stopped
from tests.training.helpers import Listener, batches_of, same_tensors, small_net, stop_at


def settings(**changes):
    return Optimisation(**{"epochs": 2, "batch_size": 8, "lr": 0.05} | changes)


def without_times(records):
    return [{**record, "seconds": 0} for record in records]


def test_the_loop_is_the_usual_one():
    ours, theirs, batches = small_net(), small_net(), batches_of()
    records = Trainer(ours).fit(ours, batches, settings(label_smoothing=0.1))
    optimiser, losses = torch.optim.SGD(theirs.parameters(), 0.05, momentum=0.9), []
    for epoch in range(2):
        for inputs, labels in batches.epoch(epoch):
            optimiser.zero_grad()
            losses.append(F.cross_entropy(theirs(inputs), labels, label_smoothing=0.1))
            losses[-1].backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert [r["loss"] for r in records] == pytest.approx(torch.stack(losses).view(2, 5).mean(1).tolist())
    assert [(r["step"], r["epoch"]) for r in records] == [(5, 1.0), (10, 2.0)]


@pytest.mark.parametrize(
    ("optimiser", "precision"),
    [("sgd", "float32"), ("adamw", "bfloat16"), ("muon", "float32"), ("muon", "float16")],
)
def test_a_stop_at_any_step_of_two_phases_ends_in_the_same_bits(optimiser, precision, tmp_path):
    plan = settings(optimiser=optimiser, epochs=1.4, schedule="cosine", refit_images=16, log_every=2)

    def run(path, progress):
        network = small_net(dropout=0.3)
        trainer = Trainer(
            network, checkpoint=Checkpoint(path), progress=progress, runtime=Runtime(precision=precision)
        )
        trainer.fit(network, batches_of(), plan)
        network[9].bias.data += 1  # as a recipe may do between its phases
        trainer.fit(network, batches_of(seed=1), plan)
        return network.state_dict(), without_times(trainer.state.records)

    weights, records = run(tmp_path / "unbroken", Listener())
    stops = 0
    while True:
        try:
            resumed, resumed_records = run(tmp_path / "broken", stop_at(0))
            break
        except Stopped:
            stops += 1
    assert stops == 14
    assert same_tensors(resumed, weights)
    assert resumed_records == records


def test_decisions_outlast_a_stop(tmp_path):
    network, checkpoint = small_net(), Checkpoint(tmp_path / "checkpoint")
    trainer = Trainer(network, checkpoint=checkpoint, progress=stop_at(1, signal.SIGTERM))
    assert trainer.decide("layers", lambda: [3, 4]) == [3, 4]
    with pytest.raises(Stopped, match="at step 2 of 10, and saved") as stop:
        trainer.fit(network, batches_of(), settings())
    assert stop.value.number == signal.SIGTERM
    assert Trainer(network, checkpoint=checkpoint).decide("layers", lambda: []) == [3, 4]


def test_checkpoints_are_written_by_elapsed_time_within_an_epoch(tmp_path, monkeypatch):
    now, seen = [0.0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    network, checkpoint = small_net(), Checkpoint(tmp_path / "checkpoint", seconds=30)

    def tick(step):
        saved = checkpoint.read()
        seen.append(saved and saved.state.step)
        now[0] += 10

    Trainer(network, checkpoint=checkpoint, progress=Listener(tick)).fit(
        network, batches_of(80), settings(epochs=1)
    )
    assert seen == [None, None, None, 3, 3, 3, 6, 6, 6, 9, 9]


@pytest.mark.parametrize(("cost", "wait"), [(0.001, 2), (0.1, 10), (5, 120)])
def test_by_default_saving_takes_a_hundredth_of_the_time(cost, wait, tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr("resnetkit.training.checkpoints.write_tensors", lambda *_: now.insert(0, cost))
    checkpoint = Checkpoint(tmp_path / "checkpoint")
    checkpoint.write(Saved(State(), {}, {}))
    now[0] += 0.99 * wait
    assert not checkpoint.due()
    now[0] += 0.02 * wait
    assert checkpoint.due()


def test_the_callers_random_state_and_signal_handlers_are_left_alone():
    network, handler = small_net(dropout=0.5), signal.getsignal(signal.SIGINT)
    state = torch.get_rng_state()
    Trainer(network).fit(network, batches_of(), settings())
    assert torch.equal(torch.get_rng_state(), state)
    assert signal.getsignal(signal.SIGINT) is handler


def test_frozen_batch_norm_keeps_its_statistics():
    network = small_net()
    network[:3].requires_grad_(False)
    Trainer(network).fit(network, batches_of(), settings(refit_images=40), validate=dict)
    assert same_tensors(network[:3].state_dict(), small_net()[:3].state_dict())
    assert network[4].running_mean.abs().sum() > 0


def test_statistics_fit_the_final_weights_before_the_last_validation():
    network, batches = small_net(), batches_of(40, 40)
    images, _ = batches.batch(0, 0)
    records = Trainer(network).fit(
        network,
        batches,
        settings(batch_size=40, lr=0.5, refit_images=40, image_scales=(0.5,)),
        validate=lambda: {"sum": network(images).sum().item()},
    )
    torch.testing.assert_close(network[1].running_mean, network[0](images).mean((0, 2, 3)))
    assert records[-1]["sum"] == network(images).sum().item()
    assert network[1].momentum == 0.1


def test_images_grow():
    network, sides = small_net(), []
    network.register_forward_pre_hook(lambda _, inputs: sides.append(inputs[0].shape[2]))

    class Large(list):
        def epoch(self, epoch, start=0):
            return iter(self[start:])

    batches = Large([(torch.randn(2, 3, 32, 32), torch.tensor([0, 1]))] * 3)
    Trainer(network).fit(network, batches, settings(image_scales=(0.75, 0.875, 1.0)))
    assert sides == [24, 24, 28, 28, 32, 32]


@pytest.mark.parametrize("spoilt_after", [3, 9])
def test_a_nan_stops_at_once_and_the_last_good_checkpoint_stays(spoilt_after, tmp_path):
    network, checkpoint = small_net(), Checkpoint(tmp_path / "checkpoint", seconds=0)
    progress = Listener(lambda step: step == spoilt_after and network[9].bias.data.fill_(torch.nan))
    with pytest.raises(UserError, match=rf"nan at step {spoilt_after + 1}\. .* try --lr 0.005"):
        Trainer(network, checkpoint=checkpoint, progress=progress).fit(network, batches_of(), settings())
    saved = checkpoint.read()
    assert saved.state.step == spoilt_after
    assert all(tensor.isfinite().all() for tensor in saved.weights.values())


def test_weights_spoilt_by_the_last_update_are_not_saved(tmp_path):
    network, checkpoint = small_net(), Checkpoint(tmp_path / "checkpoint", seconds=0)
    network[9].bias.register_hook(lambda gradient: gradient * torch.inf)
    with pytest.raises(UserError, match="weights stopped being finite"):
        Trainer(network, checkpoint=checkpoint).fit(network, batches_of(), settings())
    assert checkpoint.read() is None
