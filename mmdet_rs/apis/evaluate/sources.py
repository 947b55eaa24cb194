"""The detections to score: read from a file, or made by a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...common.console import progress_bar
from ...common.errors import UserError
from ...formats import Collection, class_key, read_detections
from ...formats.classes import UNNAMED
from ...formats.folder import name_key
from .selection import Selection

if TYPE_CHECKING:
    from ..detector import Detector

# AP needs the whole precision–recall curve, not only the detections worth mapping.
LEAST_SCORE = 0.001
_WEIGHTS = ".pth", ".pt", ".onnx"


def weights_of(source: str | Path | Detector) -> Path | Detector | None:
    """The model that a source stands for; None if it holds detections."""
    if not isinstance(source, str | Path):
        return source
    path = Path(source)
    if (path / "best.pth").is_file():
        return path / "best.pth"
    return path if path.suffix.lower() in _WEIGHTS else None


def training_history(weights: Path | Detector | None) -> list[dict[str, float]]:
    """The epochs that led to some weights, if they hold them."""
    if not isinstance(weights, Path) or weights.suffix.lower() == ".onnx":
        return []
    from ...engine.weights import read_checkpoint

    return read_checkpoint(weights).get("progress", {}).get("history", [])


def detect(detector: Detector, chosen: Selection, options: dict[str, Any]) -> tuple[Selection, Collection]:
    """Run a model over whole scenes, each within its region."""
    labels = chosen.labels
    classes, notes = _pair_classes(detector.card.classes, labels) if chosen.labelled else (detector.card.classes, [])
    scenes = {scene.name: scene for scene in labels.scenes if scene.labelled or not chosen.labelled}
    images = {name: scene.path for name, scene in scenes.items() if scene.path}
    regions = {name: scene.region for name, scene in scenes.items()}
    settings = {"score": LEAST_SCORE, **options}
    if settings["score"] > LEAST_SCORE:
        notes.append(f"Detections that score under {settings['score']:g} were dropped, which lowers AP.")
    with progress_bar() as bar:
        results = bar.track(detector.predict_many(images, aoi=regions, **settings), len(images), description="Scoring")
        found = [replace(scenes[result.name], objects=result.objects) for result in results]
    return chosen.noting(notes), Collection(classes, found)


def _pair_classes(known: tuple[str, ...], labels: Collection) -> tuple[tuple[str, ...], list[str]]:
    """A model's classes as the labels spell them, and a note on those that it lacks."""
    if len(known) == len(labels.classes) == 1 and UNNAMED in (*known, *labels.classes):
        return labels.classes, []
    spellings = {class_key(name): name for name in labels.classes}
    classes = tuple(spellings.get(class_key(name), name) for name in known)
    used = {labels.classes[label] for scene in labels.scenes for label in set(scene.objects.labels.tolist())}
    unknown = sorted(used - set(classes))
    if used and len(unknown) == len(used):
        raise UserError(
            f"{labels.source}: labels {_listed(unknown)}, but the model finds {_listed(known)}; "
            "give labels of its classes, or choose their column with --class-column"
        )
    return classes, [f"The model has no class {_listed(unknown)}; those objects count as missed."] * bool(unknown)


def _listed(names: tuple[str, ...] | list[str]) -> str:
    return ", ".join(map(repr, names[:8])) + ", …" * (len(names) > 8)


def read_results(
    path: Path, choose: Callable[[bool | None], Selection], oriented: bool | None
) -> tuple[Selection, Collection]:
    """Read detections. ``choose`` reads the labels, as oriented or horizontal boxes or (None) as they are."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder; give weights, or a file or folder of detections")
    chosen = choose(oriented)
    if not chosen.labelled:
        raise UserError(f"{chosen.labels.source}: has no labels to score against; check --data and --split")
    found = _read_against(path, chosen)
    detected = {scene.name for scene in found.scenes if len(scene.objects)}
    if oriented is None and detected and found.oriented != chosen.labels.oriented:
        chosen = choose(found.oriented)  # Outlines, and downloads with two label sets, can give either kind.
    wanted = {scene.name for scene in chosen.labels.scenes}
    if detected and not detected & wanted:
        raise UserError(f"{path}: has no detection on the images chosen for scoring; check --split and --subset")
    notes = []
    if others := len(detected - wanted):
        notes.append(f"Detections on images that were not chosen are left out; such images: {others:,}.")
    labelled = [scene for scene in chosen.labels.scenes if len(scene.objects)]
    if bare := sum(scene.name not in detected for scene in labelled):
        notes.append(
            f"Images that hold objects but have no detection: {bare:,} of {len(labelled):,}. Their objects count as "
            "missed; --subset scores only some images."
        )
    return chosen.noting(notes), replace(found, scenes=[scene for scene in found.scenes if scene.name in wanted])


def _read_against(path: Path, chosen: Selection) -> Collection:
    """Against the whole data set, so that another split's image is not unknown; unless only the split can tell."""
    scenes = chosen.whole.scenes
    try:
        return read_detections(path, chosen.whole)
    except UserError:
        ids = [scene.id for scene in scenes if scene.id is not None]
        distinct = len({name_key(scene.name) for scene in scenes}) == len(scenes) and len(set(ids)) == len(ids)
        if distinct or chosen.split is None:
            raise
        return read_detections(path, chosen.part)
