"""Class activation maps: where in a picture the evidence for a class is (Zhou et al. 2016)."""

import math
import unicodedata
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from resnetkit.inference.classifier import Classifier
from resnetkit.inference.prediction.scoring import device_of, evaluating
from resnetkit.models import ExtendedResNet, Network
from resnetkit.models.heads import covariance_root
from resnetkit.support.errors import UserError, unknown
from resnetkit.tasks import Task

FINER = 4  # points of a map for each cell of the network's last one, each way


def activation_maps(
    classifier: Classifier, pictures: np.ndarray, classes: Sequence[int] | np.ndarray
) -> np.ndarray:
    """Maps (N, h, w) from 0 to 1, for pictures (N, H, W, C) of the network's size and a class each."""
    network, size = classifier.network, max(classifier.scorer.lean_batch_size // 4, 1)
    device = device_of(network)
    maps = []
    with evaluating(network):
        for start in range(0, len(pictures), size):
            images = classifier.preprocessing.normalise(
                torch.tensor(pictures[start : start + size], device=device)
            )
            wanted = torch.tensor(classes[start : start + size], device=device)
            if isinstance(network, Network) and classifier.scorer.ours:
                maps.append(_from_head(network, classifier.task, images, wanted).cpu())
            else:
                maps.append(_from_gradient(network, classifier.task, images, wanted).cpu())
    if not maps:
        return np.empty((0, 1, 1), np.float32)
    coarse = torch.cat(maps)
    return _scaled(
        _recentred(coarse, pictures.shape[1:3]) if _strides_off_centre(network) else coarse
    ).numpy()


def class_index(classes: Sequence[str], label: str | int) -> int:
    """A class by its name, by one of its comma-separated synonyms, or else by its number."""
    text = unicodedata.normalize("NFC", str(label))
    if isinstance(label, str):
        exact = [index for index, name in enumerate(classes) if name == text]
        loose = [index for index, name in enumerate(classes) if text.lower() in name.lower().split(", ")]
        if len(found := exact or loose) > 1:
            raise UserError(
                f"Several classes are called {text!r}. Give the number: {' or '.join(map(str, found))}."
            )
        if found:
            return found[0]
    if text.isdecimal() and int(text) < len(classes):
        return int(text)
    raise unknown("class", text, classes)


@torch.enable_grad()
def _from_head(network: Network, task: Task, images: Tensor, classes: Tensor) -> Tensor:
    """The last map, weighted for the class. With a linear head the weights are `fc.weight`."""
    with torch.no_grad():
        stages = network.stages(images)
    if isinstance(network, ExtendedResNet) and network.covariance is not None:
        rows = task.evidence(network.fc.weight.detach().T).T[classes]
        parts = _from_covariance(network, network.covariance.reduce(stages[-2]), stages[-1], rows)
        # Such a head finds some evidence in a plain background too, which would show as speckle.
        return task.above_baseline(parts).relu() * stages[-1].detach().norm(dim=1)
    features = stages[-1].requires_grad_()
    evidence = task.evidence(network.fc(network.pool(features))).gather(1, classes[:, None])
    return task.above_baseline(_weighted(features, evidence.sum()))


def _from_covariance(network: Network, reduced: Tensor, last: Tensor, rows: Tensor) -> Tensor:
    """Each place's part in the logits of the head's `rows`."""
    reduced, last = reduced.detach().requires_grad_(), last.requires_grad_()
    pooled, root = network.pool(last), covariance_root(reduced)
    weights = rows.split([pooled.shape[1], root.shape[1]], dim=1)
    coarse = _weighted(
        last, (weights[0] * pooled / pooled.detach().norm(dim=1, keepdim=True).clamp(min=1e-12)).sum()
    )
    whole = (weights[1] * root).sum(1)
    (gradient,) = torch.autograd.grad(whole.sum(), reduced)
    with torch.no_grad():
        # The root ignores the map's scale, so the gradient gives only how a place differs from its share.
        shares = F.normalize(reduced.square().sum(1), p=1, dim=(1, 2))
        fine = (reduced * gradient).sum(1) + whole[:, None, None] * shares
        fine = 4 * F.avg_pool2d(F.avg_pool2d(fine, 3, 1, 1), 3, 2, 1)  # onto the last stage's cells
        return coarse + fine


@torch.enable_grad()
def _from_gradient(network: nn.Module, task: Task, images: Tensor, classes: Tensor) -> Tensor:
    """The same for any module, whose last map is found with hooks.

    The gradient is asked for through the images, so frozen weights do not matter.
    """
    maps: list[Tensor] = []

    def keep(_: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        for value in (*inputs, output):
            if isinstance(value, Tensor) and value.ndim == 4 and value.shape[2:].numel() > 1:
                maps[:] = [value]

    leaves = [module for module in network.modules() if not any(module.children())]
    hooks = [module.register_forward_hook(keep) for module in leaves]
    images = images.contiguous().requires_grad_()
    try:
        logits = network(images)
    finally:
        for hook in hooks:
            hook.remove()
    if not maps or maps[0] is images or not maps[0].requires_grad:
        raise UserError("This model has no feature map, so there is no class activation map to draw.")
    return task.above_baseline(_weighted(maps[0], task.evidence(logits).gather(1, classes[:, None]).sum()))


def _weighted(features: Tensor, evidence: Tensor) -> Tensor:
    """A channel's weight is its mean gradient, as in Grad-CAM (Selvaraju et al. 2017)."""
    (gradient,) = torch.autograd.grad(evidence, features)
    return torch.einsum("nchw,nc->nhw", features.detach(), gradient.mean((2, 3)))


def _strides_off_centre(network: nn.Module) -> bool:
    """A 3x3 or 7x7 filter at stride 2 is centred on pixels 0, 2, 4..., and a 2x2 pool between two."""
    convolutions = (module for module in network.modules() if isinstance(module, nn.Conv2d))
    return any(layer.stride[0] > 1 and layer.kernel_size[0] % 2 for layer in convolutions)


def _recentred(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Finer maps that lie true on the picture.

    Each cell looked at the top left corner of the square that it stands for. Merely enlarged, a ResNet's map
    would show everything 16 pixels too far down and to the right.
    """
    axes = []
    for pixels, cells in zip(size, maps.shape[1:], strict=True):
        stride, steps = 2 ** round(math.log2(pixels / cells)), min(FINER * cells, pixels)
        in_cells = ((torch.arange(steps) + 0.5) * pixels / steps - 0.5) / stride
        axes.append((2 * in_cells + 1) / cells - 1)
    grid = torch.stack(torch.meshgrid(axes[1], axes[0], indexing="xy"), dim=2)
    return F.grid_sample(maps[None], grid[None], "bicubic", "border", align_corners=False)[0]


def _scaled(maps: Tensor) -> Tensor:
    """Evidence for the class, as a share of each map's peak. Evidence against it is 0."""
    maps = maps.relu()
    return maps / maps.amax((1, 2), keepdim=True).clamp(min=torch.finfo(maps.dtype).tiny)
