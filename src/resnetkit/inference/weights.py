"""Puts tensors into a network: all of them, or none."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from resnetkit.models import Architecture, Block, Network, outline
from resnetkit.support.errors import UserError

NAMED = 4  # tensors of each kind of misfit that an error names; it counts the rest
LUMA = (0.299, 0.587, 0.114)  # the shares of red, green and blue in grey, as in Pillow


def network_with(architecture: Architecture, tensors: Mapping[str, Tensor], source: str) -> Network:
    """The network in evaluation mode, made of `tensors`. No time is spent on weights that they replace."""
    network = outline(architecture)
    fitted = fit(network, tensors, f"{source} does not fit {architecture.name}")
    network.load_state_dict(fitted, assign=True)
    return network.eval()


def fit(network: nn.Module, tensors: Mapping[str, Tensor], complaint: str) -> dict[str, Tensor]:
    """`tensors` as a whole state dict for `network`, or an error that names those that do not fit."""
    wanted = network.state_dict()
    flags = {f"{name}.deleted" for name, module in network.named_modules() if isinstance(module, Block)}
    wanted = {name: tensor for name, tensor in wanted.items() if name not in flags}
    wanted |= {name: torch.tensor(1) for name in tensors if name in flags}
    # Older PyTorch did not save this count, and no answer depends on it.
    counters = {name: torch.tensor(0) for name in wanted if name.endswith("num_batches_tracked")}
    given = {**counters, **tensors}
    misfits = {
        "missing": [name for name in wanted if name not in given],
        "left over": [name for name in given if name not in wanted],
        "wrong shape": [
            f"{name} is {list(given[name].shape)} and should be {list(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in given and given[name].shape != tensor.shape
        ],
    }
    if problems := [f"{kind}: {_some(names)}" for kind, names in misfits.items() if names]:
        raise UserError(f"{complaint}. Tensors {'; '.join(problems)}.")
    return {name: given[name].to(tensor.dtype) for name, tensor in wanted.items()}


def for_colour(filters: Tensor) -> Tensor:
    """A first layer's filters for grey pictures, as filters that see the grey of colour pictures."""
    return filters * filters.new_tensor(LUMA).view(1, 3, 1, 1)


def require_finite(tensors: Mapping[str, Tensor], source: str) -> None:
    if broken := [name for name, tensor in tensors.items() if not _is_finite(tensor)]:
        raise UserError(f"{source} holds NaN or infinite values, in {_some(broken)}.")


def _is_finite(tensor: Tensor) -> bool:
    """A finite sum settles it in one quick pass. Another may only have overflowed."""
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def _some(names: list[str]) -> str:
    rest = len(names) - NAMED
    return ", ".join(names[:NAMED]) + (f" and {rest} more" if rest > 0 else "")
