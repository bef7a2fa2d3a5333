"""Tries a network on blank pictures before training, so that a misfit is found at once."""

import torch
from torch import Tensor, nn

from resnetkit.support.errors import UserError, first_line
from resnetkit.training.devices import autocast
from resnetkit.training.memory import check_room, kept_for_backward
from resnetkit.training.optimisation import Optimisation
from resnetkit.training.runtime import Runtime
from resnetkit.training.step import shrink


def dry_run(
    module: nn.Module, example: Tensor, outputs: int, settings: Optimisation, runtime: Runtime
) -> None:
    """Refuse a module that cannot take `example`, give so many outputs, or fit a batch in memory."""
    setting, tried = "size=N", example
    try:
        with autocast(runtime.device, runtime.precision):
            output, for_one = kept_for_backward(module, example)
            _, for_two = kept_for_backward(module, torch.cat([example, example]))
            for scale in sorted(set(settings.image_scales) - {1}):
                setting, tried = "image_scales=1", shrink(example, scale)
                kept_for_backward(module, tried)
    except torch.OutOfMemoryError, torch.AcceleratorError:  # These are no fault of the pictures' size.
        raise
    except (RuntimeError, ValueError, AssertionError) as error:
        sizes, cause = " x ".join(map(str, tried.shape[1:])), first_line(error)
        raise UserError(
            f"The model cannot take pictures of {sizes} (see --set {setting}): {cause}"
        ) from error
    if not isinstance(output, Tensor) or output.shape != (1, outputs):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        raise UserError(f"The model must give {outputs} logits a picture, one for each class, not {got}.")
    if not output.requires_grad:
        raise UserError("The model has no parameter to train: all are frozen.")
    if runtime.device.type != "cuda":  # A GPU raises an error in time.
        check_room(for_two - for_one, settings.batch_size, runtime.processes.size)


@torch.no_grad()
def make_channels_last(module: nn.Module, example: Tensor) -> bool:
    """Lay the module out the faster way, unless it then fails, as one that flattens with `view` does."""
    try:
        module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        module.eval()(example.to(memory_format=torch.channels_last))
    except RuntimeError:
        module.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        return False
    return True
