"""Files that hold one object a row, for many images."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .classes import ClassTable
from .entries import Entry
from .records import Objects
from .text import check_count


@dataclass
class Rows:
    """Gathers a file's objects in batches, and hands them back by image, each image's in the file's order."""

    file: str
    classes: ClassTable
    images: dict[str, int] = field(default_factory=dict)
    _batches: list[tuple[np.ndarray, np.ndarray, Objects]] = field(default_factory=list)

    def number(self, images: Sequence[str]) -> list[int]:
        """Record some images, with or without objects."""
        known = self.images
        return [known[image] if image in known else known.setdefault(image, len(known)) for image in images]

    def add(self, images: Sequence[str], names: Sequence[str], corners: object, places: object, **more: object) -> None:
        objects = Objects.of(corners, self.classes.number(names, self.file), **more)
        self._batches.append((np.array(self.number(images), np.int64), np.array(places, np.int64), objects))
        check_count(self.file, sum(len(batch[0]) for batch in self._batches))

    def entries(self, unit: str = "line") -> Iterator[Entry]:
        self.add([], [], (), ())
        owners, places = (np.concatenate([batch[i] for batch in self._batches]) for i in (0, 1))
        objects = Objects.concatenate([batch[2] for batch in self._batches])
        self._batches.clear()
        order = owners.argsort(kind="stable")
        ends = np.cumsum(np.bincount(owners, minlength=len(self.images))).tolist()
        blank = Entry(self.file, "", objects, unit=unit)
        for image, start, end in zip(self.images, [0, *ends], ends):
            yield replace(blank, image=image, objects=objects[order[start:end]], places=places[order[start:end]])
