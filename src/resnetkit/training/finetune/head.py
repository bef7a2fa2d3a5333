"""The new head, which learns from stored vectors and is then written into the network."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from resnetkit.data import Order
from resnetkit.models import Network
from resnetkit.training.finetune.features import Vectors

STATISTICS_FROM = 2000  # vectors
FLOOR, FLOOR_PICTURES = 0.3, 200  # in mean deviations: the first, and the second over the number of vectors
SPREAD = 0.75  # the root mean square of what the head takes
ALLOWANCE = 6.5  # logits, over the root of the number of examples
FEWEST = 6  # below this many, the allowance would outgrow the margin of every other class


def centre_and_scale(vectors: Tensor, widths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """What to subtract from each channel and divide it by, so that the parts of these widths weigh the same.

    A floor keeps a channel that hardly moves from being magnified. Few pictures say little about a channel's
    deviation, so for them the floor is high, and a part's channels are scaled nearly alike.
    """
    deviations, mean = torch.std_mean(vectors, dim=0, correction=0)
    scales = []
    for deviation in deviations.split(list(widths)):
        scale = deviation + (FLOOR + FLOOR_PICTURES / len(vectors)) * deviation.mean() + 1e-6
        due = SPREAD * math.sqrt(sum(widths) / len(widths))
        scales.append(scale * ((deviation / scale).norm() / due) + 1e-6)
    return mean, torch.cat(scales)


def allowances(counts: np.ndarray, balance: float) -> Tensor:
    """What is added to each class's logit after training, in so far as the classes are balanced.

    Drawing a rare class more often only has the head memorise its few examples. New pictures of a class then
    score lower than those did, by about the inverse root of their number.
    """
    return torch.tensor(balance * ALLOWANCE / np.sqrt(counts.clip(min=FEWEST)), dtype=torch.float32)


class Head(nn.Module):
    """The network's last one or two linear layers, on standardised vectors."""

    centre: Tensor
    scale: Tensor
    allowance: Tensor

    def __init__(self, network: Network, vectors: Vectors, allowance: Tensor) -> None:
        super().__init__()
        self.register_buffer("allowance", allowance)
        sample = vectors[np.arange(0, len(vectors), len(vectors) // STATISTICS_FROM + 1)]
        for name, value in zip(("centre", "scale"), centre_and_scale(sample, vectors.widths), strict=True):
            self.register_buffer(name, value)
        self.layers = nn.ModuleList(nn.Linear(one.in_features, one.out_features) for one in _layers(network))
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, vectors: Tensor) -> Tensor:
        x = self.layers[0]((vectors - self.centre) / self.scale)
        x = self.layers[1](x.relu()) if len(self.layers) > 1 else x
        return x if self.training else x + self.allowance

    @torch.no_grad()
    def install(self, network: Network) -> None:
        """Make `network` compute this head. Standardising is linear, so the first layer absorbs it."""
        targets = _layers(network)
        for target, layer in zip(targets, self.layers, strict=True):
            target.load_state_dict(layer.state_dict())
        targets[0].weight.div_(self.scale)
        targets[0].bias.sub_(targets[0].weight @ self.centre)
        targets[-1].bias.add_(self.allowance)


def _layers(network: Network) -> list[nn.Linear]:
    hidden = getattr(network, "hidden", None)
    return [network.fc] if hidden is None else [hidden, network.fc]


class VectorBatches:
    """Stored vectors and their labels, as the loop takes them."""

    def __init__(self, vectors: Vectors, order: Order) -> None:
        self.vectors, self.order = vectors, order

    def __len__(self) -> int:
        return self.order.steps

    def epoch(self, epoch: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        for step in range(start, len(self)):
            indices = self.order.indices(epoch, step)[self.order.share]
            yield self.vectors[indices], torch.from_numpy(self.order.labels[indices])
