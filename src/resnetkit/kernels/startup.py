"""Gets a process ready to run the kernels."""

from resnetkit.kernels import batch_norm, convolution, folding, passes, pooling
from resnetkit.kernels.cache import Entry
from resnetkit.support.progress import Progress

KERNELS = (
    convolution.convolution_kernel,
    folding.folding_kernel,
    passes.reading_kernel,
    passes.writing_kernel,
    pooling.pooling_kernel,
    batch_norm.fitting_kernel,
    batch_norm.differentiating_kernel,
    batch_norm.adding_kernel,
)


def prepare(progress: Progress) -> None:
    """Load the kernels, or compile them if this machine has not yet."""
    if all(kernel.compiled is not None for kernel in KERNELS):
        return
    first_time = not all(Entry(kernel.function).read() for kernel in KERNELS)
    if first_time:
        progress.log("Compiling the CPU kernels. This happens once, and they are cached for later runs.")
    with (progress if first_time else Progress()).task("Compiling", len(KERNELS), "kernels") as advance:
        for kernel in KERNELS:
            kernel.compile()
            advance(1)
