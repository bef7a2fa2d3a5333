"""What reaches the kernels, and how capture behaves in a process that does much else."""

import copy
import gc
import random
import warnings
import weakref

import pytest
import torch
from timm.layers import BatchNormAct2d, StdConv2d
from torch import nn
from torch._dynamo.utils import counters
from torch.autograd import forward_ad
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import FrozenBatchNorm2d

import resnetkit as rk
from resnetkit.acceleration import capture
from resnetkit.kernels.convolution import convolution_kernel
from tests.kernels.reference import TOLERANCE, error, randomised

pytestmark = pytest.mark.filterwarnings("error:No graph is used")


def layers(inputs=3, width=8):
    return nn.Sequential(nn.Conv2d(inputs, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())


def net(forward):
    model = type("Net", (nn.Module,), {"forward": forward})()
    model.a, model.b, model.steps, model.seen = layers(), layers(8), 0, []
    return randomised(model)


def hooked():
    model = layers()
    model[0].register_forward_hook(lambda _, __, out: out * 2)
    return model


def pictures(count=2, side=8):
    return torch.randn(count, 3, side, side)


def assert_trains_alike(fast, plain, *inputs):
    outputs = [model(*inputs) for model in (fast, plain)]
    for output in outputs:
        output.sin().sum().backward()
    assert error(*outputs) < TOLERANCE
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert error(ours.grad, theirs.grad) < 10 * TOLERANCE
    for ours, theirs in zip(fast.buffers(), plain.buffers(), strict=True):
        assert error(ours, theirs.double()) < TOLERANCE


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(StdConv2d(3, 8, 3), BatchNormAct2d(8)),
        lambda: nn.Sequential(spectral_norm(nn.Conv2d(3, 8, 3)), FrozenBatchNorm2d(8), nn.ReLU(inplace=True)),
        hooked,
    ],
)
def test_layers_are_known_by_what_they_do(make):
    plain = make()
    fast = rk.accelerate(copy.deepcopy(plain))
    fast(pictures())
    with torch.profiler.profile(acc_events=True) as profile:
        fast(pictures()).sum().backward()
    assert not [event.name for event in profile.events() if "convolution" in event.name]
    assert fast.coverage.fused == {"convolution": 1, "batch norm": 1, "ReLU": 1}
    assert_trains_alike(rk.accelerate(copy.deepcopy(plain)), plain, pictures())


def test_a_call_with_several_arguments():
    fast = rk.accelerate(net(lambda m, first, second, weight: m.a(first) + m.a(second) * weight))
    fast(pictures(), second=pictures(), weight=2)
    assert fast.coverage.fused == {"convolution": 2, "batch norm": 2, "ReLU": 2, "add": 1}
    assert fast.coverage.left == {"mul": 1}


def test_the_summary_names_what_stays_with_pytorch():
    fast = rk.accelerate(nn.Sequential(layers(), nn.Conv2d(8, 8, 3, groups=2), nn.Tanh()))
    assert fast.summary().startswith("On the kernels: convolution.\nLeft to PyTorch: conv2d with groups.\n")
    fast(pictures())
    assert fast.coverage.left == {"conv2d with groups": 1, "tanh": 1}
    assert fast.summary().endswith("Left to PyTorch: conv2d with groups; tanh.")
    with torch.autocast("cpu"):
        fast(pictures())
    assert not fast.coverage.fused and "autocast is on" in fast.summary()


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_with_batch_norm(reentrant):
    plain = net(lambda m, x: checkpoint(m.b, m.a(x), use_reentrant=reentrant))
    fast = rk.accelerate(copy.deepcopy(plain))
    assert_trains_alike(fast, plain, pictures())
    assert fast.coverage.fused["batch norm"] == 2


def test_the_back_end_by_name():
    plain, launches = randomised(layers()), convolution_kernel.launches
    assert_trains_alike(torch.compile(copy.deepcopy(plain), backend="resnetkit"), plain, pictures())
    assert convolution_kernel.launches == launches + 2


def test_a_sweep_stays_on_the_kernels_and_leaves_the_users_compile_alone():
    make = lambda width: nn.Sequential(nn.Conv2d(3, width, 1), nn.ReLU())  # noqa: E731
    for width in range(1, 2 * torch._dynamo.config.recompile_limit):
        fast = rk.accelerate(make(width))
        fast(pictures(side=width))
        assert fast.coverage.fused == {"convolution": 1, "ReLU": 1}
    assert torch._dynamo.config.recompile_limit == 8 and torch._dynamo.config.skip_nnmodule_hook_guards

    graphs, launches = [], convolution_kernel.launches
    for model in fast.original, fast:
        torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)(
            pictures()
        )
    assert len(graphs) == 2 and convolution_kernel.launches == launches


def counts_steps(m, x):
    m.steps += 1
    return m.b(m.a(x)) * min(1, m.steps / 5)


def test_other_batch_sizes_and_a_counter_need_no_new_graph():
    plain = net(counts_steps)
    fast = rk.accelerate(copy.deepcopy(plain))
    for count in range(2, 9):
        assert_trains_alike(fast, plain, pictures(count))
        if count == 3:
            frames = counters["frames"]["total"]
    assert counters["frames"]["total"] == frames and fast.steps == 7


def test_a_model_that_no_graph_fits_twice_runs_unfused_and_says_so(monkeypatch):
    monkeypatch.setattr(capture, "_CAPTURES_IN_A_ROW", 2)
    monkeypatch.setattr(capture, "_FIRST_PAUSE", 2)
    plain = net(lambda m, x: m.b(m.a(x)) * sum(m.seen))
    fast, unfused = rk.accelerate(copy.deepcopy(plain)), []
    with pytest.warns(UserWarning, match="For 2 calls"):
        for _ in range(6):
            fast.seen.append(1), plain.seen.append(1)
            assert_trains_alike(fast, plain, pictures())
            assert fast.coverage.fused["convolution"] == 2
            unfused.append((fast.coverage.unfused, "No graph" in fast.summary()))
    assert unfused == [(0, False)] * 3 + [(2, True)] * 2 + [(0, False)]


def test_a_checkpoint_around_it_sees_the_same_work_twice(monkeypatch):
    monkeypatch.setattr(capture, "_CAPTURES_IN_A_ROW", 1)
    monkeypatch.setattr(capture, "_FIRST_PAUSE", 1)
    fast = rk.accelerate(net(lambda m, x: m.b(m.a(x)) * sum(m.seen)))
    with pytest.warns(UserWarning, match="No graph"):
        for _ in range(5):
            fast.seen.append(1)
            sum(checkpoint(fast, pictures(), use_reentrant=False).sum() for _ in range(2)).backward()


@pytest.mark.parametrize("generator", [random, random.Random()], ids=["global", "own"])
def test_python_shuffles_anew_in_each_call(generator):
    plain, x = net(lambda m, x: m.a(x)[:, generator.sample(range(8), 3)]).eval(), pictures()
    results = []
    for model in rk.accelerate(plain), plain:
        generator.seed(0)
        results.append(torch.stack([model(x) for _ in range(3)]))
    assert error(*results) < TOLERANCE


def scales_its_gradient(m, x):
    y = m.a(x)
    y.register_hook(lambda gradient: gradient * m.steps)
    return m.b(y)


def test_a_tensors_hook_reads_its_settings_in_the_backward_pass():
    plain, x = net(scales_its_gradient), pictures()
    fast = rk.accelerate(copy.deepcopy(plain))
    for model in fast, plain:
        loss, model.steps = model(x).sin().sum(), 3
        loss.backward()
    assert error(fast.a[0].weight.grad, plain.a[0].weight.grad) < TOLERANCE


def test_a_break_in_one_models_graph_costs_no_other_and_ends_with_its_cause():
    first, second = (rk.accelerate(rk.create("resnet8")) for _ in range(2))
    hook = first.layer2[0].bn1.register_full_backward_hook(lambda *_: None)
    with warnings.catch_warnings(action="error"):
        first(pictures())
    counts = first.coverage.fused + first.coverage.left
    assert first.coverage.unfused and counts["batch norm"] + counts["batch_norm"] == 7
    hook.remove()
    for model in second, first:
        model(pictures())
        assert model.coverage.fused["batch norm"] == 7 and not model.coverage.unfused


def test_lazy_layers_draw_as_they_would():
    draws = []
    for wrap in rk.accelerate, lambda model: model:
        torch.manual_seed(0)
        wrap(nn.Sequential(nn.LazyConv2d(8, 3), nn.LazyBatchNorm2d()))(torch.ones(2, 3, 8, 8))
        draws.append(torch.rand(()))
    assert draws[0] == draws[1]


def test_graphs_do_not_keep_a_model_alive():
    fast = rk.accelerate(nn.Sequential(layers(), layers(8)).eval())
    with torch.no_grad():
        fast(pictures())
    weight = weakref.ref(fast.original[1][0].weight.untyped_storage())
    del fast
    gc.collect()
    assert weight() is None


def test_tools_that_watch_operators_see_them():
    plain, x = layers().eval().requires_grad_(False), pictures()
    found = []
    for model in rk.accelerate(plain), plain:
        with FlopCounterMode(display=False) as flops:
            model(x)
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(model(forward_ad.make_dual(x, x))).tangent
        found.append((flops.get_total_flops(), tangent.tolist()))
    assert found[0] == found[1]
