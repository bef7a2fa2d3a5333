"""All that lies in a folder, listed once for every way of reading it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from resnetkit.data.sources.folders.masks import find_masks
from resnetkit.data.sources.walking import is_picture, walk


@dataclass(eq=False, repr=False)
class Folder:
    """A folder's own pictures, and those of its folders that hold any."""

    path: Path
    pictures: list[str]
    folders: list[Folder] = field(default_factory=list)
    count: int = 0  # of the pictures in and below it

    @property
    def name(self) -> str:
        return self.path.name

    def walk(self) -> Iterator[Folder]:
        pending = [self]
        while pending:
            yield (folder := pending.pop())
            pending += reversed(folder.folders)

    def all_pictures(self) -> list[str]:
        return [path for folder in self.walk() for path in folder.pictures]


class Tree:
    """`root` holds the pictures, `masks` those that only annotate another, and `others` all other files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.others: dict[Path, list[str]] = {}
        pictures: dict[Path, list[str]] = {}
        for place, files in walk(path):
            pictures[place] = []
            for file in files:
                (pictures[place] if is_picture(file) else self.others.setdefault(place, [])).append(file)
        self.masks = find_masks(path, pictures)
        self.folders = {
            place: Folder(place, [file for file in files if file not in self.masks])
            for place, files in pictures.items()
        }
        self.root = self.folders[path]
        for folder in reversed(self.folders.values()):
            folder.count += len(folder.pictures)
            folder.folders.reverse()
            if folder.count and folder is not self.root:
                parent = self.folders[folder.path.parent]
                parent.folders.append(folder)
                parent.count += folder.count

    def files(self, *suffixes: str) -> list[Path]:
        """The files with these endings that are no pictures."""
        return [
            Path(file) for files in self.others.values() for file in files if file.lower().endswith(suffixes)
        ]
