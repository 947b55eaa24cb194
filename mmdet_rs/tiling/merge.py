"""One box for each object, from the detections of overlapping windows.

Suppression by IoU cannot do this: it keeps fragments, whose IoU with the whole is low, and removes close neighbours.
Instead, boxes from two windows are compared on the ground that both windows saw, and matched one to one. Boxes from
one window are never merged, since the detector has already told them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from ..common.jit import jit
from ..formats.records import Objects
from ..geometry.boxes import fit_boxes, quad_area, to_corners
from ..geometry.overlap import BoxTree, Pairs, box_iou, join_pairs, overlapping_pairs, tabulate
from ..geometry.windows import Window

# A box may be cut if it comes this close to a seam: pixels, plus a share of its own extent.
_MARGIN, _MARGIN_SHARE = 2.0, 0.1
# The least IoU, on common ground, of two views of an object. Matching is one to one, so it can be low. Two cut views
# may differ more: the horizontal boxes around the halves of a slanting ship lie on opposite sides of its middle.
_AGREEMENT, _CUT_AGREEMENT = 0.3, 0.1
# A cut box leads its group only if it scores this many times as much as every whole one.
_CUT_HANDICAP = 4.0
# A part that scores less than this share of its group's best does not shape the joined box.
_WEAK = 0.05
# A stray fragment belongs to a box that covers this share of it.
_COVERED = 0.6


@dataclass(frozen=True)
class _Views:
    """Every window's detections, in scene pixels. Rectangles are ``x1, y1, x2, y2``."""

    objects: Objects
    oriented: bool
    part: np.ndarray  # The index of each box's window.
    field: np.ndarray  # That window's rectangle, endless where it meets the scene's border.
    extent: np.ndarray  # The rectangle around the box.
    visible: np.ndarray  # The extent, clipped to the field.
    cut: np.ndarray  # Whether the box comes close to a seam.
    area: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[tuple[Window, Objects]], scene_size: tuple[int, int], oriented: bool) -> "_Views":
        objects = Objects.concatenate([found for _, found in parts])
        part = np.repeat(np.arange(len(parts)), [len(found) for _, found in parts])
        fields = np.array([window.bounds for window, _ in parts], np.float64).reshape(-1, 4)
        objects = objects.with_corners(objects.corners + fields[part, None, :2])
        fields[:, :2][fields[:, :2] <= 0] = -np.inf
        fields[:, 2:][fields[:, 2:] >= scene_size] = np.inf
        field, extent = fields[part], fit_boxes(objects.corners, oriented=False)
        margin = _MARGIN + _MARGIN_SHARE * (extent[:, 2:] - extent[:, :2])
        cut = ~_holds(field, extent + np.hstack([-margin, margin]))
        return cls(objects, oriented, part, field, extent, _clip(extent, field), cut, quad_area(objects.corners))

    def shapes(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.objects.corners[rows] if self.oriented else self.extent[rows]

    def area_seen_by(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The area of each box that another box should match: if that one is cut, only what both windows see."""
        area, partly = self.area[rows], np.flatnonzero(self.cut[others])
        seen = _clip(self.visible[rows[partly]], self.field[others[partly]])
        less = (seen != self.extent[rows[partly]]).any(1)
        partly, seen = partly[less], to_corners(seen[less]) if self.oriented else seen[less]
        area[partly] *= box_iou(self.shapes(rows[partly]), seen, aligned=True, mode="iof")
        return area


def merge_windows(parts: Sequence[tuple[Window, Objects]], scene_size: tuple[int, int], oriented: bool) -> Objects:
    """Merge the detections of a scene's windows.

    Args:
        parts: Each window with its detections, **in that window's pixels**. A window may come more than once, as
            with flipped copies.
        scene_size: ``(width, height)``.
        oriented: Whether boxes have an angle.

    Returns:
        The objects in scene pixels, by falling score. Each has the best score among its views.
    """
    views = _Views.of(parts, scene_size, oriented)
    found = views.objects
    if sum(len(objects) > 0 for _, objects in parts) > 1:
        first, second = _candidates(views)
        found = _resolve(views, _group(first, second, views.part), first, second)
    return found[np.argsort(-found.scores, kind="stable")]


def merge_views(views: Sequence[Objects], oriented: bool) -> Objects:
    """Combine several passes over a whole scene, such as flipped or zoomed ones.

    Boxes are matched one to one across passes and averaged, weighted by score. An object's score is its root mean
    square over the passes, so that what only one pass found is kept, with less confidence.
    """
    if len(views) == 1:
        return views[0]
    whole = _Views.of([(Window(0, 0, 1, 1), found) for found in views], (1, 1), oriented)
    group = _group(*_candidates(whole), whole.part)
    order = np.argsort(-whole.objects.scores, kind="stable")
    found = whole.objects[order]
    _, leaders, group = np.unique(group[order], return_index=True, return_inverse=True)
    # A box has four ways to number its corners; take the one nearest its leader's.
    turns = np.stack([np.roll(found.corners, turn, 1) for turn in range(4)])
    nearest = ((turns - found.corners[leaders[group]]) ** 2).sum((2, 3)).argmin(0)
    weights, corners = found.scores**2 + 1e-12, np.zeros((len(leaders), 4, 2))
    np.add.at(corners, group, turns[nearest, np.arange(len(found))] * weights[:, None, None])
    total = np.bincount(group, weights)
    corners = to_corners(fit_boxes(corners / total[:, None, None], oriented))
    merged = replace(found[leaders], corners=corners, scores=np.sqrt(total / len(views)))
    return merged[np.argsort(-merged.scores, kind="stable")]


def _clip(rectangles: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return np.clip(rectangles, limits[:, [0, 1, 0, 1]], limits[:, [2, 3, 2, 3]])


def _holds(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return np.all((outer[:, :2] <= inner[:, :2]) & (inner[:, 2:] <= outer[:, 2:]), axis=1)


def _candidates(views: _Views) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of boxes that may show one object, the likeliest first."""
    objects = views.objects
    table = tabulate(views.shapes(slice(None)), objects.labels)
    pairs = []
    for i, j, shared in BoxTree(table).overlaps(table):
        across = views.part[i] < views.part[j]
        pairs.append(_agreeing(views, i[across], j[across], shared[across]))
    i, j, likelihood = join_pairs(pairs)
    order = np.lexsort((j, i, -likelihood))
    return i[order], j[order]


def _agreeing(views: _Views, i: np.ndarray, j: np.ndarray, shared: np.ndarray) -> Pairs:
    """The pairs that agree on common ground, with how likely each is to be one object."""
    area_i, area_j = views.area_seen_by(i, j), views.area_seen_by(j, i)
    shared = np.minimum(shared, np.minimum(area_i, area_j))
    agreement = shared / np.maximum(area_i + area_j - shared, 1e-12)
    enough = agreement >= np.where(views.cut[i] & views.cut[j], _CUT_AGREEMENT, _AGREEMENT)
    i, j, shared, agreement = (column[enough] for column in (i, j, shared, agreement))
    # Scores count, or a faint near-copy would take a confident box's partner. The last factor only breaks ties.
    return i, j, agreement**4 * np.minimum(views.objects.scores[i], views.objects.scores[j]) * shared**0.01


@jit(nogil=True)
def _group(first: np.ndarray, second: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Join the pairs in turn, unless a group would hold two boxes of one window. Returns each box's group."""
    group, ring = np.arange(len(part)), np.arange(len(part))  # Following ``ring`` visits the members of a group.
    for pair in range(len(first)):
        i, j = first[pair], second[pair]
        a, b, clash = i, j, group[i] == group[j]
        while not clash:
            clash = part[a] == part[b]
            b = ring[b]
            if b == j:
                a = ring[a]
                if a == i:
                    break
        if not clash:
            while group[b] != group[i]:
                group[b] = group[i]
                b = ring[b]
            ring[i], ring[j] = ring[j], ring[i]
    return group


def _resolve(views: _Views, group: np.ndarray, first: np.ndarray, second: np.ndarray) -> Objects:
    """One box for each group: its best whole view, or else its parts joined."""
    scores, count = views.objects.scores, len(group)
    order = np.argsort(-np.where(views.cut, scores / _CUT_HANDICAP, scores), kind="stable")
    rank = np.empty(count, np.int64)
    rank[order] = np.arange(count)
    _, leading, group = np.unique(group[order], return_index=True, return_inverse=True)
    leaders, group = order[leading], group[rank]
    best = np.full(len(leaders), -np.inf)
    np.maximum.at(best, group, scores)
    merged = replace(views.objects[leaders], scores=best)

    # A part adds nothing if another's window saw all of it; of two that saw each other, the better one stays.
    needed = views.cut[leaders][group] & (scores >= _WEAK * best[group])
    inside = (group[first] == group[second]) & needed[first] & needed[second]
    i, j = first[inside], second[inside]
    i_seen, j_seen = _holds(views.field[j], views.visible[i]), _holds(views.field[i], views.visible[j])
    i_yields = i_seen & ~(j_seen & (rank[i] < rank[j]))
    needed[i[i_yields]] = needed[j[j_seen & ~i_yields]] = False
    pieces = np.flatnonzero(needed)
    merged.corners[group[pieces]] = views.objects.corners[pieces]
    pieces = pieces[np.bincount(group[pieces])[group[pieces]] > 1]
    if len(pieces):
        pieces = pieces[np.argsort(group[pieces], kind="stable")]
        joined, index = np.unique(group[pieces], return_inverse=True)
        merged.corners[joined] = _join(views, pieces, index)
    return merged[~_strays(views, merged, leaders, group)]


def _join(views: _Views, pieces: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Corners of the smallest box around each run of pieces with the same ``index``, which counts up from 0."""
    visible, starts = views.visible[pieces], np.flatnonzero(np.diff(index, prepend=-1))
    around = np.hstack([np.minimum.reduceat(visible[:, :2], starts), np.maximum.reduceat(visible[:, 2:], starts)])
    corners = to_corners(around)
    if views.oriented:
        fields = _clip(views.extent[pieces] + (-1, -1, 1, 1), views.field[pieces])
        seen = shapely.intersection(shapely.polygons(views.objects.corners[pieces]), shapely.box(*fields.T))
        boxes = shapely.oriented_envelope(shapely.geometrycollections(seen, indices=index))
        solid = shapely.get_num_coordinates(boxes) == 5
        rings = shapely.get_coordinates(boxes[solid]).reshape(-1, 5, 2)[:, :4]
        corners[solid] = to_corners(fit_boxes(rings, oriented=True))  # GEOS's rings may run either way round.
    return corners


def _strays(views: _Views, merged: Objects, leaders: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Which groups are unmatched fragments of another object, as when a cut lorry is taken for a car."""
    cut, area = views.cut[leaders], quad_area(merged.corners)
    extent = fit_boxes(merged.corners, oriented=False)
    shapes = merged.corners if views.oriented else extent
    i, owner, shared = overlapping_pairs(shapes[cut], shapes)
    i = np.flatnonzero(cut)[i]
    likely = (shared >= _COVERED * area[i]) & (~cut[owner] | (area[owner] > area[i]))
    likely &= merged.scores[owner] * _CUT_HANDICAP >= merged.scores[i]
    # The seam runs through the owner, unless the two are much the same box.
    likely &= ~_holds(views.field[leaders[i]], extent[owner]) | (shared >= _COVERED * area[owner])
    i, owner = i[likely], owner[likely]

    # One of the owner's windows must have had the whole fragment in view, and found nothing like it.
    sizes = np.bincount(group)
    pair = np.repeat(np.arange(len(i)), sizes[owner])
    nth = np.arange(len(pair)) - np.searchsorted(pair, pair)
    i, witness = i[pair], np.argsort(group, kind="stable")[(np.cumsum(sizes) - sizes)[owner[pair]] + nth]
    in_view = _holds(views.field[witness], _clip(extent[i], views.field[leaders[i]]))
    windows = views.part.max() + 1
    matched = np.isin(i * windows + views.part[witness], group * windows + views.part)
    return np.bincount(i[in_view & ~matched], minlength=len(merged)) > 0
