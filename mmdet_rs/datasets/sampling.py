"""Choosing where in a data set to look next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..formats.records import Scene
from ..geometry.windows import Window
from .imagery import Imagery

# The share of draws that look anywhere, where the others look at an object.
BACKGROUND = 0.15


class View(NamedTuple):
    """One window of one scene: an item of the data set."""

    scene: int
    window: Window


class Spot(NamedTuple):
    """A point of interest, ``(x, y)`` in the pixels of a scene."""

    scene: int
    point: np.ndarray


class SpotSampler:
    """Draws spots that favour objects, and rare classes among them, while still showing background.

    Args:
        balance: A class that is in n times as many views is drawn n^(1 − balance) times as often.
    """

    def __init__(self, scenes: Sequence[Scene], views: Sequence[View], imagery: Imagery, balance: float) -> None:
        self.views, self.imagery = views, imagery
        self.view_counts = np.bincount([view.scene for view in views], minlength=len(scenes))
        self.first_views = self.view_counts.cumsum() - self.view_counts
        targets = [scene.objects[~(scene.objects.difficult | scene.objects.crowd)] for scene in scenes]
        self.centres = [objects.corners.mean(1) for objects in targets]
        # Objects of one class in one view share a single vote, so that a car park does not outweigh a bridge.
        votes = []
        for objects, centres, first in zip(targets, self.centres, self.first_views):
            window = views[min(first, len(views) - 1)].window
            cells = centres // (window.width, window.height)
            keys = (cells[:, 0] * 1e6 + cells[:, 1]) * 1e4 + objects.labels
            _, group, counts = np.unique(keys, return_inverse=True, return_counts=True)
            votes.append(1 / counts[group])
        by_class = np.bincount(np.concatenate([objects.labels for objects in targets]), np.concatenate(votes))
        self.odds = [(vote / by_class[objects.labels] ** balance).cumsum() for vote, objects in zip(votes, targets)]
        self.scene_odds = np.array([odds[-1] if len(odds) else 0.0 for odds in self.odds])
        self._all = np.arange(len(scenes)), self.scene_odds.cumsum(), self.view_counts.cumsum()

    def own(self, view: View) -> Spot:
        """A spot for this item, so that an epoch visits every image."""
        index = view.scene
        if self.view_counts[index] > 1:
            if self.imagery.fits or not self.imagery.kept[index]:
                return self.any()
            # Images too many to keep: decode each about once an epoch, and draw from those at hand in between.
            return self._in(index) if np.random.random() * self.view_counts[index] < 1 else self.any()
        return self._in(index) if len(self.odds[index]) or np.random.random() < 2 * BACKGROUND else self.any()

    def any(self) -> Spot:
        """A spot in any scene that can be read without delay."""
        scenes, by_objects, by_area = self._all
        if not self.imagery.fits and self.imagery.cache:
            scenes = np.concatenate([np.fromiter(self.imagery.cache, int), np.flatnonzero(~self.imagery.kept)])
            by_objects, by_area = self.scene_odds[scenes].cumsum(), self.view_counts[scenes].cumsum()
        if by_objects[-1] and np.random.random() >= BACKGROUND:
            return self._object(scenes[_draw(by_objects)])
        return self._anywhere(scenes[_draw(by_area)])

    def uniform(self) -> View:
        return self.views[np.random.randint(len(self.views))]

    def _in(self, index: int) -> Spot:
        return self._object(index) if len(self.odds[index]) else self._anywhere(index)

    def _object(self, index: int) -> Spot:
        return Spot(index, self.centres[index][_draw(self.odds[index])])

    def _anywhere(self, index: int) -> Spot:
        x, y, width, height = self.views[self.first_views[index] + np.random.randint(self.view_counts[index])].window
        return Spot(index, np.array([x, y]) + np.random.random(2) * (width, height))


def _draw(cumulative: np.ndarray) -> int:
    return int(cumulative.searchsorted(np.random.random() * cumulative[-1], side="right"))
