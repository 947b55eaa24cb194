"""Choosing the images to score."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...common.errors import UserError
from ...formats import SPLITS, Collection, Scene
from ...formats.detections import SceneFinder
from ...formats.text import read_text
from ...raster import find_images
from ...tiling.split import select_split


@dataclass(frozen=True)
class Selection:
    """The images to score.

    Attributes:
        whole: The data set.
        part: Its chosen split.
        labels: The chosen subset of that.
        subset_of: How many images the split has, if a subset was chosen.
        notes: What the reader of the scores must know.
        hints: What only the person at the command line needs.
    """

    whole: Collection
    part: Collection
    labels: Collection
    split: str | None
    subset_of: int | None
    notes: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, whole: Collection, split: str | None, subset: str | Path | Sequence[str] | None) -> "Selection":
        if split not in (None, "all", *SPLITS):
            raise UserError(f"{split!r} is not a split; choose from {', '.join(SPLITS)}, all")
        published, hints = {scene.split for scene in whole.scenes}, []
        # A subset names its own images, whichever split they are in.
        if split is None and subset is None and (split := next((s for s in ("val", "test") if s in published), None)):
            hints.append(f"Scoring the {split} split of {whole.source}; --split chooses another, or all.")
        split = None if split == "all" else split
        if split in published - {None}:
            part = replace(whole, scenes=[scene for scene in whole.scenes if scene.split == split])
        else:
            part = select_split(whole, split)
        if subset is None:
            return cls(whole, part, part, split, None, hints=hints)
        count = sum(scene.labelled for scene in part.scenes)
        return cls(whole, part, replace(part, scenes=_pick(part, subset)), split, count)

    @property
    def labelled(self) -> bool:
        return any(scene.labelled for scene in self.labels.scenes)

    def noting(self, notes: list[str]) -> "Selection":
        return replace(self, notes=self.notes + notes)

    def with_images(self) -> "Selection":
        """Only the scenes that a model can be run on."""
        scenes = [scene for scene in self.labels.scenes if scene.path]
        if not scenes or (self.labelled and not any(scene.labelled for scene in scenes)):
            raise UserError(f"{self.labels.source}: has labels but not their images; put the images beside them")
        lost = len(self.labels.scenes) - len(scenes)
        notes = [f"Labels left out because their image is absent or unreadable: {lost:,}."] * bool(lost)
        return replace(self, labels=replace(self.labels, scenes=scenes)).noting(notes)


def _pick(labels: Collection, subset: str | Path | Sequence[str]) -> list[Scene]:
    """The scenes that a subset names, with or without suffix and folders."""
    if not isinstance(subset, str | Path):
        file, names = "subset", list(subset)
    elif os.path.isdir(subset):
        file, names = str(subset), [path.absolute().as_posix() for path in find_images([subset]).values()]
    elif os.path.isfile(subset):
        file, names = str(subset), read_text(str(subset)).split("\n")
    else:
        raise UserError(f"{subset}: no such file or folder; give --subset a list of image names, one a line")
    finder = SceneFinder(labels.scenes)
    chosen = {
        finder.index(name, partial("{}:{}".format, file, line))
        for line, name in enumerate(map(str.strip, names), 1)
        if name and not name.startswith("#")
    }
    if not chosen:
        raise UserError(f"{file}: names no image; list the images to score, one a line")
    return [labels.scenes[index] for index in sorted(chosen)]
