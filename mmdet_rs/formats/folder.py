"""The files of a data set, and which image a label means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import TypeVar

from ..common.errors import UserError
from ..raster.find import IMAGE_SUFFIXES, suffix_of, walk
from .layouts import IMAGE_FOLDER, LABEL_FOLDER, choose_folders, image_stem, split_of
from .records import Problem

T = TypeVar("T")
_UPLOADED = re.compile(r"^(?!\d{8})[0-9a-f]{8}(-|__)")  # what Label Studio puts before a name; not a date


def name_key(name: str) -> str:
    """What is left of an image's name without its folders, suffix and letter case."""
    stem = image_stem(name.replace("\\", "/").rpartition("/")[2])
    return (stem if stem.isascii() else unicodedata.normalize("NFC", stem)).casefold()


def look_up(by_key: Mapping[str, list[T]], name: str) -> list[T]:
    """What a table holds for an image's name, which may lack its suffix: ``a.png`` may stand for ``a.png.jpg``."""
    found = by_key.get(name_key(name)) or by_key.get(name_key(name + ".png"))
    return found or by_key.get(_UPLOADED.sub("", name_key(name)), [])


class Folder:
    """One listing of everything under a data path, and of the images beside it if it holds only labels.

    Attributes:
        root: The folder that was given, or that holds the file that was given.
        base: The folder that holds both labels and images; splits are read from names below it.
        files: Every file under ``root`` that is not an image.
        beside: Those, and the lists of classes and splits that lie with borrowed images.
        borrowed: Whether the images lie outside ``root``.
    """

    def __init__(self, path: Path, variants: Sequence[str] = ()) -> None:
        self.root = self.base = os.path.normpath(path if path.is_dir() else path.parent)
        self.choices: list[Problem] = []
        self.files: list[str] = []
        self.images: list[str] = []
        self._variants = variants
        self._splits: dict[str, str | None] = {}
        for file in walk(self.root, self._choose):
            (self.images if suffix_of(file) in IMAGE_SUFFIXES else self.files).append(file)
        self.beside = list(self.files)
        self.borrowed = not self.images
        if self.borrowed:
            self._look_beside(path.is_file())
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for image in self.images:
            self._by_key[name_key(image)].append(image)
        self._below: dict[str, dict[str, list[str]]] = {}

    def _choose(self, parent: str, names: list[str]) -> list[str]:
        # A training run or a Python environment inside the data folder is not data.
        if parent != self.root and ("pyvenv.cfg" in names or {"config.py", "last.pth"} <= set(names)):
            return []
        names, choices = choose_folders(names, self._variants)
        for chosen, others in choices:
            message = f"read {chosen}, not {' or '.join(others)}; --format chooses another"
            self.choices.append(Problem("several label sets", parent, None, message))
        return names

    def _look_beside(self, is_file: bool) -> None:
        """Climb out of ``labels/train`` or the like, to the image folders beside it."""
        folder = self.root
        for level in range(3):
            name, parent = os.path.basename(os.path.abspath(folder)), os.path.normpath(os.path.join(folder, os.pardir))
            if (LABEL_FOLDER.match(name) or (is_file and level == 0)) and os.access(parent, os.R_OK):
                names = choose_folders(sorted(os.listdir(parent)), self._variants)[0]
                wanted = [n for n in names if IMAGE_FOLDER.match(n) or (LABEL_FOLDER.match(name) and split_of(n))]
                self.images = [f for n in wanted for f in self._walk(parent, n) if suffix_of(f) in IMAGE_SUFFIXES]
                if self.images:
                    self.base = parent
                    self.beside += [f for n in names if os.path.isfile(f := os.path.join(parent, n))]
                    self.beside += [f for n in names if n.lower() == "imagesets" for f in self._walk(parent, n)]
                    return
            folder = parent

    def _walk(self, parent: str, name: str) -> list[str]:
        folder = os.path.join(parent, name)
        return list(walk(folder, self._choose)) if os.path.isdir(folder) else []

    def split_of(self, path: str) -> str | None:
        """The split that the folders of a path name."""
        folder = path.rpartition(os.sep)[0]
        if folder not in self._splits:
            self._splits[folder] = split_of(os.path.relpath(folder or ".", self.base))
        return self._splits[folder]

    def named(self, name: str) -> list[str]:
        """Every image with this name, whatever its folder and suffix."""
        return look_up(self._by_key, name)

    def find(self, name: str, label_file: str, split: str | None) -> str | None:
        """The image that a label file means by ``name``: the nearest one of that name that is not in another split."""
        name = name.replace("\\", "/")
        found = self.named(name)
        if len(found) > 1:
            found = self._narrow(found, name, label_file, split)
        if len(found) > 1:
            raise UserError(f"{label_file}: could belong to {found[0]} or {found[1]}; rename or move one of them")
        if found and self._suits(found[0], label_file, split):
            return found[0]
        if "/" in name and suffix_of(name) in IMAGE_SUFFIXES:  # a path to an image outside the folder
            direct = os.path.normpath(os.path.join(os.path.dirname(label_file), name))
            return direct if not name.startswith("//") and os.path.isfile(direct) else None
        return None

    def _suits(self, image: str, label_file: str, split: str | None) -> bool:
        """An image in another split's folder is a namesake, unless only the label file's name gives the split."""
        mine, its = self.split_of(label_file), self.split_of(image)
        return mine is None or its in (None, mine, split) or ((its, mine) == ("train", "val") and "trainval" in image)

    def _narrow(self, found: list[str], name: str, label_file: str, split: str | None) -> list[str]:
        key = name_key(name)
        if key not in self._below:  # by every folder above, so that thousands of namesakes cost no more than two
            self._below[key] = defaultdict(list)
            for image in found:
                for above in _folders_above(image):
                    self._below[key][above].append(image)
        found = next((self._below[key][f] for f in _folders_above(label_file) if f in self._below[key]), found)
        folders = set(label_file.split(os.sep)[:-1])
        base = name.rpartition("/")[2]

        def rank(image: str) -> tuple[int, ...]:
            parts = image.split(os.sep)
            return (
                self._suits(image, label_file, split),
                sum(takewhile(bool, map(eq, parts[-2::-1], name.split("/")[-2::-1]))),
                self.split_of(image) == split,
                parts[-1] == base,
                image_stem(parts[-1]) == image_stem(base),
                len(folders.intersection(parts[:-1])),
                os.path.dirname(image) == os.path.dirname(label_file),
                any(IMAGE_FOLDER.match(part) and not part.lower().startswith("negative") for part in parts[-3:-1]),
            )

        ranks = [rank(image) for image in found]
        best = max(ranks)
        return [image for image, score in zip(found, ranks) if score == best]


def _folders_above(path: str) -> list[str]:
    parts = path.split(os.sep)
    return [os.sep.join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]
