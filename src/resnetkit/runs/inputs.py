"""What a run can be given as Python objects, which config.toml cannot hold."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resnetkit.recipes.model_choice import OWN_MODULE
from resnetkit.runs.overrides import Overrides
from resnetkit.support.errors import UserError


@dataclass(frozen=True)
class Inputs:
    data: Any
    model: Any
    loss: Any
    callbacks: Sequence[Any]

    def __post_init__(self) -> None:
        if self.module is not None and (
            not hasattr(self.model, "state_dict") or isinstance(self.model, type)
        ):
            raise UserError(f"model must be a name, a path or a torch.nn.Module, not {self.model!r:.80}.")
        if self.loss is not None and (not callable(self.loss) or isinstance(self.loss, type)):
            raise UserError(
                f"loss must be a function or module of (outputs, targets), not {self.loss!r:.80}."
            )
        if any(one.requires_grad for one in getattr(self.loss, "parameters", tuple)()):
            raise UserError("The parameters of a loss would not be trained. Put them into your model.")
        if not isinstance(self.callbacks, Sequence) or not all(map(_is_callback, self.callbacks)):
            raise UserError("callbacks must be a list of instances of subclasses of resnetkit.Callback.")

    @property
    def module(self) -> Any:
        return None if _is_text(self.model) else self.model

    @property
    def data_object(self) -> Any:
        return None if _is_text(self.data) else self.data

    @property
    def needs_python(self) -> bool:
        """Whether the command cannot resume the run."""
        return any(one is not None for one in (self.data_object, self.module, self.loss))

    def names(self) -> dict[str, str]:
        """What config.toml can say of them."""
        names = {
            key: os.fspath(one) for key, one in (("data", self.data), ("model", self.model)) if _is_text(one)
        }
        if self.data_object is not None:
            names["data"] = ""
        if self.module is not None:
            names["model"] = OWN_MODULE + type(self.module).__name__
        if self.loss is not None:
            names["loss"] = getattr(self.loss, "__name__", type(self.loss).__name__)
        return names

    def completing(self, overrides: Overrides, if_no_data: str) -> Overrides:
        """`overrides` with absolute paths, if they and these objects are all that the run needs."""
        if self.data_object is not None:
            overrides = overrides.without("data")
        elif not overrides.text("data"):
            raise UserError(if_no_data)
        if self.loss is None and (name := overrides.values.get("loss")):
            raise UserError(
                f"This run has your own loss, {name}, whose code is not stored.\n"
                "In Python, give resnetkit.resume or resnetkit.train the argument loss=your_loss."
            )
        return overrides.located()


def _is_callback(value: Any) -> bool:
    """Without importing the class, which would load PyTorch."""
    return hasattr(value, "on_record") and not isinstance(value, type)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)
