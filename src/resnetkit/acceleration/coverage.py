"""What ran on the kernels, and what stayed with PyTorch."""

from collections import Counter
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Coverage:
    """Operations, counted by name."""

    fused: Counter[str] = field(default_factory=Counter)  # on the kernels
    left: Counter[str] = field(default_factory=Counter)  # with PyTorch
    unfused: int = 0  # of the kernels' convolutions, those that ran outside any captured graph
    notes: list[str] = field(default_factory=list)  # why a part was not captured

    @classmethod
    def total(cls, parts: Iterable[Coverage]) -> Coverage:
        whole = cls()
        for part in parts:
            whole.fused.update(part.fused)
            whole.left.update(part.left)
            whole.unfused += part.unfused
            whole.notes += [note for note in part.notes if note not in whole.notes]
        return whole

    def __str__(self) -> str:
        lines = [f"On the kernels: {_listed(self.fused)}.", f"Left to PyTorch: {_listed(self.left)}."]
        if self.unfused:
            lines.append(f"Convolutions outside a captured graph, and so not fused: {self.unfused}.")
        return "\n".join([*lines, *self.notes])


def _listed(counts: Counter[str]) -> str:
    return (
        "; ".join(name if count == 1 else f"{name} ({count})" for name, count in counts.items()) or "nothing"
    )


# The parts of the call that is under way. Models that are alike share graphs, so a graph cannot know its own.
running: ContextVar[list[Coverage] | None] = ContextVar("running", default=None)


def report(part: Coverage) -> None:
    if (parts := running.get()) is not None:
        parts.append(part)
