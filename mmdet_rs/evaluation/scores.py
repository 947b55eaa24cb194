"""Average precision, and precision, recall and F1 at a score threshold."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ..formats.records import Collection
from .kernels import HIT, IGNORED
from .matching import Curves, Matcher, Matches
from .protocols import COCO_RECALLS, Band, Protocol, find_protocol

FIXED_SCORE = 0.5
CURVE_SCORES = np.arange(101) / 100


def evaluate(
    labels: Collection,
    detections: Collection,
    protocol: str | Protocol = "tiny",
    oriented: bool | None = None,
    all_points: bool = False,
) -> "Scores":
    """Score detections against labels. Scenes and classes are paired by name.

    Args:
        labels: Every labelled scene is scored; one without detections has all its objects missed.
        detections: In pixels of the whole scenes.
        protocol: ``tiny``, ``coco`` or ``dota``.
        oriented: Whether to compare polygons, or else the horizontal boxes around them. By default polygons are
            compared when both sides hold a box at an angle.
        all_points: Integrate the whole precision envelope instead of sampling it.
    """
    notes = []
    if oriented is None:
        sides = {"labels": labels.oriented}
        if any(len(scene.objects) for scene in detections.scenes):
            sides["detections"] = detections.oriented
        oriented = all(sides.values())
        if not oriented and any(sides.values()):
            notes.append(
                f"Only the {max(sides, key=sides.__getitem__)} are oriented, so horizontal boxes are compared."
            )
    matcher = Matcher(labels, detections, find_protocol(protocol, all_points), oriented)
    if unlabelled := len(labels.scenes) - len(matcher.scenes):
        notes.append(f"Images left out because they have no labels: {unlabelled:,}.")
    if matcher.capped:
        notes.append(
            f"The cap of {matcher.protocol.cap} an image and class left out {matcher.capped:,} detections; "
            "the tiny protocol has no cap."
        )
    if not matcher.objects.counted.any():
        notes.append("No labelled object counts, so every score is 0.")
    return Scores(matcher, notes)


@dataclass
class Scores:
    """The result of ``evaluate``. All scores are fractions; precision, recall and F1 are at IoU 0.5.

    Attributes:
        notes: What the reader must know to interpret the scores.
        unit: What was scored as one image: a whole ``scene``, or a ``tile``.
        split: The published split that was scored, if only one was.
        subset_of: How many images there were, if only a chosen subset was scored.
    """

    matcher: Matcher
    notes: list[str] = field(default_factory=list)
    unit: str = "scene"
    split: str | None = None
    subset_of: int | None = None

    @cached_property
    def matches(self) -> Matches:
        """Over all sizes."""
        return self.matcher.match()

    @property
    def iou_kind(self) -> str:
        return "oriented" if self.matcher.oriented else "horizontal"

    @property
    def statement(self) -> str:
        """One sentence that says how the scores were made."""
        protocol, count = self.matcher.protocol, len(self.matcher.scenes)
        task = f" Task {1 if self.matcher.oriented else 2}" if protocol.name == "dota" else ""
        images = f"{count:,} image{'s' * (count != 1)}"
        if self.subset_of is not None:
            images = f"a subset of {count:,} of {self.subset_of:,} images"
        if self.split:
            images += f" of the {self.split} split"
        return f"Protocol {protocol.name}{task} ({protocol}); {self.iou_kind} IoU; per {self.unit}, on {images}."

    @cached_property
    def best_score(self) -> float:
        """The score threshold with the best F1 over all classes together; 0.5 if nothing was found."""
        scores, hits = self._ranked()
        if not hits.any():
            return FIXED_SCORE
        f1 = hits.cumsum() / (np.arange(1, len(hits) + 1) + self.matcher.positives().sum())
        f1[:-1][scores[1:] == scores[:-1]] = 0  # no threshold can part equal scores
        return float(scores[f1.argmax()])

    def at(self, thresholds: np.ndarray | float, label: int | None = None) -> dict[str, Any]:
        """Precision, recall and F1 of the detections that score at least each threshold, for one class or all."""
        scores, hits = self._ranked(label)
        positives = self.matcher.positives()
        objects = positives.sum() if label is None else positives[label]
        kept = np.searchsorted(-scores, -np.asarray(thresholds), side="right")
        right = np.concatenate([[0], hits.cumsum()])[kept]
        shares = {"precision": (right, kept), "recall": (right, objects), "F1": (2 * right, kept + objects)}
        return {name: (part / np.maximum(whole, 1)).tolist() for name, (part, whole) in shares.items()}

    def to_dict(self) -> dict[str, Any]:
        """What ``eval --json`` prints. A size band with no objects is None; a class with none is listed apart."""
        matcher, positives = self.matcher, self.matcher.positives()
        averages = self._averages[None]
        detections = matcher.count(matcher.found.labels)
        per_class = {
            name: {
                **{key: float(values[label]) for key, values in averages.items()},
                **self.at(self.best_score, label),
                "objects": int(positives[label]),
                "detections": int(detections[label]),
            }
            for label, name in enumerate(matcher.classes)
            if positives[label]
        }
        per_size = {
            band.name: {
                **{key: class_mean(values) for key, values in self._averages[band].items()},
                "objects": int(matcher.positives(band).sum()),
            }
            for band in matcher.protocol.bands
        }
        return {
            "protocol": matcher.protocol.name,
            "iou": self.iou_kind,
            "unit": self.unit,
            "statement": self.statement,
            **{key: class_mean(values) or 0.0 for key, values in averages.items()},
            **{f"AP_{name}": values["AP"] for name, values in per_size.items()},
            "best_score": self.best_score,
            **self.at(self.best_score),
            f"at_score_{FIXED_SCORE}": self.at(FIXED_SCORE),
            "images": len(matcher.scenes),
            "split": self.split,
            "subset_of": self.subset_of,
            "objects": int(positives.sum()),
            "ignored_objects": int((~matcher.objects.counted).sum()),
            "detections": len(matcher.found),
            "capped_detections": matcher.capped,
            "per_class": per_class,
            "per_size": per_size,
            "classes_without_objects": [name for name in matcher.classes if name not in per_class],
            "notes": self.notes,
        }

    def curves(self) -> dict[str, Any]:
        """At IoU 0.5: the precision envelope by recall, and precision, recall and F1 by score; overall and by class."""
        positives = self.matcher.positives()
        envelopes = self.matcher.curves(self.matches.outcomes[0], positives, recalls=COCO_RECALLS).precision
        labels = np.flatnonzero(positives).tolist()
        mean = envelopes[labels].sum(0) / max(len(labels), 1)
        return {
            "recalls": list(COCO_RECALLS),
            "scores": CURVE_SCORES.tolist(),
            "all": {"envelope": mean.tolist(), **self.at(CURVE_SCORES)},
            "per_class": {
                self.matcher.classes[label]: {"envelope": envelopes[label].tolist(), **self.at(CURVE_SCORES, label)}
                for label in labels
            },
        }

    @cached_property
    def _averages(self) -> dict[Band | None, dict[str, np.ndarray]]:
        """AP, AP50, AP75 and AR by class, for all sizes (None) and for each band."""
        matcher, bands = self.matcher, (None, *self.matcher.protocol.bands)

        def average(band: Band | None) -> dict[str, np.ndarray]:
            matches, positives = matcher.match(band) if band else self.matches, matcher.positives(band)
            curves = Curves(*map(np.stack, zip(*(matcher.curves(row, positives) for row in matches.outcomes))))
            named = {f"AP{round(100 * iou)}": ap for iou, ap in zip(matcher.protocol.thresholds, curves.ap)}
            shown: dict[str, np.ndarray] = {key: named[key] for key in ("AP50", "AP75") if key in named}
            return {"AP": curves.ap.mean(0), **shown, "AR": curves.recall.mean(0)}

        return dict(zip(bands, matcher.map(average, bands)))

    def _ranked(self, label: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The falling scores of the detections that count at IoU 0.5, and which of them are hits."""
        scores, outcomes = self.matcher.found.scores, self.matches.outcomes[0]
        rows = (
            self.matcher.by_score
            if label is None
            else slice(*self.matcher.found.labels.searchsorted([label, label + 1]))
        )
        scores, outcomes = scores[rows], outcomes[rows]
        counts = outcomes != IGNORED
        return scores[counts], outcomes[counts] == HIT


def class_mean(values: np.ndarray) -> float | None:
    """The mean over the classes that have objects; None if none has."""
    present = values[~np.isnan(values)]
    return float(present.mean()) if len(present) else None
