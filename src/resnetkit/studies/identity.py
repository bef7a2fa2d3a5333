"""How little a block changes its input (He et al. 2015, figure 7), and that a zeroed one changes nothing."""

from dataclasses import dataclass, replace

import torch

from resnetkit.inference.scoring import device_of
from resnetkit.studies.family import seeded_network
from resnetkit.studies.sample import Origin, Sample, Subject
from resnetkit.studies.settings import IdentitySettings
from resnetkit.studies.statistics import BlockStatistics, block_statistics, layer_statistics
from resnetkit.studies.surgery import insert_blocks
from resnetkit.support.progress import Progress
from resnetkit.training.norms import refit_norms
from resnetkit.training.world import World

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
    untrained: list[BlockStatistics]  # of the same design with random weights; empty if that is unknown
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
        blocks, untrained = block_statistics(subject.network, images), _untrained(subject, images)
        responses = [_responses(subject, batch)]
        if plain:
            responses.append(_responses(plain, plain.sample(count, progress, labelled=False)))
        deepening = _deepening(subject, images)
        return IdentityResult(subject.name, batch.origin, blocks, untrained, responses, deepening)


def _untrained(subject: Subject, images: torch.Tensor) -> list[BlockStatistics]:
    """The control: an input is the sum of all earlier branches, so even a random branch is the smaller."""
    design = subject.classifier.architecture
    if design is None or not design.batch_norm or len(images) < 2:
        return []
    network = seeded_network(replace(design, zero_init_residual=False), 0).to(images.device)
    refit_norms(network, [images], World())
    return block_statistics(network, images)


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
