"""How little a block changes its input (He et al. 2015, figure 7), and that a zeroed one changes nothing."""

from dataclasses import dataclass, replace

import torch

from resnetkit.inference.prediction.scoring import device_of
from resnetkit.studies.sample import Sample, SampleInfo
from resnetkit.studies.settings import IdentitySettings
from resnetkit.studies.statistics import BlockStatistics, block_statistics, layer_statistics
from resnetkit.studies.surgery import insert_blocks
from resnetkit.studies.trained import TrainedModel
from resnetkit.studies.zoo import seeded_network
from resnetkit.support.progress import Progress
from resnetkit.training.norms import refit_norms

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
    origin: SampleInfo
    blocks: list[BlockStatistics]
    untrained: list[BlockStatistics]  # of the same design with random weights; empty if that is unknown
    responses: list[Responses]
    deepening: Deepening


def study_identity(
    model: TrainedModel, settings: IdentitySettings, progress: Progress, plain: TrainedModel | None = None
) -> IdentityResult:
    count = settings.images or model.affordable(MULTIPLY_ADDS, 8, 500)
    batch = model.sample(count, progress, labelled=False)
    batch.check_room(model.network, share=BLOCKS_IN_MEMORY / len(model.network.blocks()))
    images, _ = batch.tensors(device_of(model.network))
    with progress.task("Measuring blocks"):
        blocks, untrained = block_statistics(model.network, images), _untrained(model, images)
        responses = [_responses(model, batch)]
        if plain:
            responses.append(_responses(plain, plain.sample(count, progress, labelled=False)))
        deepening = _deepening(model, images)
        return IdentityResult(model.name, batch.origin, blocks, untrained, responses, deepening)


def _untrained(model: TrainedModel, images: torch.Tensor) -> list[BlockStatistics]:
    """The control: an input is the sum of all earlier branches, so even a random branch is the smaller."""
    design = model.classifier.architecture
    if design is None or not design.batch_norm or len(images) < 2:
        return []
    network = seeded_network(replace(design, zero_init_residual=False), 0).to(images.device)
    refit_norms(network, [images])
    return block_statistics(network, images)


def _responses(model: TrainedModel, batch: Sample) -> Responses:
    layers = layer_statistics(model.network, batch.tensors(device_of(model.network))[0])
    return Responses(model.name, model.plain, [layer.deviation for layer in layers if layer.kernel == 3])


@torch.no_grad()
def _deepening(model: TrainedModel, images: torch.Tensor) -> Deepening:
    """Put a zeroed block after every block."""
    network = model.network
    with torch.random.fork_rng(devices=[]):
        deeper = insert_blocks(network, range(len(network.blocks())))
    before, after = network(images), deeper(images)
    return Deepening(
        blocks_before=len(network.blocks()),
        blocks_after=len(deeper.blocks()),
        largest_logit=float(before.abs().max()),
        largest_change=float((after - before).abs().max()),
        same_answers=int((after.argmax(1) == before.argmax(1)).sum()),
    )
