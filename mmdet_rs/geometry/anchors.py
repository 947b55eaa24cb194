"""Anchor sizes by K-means++, with 1 − IoU of co-centred boxes as the distance. Sizes are ``(n, 2)`` pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MAX_BOXES = 10_000  # A seeded sample this large pins the means well enough.
MAX_RATIO = 4  # An anchor suits a box when no side is this many times the other's.
CELLS = 1, 16  # An anchor's size, in cells of its level, that the level can still resolve and see whole.


def default_anchors(strides: Sequence[int], per_level: int) -> np.ndarray:
    """``(levels, per level, 2)`` anchors, four cells on a side, with shapes from 1:2 to 2:1."""
    stretch = 2.0 ** (np.linspace(-0.5, 0.5, per_level) * (per_level > 1))
    return 4 * np.array(strides)[:, None, None] * np.stack([stretch, 1 / stretch], 1)


def size_iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """``(n, k)`` IoU of co-centred boxes."""
    shared = np.minimum(sizes[:, :1], anchors[:, 0]) * np.minimum(sizes[:, 1:], anchors[:, 1])
    return shared / (sizes[:, :1] * sizes[:, 1:] + anchors.prod(1) - shared)


def seeding_odds(sizes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each size's probability of becoming the next centre."""
    weights = (1 - size_iou(sizes, centres).max(1)) ** 2
    return weights / weights.sum()


def refine(sizes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Alternate nearest assignment and mean updates until stable."""
    previous = np.zeros(0, int)
    for _ in range(300):
        iou = size_iou(sizes, centres)
        nearest = iou.argmax(1)
        counts = np.bincount(nearest, minlength=len(centres))
        if counts.all() and np.array_equal(nearest, previous):
            break
        sums = np.stack([np.bincount(nearest, side, len(centres)) for side in sizes.T], 1)
        centres, previous = sums / np.maximum(counts, 1)[:, None], nearest
        if not counts.all():
            centres[counts == 0] = sizes[np.argsort(iou.max(1))[: (counts == 0).sum()]]
    return centres


def kmeans(sizes: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    """The best of ten runs, sorted by area."""
    distinct = len(np.unique(sizes, axis=0))
    if distinct < count:
        raise ValueError(f"{count} anchors need at least as many distinct box sizes, and there are {distinct}")
    rng, runs = np.random.default_rng(seed), []
    for _ in range(10):
        centres = sizes[rng.integers(len(sizes))][None]
        while len(centres) < count:
            centres = np.vstack([centres, sizes[rng.choice(len(sizes), p=seeding_odds(sizes, centres))]])
        runs.append(refine(sizes, centres))
    best = max(runs, key=lambda centres: size_iou(sizes, centres).max(1).mean())
    return best[np.argsort(best.prod(1))]


@dataclass(frozen=True)
class Fit:
    """``anchors`` ``(levels, per level, 2)``; each box's mean best IoU; the share of boxes that some anchor suits."""

    anchors: np.ndarray
    mean_iou: float
    recall: float

    @classmethod
    def of(cls, sizes: np.ndarray, anchors: np.ndarray) -> "Fit":
        flat = anchors.reshape(-1, 2)
        ratios = sizes[:, None] / flat
        suited = (np.maximum(ratios, 1 / ratios).max(2) < MAX_RATIO).any(1)
        return cls(anchors, float(size_iou(sizes, flat).max(1).mean()), float(suited.mean()))


def fit_anchors(sizes: np.ndarray, defaults: np.ndarray, strides: list[int], seed: int = 0) -> tuple[Fit, Fit]:
    """Cluster anchors in the shape of ``defaults``, and return the fit before and after.

    Clusters go to as many neighbouring levels as they suit in size; other levels keep their defaults, as do all
    unless the result fits better. Raises ValueError where there are too few sizes to cluster.
    """
    sizes = sizes[sizes.min(1) >= 2].round(3)
    if len(sizes) > MAX_BOXES:
        sizes = np.random.default_rng(seed).choice(sizes, MAX_BOXES, replace=False)
    levels, per_level = defaults.shape[:2]
    smallest, largest = np.outer(CELLS, strides).astype(float)
    smallest[0], largest[-1] = 0, np.inf  # No other level would suit such anchors better.
    fits: list[Fit] = []
    for count in range(levels, 0, -1):
        clusters = kmeans(sizes, count * per_level, seed).reshape(count, per_level, 2)
        scale = np.sqrt(clusters.prod(2)).T
        for first in range(levels - count + 1):
            used = slice(first, first + count)
            if ((smallest[used] <= scale) & (scale <= largest[used])).all():
                fits.append(Fit.of(sizes, np.concatenate([defaults[:first], clusters, defaults[used.stop :]])))
        if fits:
            break
    before = Fit.of(sizes, defaults)
    return before, max([before, *fits], key=lambda fit: fit.mean_iou)
