"""Reads the tensors of a checkpoint from elsewhere, and gives them our names. No code in the file runs."""

import argparse
import re
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from resnetkit.inference.legacy import read_legacy
from resnetkit.support.errors import UserError

# Where training scripts put the weights. If a file has several, the first of these wins.
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net", "state_dict_ema", "model_ema")
_MAX_NESTING = 8
_TENSOR_LAYER = re.compile(r"(?<= )[\w.]+(?=\.(?:weight|bias|running_mean|running_var)\b)")
# What DataParallel and torch.compile add to names.
_WRAPPER_PARTS = ("module", "_orig_mod")
_RENAMES = (
    # Transformers
    (r"^resnet\.embedder\.embedder\.convolution\.", "conv1."),
    (r"^resnet\.embedder\.embedder\.normalization\.", "bn1."),
    (r"^resnet\.encoder\.stages\.(\d+)\.layers\.", lambda found: f"layer{int(found[1]) + 1}."),
    (r"\.layer\.(\d)\.convolution\.", lambda found: f".conv{int(found[1]) + 1}."),
    (r"\.layer\.(\d)\.normalization\.", lambda found: f".bn{int(found[1]) + 1}."),
    (r"\.shortcut\.convolution\.", ".downsample.0."),
    (r"\.shortcut\.normalization\.", ".downsample.1."),
    # CIFAR code bases, and heads that were replaced by dropout and a linear layer
    (r"\.shortcut\.", ".downsample."),
    (r"^(linear|classifier|head|fc)(\.\d+)?\.(?=weight$|bias$)", "fc."),
)


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]  # under our names
    spellings: list[str]  # their names in the file, in the same order
    choices: list[str]  # that had to be made

    def respelled(self, message: str) -> str:
        """`message` with tensors named as the file has them. A missing one follows its layer."""
        pairs = zip(self.tensors, self.spellings, strict=True)
        layers = {
            ours.rpartition(".")[0]: theirs.rpartition(".")[0] for ours, theirs in reversed(list(pairs))
        }
        return _TENSOR_LAYER.sub(lambda found: layers.get(found[0], found[0]), message)


def read_checkpoint(path: Path) -> Checkpoint:
    """The weights in a PyTorch or safetensors file."""
    content, choices = _read(path), list[str]()
    for _ in range(_MAX_NESTING):
        if _is_state_dict(content):
            return Checkpoint(renamed(content), list(content), choices)
        if not isinstance(content, Mapping):
            break
        nested = [key for key in _WRAPPERS if isinstance(content.get(key), Mapping)]
        nested += [key for key, value in content.items() if key not in nested and _is_state_dict(value)]
        if len(nested) > 1:
            choices.append(f"the weights under {nested[0]!r}, not those under {nested[1]!r}")
        content = content[nested[0]] if nested else None
    raise UserError(f"{path} holds no state dict: no table of named tensors was found in it.")


def renamed(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Torchvision's names, which are ours. A tensor whose new name would be taken is left over."""
    bare = [".".join(part for part in name.split(".") if part not in _WRAPPER_PARTS) for name in tensors]
    stems = [found[1] for name in bare if (found := re.fullmatch(r"(.+\.)layer1\.0\.conv1\.weight", name))]
    prefix = stems[0] if stems else ""  # the attribute of a wrapping module, such as "model." or "backbone."
    result: dict[str, Tensor] = {}
    for old, name in zip(tensors, bare, strict=True):
        name = name.removeprefix(prefix)
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)  # type: ignore[call-overload]
        result[f"another {old}" if name in result else name] = tensors[old].detach()
    return result


def _is_state_dict(value: Any) -> bool:
    if not isinstance(value, Mapping) or not value:
        return False
    return all(isinstance(name, str) and isinstance(item, Tensor) for name, item in value.items())


def _read(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    with path.open("rb") as file:
        try:
            return _read_by_format(path, file)
        except Exception as error:  # damaged bytes make an unpickler raise nearly anything
            if found := re.search(r"GLOBAL ([\w.]+)", str(error)):
                raise UserError(
                    f"{path} holds a Python object ({found[1]}), and loading that could run code.\n"
                    "Save the weights alone: torch.save(model.state_dict(), path)"
                ) from error
            raise UserError(
                f"{path} is damaged, cut off, or not a PyTorch or safetensors checkpoint."
            ) from error


def _read_by_format(path: Path, file: IO[bytes]) -> Any:
    start = file.read(9)
    file.seek(0)
    if start[8:] == b"{":
        return {name: t.clone() for name, t in safetensors.torch.load_file(path).items()}
    if not start.startswith(b"PK\x03\x04"):
        return read_legacy(file)
    with torch.serialization.safe_globals(_harmless()), warnings.catch_warnings(action="ignore"):
        return torch.load(file, map_location="cpu", weights_only=True)


def _harmless() -> list[Any]:
    """Plain data that training scripts save beside the weights: their arguments, and scores from NumPy."""
    scalar = np.float64(0).__reduce__()[0]
    numbers = [type(np.dtype(kind)) for kind in (np.float32, np.float64, np.int32, np.int64)]
    return [argparse.Namespace, np.dtype, *numbers, scalar, (scalar, "numpy.core.multiarray.scalar")]
