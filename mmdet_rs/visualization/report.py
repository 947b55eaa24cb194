"""One self-contained HTML page about a set of scores. It has no scripts and loads nothing."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from ..common.files import write_text
from ..evaluation.diagnosis import Diagnosis, Error
from .charts import Axis, Chart
from .crops import galleries
from .summary import percent

History = Sequence[Mapping[str, float]]

_MATRIX_CLASSES = 24
_CURVE_CLASSES = 60
_MOST_DOTS = 1500
_ERRORS = {
    Error.MISS: (
        "Misses",
        "A labelled object that nothing was detected on.",
        "Check the misses below for wrong labels. If they are small, train at a finer resolution.",
    ),
    Error.LOW_SCORE: (
        "Low scores",
        "An object found only below the threshold.",
        "Train for longer, and add examples of the weakest classes.",
    ),
    Error.FALSE_ALARM: (
        "False alarms",
        "A detection where nothing is labelled.",
        "Check the false alarms below for objects that lack a label, and add images of the background they fall on.",
    ),
    Error.WRONG_CLASS: (
        "Wrong class",
        "A good box with another class's name.",
        "See which pairs the confusion matrix shows; add examples of them, or merge classes that look alike.",
    ),
    Error.LOOSE: (
        "Loose boxes",
        "The right class, but IoU only 0.1 to 0.5.",
        "Train for longer or at a finer resolution, and check that labels are drawn tightly and alike.",
    ),
    Error.DUPLICATE: (
        "Duplicates",
        "A second box on an object already found.",
        "Lower the IoU threshold of non-maximum suppression.",
    ),
}


def write_report(metrics: dict[str, Any], diagnosis: Diagnosis, path: str | Path) -> None:
    """Write the report. ``metrics`` is what ``metrics.json`` holds."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "number": "{:,}".format}
    page = environment.get_template("report.html").render(
        s=metrics,
        protocol=diagnosis.matcher.protocol,
        errors=_errors(metrics),
        classes=_classes(metrics, diagnosis),
        training=_training(metrics["history"]),
        curves=_curves(metrics),
        class_curves=_class_curves(metrics),
        matrix=_matrix(diagnosis),
        counts=_counts(diagnosis),
        crops=galleries(diagnosis),
        missed=int(diagnosis.missed.sum()),
        faint=int((diagnosis.missed & (diagnosis.finders >= 0)).sum()),
    )
    # File names need not be valid Unicode.
    write_text(path, page.encode(errors="replace").decode())


def _errors(metrics: dict[str, Any]) -> list[dict[str, Any]]:
    rows = [
        {"name": name, "meaning": meaning, "advice": advice, **metrics["errors"][kind.name.lower()]}
        for kind, (name, meaning, advice) in _ERRORS.items()
    ]
    return sorted(rows, key=lambda row: -row["AP50_gain"])


def _classes(metrics: dict[str, Any], diagnosis: Diagnosis) -> list[dict[str, Any]]:
    """A row for each class that is labelled or detected, the weakest first."""
    matcher = diagnosis.matcher
    absent = dict.fromkeys(("AP", "AP50", "precision", "recall", "F1")) | {"objects": 0}
    rows = [
        {"name": name, "found": found, **metrics["per_class"].get(name, absent)}
        for name, found in zip(matcher.classes, matcher.count(matcher.found.labels[diagnosis.kept]).tolist())
        if found or name in metrics["per_class"]
    ]
    return sorted(rows, key=lambda row: row["AP50"] if row["objects"] else 2)


def _training(history: History) -> list[Chart]:
    def chart(title: str, keys: list[str], scale: float) -> Chart:
        series = {key: [scale * epoch.get(key, np.nan) for epoch in history] for key in keys}
        epochs = [epoch["epoch"] for epoch in history]
        values = [value for line in series.values() for value in line]
        result = Chart(title, Axis.covering("Epoch", epochs, integer=True), Axis.covering("", values))
        for key, line in series.items():
            result.line(epochs, line, key.removeprefix("loss_") if key != "loss" else "total")
        return result

    losses = sorted({key for epoch in history for key in epoch if key.startswith("loss")})
    charts = chart("Training loss", losses, 1), chart("Validation AP, %", ["AP50", "AP"], 100)
    return [chart for chart in charts if chart.lines]


def _curves(metrics: dict[str, Any]) -> list[Chart]:
    curves = metrics["curves"]
    by_recall = Chart("Precision by recall, mean of classes", Axis.fraction("Recall"), Axis.fraction("Precision"))
    by_recall.line(curves["recalls"], curves["all"]["envelope"], style="area")
    by_score = Chart("Choosing a score threshold", Axis.fraction("Score threshold"), Axis.fraction(""))
    for key in "F1", "precision", "recall":
        # With no detection left, precision is undefined rather than zero.
        shown = np.where(np.array(curves["all"]["precision"]) > 0, curves["all"][key], np.nan)
        by_score.line(curves["scores"], shown.tolist(), key)
    return [by_recall, by_score.line([metrics["best_score"]] * 2, [0, 1], "best F1", "guide")]


def _class_curves(metrics: dict[str, Any]) -> list[Chart]:
    curves = metrics["curves"]
    names = sorted(metrics["per_class"], key=lambda name: metrics["per_class"][name]["AP50"])[:_CURVE_CLASSES]
    axes = Axis.fraction("Recall", 3), Axis.fraction("Precision", 3)
    return [
        Chart(name, *axes, 190, 160).line(curves["recalls"], curves["per_class"][name]["envelope"], style="area")
        for name in names
        if len(names) > 1
    ]


def _matrix(diagnosis: Diagnosis) -> dict[str, Any]:
    """The confusion matrix, with the rarest classes pooled if there are many. Its last row and column are "none"."""
    pairs, classes = diagnosis.confusion(), diagnosis.matcher.classes
    totals = diagnosis.matcher.count(pairs[pairs >= 0])
    present = int(np.count_nonzero(totals))
    shown = np.sort(np.argsort(-totals, kind="stable")[: min(present, _MATRIX_CLASSES)])
    names = [classes[label] for label in shown] + [f"{present - len(shown):,} others"] * (present > len(shown))
    places = np.full(len(classes) + 1, len(shown))
    places[shown], places[-1] = np.arange(len(shown)), len(names)
    cells = np.zeros((len(names) + 1,) * 2, np.int64)
    np.add.at(cells, tuple(places[pairs].T), 1)
    return {"names": names, "cells": cells.tolist()}


def _counts(diagnosis: Diagnosis) -> dict[str, Any]:
    """Objects detected against objects labelled, image by image."""
    matcher = diagnosis.matcher
    labelled, found = (
        np.bincount(boxes.scenes[rows], minlength=len(matcher.scenes))
        for boxes, rows in ((matcher.objects, matcher.objects.counted), (matcher.found, diagnosis.kept))
    )
    gaps = np.abs(found - labelled)
    order = np.argsort(-gaps, kind="stable")
    rows = [(matcher.scenes[index].name, int(labelled[index]), int(found[index])) for index in order]
    spots = {row[1:]: row[0] for row in rows}
    spots = dict(list(spots.items())[:_MOST_DOTS])
    x = Axis.covering("Labelled", [labelled.max(initial=1), found.max(initial=1)], integer=True)
    chart = Chart("Each dot is an image", x, Axis("Detected", x.ticks)).line(x.ticks, x.ticks, "equal counts", "guide")
    notes = [f"{name}: {spot[0]:,} labelled, {spot[1]:,} detected" for spot, name in spots.items()]
    return {
        "chart": chart.scatter([spot[0] for spot in spots], [spot[1] for spot in spots], notes),
        "found": int(found.sum()),
        "mean_gap": gaps.sum() / max(len(gaps), 1),
        "worst": [row for row in rows[:8] if row[1] != row[2]],
    }
