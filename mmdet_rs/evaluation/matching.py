"""Pairing detections with labelled objects: one routine for both box kinds and every protocol."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import shapely

from ..common.errors import UserError
from ..formats.records import Collection, Objects, Scene
from ..geometry.boxes import fit_boxes, quad_area, to_corners
from ..geometry.overlap import BoxTree, Pairs, join_pairs, tabulate
from ..geometry.overlap_kernels import AREA
from . import kernels
from .kernels import FALSE, HIT, IGNORED
from .protocols import Band, Protocol

_CHUNK = 1 << 16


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


class Matcher:
    """Labels and detections, with every overlap that could make a match.

    Attributes:
        classes: The labels' classes, then those that only the detections name.
        scenes: The labelled scenes.
        objects: What is labelled in them.
        found: The detections, by class and then by falling score.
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
        order = np.argsort(-found.scores, kind="stable")
        order = order[_group_order(found.labels[order])]
        if protocol.cap:
            order = order[rank_in_group(self._groups(found)[order]) < protocol.cap]
        self.found, self.capped = found[order], len(found) - len(order)

        rows, columns, overlaps = self.overlaps(min(protocol.thresholds), same_class=True)
        # Of equal overlaps, VOC's rule takes the first object and COCO's the last.
        preferred = np.lexsort((columns if protocol.voc else -columns, -overlaps, rows))
        self._contenders, edges = np.unique(rows, return_counts=True)
        self._edges = np.concatenate([[0], edges.cumsum()]), columns[preferred], overlaps[preferred]

    def overlaps(self, least: float, same_class: bool) -> Pairs:
        """``(detection, object, IoU)`` wherever IoU is at least ``least``. A crowd's is the share of the detection."""

        def table(boxes: Boxes, rows: slice) -> np.ndarray:
            pad = np.array([0, 0, 1, 1]) if self.protocol.voc and not self.oriented else 0
            return tabulate(boxes.shapes[rows] + pad, (self._groups(boxes, rows) if same_class else boxes.scenes[rows]))

        objects = table(self.objects, slice(None))
        tree, batches = BoxTree(objects), []
        for start in range(0, len(self.found), _CHUNK):
            found = table(self.found, slice(start, start + _CHUNK))
            for i, j, shared in tree.overlaps(found):
                own = found[i, AREA]
                overlaps = shared / np.where(self.objects.crowd[j], own, own + objects[j, AREA] - shared)
                close = overlaps >= least
                batches.append((i[close] + start, j[close], overlaps[close]))
        return join_pairs(batches)

    def match(self, threshold: float, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``(detection, object)`` pairs at one IoU threshold, given which objects count."""
        voc, objects = self.protocol.voc, self.objects
        reusable = ~objects.counted if voc else objects.crowd
        matches, taken = np.empty(len(self._contenders), np.int64), np.zeros(len(objects), bool)
        least = np.nextafter(threshold, 1) if voc else threshold
        kernels.match(*self._edges, float(least), voc, counted, reusable, taken, matches)
        matched = np.flatnonzero(matches >= 0)
        return self._contenders[matched], matches[matched]

    def outcomes(self, band: Band | None = None) -> np.ndarray:
        """``(thresholds, detections)``: whether each is a ``HIT``, ``FALSE`` or ``IGNORED`` for one size band."""
        counted = self.objects.counted_in(band)
        outcomes = np.empty((len(self.protocol.thresholds), len(self.found)), np.int8)
        outcomes[:] = np.where(self.found.counted_in(band), np.int8(FALSE), np.int8(IGNORED))
        for row, threshold in zip(outcomes, self.protocol.thresholds):
            detections, objects = self.match(threshold, counted)
            row[detections] = np.where(counted[objects], HIT, IGNORED)
        return outcomes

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
        shapes = corners if self.oriented else fit_boxes(corners, oriented=False)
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
    order = _group_order(groups)
    sizes = np.bincount(groups)
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return ranks


def _group_order(groups: np.ndarray) -> np.ndarray:
    """A stable argsort of small whole numbers. In 16 bits or fewer, NumPy sorts them in linear time."""
    return np.argsort(groups.astype(np.min_scalar_type(groups.max(initial=0))), kind="stable")


def _by_scene(detections: Collection, labels: Collection, scenes: list[Scene]) -> list[Objects]:
    found = {scene.name: scene.objects for scene in detections.scenes}
    if unknown := found.keys() - {scene.name for scene in labels.scenes}:
        raise UserError(f"{detections.source}: image {min(unknown)!r} is not in {labels.source}; check the data set")
    nothing = Objects.of()
    return [found.get(scene.name, nothing) for scene in scenes]
