"""Files that hold one object a row, for many images."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from .classes import ClassTable
from .entries import Entry
from .records import Objects
from .text import check_count


@dataclass
class Rows:
    """Gathers a file's objects in batches, and hands them back together or by image, in the file's order.

    Attributes:
        unit: What an object's place is counted in.
        line_of: The line of a place that is counted in something else, if that can be worked out.
    """

    file: str
    classes: ClassTable
    unit: str = "line"
    line_of: Callable[[int], int] | None = None
    images: dict[str, int] = field(default_factory=dict)
    _batches: list[tuple[np.ndarray, np.ndarray, Objects]] = field(default_factory=list)

    def number(self, images: Sequence[str]) -> list[int]:
        """Record some images, with or without objects."""
        for image in dict.fromkeys(images):
            self.images.setdefault(image, len(self.images))
        return list(map(self.images.__getitem__, images))

    def add(self, images: Sequence[str], names: Sequence[str], corners: object, places: object, **more: object) -> None:
        objects = Objects.of(corners, self.classes.number(names, self.file), **more)
        self._batches.append((np.array(self.number(images), np.int64), np.array(places, np.int64), objects))
        check_count(self.file, sum(len(batch[0]) for batch in self._batches))

    def where(self, place: int) -> str:
        if self.unit == "line" or self.line_of:
            return f"{self.file}:{self.line_of(place) if self.line_of else place}"
        return f"{self.file}: {self.unit} {place}"

    def take(self) -> tuple[np.ndarray, np.ndarray, Objects]:
        """Hand over every object, with the number of its image and its place."""
        self.add([], [], (), ())
        batches, self._batches = self._batches, []
        owners, places = (np.concatenate([batch[i] for batch in batches]) for i in (0, 1))
        return owners, places, Objects.concatenate([batch[2] for batch in batches])

    def entries(self) -> Iterator[Entry]:
        owners, places, objects = self.take()
        for image, rows in zip(self.images, rows_of_each(owners, len(self.images))):
            yield Entry(self.file, image, objects[rows], places[rows], self.unit)


def rows_of_each(owners: np.ndarray, count: int) -> list[np.ndarray]:
    """For each of ``count`` owners, its rows in order."""
    order, ends = owners.argsort(kind="stable"), np.bincount(owners, minlength=count).cumsum().tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends)]
