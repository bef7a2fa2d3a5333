"""How little a block changes its input (He et al. 2015, figure 7), and that a zeroed one changes nothing."""

from dataclasses import dataclass

import torch

from resnetkit.inference.scoring import device_of
from resnetkit.studies.sample import Origin, Sample, Subject
from resnetkit.studies.settings import IdentitySettings
from resnetkit.studies.statistics import BlockStatistics, block_statistics, layer_statistics
from resnetkit.studies.surgery import insert_blocks
from resnetkit.support.progress import Progress

BLOCKS_IN_MEMORY = 4  # a forward pass holds at most about as much as this many average blocks keep
MULTIPLY_ADDS = 6e10  # for one pass; this is some 500 pictures for ResNet-56


@dataclass(frozen=True)
class Responses:
    """The deviation of each 3x3 layer's output, after its batch norm and before any ReLU or addition."""

    name: str
    plain: bool
    deviations: list[float]


@dataclass(frozen=True)
class Deepening:
    blocks_before: int
    blocks_after: int
    largest_logit: float
    largest_change: float  # of any logit
    same_answers: int


@dataclass(frozen=True)
class IdentityResult:
    name: str
    origin: Origin
    blocks: list[BlockStatistics]
    responses: list[Responses]
    deepening: Deepening


def study_identity(
    subject: Subject, plain: Subject | None, settings: IdentitySettings, progress: Progress
) -> IdentityResult:
    count = settings.images or subject.affordable(MULTIPLY_ADDS, 8, 500)
    batch = subject.sample(count, progress, labelled=False)
    batch.check_room(subject.network, share=BLOCKS_IN_MEMORY / len(subject.network.blocks()))
    images, _ = batch.tensors(device_of(subject.network))
    with progress.task("Measuring blocks"):
        blocks = block_statistics(subject.network, images)
        responses = [_responses(subject, batch)]
        if plain:
            responses.append(_responses(plain, plain.sample(count, progress, labelled=False)))
        return IdentityResult(subject.name, batch.origin, blocks, responses, _deepening(subject, images))


def _responses(subject: Subject, batch: Sample) -> Responses:
    layers = layer_statistics(subject.network, batch.tensors(device_of(subject.network))[0])
    return Responses(subject.name, subject.plain, [layer.deviation for layer in layers if layer.kernel == 3])


@torch.no_grad()
def _deepening(subject: Subject, images: torch.Tensor) -> Deepening:
    """Put a zeroed block after every block."""
    network = subject.network
    deeper = insert_blocks(network, range(len(network.blocks())))
    before, after = network(images), deeper(images)
    return Deepening(
        blocks_before=len(network.blocks()),
        blocks_after=len(deeper.blocks()),
        largest_logit=float(before.abs().max()),
        largest_change=float((after - before).abs().max()),
        same_answers=int((after.argmax(1) == before.argmax(1)).sum()),
    )
