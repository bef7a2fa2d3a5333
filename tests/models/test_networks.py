import copy

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from resnetkit import ResidualBlock, ResNet
from resnetkit.models import adapt_channels, architecture, assemble, build
from resnetkit.models.ablation import StochasticDepth

NARROW = {"widths": (16, 16, 32, 32), "layers": (1, 1, 1, 1), "stem_width": 8, "num_classes": 5}
SMALL_VARIANTS = {
    "resnet8": {},
    "plain8": {"batch_norm": False},
    "preact8": {"stochastic_depth": 0.2},
    "preact11": {},
    "wrn10-1": {"shortcut": "C"},
    "resnet34": {**NARROW, "head_covariance": 6},
    "resnet50d": {**NARROW, "head_width": 6, "head_bypass": True},
    "resnext50-32x4d": {**NARROW, "stride_first": True, "shortcut": "A"},
    "resnet-quick": {"widths": (8, 8, 8)},
}


def assert_same_logits(ours, theirs):
    """In training mode every batch norm does real work, also with fresh weights."""
    ours.load_state_dict(theirs.state_dict(), assign=True)
    images = torch.randn(2, 3, 45, 38)
    with torch.no_grad():
        assert_close(ours(images), theirs(images))


def test_the_tutorials_network_is_torchvisions_resnet18():
    ours = ResNet(ResidualBlock, [2, 2, 2, 2])
    theirs = torchvision.models.resnet18(num_classes=10)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert sum(p.numel() for p in ours.parameters()) == 11_181_642
    assert ours.layer1[0].conv1.weight.abs().max() <= (64 * 9) ** -0.5  # PyTorch's default, not He's
    assert_same_logits(ours, theirs)


@pytest.mark.parametrize("name", ["resnet34", "resnet50", "resnext50_32x4d", "wide_resnet50_2"])
def test_logits_are_torchvisions(name):
    with torch.device("meta"):
        ours = assemble(architecture(name))
    assert_same_logits(ours, torchvision.models.get_model(name))


def test_resnet_d_is_timms():
    import timm

    assert_same_logits(
        assemble(architecture("resnet18d")), timm.create_model("resnet18d", zero_init_last=False)
    )


def test_a_readers_own_block_fits():
    class Mine(nn.Module):
        def __init__(self, in_channels, out_channels, stride=1, downsample=None):
            super().__init__()
            self.conv = nn.Conv2d(in_channels, out_channels, 3, stride, 1)
            self.skip = downsample or nn.Identity()

        def forward(self, x):
            return self.conv(x) + self.skip(x)

    maps = ResNet(Mine, [1, 1]).stages(torch.randn(2, 3, 32, 32))
    assert [m.shape for m in maps] == [(2, 64, 8, 8), (2, 128, 4, 4)]


@pytest.mark.parametrize("name", SMALL_VARIANTS)
def test_networks_are_ordinary_modules(name):
    network = build(architecture(name, in_channels=1, **SMALL_VARIANTS[name])).eval()
    images = torch.randn(2, 1, 19, 16)
    logits = network(images)
    assert_close(network.fc(network.pool_stages(network.stages(images))), logits)
    assert_close(copy.deepcopy(network)(images), logits)
    assert_close(torch.fx.symbolic_trace(network)(images), logits)
    assert_close(torch.export.export(network, (images,)).module()(images), logits)
    network.train()(images).sum().backward()
    assert all(p.grad is not None for p in network.parameters() if p.requires_grad)


def test_compiles_to_one_graph_and_takes_backward_hooks():
    network = build(architecture("resnet8")).eval()
    images = torch.randn(2, 3, 8, 8)
    assert_close(torch.compile(network, backend="eager", fullgraph=True)(images), network(images))
    seen = []
    network.layer2[0].bn1.register_full_backward_hook(lambda *_: seen.append(True))
    network(images).sum().backward()
    assert seen


@pytest.mark.parametrize("name", ["resnet14", "preact14", "preact20"])
def test_a_zeroed_branch_is_a_deleted_one(name):
    network = build(architecture(name, zero_init_residual=True)).eval()
    images = torch.randn(2, 3, 8, 8)
    logits = network(images)
    for block in network.blocks():
        nn.init.normal_(block.conv2.weight)
        block.deleted = True
    assert_close(network(images), logits)


def test_a_plain_block_has_no_shortcut():
    block = build(architecture("plain8")).layer1[0]
    x = torch.randn(2, 16, 4, 4)
    assert_close(block(x), block.bn2(block.conv2(block.bn1(block.conv1(x)).relu())).relu())


def test_stochastic_depth_drops_whole_images_and_keeps_the_mean():
    torch.manual_seed(0)
    drop, ones = StochasticDepth(0.25), torch.ones(2000, 3, 2, 2)
    out = drop(ones).flatten(1)
    assert (out == out[:, :1]).all()
    assert (out == 0).float().mean() == pytest.approx(0.25, abs=0.03)
    assert out.mean() == pytest.approx(1, abs=0.04)
    assert_close(drop.eval()(ones), ones)


@given(st.integers(8, 64), st.integers(8, 64), st.integers(2, 120))
def test_the_quick_network_takes_any_small_image(height, width, classes):
    network = build(architecture("resnet-quick", num_classes=classes))
    assert network(torch.randn(2, 3, height, width)).shape == (2, classes)
    assert not network.whiten.weight.requires_grad


@given(st.sampled_from([1, 3, 5]), st.integers(1, 16), st.sampled_from(["small", "deep"]))
def test_adapted_weights_see_a_grey_picture_as_before_and_use_every_channel(before, channels, stem):
    old = build(architecture("resnet8", in_channels=before, stem=stem)).eval()
    new = assemble(architecture("resnet8", in_channels=channels, stem=stem)).eval()
    new.load_state_dict(adapt_channels(old.state_dict(), channels))
    grey = torch.randn(2, 1, 8, 8)
    assert_close(new(grey.expand(-1, channels, -1, -1)), old(grey.expand(-1, before, -1, -1)))
    assert next(new.parameters()).abs().sum((0, 2, 3)).all()
    assert channels != before or torch.equal(next(new.parameters()), next(old.parameters()))


@pytest.mark.parametrize("channels", [1, 6])
def test_adapted_weights_are_timms_where_the_colours_divide_evenly(channels):
    from timm.models import adapt_input_conv

    filters = torch.randn(8, 3, 7, 7)
    assert_close(adapt_channels({"conv": filters}, channels)["conv"], adapt_input_conv(channels, filters))
