"""Class names: which spellings are one class, and relabelling by name."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..common.errors import UserError
from .records import Collection

UNNAMED = "object"
MAX_CLASSES = 10_000
_CLASS_COLUMNS = (
    ("classname", "labelname", "categoryname"),
    ("class", "label", "category"),
    ("classid", "labelid", "categoryid", "typeid", "cls", "classes", "labels"),
    ("species", "type", "objecttype", "kind"),
)


def class_key(name: str) -> str:
    """What is left of a name without letter case, spaces, hyphens and underscores. ``1-11`` and ``11-1`` stay apart."""
    name = unicodedata.normalize("NFC", name).casefold()
    return re.sub(r"(\d)?[\s_-]+(?=(\d)?)", lambda m: (m[1] or "") + ("-" if m[1] and m[2] else ""), name) or name


def unknown_class(where: str, name: str, classes: Sequence[str]) -> UserError:
    """The error for a class that is not among ``classes``."""
    close = difflib.get_close_matches(name, classes, 1)
    listed = ", ".join(classes[:20]) + ", …" * (len(classes) > 20)
    return UserError(f"{where}: unknown class {name!r}; " + (f"is it {close[0]!r}?" if close else f"expected {listed}"))


def match_classes(collection: Collection, classes: Sequence[str]) -> Collection:
    """Relabel a collection by name, so that its labels index ``classes``. An object of any other class is an error."""
    index = {class_key(name): i for i, name in enumerate(classes)}
    mapping = np.array([index.get(class_key(name), -1) for name in collection.classes], np.int64)
    scenes = []
    for scene in collection.scenes:
        labels = mapping[scene.objects.labels]
        if len(labels) and labels.min() < 0:
            name = collection.classes[scene.objects.labels[labels.argmin()]]
            raise unknown_class(collection.class_files.get(name, collection.source), name, classes)
        scenes.append(replace(scene, objects=replace(scene.objects, labels=labels)))
    renamed = {old: classes[i] for old, i in zip(collection.classes, mapping) if i >= 0}
    return replace(
        collection,
        classes=tuple(classes),
        scenes=scenes,
        class_ids={renamed[old]: i for old, i in collection.class_ids.items() if old in renamed},
        class_files={renamed[old]: file for old, file in collection.class_files.items() if old in renamed},
    )


class ClassTable:
    """The class names that a reader has met, each spelling under a provisional number."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.declared: list[str] = []
        self.ids: dict[str, int] = {}

    def declare(self, names: Iterable[str], ids: dict[str, int] | None = None) -> None:
        """Record classes that a file lists. They keep that order and spelling, and stay even with no objects."""
        self.declared += names
        self.ids = (ids or {}) | self.ids

    def number(self, names: Sequence[str], file: str) -> list[int]:
        """The provisional number of each name."""
        numbers = self.numbers
        for name in dict.fromkeys(names):
            numbers.setdefault(name, len(numbers))
        if "" in numbers:
            raise UserError(f"{file}: an object's class has no name; give it one")
        if len(numbers) > MAX_CLASSES:
            raise UserError(f"{file}: past the limit of {MAX_CLASSES:,} classes; check which column holds the class")
        return list(map(numbers.__getitem__, names))

    def settle(self, counts: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
        """The final classes, and the label for each provisional number, given how many objects each has.

        Declared classes come first, then the others in alphabetical order, each under its commonest spelling.
        """
        spelling: dict[str, str] = {}
        for name in filter(None, self.declared):
            spelling.setdefault(class_key(name), name)
        listed = len(spelling)
        for name in sorted(self.numbers, key=lambda name: -counts[self.numbers[name]]):
            spelling.setdefault(class_key(name), name)
        keys = list(spelling)
        keys[listed:] = sorted(keys[listed:], key=lambda key: key.zfill(20) if key.isdigit() else key)
        index = {key: i for i, key in enumerate(keys)}
        return tuple(spelling[key] for key in keys), np.array([index[class_key(n)] for n in self.numbers], np.int64)


def find_class_column(where: str, columns: Sequence[str], chosen: str | None, also: Sequence[str] = ()) -> str | None:
    """The column that holds the class: the chosen one, or one that its name makes obvious; else None."""
    if chosen is not None:
        found = [c for c in columns if c == chosen] or [c for c in columns if class_key(c) == class_key(chosen)]
        if not found:
            raise UserError(f"{where}: has no column {chosen!r}; {_its_columns(columns)}")
        return found[0]
    for keys in (*_CLASS_COLUMNS, also):
        found = [column for column in columns if class_key(column) in keys]
        if len(found) > 1:
            raise UserError(f"{where}: the class may be in {' or '.join(found)}; choose with --class-column")
        if found:
            return found[0]
    return None


def no_class_column(name: str, columns: Sequence[str]) -> str:
    """What to tell the user about a table whose objects all got the class ``name``."""
    return f"all are {name!r} unless --class-column names a column; {_its_columns(columns)}"


def _its_columns(columns: Sequence[str]) -> str:
    return f"its columns are {', '.join(columns[:30]) or 'none'}" + ", …" * (len(columns) > 30)
