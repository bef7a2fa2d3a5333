"""Labels from the names of folders, with or without folders for the splits above or below them."""

import re
from collections import defaultdict
from collections.abc import Iterator

from resnetkit.data.sources.folders.tree import Folder
from resnetkit.data.sources.listing import SPLIT_WORDS, TRAIN, split_of, words
from resnetkit.data.sources.reading import Reading, several_readings
from resnetkit.support.errors import UserError
from resnetkit.support.text import counted, some

# Words that say that a folder holds pictures, and nothing of what is in them.
CONTAINERS = {"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "files"}
CONTAINERS |= {"data", "set", "part", "batch", "jpg", "jpeg", "png"}
DATE = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,2}")
DEEPEST_OFFER = 4  # of --class-depth in a message
NEARLY_ALL = 0.9

Branch = tuple[tuple[str, ...], int | None, Folder]  # the names that lead to a folder, its split, and itself


def plain_split(name: str) -> int | None:
    """The split of `Valid` or `train_images`, but not of `toy train`."""
    return split_of(name) if set(words(name)) <= CONTAINERS | SPLIT_WORDS.keys() else None


def find_splits(root: Folder) -> dict[Folder, int | None]:
    """The folders that hold the data, each with its split. Data without splits has one, with None."""
    while len(root.folders) == 1 and root.folders[0].folders and not _splits(root):  # as unzipping leaves
        root = root.folders[0]
    if splits := _splits(root):
        return {_unwrapped(folder): split_id for folder, split_id in splits.items()}
    # A folder whose splits have classes of their own is a whole data set, and no class.
    sets = [
        folder for folder in root.walk() if len({_split_with_classes(f) for f in folder.folders} - {None}) > 1
    ]
    if len(sets) > 1:
        ways = (f"{folder.path} as the data: {counted(folder.count, 'picture')}" for folder in sets)
        raise several_readings(f"{root.path} holds several data sets.", ways)
    return find_splits(sets[0]) if sets and 2 * sets[0].count > root.count else {root: None}


def _split_with_classes(folder: Folder) -> int | None:
    return plain_split(folder.name) if len(folder.folders) > 1 else None


def _splits(root: Folder) -> dict[Folder, int]:
    """The folders that are splits. A class may be called `train` too, so one name alone does not decide."""
    named = {folder: split_id for folder in root.folders if (split_id := split_of(folder.name)) is not None}
    plain = {folder: split_id for folder, split_id in named.items() if plain_split(folder.name) is not None}
    others = [folder for folder in root.folders if folder not in named]
    if len(set(named.values())) > 1:
        rests = {frozenset(words(folder.name)).difference(SPLIT_WORDS) for folder in named}
        nested = not others and any(folder.folders for folder in named)
        if len(rests) == 1 or nested or _share_a_class(list(named)):
            return named
    if len(set(plain.values())) > 1:
        return plain
    if len(plain) != 1 or not (folder := next(iter(plain))).folders:
        return {}
    if len(root.folders) == 1:
        return {} if any(plain_split(f.name) not in (None, TRAIN) for f in folder.folders) else plain
    if len(others) == 1 and _share_a_class([folder, *others]) and len(folder.folders) > 1:
        return plain
    if len(others) == 1 and not others[0].folders and not folder.pictures:
        raise UserError(
            f"Cannot tell whether {folder.path} is a split or a class beside {some([others[0].name])}. "
            "If it is a split, give that folder. If it is a class, put its pictures directly in it."
        )
    return {}


def _share_a_class(splits: list[Folder]) -> bool:
    names = [inner.name for split in splits for inner in _unwrapped(split).folders]
    return len(set(names)) < len(names)


def _unwrapped(split: Folder) -> Folder:
    """`train/train/cat`, as some archives unpack, and `train/images/cat`."""
    while len(split.folders) == 1 and (inner := split.folders[0]).folders:
        if inner.name != split.name and not _is_container(inner.name):
            break
        split = inner
    return split


def _is_container(name: str) -> bool:
    return bool(words(name)) and set(words(name)) <= CONTAINERS


def _has_classes(split: Folder, splits: dict[Folder, int | None]) -> bool:
    """Not if its folders only divide a heap, as `images` or `scans_part_1` and `scans_part_2` do."""
    names = [folder.name for folder in split.folders]
    stems = {tuple(words(name)) for name in names}
    if all(map(_is_container, names)) or (len(stems) == 1 < len(names) and CONTAINERS & set(*stems)):
        return False
    if len(names) > 1 or splits[split] is None:
        return True
    known = {inner.name for other, split_id in splits.items() if split_id == TRAIN for inner in other.folders}
    return names[0] in known if len(known) > 1 else split_of(names[0]) is None or names[0] == "train"


class ClassFolders:
    """The folders below the splits, any level of which may be the classes."""

    def __init__(self, splits: dict[Folder, int | None], depth: int | None) -> None:
        self.splits = splits
        labelled = [split for split in splits if _has_classes(split, splits)] or list(splits) * bool(depth)
        self.branches = [branch for split in labelled for branch in _branches(split, splits[split])]
        self._lift_splits()

    def _lift_splits(self) -> None:
        """`cat/train` and `cat/test`: the splits lie below the classes."""
        split_ids = [plain_split(names[-1]) if len(names) > 1 else None for names, _, _ in self.branches]
        if None in self.splits.values() and None not in split_ids and len(set(split_ids)) > 1:
            self.branches = [
                (b[0][:-1], split_id, b[2]) for b, split_id in zip(self.branches, split_ids, strict=True)
            ]

    @property
    def levels(self) -> range:
        return range(1, max((len(names) for names, _, _ in self.branches), default=0) + 1)

    def classes(self, depth: int) -> dict[tuple[str, ...], str]:
        """Each path's class. A name that only some parents share, as `apple/healthy`, keeps its parent."""
        paths = dict.fromkeys(names[:depth] for names, _, _ in self.branches)
        parents = defaultdict(set)
        for names, split_id, _ in self.branches:
            parents[names[:depth][-1], split_id].add(names[:depth])
        shared = {name for (name, _), found in parents.items() if len(found) > 1}
        merge = len({path[-1] for path in paths}) > 1 and self._repeats(depth)
        return {path: "/".join(path) if path[-1] in shared and not merge else path[-1] for path in paths}

    def _repeats(self, depth: int) -> bool:
        """Whether the folders above this level have mostly the same folders in them."""
        paths = {names[:depth] for names, _, _ in self.branches}
        parents, children = {path[:-1] for path in paths}, {path[-1] for path in paths}
        whole = all(len(path) == depth for path in paths)
        return whole and len(parents) > 1 and len(paths) > 0.75 * len(parents) * len(children)

    def reading(self, depth: int) -> Reading:
        if depth not in self.levels:
            raise UserError(f"--class-depth is {depth}, but the folders go only {len(self.levels)} deep.")
        classes = self.classes(depth)
        reading = Reading("the folders" + f" at depth {depth}" * (len(self.levels) > 1), [], [], [])
        for names, split_id, folder in self.branches:
            reading.files += folder.pictures
            reading.labels += [classes[names[:depth]]] * len(folder.pictures)
            reading.split_ids += [split_id] * len(folder.pictures)
        return reading

    def ways(self) -> list[str]:
        """An option for each level that gives other classes."""
        levels: dict[tuple[str, ...], int] = {}
        for depth in self.levels[:DEEPEST_OFFER]:
            if depth == 1 or not all(_is_container(names[:depth][-1]) for names, _, _ in self.branches):
                levels.setdefault(tuple(dict.fromkeys(self.classes(depth).values())), depth)
        return [
            f"--class-depth {depth}: {counted(len(names), 'class', 'classes')} ({some(list(names), 3)})"
            for names, depth in levels.items()
        ]

    def likeliest(self) -> Reading:
        """The first level, unless the second has as good a claim."""
        reading, ways = self.reading(1), self.ways()
        if len(ways) > 1 and self._second_level_has_a_claim():
            [root, *others] = self.splits
            parts = [] if others else sorted(root.folders, key=lambda folder: -folder.count)[:2]
            ways += [f"{folder.path} as the data" for folder in parts if len(folder.folders) > 1]
            place = root.path.parent if others else root.path
            raise several_readings(f"More than one level of folders in {place} could be the classes.", ways)
        if len(ways) > 1:
            reading.notes.append(
                f"The class folders have folders in them. For those, use {'; '.join(ways[1:])}."
            )
        return reading

    def _second_level_has_a_claim(self) -> bool:
        """Sessions and sources differ from class to class and from split to split. Classes recur."""
        split_ids, sizes, inner = defaultdict(set), defaultdict[str, int](int), defaultdict(set)
        for names, split_id, folder in self.branches:
            sizes[names[0]] += len(folder.pictures)
            inner[names[0]].add(names[1:2])
            split_ids[names[:2]].add(split_id)
        if all(len(path) < 2 or DATE.fullmatch(path[1]) or _is_container(path[1]) for path in split_ids):
            return False
        largest = max(sizes, key=sizes.__getitem__)
        if sizes[largest] >= NEARLY_ALL * sum(sizes.values()) and len(inner[largest]) > 1:
            return () not in inner[largest]  # the data, beside a folder of figures
        recurring = sum(len(path) == 2 and len(found) > 1 for path, found in split_ids.items())
        return (self._repeats(2) and len(split_ids) > len(sizes)) or (
            2 * recurring > len(split_ids) > len(sizes)
        )


def _branches(split: Folder, split_id: int | None) -> Iterator[Branch]:
    start = len(split.path.parts)
    names = {top.name for top in split.folders}
    for top in split.folders:
        # A folder with the names of those beside it is a second copy of the set, as some downloads have.
        if (
            top.pictures
            or len(top.folders) < 2
            or {inner.name for inner in top.folders} != names - {top.name}
        ):
            yield from (
                (folder.path.parts[start:], split_id, folder) for folder in top.walk() if folder.pictures
            )
