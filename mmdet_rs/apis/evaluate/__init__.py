"""Scoring weights or ready detections against labels. Ready detections need no images, and no torch."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import evaluation, formats
from ...common.console import say
from ...common.errors import UserError
from ...common.files import write_text
from ...evaluation import Scores, find_protocol
from ...formats import Collection, summarise_problems
from .selection import Selection
from .sources import detect, read_results, training_history, weights_of

if TYPE_CHECKING:
    from ..detector import Detector

__all__ = ["evaluate"]


def evaluate(
    source: str | Path | Detector,
    data: str | Path | Collection,
    *,
    protocol: str = "tiny",
    out: str | Path | None = None,
    history: Sequence[dict[str, float]] | None = None,
    split: str | None = None,
    subset: str | Path | Sequence[str] | None = None,
    oriented: bool | None = None,
    all_points: bool = False,
    format: str | None = None,
    class_column: str | None = None,
    aoi: str | Path | None = None,
    config: str | Path | None = None,
    device: str | None = None,
    fp32: bool = False,
    **options: Any,
) -> Scores | None:
    """Score a model on whole scenes, or score detections from anywhere.

    Args:
        source: Weights (``.pth`` or ``.onnx``), a run folder or a ``Detector``; or else detections: our CSV, COCO
            results, DOTA submission files or a vector layer.
        data: Labels, read with ``format``, ``class_column`` and ``aoi``. A ``Collection`` is scored as it is.
        protocol: ``tiny``, ``coco`` or ``dota``.
        out: A folder for ``metrics.json`` and ``report.html``, and under ``dota`` for submission files.
        history: For the report: a dict an epoch, with ``epoch``, ``loss*``, and where validated ``AP`` and ``AP50``.
            By default, what the weights hold.
        split: ``train``, ``val``, ``test`` or ``all``. By default the published validation split, or else the
            published test split, or else all.
        subset: Score only these images: their names, a file with one name a line, or a folder that holds them.
        oriented: Whether to compare polygons; by default, when labels and detections are both oriented.
        all_points: Integrate the whole precision envelope instead of sampling it.
        **options: Any of :class:`~mmdet_rs.apis.detector.Options`. ``config``, ``device`` and ``fp32`` go to
            ``Detector``.

    Returns:
        The scores; None if the images have no labels, in which case ``out`` gets only submission files.
    """
    rules, folder = find_protocol(protocol, all_points), None if out is None else Path(out)
    if folder and folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file; give --out a folder")
    split = "all" if split is None and isinstance(data, Collection) else split

    def choose(kind: bool | None) -> Selection:
        if isinstance(data, Collection):
            return Selection.of(data, split, subset)
        # The official evaluators count duplicate and empty labels, so their protocols must too.
        reading = {"format": format, "class_column": class_column, "aoi": aoi, "clean": rules.name == "tiny"}
        return Selection.of(formats.read_labels_or_images(data, oriented=kind, **reading), split, subset)

    weights = weights_of(source)
    options = {name: value for name, value in options.items() if value is not None}
    if weights is None:
        if unused := [*options, *(["config"] if config else [])]:
            raise UserError(f"{source}: holds detections, and --{unused[0]} is for weights; leave it out")
        chosen, found = read_results(Path(str(source)), choose, oriented)
        _announce(chosen, folder)
    else:
        from ..detector import Detector

        detector = weights if isinstance(weights, Detector) else Detector(weights, config, device, fp32)
        kind = detector.card.oriented if oriented is None else oriented
        chosen = choose(kind).with_images()
        _announce(chosen, folder)
        if chosen.labelled and not (split or subset or chosen.split):
            say("Scoring every image. If the model was trained on them, --split val gives the part that was held out.")
        chosen, found = detect(detector, chosen, options)
        if folder and not chosen.labelled:
            _write_submission(found, folder, kind)
            return None

    scores = evaluation.evaluate(chosen.labels, found, rules, oriented)
    scores.split, scores.subset_of = chosen.split, chosen.subset_of
    scores.notes += chosen.notes
    if folder:
        name = _short(source) if isinstance(source, str | Path) else ""
        history = training_history(weights) if history is None else history
        _write_results(scores, folder, name, _short(chosen.labels.source), history)
        if rules.name == "dota" and found.format != "submission":
            _write_submission(found, folder, scores.matcher.oriented)
    return scores


def _announce(chosen: Selection, folder: Path | None) -> None:
    """Say what is about to be scored, and refuse what cannot be, before any long work."""
    source = chosen.labels.source
    if not chosen.labelled:
        where = f"its {chosen.split} split has" if chosen.split else "has"
        if folder is None:
            raise UserError(f"{source}: {where} no labels to score; give --out a folder to get DOTA submission files")
        say(f"{source}: {where} no labels, so nothing is scored; only DOTA submission files are written.")
    for line in summarise_problems(chosen.labels.problems) + chosen.hints:
        say(line)
    if folder:
        folder.mkdir(parents=True, exist_ok=True)


def _write_results(scores: Scores, folder: Path, source: str, data: str, history: Sequence[dict[str, float]]) -> None:
    from ...evaluation.diagnosis import Diagnosis
    from ...evaluation.interval import bootstrap
    from ...visualization.report import write_report

    diagnosis, interval = Diagnosis(scores), bootstrap(scores)
    metrics = {
        **scores.to_dict(),
        "source": source,
        "data": data,
        "interval": interval and asdict(interval),
        "errors": diagnosis.to_dict(),
        "curves": scores.curves(),
        "history": list(history),
    }
    write_text(folder / "metrics.json", json.dumps(metrics, indent=1) + "\n")
    write_report(metrics, diagnosis, folder / "report.html")


def _write_submission(found: Collection, folder: Path, oriented: bool) -> None:
    # A folder for each task, since a reader of one that held both would take only Task 1.
    path = folder / f"submission-task{1 if oriented else 2}"
    formats.write(found, path, "submission" if oriented else "submission-task2", scored=True)
    say(f"Wrote {path}")


def _short(path: str | Path) -> str:
    """The end of a path: enough to tell runs apart, without the user's own folders in a page that gets shared."""
    return "/".join(Path(path).resolve().parts[1:][-2:]) if path else ""
