"""How far AP could move on another sample of the same kind: a percentile bootstrap."""

from dataclasses import dataclass

import numpy as np

from .scores import Scores, class_mean

MOST_OBJECTS = 10_000
ROUNDS = 200
_FEWEST_SCENES = 5
_BLOCKS_A_SIDE = 4


@dataclass(frozen=True)
class Interval:
    """95% intervals, from resampling ``units``: ``images``, or ``parts of images`` where those are too few."""

    AP: tuple[float, float]
    AP50: tuple[float, float]
    units: str


def bootstrap(scores: Scores, seed: int = 0) -> Interval | None:
    """The interval for a small set; None for one so large that it would be narrow, or with one unit of objects."""
    matcher = scores.matcher
    objects, found = matcher.objects, matcher.found
    object_units, found_units = objects.scenes, found.scenes
    by_block = len(np.unique(objects.scenes[objects.counted])) < _FEWEST_SCENES
    if not 0 < objects.counted.sum() <= MOST_OBJECTS:
        return None
    if by_block:
        low, span = objects.centres.min(0), np.ptp(objects.centres, axis=0) + 1
        object_units, found_units = (
            boxes.scenes * _BLOCKS_A_SIDE**2
            + ((boxes.centres - low) / span * _BLOCKS_A_SIDE).clip(0, _BLOCKS_A_SIDE - 1).astype(int)
            @ (1, _BLOCKS_A_SIDE)
            for boxes in (objects, found)
        )
    if len(np.unique(object_units[objects.counted])) < _FEWEST_SCENES:
        return None

    count = len(matcher.scenes) * (_BLOCKS_A_SIDE**2 if by_block else 1)
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), ROUNDS).astype(np.uint8)
    positives = [matcher.count(objects.labels, draw[object_units] * objects.counted) for draw in draws]
    samples = np.empty((len(matcher.protocol.thresholds), ROUNDS))
    for threshold, (row, outcomes) in enumerate(zip(samples, scores.matches.outcomes)):
        # A hit is drawn together with its object, even if their centres lie in different blocks.
        units, (hits, matched) = found_units.copy(), scores.matches.pairs(threshold)
        units[hits] = object_units[matched]
        curves = (matcher.curves(outcomes, drawn, weights=draw[units]) for draw, drawn in zip(draws, positives))
        row[:] = np.array([class_mean(curve.ap) for curve in curves], float)
    ap, ap50 = (np.nanpercentile(values, (2.5, 97.5)).tolist() for values in (samples.mean(0), samples[0]))
    return Interval(tuple(ap), tuple(ap50), "parts of images" if by_block else "images")
