"""Why AP50 is not 1: the kind of each error, and what mending each kind would gain.

The method follows TIDE (Bolya et al., 2020). Low scores are added: a detector run for AP puts a faint box on nearly
everything, so that TIDE's misses seem to cost nothing even where most objects are lost at any usable threshold.
"""

from enum import IntEnum

import numpy as np

from .kernels import FALSE, HIT, IGNORED
from .scores import Scores, class_mean

LOOSE_IOU = 0.1


class Error(IntEnum):
    """A false detection is of the first of the four kinds that fits it.

    An object that is not found at the threshold, and that no false detection explains, has a low score if a fainter
    detection finds it, and is otherwise a miss.
    """

    DUPLICATE = 0
    WRONG_CLASS = 1
    LOOSE = 2
    FALSE_ALARM = 3
    MISS = 4
    LOW_SCORE = 5


class Diagnosis:
    """The errors at IoU 0.5. Counts are at the score threshold with the best F1; gains are over all scores.

    Attributes:
        errors: Each detection's ``Error``, or -1 if it is not false.
        targets: The object that each false detection came closest to, or -1.
        overlaps: Its IoU with that object.
        finders: For each object, the detection that found it, or -1.
        kept: Whether each detection counts and reaches the threshold.
        missed: Whether each object counts, and no kept detection found it.
    """

    def __init__(self, scores: Scores) -> None:
        self.matcher = matcher = scores.matcher
        found, objects, self.outcomes = matcher.found, matcher.objects, scores.matches.outcomes[0]
        enough = matcher.protocol.thresholds[0]

        i, j, iou = matcher.overlaps(LOOSE_IOU, same_class=False)
        same, close = found.labels[i] == objects.labels[j], iou >= enough
        kinds = np.select([same & close, close, same], [Error.DUPLICATE, Error.WRONG_CLASS, Error.LOOSE], -1)
        edges = np.flatnonzero((kinds >= 0) & (self.outcomes[i] == FALSE) & ~objects.crowd[j])
        edges = edges[np.lexsort((-iou[edges], kinds[edges]))]
        rows, first = np.unique(i[edges], return_index=True)
        self.errors = np.where(self.outcomes == FALSE, Error.FALSE_ALARM, -1)
        self.targets, self.overlaps = np.full(len(found), -1), np.zeros(len(found))
        self.errors[rows], self.targets[rows], self.overlaps[rows] = (x[edges[first]] for x in (kinds, j, iou))

        finders, matched = scores.matches.pairs(0)
        self.finders = np.full(len(objects), -1)
        self.finders[matched] = finders
        self.kept = (self.outcomes != IGNORED) & (found.scores >= scores.best_score)
        self.missed = objects.counted.copy()
        self.missed[matched[self.kept[finders]]] = False

    def of_kind(self, *kinds: Error) -> np.ndarray:
        """Whether each detection is one of these errors."""
        return np.isin(self.errors, kinds)

    def attempts(self, detections: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """Of the chosen false ``detections``, the best-scoring one aimed at each of the chosen ``objects``."""
        rows = np.flatnonzero(detections & (self.targets >= 0))
        rows = rows[objects[self.targets[rows]]]
        rows = rows[np.argsort(-self.matcher.found.scores[rows], kind="stable")]
        return rows[np.unique(self.targets[rows], return_index=True)[1]]

    def counts(self) -> dict[Error, int]:
        """How many errors of each kind there are."""
        counts = np.bincount(self.errors[self.kept & (self.errors >= 0)], minlength=len(Error))
        explained = self.attempts(self.kept & self.of_kind(Error.WRONG_CLASS, Error.LOOSE), self.missed)
        lost = self.missed.copy()
        lost[self.targets[explained]] = False
        counts[Error.MISS], counts[Error.LOW_SCORE] = np.bincount(self.finders[lost] >= 0, minlength=2)
        return dict(zip(Error, counts.tolist()))

    def gains(self) -> dict[Error, float]:
        """How much AP50 would rise if each kind of error alone were mended. The gains need not add up."""
        matcher = self.matcher
        base = class_mean(matcher.curves(self.outcomes, matcher.positives()).ap) or 0.0
        return {kind: max(0.0, (class_mean(self._mended(kind)) or 0.0) - base) for kind in Error}

    def to_dict(self) -> dict[str, dict[str, float]]:
        """The count and the gain in AP50 of each kind of error."""
        counts, gains = self.counts(), self.gains()
        return {kind.name.lower(): {"count": counts[kind], "AP50_gain": gains[kind]} for kind in Error}

    def confusion(self) -> np.ndarray:
        """``(cell, 2)`` pairs of labelled and detected class, one for each object or detection; -1 stands for none."""
        labelled, detected = self.matcher.objects.labels, self.matcher.found.labels
        swapped = self.attempts(self.kept & self.of_kind(Error.WRONG_CLASS), self.missed)
        called = np.where(self.missed, -1, labelled)
        called[self.targets[swapped]] = detected[swapped]
        extra = self.kept & (self.outcomes == FALSE)
        extra[swapped] = False
        pairs = np.column_stack([labelled, called])[self.matcher.objects.counted]
        return np.concatenate([pairs, np.column_stack([np.full(extra.sum(), -1), detected[extra]])])

    def _mended(self, kind: Error) -> np.ndarray:
        """AP50 by class without one kind of error."""
        matcher = self.matcher
        positives, unfound = matcher.positives(), matcher.objects.counted & (self.finders < 0)
        if kind == Error.MISS:
            unfound[self.targets[self.attempts(self.of_kind(Error.WRONG_CLASS, Error.LOOSE), unfound)]] = False
            left = positives - matcher.count(matcher.objects.labels[unfound])
            return np.where((left == 0) & (positives > 0), 1.0, matcher.curves(self.outcomes, left).ap)
        if kind == Error.LOW_SCORE:  # Hits under the threshold rise to it, past the other faint detections.
            order = np.lexsort((~self.kept & (self.outcomes != HIT), matcher.found.labels))
            return matcher.curves(self.outcomes[order], positives).ap
        # The best attempt at an object that nothing found becomes a hit; the other errors of the kind vanish.
        outcomes, labels = self.outcomes.copy(), matcher.found.labels.copy()
        mended = self.attempts(self.of_kind(kind), unfound)
        outcomes[self.of_kind(kind)] = IGNORED
        outcomes[mended], labels[mended] = HIT, matcher.objects.labels[self.targets[mended]]
        if kind != Error.WRONG_CLASS:
            return matcher.curves(outcomes, positives).ap
        order = np.lexsort((-matcher.found.scores, labels))
        return matcher.curves(outcomes[order], positives, labels[order]).ap
