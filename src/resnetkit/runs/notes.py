"""What a run says on its way, which its report repeats."""

from typing import Any

from resnetkit.support.progress import Progress


class Notes(Progress):
    """Keeps each note once, and passes everything on. It shows no note before the first line is known."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.is_open = False
        self.kept: list[str] = []

    def open(self, first_line: str) -> None:
        self.is_open = True
        for text in (first_line, *self.kept):
            self.progress.note(text)

    def note(self, text: str) -> None:
        if text not in self.kept:
            self.kept.append(text)
            if self.is_open:
                self.progress.note(text)

    def log(self, text: str) -> None:
        self.progress.log(text)

    def task(self, description: str, total: int | None = None, unit: str = "") -> Any:
        return self.progress.task(description, total, unit)
