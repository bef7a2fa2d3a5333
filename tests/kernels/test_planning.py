import pytest
import torch

from resnetkit.kernels.planning import Shape, plan
from resnetkit.kernels.schemes import Extent

# ResNet-18's and ResNet-50's kinds of layer at 224 pixels: inputs, outputs, side, kernel, stride
LAYERS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (64, 256, 56, 1, 1),
    (128, 128, 28, 3, 1),
    (128, 256, 28, 3, 2),
    (256, 256, 14, 3, 1),
    (1024, 256, 14, 1, 1),
    (512, 512, 7, 3, 1),
    (512, 2048, 7, 1, 1),
]


@pytest.mark.parametrize("threads", [16, 64])
@pytest.mark.parametrize("batch", [1, 32])
def test_many_threads_get_a_share_of_every_layer(threads, batch):
    for inputs, outputs, side, kernel, stride in LAYERS:
        extent = Extent(side, kernel, stride, kernel // 2)
        strides = torch.empty(outputs, inputs, kernel, kernel, device="meta").stride()
        for backward in False, True:
            layout = plan(Shape(batch, inputs, outputs, extent, extent), strides, backward, threads).layout
            # Four tiles of 512 channels make only 16 panels of AVX-512, each of which is one share.
            least = 16 if batch == 1 else threads
            assert 0.85 * least <= layout.groups * layout.splits <= threads, (inputs, outputs, backward)
            assert layout.groups <= layout.tiles
