"""What a format's reader is given, and what it hands back."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .classes import ClassTable
from .folder import Folder
from .layouts import split_of
from .records import Objects, Problem
from .text import read_text, split_rows, to_name

CLASS_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt", "predefined_classes.txt")


@dataclass
class Entry:
    """What one label file says about one image, before it is matched and cleaned.

    Attributes:
        image: The image's name as the file gives it, with or without folders and suffix.
        objects: Labelled with the provisional numbers of the :class:`ClassTable`.
        places: Where each object stands in the file, or a function that works it out; counted in ``unit``.
        alias: Another name to try, if no image has the first.
        size: The image's size as the file states it.
        path: The image, if the reader has found it.
        measured: Whether ``size`` was read from the image itself.
        files: The file of each object, if they come from several.
        labelled: False for an image that is only listed or found, as opposed to one labelled as empty.
    """

    file: str
    image: str
    objects: Objects
    places: Sequence[int] | np.ndarray | Callable[[], Sequence[int]] = ()
    unit: str = "line"
    alias: str | None = None
    size: tuple[int, int] | None = None
    id: int | str | None = None
    split: str | None = None
    path: str | None = None
    measured: bool = False
    files: list[str] | None = None
    labelled: bool = True

    def problem(self, kind: str, row: int, message: str) -> Problem:
        """A problem with one of the objects."""
        if callable(self.places):
            self.places = self.places()
        file, place = self.files[row] if self.files else self.file, int(self.places[row])
        if self.unit == "line":
            return Problem(kind, file, place, message)
        return Problem(kind, file, None, f"{self.unit} {place}: {message}")


@dataclass
class Context:
    """One reading of a data set: its files, the user's choices, and what has been met so far.

    Attributes:
        background: Tells the images that the format counts as empty if they have no label file.
        named_file: The file that was given, if it was not a folder.
        areas: The vector layers that hold the area of interest.
    """

    folder: Folder
    variants: Sequence[str] = ()
    oriented: bool | None = None
    class_column: str | None = None
    classes: ClassTable = field(default_factory=ClassTable)
    problems: list[Problem] = field(default_factory=list)
    background: Callable[[str], bool] = lambda image: False
    named_file: str | None = None
    areas: list[Any] = field(default_factory=list)

    def report(self, kind: str, file: str, message: str, line: int | None = None, count: int = 1) -> None:
        self.problems.append(Problem(kind, file, line, message, count))

    def rows(self, file: str, text: str, least: int) -> tuple[list[list[str]], np.ndarray]:
        return split_rows(
            file, text, least, lambda line: self.report("title line", file, "not a label; passed over", line)
        )

    def objects(self, file: str, corners: Any, names: Sequence[str], **columns: Any) -> Objects:
        return Objects.of(corners, self.classes.number(names, file), **columns)

    def class_lists(self) -> dict[str, list[str]]:
        """The classes in each folder's ``classes.txt`` or the like, by folder."""
        files = [f for f in self.folder.beside if f.rpartition(os.sep)[2].lower() in CLASS_LISTS]
        files = [file for file in files if not self.folder.named(stem_of(file))]
        files.sort(key=lambda file: -CLASS_LISTS.index(os.path.basename(file).lower()))
        lists = {os.path.dirname(f): [to_name(n) for n in read_text(f).split("\n") if n.strip()] for f in files}
        return dict(sorted(lists.items()))


def stem_of(file: str) -> str:
    return file.rpartition(os.sep)[2].rpartition(".")[0]


def split_in_name(file: str) -> str | None:
    """The split in the name of a file that labels many images, such as ``instances_val.json``."""
    return split_of(stem_of(file))


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    """An image size from a label file; None if it is missing or unusable, as it often is."""
    try:
        size = int(float(width)), int(float(height))
    except (TypeError, ValueError, OverflowError):
        return None
    return size if min(size) > 0 and max(size) < 2**31 else None
