"""A run's data and model, each either as text that a config can hold or as a Python object."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resnetkit.data.sources.archives import archive_around
from resnetkit.data.sources.named import NAMED
from resnetkit.support.errors import UserError
from resnetkit.training.config import OWN_MODULE, Typed


@dataclass(frozen=True)
class Inputs:
    typed: Typed  # those of the two that are text
    data: Any  # None if it is in `typed`
    module: Any  # the same

    @classmethod
    def of(cls, data: Any, model: Any) -> Inputs:
        typed: Typed = {}
        if isinstance(data, str | os.PathLike):
            typed["data"], data = os.fspath(data), None
        if isinstance(model, str | os.PathLike):
            typed["model"], model = os.fspath(model), None
        elif model is not None:
            if not hasattr(model, "state_dict") or isinstance(model, type):
                raise UserError(f"model must be a name, a path or a torch.nn.Module, not {model!r:.80}.")
            typed["model"] = OWN_MODULE + type(model).__name__
        return cls(typed, data, model)

    @property
    def has_objects(self) -> bool:
        """Whether only Python can resume the run."""
        return self.data is not None or self.module is not None

    def locate(self, typed: Typed, if_no_data: str) -> Typed:
        """`typed` with its paths made absolute, so that the run can resume from any folder."""
        typed = {key: value for key, value in typed.items() if key != "data" or self.data is None}
        if self.data is None and "data" not in typed:
            raise UserError(if_no_data)
        for key in ("data", "model"):
            path = Path(str(typed.get(key, ""))).expanduser()
            if typed.get(key) and typed[key] not in NAMED and (path.exists() or archive_around(path)):
                typed[key] = os.path.abspath(path)  # noqa: PTH100 (links keep their names)
        return typed
