"""The record types that every reader returns and every writer takes, for labels and detections alike."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..geometry.boxes import is_horizontal

if TYPE_CHECKING:
    from shapely import Geometry

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Objects:
    """The objects of one image, as parallel arrays.

    Attributes:
        corners: ``(n, 4, 2)`` float64, in pixels of the original image.
        labels: ``(n,)`` int64 indices into the collection's classes.
        scores: ``(n,)`` float64; NaN for labels.
        difficult: ``(n,)`` bool.
        crowd: ``(n,)`` bool; a region that holds many objects.
        areas: ``(n,)`` float64, as the label file states them; NaN where it does not.
    """

    corners: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    areas: np.ndarray

    @classmethod
    def of(
        cls,
        corners: object = (),
        labels: object = 0,
        scores: object = np.nan,
        difficult: object = False,
        crowd: object = False,
        areas: object = np.nan,
    ) -> Objects:
        """Build from anything array-like; a single value stands for every object."""
        points = np.asarray(corners, np.float64).reshape(-1, 4, 2)
        count = len(points)
        return cls(
            points,
            _column(labels, count, np.int64),
            _column(scores, count, np.float64),
            _column(difficult, count, bool),
            _column(crowd, count, bool),
            _column(areas, count, np.float64),
        )

    @classmethod
    def concatenate(cls, parts: list[Objects]) -> Objects:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts)))) if parts else cls.of()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> Objects:
        return Objects(*[column[rows] for column in vars(self).values()])

    def with_corners(self, corners: np.ndarray) -> Objects:
        return replace(self, corners=corners)


def _column(values: object, count: int, dtype: type) -> np.ndarray:
    column: np.ndarray = np.empty(count, dtype)
    column[:] = values
    return column


@dataclass(frozen=True)
class Scene:
    """One image, of any size, with its objects.

    Attributes:
        name: Unique within its collection: the image's file name, with as many parent folders as it takes.
        path: The image; None where there are only labels.
        size: ``(width, height)``, where known.
        region: The part that counts as labelled, in pixels; None for all of it.
        split: ``train``, ``val`` or ``test``, where the data set publishes one.
        labelled: False for an image that came with no labels, as opposed to one labelled as empty.
        id: The image's id, where its format has one.
    """

    name: str
    objects: Objects
    path: Path | None = None
    size: tuple[int, int] | None = None
    region: Geometry | None = None
    split: str | None = None
    labelled: bool = True
    id: int | str | None = None


@dataclass(frozen=True)
class Problem:
    """Something that a reader mended or left out. ``kind`` groups problems; ``count`` is how many this stands for."""

    kind: str
    file: str
    line: int | None
    message: str
    count: int = 1

    @classmethod
    def unreadable(cls, image: object, error: Exception) -> Problem:
        return cls("unreadable image", str(image), None, str(error).removeprefix(f"{image}: "))

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


def summarise_problems(problems: list[Problem]) -> list[str]:
    """One line for each kind of problem: how many there are, and the first."""
    first: dict[str, Problem] = {}
    counts: Counter[str] = Counter()
    for problem in problems:
        first.setdefault(problem.kind, problem)
        counts[problem.kind] += problem.count
    return [f"{kind} ({counts[kind]:,}): {problem}" for kind, problem in first.items()]


@dataclass(frozen=True)
class Collection:
    """A data set's labels, or a detector's output.

    Attributes:
        source: Where it was read from, for messages.
        class_ids: The number of each class that has one in its format, such as COCO's category id.
        class_files: The first file that holds an object of each class, for messages.
    """

    classes: tuple[str, ...]
    scenes: list[Scene]
    source: str = ""
    format: str = ""
    problems: list[Problem] = field(default_factory=list)
    class_ids: dict[str, int] = field(default_factory=dict)
    class_files: dict[str, str] = field(default_factory=dict)

    @property
    def oriented(self) -> bool:
        """Whether any box lies at an angle."""
        return any(not is_horizontal(scene.objects.corners).all() for scene in self.scenes)

    def describe(self) -> str:
        """How many objects and images there are, in words."""
        objects, images = sum(len(scene.objects) for scene in self.scenes), len(self.scenes)
        return f"{objects:,} object{'s' * (objects != 1)} in {images:,} image{'s' * (images != 1)}"
