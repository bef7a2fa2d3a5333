"""One folder for each class, with or without folders for the splits above them."""

from pathlib import Path

from resnetkit.data.images import FileImages
from resnetkit.data.sources.listing import SPLIT_WORDS, Listing, make_listing, side_of
from resnetkit.data.walking import contents, is_picture
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some


class Folder:
    """A folder's own pictures, and those of its folders that hold any."""

    def __init__(self, path: Path, above: tuple[Path, ...] = ()) -> None:
        self.path = path
        real = path.resolve()
        folders, files = ([], []) if any(parent.is_relative_to(real) for parent in above) else contents(path)
        self.pictures = [file for file in files if is_picture(file)]
        inner = (Folder(Path(folder), (*above, real)) for folder in folders)
        self.folders: list[Folder] = [folder for folder in inner if folder.pictures or folder.folders]

    def all_pictures(self) -> list[str]:
        return self.pictures + [path for folder in self.folders for path in folder.all_pictures()]


def from_folders(path: Path) -> Listing | None:
    """None if the folder has no class folders."""
    root = Folder(path)
    passed_over: list[Folder] = []
    while len(root.folders) == 1 and root.folders[0].folders and not _splits(root):  # as unzipping leaves
        passed_over.append(root)
        root = root.folders[0]
    splits = _splits(root)
    parents = {_unwrapped(folder): side for folder, side in splits.items()} or {root: 0}
    rows = [
        (file, folder.path.name, side)
        for parent, side in parents.items()
        for folder in parent.folders
        for file in folder.all_pictures()
    ]
    only_splits = all(folder.path.name.lower() in SPLIT_WORDS for folder in root.folders)
    if not rows or (only_splits and not splits):
        return None
    notes = [
        f"Left out {counted(len(folder.pictures), 'picture')} in {folder.path}, outside any class folder."
        for folder in dict.fromkeys([*passed_over, root, *parents])
        if folder.pictures
    ]
    if splits and (others := [str(folder.path) for folder in root.folders if folder not in splits]):
        notes.append(f"Left out {some(others)}: not a split with class folders.")
    files, labels, sides = zip(*rows, strict=True)
    return make_listing(str(path), FileImages(files), labels, sides if splits else None, notes=notes)


def _splits(root: Folder) -> dict[Folder, int]:
    """The folders that are splits. A class may be called `train` too, so names alone do not decide."""
    named = {folder: side for folder in root.folders if (side := side_of(folder.path.name)) is not None}
    splits = {folder: side for folder, side in named.items() if folder.folders}
    others = [folder for folder in root.folders if folder not in named]
    plainly_named = all(folder.path.name.lower() in SPLIT_WORDS for folder in splits)
    if len(set(named.values())) > 1 and (plainly_named or _share_a_class(splits) or not others):
        return splits
    if not splits or not plainly_named:
        return {}
    if not others:
        [folder, *_] = splits
        return {} if _splits(folder) else splits
    if len(others) == 1 and not others[0].folders and not any(folder.pictures for folder in splits):
        [folder, *_] = splits
        raise UserError(
            f"Cannot tell whether {folder.path} is a split or a class beside {others[0].path.name}. "
            "If it is a split, give that folder. If it is a class, put its pictures directly in it."
        )
    return {}


def _share_a_class(splits: dict[Folder, int]) -> bool:
    names = [inner.path.name for split in splits for inner in _unwrapped(split).folders]
    return len(set(names)) < len(names)


def _unwrapped(split: Folder) -> Folder:
    """`train/train/cat`, as some archives unpack."""
    inner = split.folders[0]
    doubled = len(split.folders) == 1 and inner.path.name == split.path.name and inner.folders
    return inner if doubled else split
