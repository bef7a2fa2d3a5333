"""Small networks of every kind, with batch norms that are not at their starting values."""

import torch

import resnetkit as rk

_SMALL = {"stem": "small", "stem_width": 4, "layers": (2, 2), "widths": (4, 8)}
KINDS = {
    "resnet14": {},
    "resnet18": _SMALL | {"shortcut": "C"},
    "resnet50": _SMALL,
    "resnext50-32x4d": _SMALL | {"groups": 2, "group_width": 32},
    "preact14": {},
    "preact11": {},
    "resnet-quick": {"widths": (8, 8, 8)},
    "plain14": {},
    "resnet8": {"batch_norm": False},
}


def network(name, seed=0):
    torch.manual_seed(seed)
    made = rk.create(name, num_classes=3, **KINDS.get(name, {}))
    for layer in made.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in layer.weight, layer.bias, layer.running_mean, layer.running_var:
                tensor.data += 0.3 * torch.rand_like(tensor)
    return made.eval()


def batch(count=4):
    return torch.randn(count, 3, 8, 8, generator=torch.Generator().manual_seed(1)), torch.arange(count) % 3
