"""Scores as tables for the terminal."""

from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from ..evaluation import Scores


def percent(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.1f}"


def print_scores(scores: Scores) -> None:
    """Print how the scores were made, then the scores by class and by size."""
    summary, protocol = scores.to_dict(), scores.matcher.protocol
    averages = ["AP50", "AP"] if len(protocol.thresholds) > 1 else ["AP50"]
    sizes = [(band.title, summary["per_size"][band.name]) for band in protocol.bands]
    classes = [*summary["per_class"].items(), ("all classes", summary)]
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(scores.statement, soft_wrap=True)
    console.print(_table("class", classes, [*averages, "precision", "recall", "F1"]), end="")
    console.print(_table("size", sizes, averages), end="")
    threshold = f"In percent. Precision, recall and F1 are at IoU 0.5 and score {scores.best_score:.3g}."
    console.print(threshold, *scores.notes, sep="\n", soft_wrap=True)


def _table(title: str, rows: list[tuple[str, dict[str, Any]]], keys: list[str]) -> Table:
    table = Table(box=SIMPLE_HEAD)
    table.add_column(title, overflow="fold")
    for key in "objects", *keys:
        table.add_column(key, justify="right", no_wrap=True)
    for name, values in rows:
        table.add_row(name, f"{values['objects']:,}", *(percent(values[key]) for key in keys))
    return table
