"""Pairing detections with labelled objects: one routine for both box kinds and every protocol."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import NamedTuple, TypeVar

import numba
import numpy as np
import shapely

from ..common.errors import UserError
from ..formats.records import Collection, Objects, Scene
from ..geometry.boxes import fit_boxes, quad_area, to_corners
from ..geometry.overlap import BoxTree, Pairs, join_pairs, tabulate
from ..geometry.overlap_kernels import AREA
from . import kernels
from .kernels import IGNORED
from .protocols import Band, Protocol

_CHUNK = 1 << 14
_THREADS = min(numba.config.NUMBA_NUM_THREADS, 8)  # type: ignore[attr-defined]
T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Boxes:
    """The objects or the detections of all scenes, as parallel arrays.

    Attributes:
        shapes: As they are compared: ``(n, 4)`` horizontal boxes or ``(n, 4, 2)`` corners.
        scenes: Indices into the scenes scored.
        counted: False for what is never a miss or a false alarm: crowds, difficult objects, and whatever has its
            centre outside its scene's region.
    """

    shapes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    scenes: np.ndarray
    areas: np.ndarray
    crowd: np.ndarray
    counted: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(getattr(self, field.name).take(rows, 0) for field in fields(self)))

    @property
    def corners(self) -> np.ndarray:
        return self.shapes if self.shapes.ndim == 3 else to_corners(self.shapes)

    @property
    def centres(self) -> np.ndarray:
        return self.corners.mean(1)

    def counted_in(self, band: Band | None) -> np.ndarray:
        if band is None:
            return self.counted
        return self.counted & (self.areas >= band.low**2) & (self.areas <= band.high**2)


class Curves(NamedTuple):
    """By class, and NaN for one with no objects: AP, the final recall, and precision at the recalls sampled."""

    ap: np.ndarray
    recall: np.ndarray
    precision: np.ndarray


@dataclass(frozen=True)
class Matches:
    """``outcomes`` is ``(thresholds, detections)``: whether each is a ``HIT``, ``FALSE`` or ``IGNORED``."""

    outcomes: np.ndarray
    _detections: np.ndarray
    _objects: np.ndarray
    _won: np.ndarray

    def pairs(self, threshold: int) -> tuple[np.ndarray, np.ndarray]:
        """The detections matched at the threshold with this index, and their objects."""
        edges = np.flatnonzero(self._won >> threshold & 1)
        return self._detections[edges], self._objects[edges]


class Matcher:
    """Labels and detections, with every overlap that could make a match.

    Attributes:
        classes: The labels' classes, then those that only the detections name.
        scenes: The labelled scenes.
        objects: What is labelled in them.
        found: The detections, by class and then by falling score.
        by_score: The rows of ``found`` by falling score alone.
        capped: How many detections the protocol's cap left out.
    """

    def __init__(self, labels: Collection, detections: Collection, protocol: Protocol, oriented: bool) -> None:
        self.protocol, self.oriented = protocol, oriented
        self.classes = tuple(dict.fromkeys(labels.classes + detections.classes))
        self.scenes = [scene for scene in labels.scenes if scene.labelled]
        if all(scene.id is not None for scene in self.scenes):
            self.scenes.sort(key=lambda scene: scene.id or 0)  # pycocotools ranks equal scores by image id
        self.objects = self._flatten([scene.objects for scene in self.scenes], labels.classes, truth=True)
        found = self._flatten(_by_scene(detections, labels, self.scenes), detections.classes, truth=False)
        order = _falling(found.scores)
        if protocol.cap:
            order = order[rank_in_group(self._groups(found).take(order)) < protocol.cap]
        by_class = _stable_order(found.labels.take(order))
        self.found, self.capped = found[order.take(by_class)], len(found) - len(order)
        self.by_score = np.empty_like(by_class)
        self.by_score[by_class] = np.arange(len(order))

        thresholds = np.nextafter(protocol.thresholds, 1) if protocol.voc else np.array(protocol.thresholds)
        rows, columns, overlaps = self.overlaps(thresholds[0], same_class=True)
        kernels.prefer(rows, columns, overlaps, protocol.voc)
        if protocol.voc:  # A detection sees only the object that it overlaps most.
            rows, columns, overlaps = (x[np.diff(rows, prepend=-1) > 0] for x in (rows, columns, overlaps))
        passed = np.zeros(len(rows), np.int16)
        for bit, threshold in enumerate(thresholds):
            passed |= (overlaps >= threshold) * np.int16(1 << bit)
        self._edges = rows, columns, passed

    def overlaps(self, least: float, same_class: bool) -> Pairs:
        """``(detection, object, IoU)`` wherever IoU is at least ``least``. A crowd's is the share of the detection."""

        def table(boxes: Boxes, rows: slice) -> np.ndarray:
            shapes = boxes.shapes[rows]
            if self.protocol.voc and not self.oriented:
                shapes = shapes + np.array([0, 0, 1, 1])
            return tabulate(shapes, self._groups(boxes, rows) if same_class else boxes.scenes[rows])

        def search(start: int) -> Pairs:
            found, batches = table(self.found, slice(start, start + _CHUNK)), []
            for i, j, shared in tree.overlaps(found, least * (1 - 1e-9)):
                own = found[i, AREA]
                overlaps = shared / np.where(self.objects.crowd.take(j), own, own + areas.take(j) - shared)
                close = np.flatnonzero(overlaps >= least)
                batches.append((i.take(close) + start, j.take(close), overlaps.take(close)))
            return join_pairs(batches)

        objects = table(self.objects, slice(None))
        tree, areas = BoxTree(objects), objects[:, AREA].copy()
        return join_pairs(self.map(search, range(0, len(self.found), _CHUNK)))

    def match(self, band: Band | None = None) -> Matches:
        """Match at every threshold, for the objects of one size band or of all."""
        (rows, columns, passed), objects = self._edges, self.objects
        outcomes = np.empty((len(self.protocol.thresholds), len(self.found)), np.int8)
        outcomes[:] = ~self.found.counted_in(band) * np.int8(IGNORED)
        reusable = ~objects.counted if self.protocol.voc else objects.crowd
        taken, won = np.zeros(len(objects), np.int16), np.empty_like(passed)
        kernels.match(rows, columns, passed, objects.counted_in(band), reusable, taken, won, outcomes)
        return Matches(outcomes, rows, columns, won)

    def map(self, work: Callable[[T], U], items: Iterable[T]) -> list[U]:
        """Do some work on each item; on threads, if there are enough detections to pay for them."""
        if len(self.found) <= _CHUNK:
            return list(map(work, items))
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(work, items))

    def count(self, labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """How often each class occurs."""
        return np.bincount(labels, weights, len(self.classes)).astype(np.int64)

    def positives(self, band: Band | None = None) -> np.ndarray:
        """How many objects of each class count."""
        return self.count(self.objects.labels[self.objects.counted_in(band)])

    def curves(
        self,
        outcomes: np.ndarray,
        positives: np.ndarray,
        labels: np.ndarray | None = None,
        weights: np.ndarray | None = None,
        recalls: tuple[float, ...] | None = None,
    ) -> Curves:
        """Integrate one threshold's outcomes, which are ordered like ``found`` unless sorted ``labels`` are given."""
        points = np.array(recalls or self.protocol.recalls or (), np.float64)
        count = len(self.classes)
        starts = np.searchsorted(self.found.labels if labels is None else labels, np.arange(count + 1))
        weights = np.ones(len(outcomes), np.uint8) if weights is None else weights
        precision, totals = np.full((count, len(points)), np.nan), np.full((2, count), np.nan)
        kernels.integrate(outcomes, weights, starts, positives, points, precision, totals)
        return Curves(precision.mean(1) if len(points) else totals[0], totals[1], precision)

    def _groups(self, boxes: Boxes, rows: slice = slice(None)) -> np.ndarray:
        return boxes.labels[rows] * len(self.scenes) + boxes.scenes[rows]

    def _flatten(self, parts: list[Objects], classes: tuple[str, ...], truth: bool) -> Boxes:
        objects, counts = Objects.concatenate(parts), np.array([len(part) for part in parts], np.int64)
        corners, scenes = objects.corners, np.repeat(np.arange(len(parts)), counts)
        shapes = corners
        if not self.oriented:  # in pieces that fit the cache
            shapes = np.concatenate(
                [fit_boxes(x, oriented=False) for x in np.array_split(corners, len(corners) // 4096 + 1)]
            )
        areas = quad_area(corners) if self.oriented else (shapes[:, 2] - shapes[:, 0]) * (shapes[:, 3] - shapes[:, 1])
        if not truth and not (finite := np.isfinite(areas + objects.scores)).all():
            name = self.scenes[scenes[finite.argmin()]].name
            raise UserError(f"{name}: a detection's score or box is not a finite number; mend or remove it")
        # Rounding undoes the error of (x + w) - x, which would move a box of exactly 32 px out of a band.
        areas, counted = areas.round(8), np.ones(len(objects), bool)
        if truth:
            counted = ~(objects.crowd | objects.difficult & self.protocol.skips_difficult)
            if self.protocol.stated_areas:
                areas = np.where(np.isnan(objects.areas), areas, objects.areas)
        for scene, end, count in zip(self.scenes, counts.cumsum(), counts):
            if scene.region is not None:
                rows = slice(end - count, end)
                counted[rows] &= shapely.intersects_xy(scene.region, *corners[rows].mean(1).T)
        labels = np.array([self.classes.index(name) for name in classes], np.int64)[objects.labels]
        return Boxes(shapes, labels, objects.scores, scenes, areas, objects.crowd, counted)


def rank_in_group(groups: np.ndarray) -> np.ndarray:
    """For each item, how many earlier items share its group."""
    order = _stable_order(groups)
    places, ranks = np.arange(len(groups)), np.empty(len(groups), np.int64)
    ranks[order] = places - np.maximum.accumulate(places * (np.diff(groups.take(order), prepend=0) > 0))
    return ranks


def _stable_order(numbers: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Rows by their whole numbers, and then by themselves. NumPy's plain sort is far faster than its stable one."""
    bits = len(numbers).bit_length()
    keys = numbers << bits | (np.arange(len(numbers)) if rows is None else rows)
    keys.sort()
    return keys & (1 << bits) - 1


def _falling(scores: np.ndarray) -> np.ndarray:
    """Rows by falling score; of equals, the earlier first."""
    order = np.argsort(-scores)
    return _stable_order(np.cumsum(np.diff(scores.take(order), prepend=0) < 0), order)


def _by_scene(detections: Collection, labels: Collection, scenes: list[Scene]) -> list[Objects]:
    found = {scene.name: scene.objects for scene in detections.scenes}
    if unknown := found.keys() - {scene.name for scene in labels.scenes}:
        raise UserError(f"{detections.source}: image {min(unknown)!r} is not in {labels.source}; check the data set")
    nothing = Objects.of()
    return [found.get(scene.name, nothing) for scene in scenes]
