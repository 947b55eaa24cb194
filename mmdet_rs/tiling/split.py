"""Dividing a data set into training, validation and test parts that share no pixel."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ..common.errors import UserError
from ..formats.records import SPLITS, Collection, Scene
from ..formats.regions import restrict

# What tools add to the name of a source image: DOTA-style tile offsets, Roboflow's copies and VEDAI's two sensors.
_TILE = re.compile(r"__[\d.]+__(\d+)___(\d+)")
_DERIVED = re.compile(rf"{_TILE.pattern}.*|\.rf\.[0-9a-f]+$|_(co|ir)$")
FEW_OBJECTS = 10  # a class with fewer cannot be learnt


def select_split(
    collection: Collection, split: str | None, seed: int = 0, ratios: Sequence[float] = (0.8, 0.2, 0.0)
) -> Collection:
    """The ``train``, ``val`` or ``test`` part of a collection, or all of it for None.

    Published splits are honoured; where none is for validation, that part is drawn from the training scenes, so that
    the test set stays unseen. Otherwise scenes are divided in ``ratios`` by source image, and a lone source by area.
    Scenes that came without labels are only ever in a published test split.
    """
    if split is None:
        return collection
    if split not in SPLITS:
        raise UserError(f"{split!r} is not a split; choose from {', '.join(SPLITS)}")
    published = {scene.split for scene in collection.scenes if scene.labelled or scene.split == "test"} - {None}
    if split != "train" and split in published:
        scenes = [s for s in collection.scenes if s.split == split and (s.labelled or split == "test")]
    else:
        pool = [scene for scene in collection.scenes if scene.labelled and scene.split == "train"]
        pool = pool or [scene for scene in collection.scenes if scene.labelled and scene.split is None]
        # A published train and val pair is left whole.
        shares = [1, 0, 0] if "val" in published else [*ratios[:2], 0 if "test" in published else ratios[2]]
        scenes = divide(pool, shares, seed)[SPLITS.index(split)]
    if not scenes:
        raise UserError(f"{collection.source}: has no labelled images for the {split} split; give them separately")
    return replace(collection, scenes=scenes)


def divide(scenes: list[Scene], ratios: Sequence[float], seed: int) -> list[list[Scene]]:
    """One list of scenes for each ratio, of which the first is for training.

    Those cut from one source image stay together. A source is cut by area instead where there are too few to go
    round, or where it would keep a class from training.
    """
    sources = [_DERIVED.sub("", os.path.splitext(scene.name)[0]) for scene in scenes]
    members: dict[str, list[Scene]] = defaultdict(list)
    for source, scene in zip(sources, scenes):
        members[source].append(scene)
    # Sources with and without objects are dealt apart, so that every part gets objects even where few images have any.
    full = [source for source, group in members.items() if any(len(scene.objects) for scene in group)]
    place = deal(list(members.keys() - full), ratios, seed)
    place |= deal(full, ratios, seed) if len(full) >= np.count_nonzero(ratios) else {}
    counts = {source: _count(members[source]) for source in full}
    taught = _count([scene for source in full if place.get(source) == 0 for scene in members[source]])
    held_out = sorted(source for source in full if place.get(source))
    for label, least in sorted(_needs(scenes, ratios).items()):
        for source in sorted(held_out, key=lambda source: -counts[source][label]) if taught[label] < least else ():
            if taught[label] < least and counts[source][label] and source in place:
                del place[source]
                taught += _count(_by_area(members[source], ratios)[0])
    parts = [[s for s, source in zip(scenes, sources) if place.get(source) == i] for i in range(len(ratios))]
    for source in (source for source in full if source not in place):
        for part, pieces in zip(parts, _by_area(members[source], ratios)):
            part += pieces
    return parts


def _count(scenes: list[Scene]) -> Counter[int]:
    """The targets of each class."""
    return Counter(label for scene in scenes for label in scene.objects.labels[~scene.objects.difficult].tolist())


def _needs(scenes: list[Scene], ratios: Sequence[float]) -> dict[int, float]:
    """The fewest targets of each class that training should get: half of its share."""
    return {label: n * ratios[0] / sum(ratios) / 2 for label, n in _count(scenes).items() if n >= FEW_OBJECTS}


def deal(names: Sequence[str], ratios: Sequence[float], seed: int) -> dict[str, int]:
    """Give each name the index of a part, at random but the same on every machine. No wanted part is left empty."""
    order = sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode(errors="replace")).digest())
    shares = np.array(ratios) / sum(ratios)
    counts = np.diff(np.round(np.cumsum(shares) * len(order)), prepend=0).astype(int)
    for part in np.flatnonzero((shares > 0) & (counts == 0)):
        if counts.max() > 1:
            counts[counts.argmax()] -= 1
            counts[part] += 1
    return dict(zip(order, np.repeat(np.arange(len(shares)), counts).tolist()))


def _by_area(scenes: list[Scene], ratios: Sequence[float]) -> list[list[Scene]]:
    """Cut one source into strips that share its objects in ``ratios``, across the axis along which they spread most.

    If that keeps a class from training, the strips run from the other end, or along the other axis.
    """
    needs, tried = _needs(scenes, ratios), []
    for narrow, step in product((False, True), (1, -1)):
        parts = _strips(scenes, ratios[::step], narrow)[::step]
        taught = _count(parts[0])
        tried.append((sum(taught[label] < least for label, least in needs.items()), parts))
        if not tried[-1][0]:
            break
    return min(tried, key=lambda pair: pair[0])[1]


def _strips(scenes: list[Scene], ratios: Sequence[float], narrow: bool) -> list[list[Scene]]:
    """Tile names serve only to keep overlapping tiles apart: a name that misleads moves the cut, but no box."""
    import shapely

    found = [_TILE.search(scene.name) for scene in scenes]
    origins = np.array([(int(m[1]), int(m[2])) if m else (0, 0) for m in found])
    centres = np.concatenate([scene.objects.corners.mean(1) + origin for scene, origin in zip(scenes, origins)])
    axis = int(np.ptp(centres, axis=0).argmax()) ^ narrow
    along = np.sort(centres[:, axis])
    parts = np.sort(list(deal([str(i) for i in range(len(along))], ratios, 0).values()))
    between = np.concatenate([[-np.inf], np.round((along[1:] + along[:-1]) / 2), [np.inf]])
    cuts = between[np.searchsorted(parts, np.arange(len(ratios) + 1))]
    result: list[list[Scene]] = [[] for _ in ratios]
    for scene, origin in zip(scenes, origins):
        size = scene.size or np.ceil(scene.objects.corners.max((0, 1), initial=1))
        edges = np.clip(cuts - origin[axis], 0, size[axis])
        for part, low, high in zip(result, edges, edges[1:]):
            strip = shapely.box(low, 0, high, size[1]) if axis == 0 else shapely.box(0, low, size[0], high)
            if high > low and (scene.region is None or strip.intersection(scene.region).area > 0):
                part.append(restrict(scene, strip))
    return result
