"""Close-ups of the errors most worth a look."""

import base64
import io
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..common.errors import UserError
from ..evaluation.diagnosis import Diagnosis, Error
from ..evaluation.matching import Boxes, rank_in_group
from ..formats.records import Scene
from ..geometry.windows import Window
from ..raster import Raster, fit_scaling
from .drawing import read_rgb

_SHOWN = 12
_FROM_ONE_IMAGE = 3
_LEAST_SIDE, _MOST_PIXELS = 48, 288
_MOST_NEIGHBOURS = 150


@dataclass
class Crop:
    """One error in its surroundings. ``outlines`` are ``(style, corners)``, in scene pixels like the window."""

    scene: int
    title: str
    detail: str
    place: str
    window: Window
    outlines: list[tuple[str, np.ndarray]] = field(default_factory=list)
    picture: str | None = None


def galleries(diagnosis: Diagnosis) -> dict[str, list[Crop]]:
    """The worst misses, the most confident false alarms, and the most confident loose boxes."""
    crops = {
        "misses": _misses(diagnosis),
        "alarms": _false_detections(diagnosis, Error.FALSE_ALARM, Error.WRONG_CLASS),
        "loose": _false_detections(diagnosis, Error.LOOSE),
    }
    by_scene = defaultdict(list)
    for gallery in crops.values():
        for crop in gallery:
            by_scene[crop.scene].append(crop)
    for scene, own in by_scene.items():
        _add_pictures(diagnosis.matcher.scenes[scene], own)
    return crops


def _misses(diagnosis: Diagnosis) -> list[Crop]:
    """The objects that the detector gave the least score, the largest first: these are the hardest to excuse."""
    found, objects = diagnosis.matcher.found, diagnosis.matcher.objects
    nearest = np.full(len(objects), -1)
    attempts = diagnosis.attempts(diagnosis.of_kind(Error.WRONG_CLASS, Error.LOOSE), diagnosis.missed)
    nearest[diagnosis.targets[attempts]] = attempts
    scores = np.append(found.scores, -np.inf)  # so that -1, for no detection, scores lowest
    nearest = np.where(scores[diagnosis.finders] >= scores[nearest], diagnosis.finders, nearest)
    rows = np.flatnonzero(diagnosis.missed)
    crops = []
    for row in _spread(rows[np.lexsort((-objects.areas[rows], scores[nearest[rows]]))], objects):
        detection, detail = nearest[row], "Not detected"
        if detection >= 0:
            called = f"Called {diagnosis.matcher.classes[found.labels[detection]]}"
            what = {Error.WRONG_CLASS: called, Error.LOOSE: "Boxed loosely"}.get(diagnosis.errors[detection], "Found")
            detail = f"{what} at score {found.scores[detection]:.2g}"
        crops.append(_crop(diagnosis, objects, row, "label", detail))
    return crops


def _false_detections(diagnosis: Diagnosis, *kinds: Error) -> list[Crop]:
    matcher = diagnosis.matcher
    rows = np.flatnonzero(diagnosis.of_kind(*kinds) & diagnosis.kept)
    crops = []
    for row in _spread(rows[np.argsort(-matcher.found.scores[rows], kind="stable")], matcher.found):
        detail = "no label fits"
        if diagnosis.errors[row] == Error.WRONG_CLASS:
            detail = f"labelled {matcher.classes[matcher.objects.labels[diagnosis.targets[row]]]}"
        elif diagnosis.errors[row] == Error.LOOSE:
            detail = f"IoU {np.floor(diagnosis.overlaps[row] * 100) / 100:.2f}"
        crops.append(_crop(diagnosis, matcher.found, row, "found", f"Score {matcher.found.scores[row]:.2f}, {detail}"))
    return crops


def _spread(rows: np.ndarray, boxes: Boxes) -> list[int]:
    """The first rows, but only a few from any one image while other images have some."""
    turns = rank_in_group(boxes.scenes[rows]) // _FROM_ONE_IMAGE
    return rows[np.sort(np.argsort(turns, kind="stable")[:_SHOWN])].tolist()


def _crop(diagnosis: Diagnosis, boxes: Boxes, row: int, style: str, detail: str) -> Crop:
    matcher, index = diagnosis.matcher, int(boxes.scenes[row])
    scene, corners = matcher.scenes[index], boxes[np.array([row])].corners[0]
    centre, side = corners.mean(0), max(_LEAST_SIDE, round(2.5 * np.ptp(corners, axis=0).max()))
    origin, size = (centre - side / 2).round(), np.array([side, side])
    if scene.size:
        size = np.minimum(size, scene.size)
        origin = (centre - size / 2).round().clip(0, np.subtract(scene.size, size))
    place = f"{scene.name} at {centre[0]:.0f}, {centre[1]:.0f}"
    crop = Crop(index, matcher.classes[boxes.labels[row]], detail, place, Window(*map(int, (*origin, *size))))
    for name, others, shown in ("label", matcher.objects, True), ("found", matcher.found, diagnosis.kept):
        near = others[np.flatnonzero((others.scenes == index) & shown)]
        near = near[np.flatnonzero(((near.corners.max(1) > origin) & (near.corners.min(1) < origin + size)).all(1))]
        near = near[np.argsort(np.abs(near.centres - centre).sum(1))[:_MOST_NEIGHBOURS]]
        styles = [name if counts else f"{name} ignored" for counts in near.counted]
        crop.outlines += zip(styles, near.corners)
    crop.outlines.append((f"{style} focus", corners))
    return crop


def _add_pictures(scene: Scene, crops: list[Crop]) -> None:
    """Scores need neither images nor OpenCV, so a crop whose image cannot be read shows its boxes alone."""
    if scene.path is None:
        return
    with suppress(UserError, OSError, ImportError), Raster(scene.path) as raster:
        scaling = fit_scaling([raster])
        for crop in crops:
            left, top, right, bottom = crop.window.bounds
            if min(left, top, raster.width - right, raster.height - bottom) < 0:
                continue
            sides = np.array(crop.window[2:])
            width, height = np.ceil(sides * min(1, _MOST_PIXELS / sides.max())).astype(int).tolist()
            jpeg = io.BytesIO()
            Image.fromarray(read_rgb(raster, scaling, crop.window, (width, height))).save(jpeg, "JPEG", quality=88)
            crop.picture = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
