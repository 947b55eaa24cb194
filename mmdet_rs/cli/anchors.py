"""The ``anchors`` command."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Aoi, ClassColumn, Format


def command(
    data: Annotated[Path, typer.Argument(help="A folder or label file.")],
    size: Annotated[int, typer.Option(min=32, help="The side that --resize fits images to.")] = 640,
    resize: Annotated[bool, typer.Option("--resize", help="Measure boxes after fitting each image to --size.")] = False,
    oriented: Annotated[bool, typer.Option("--oriented", help="Cluster long and short sides.")] = False,
    per_level: Annotated[int, typer.Option(min=1, max=9, help="Anchors at each stride.")] = 3,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    format: Format = None,
    class_column: ClassColumn = None,
    aoi: Aoi = None,
) -> None:
    """Fit anchors by K-means++, and show the fit before and after. Training does this by itself."""
    from ..apis.anchors import anchors

    reading = {"format": format, "class_column": class_column, "aoi": aoi}
    found = anchors(data, resize=size if resize else None, oriented=oriented, per_level=per_level, seed=seed, **reading)
    for stride, level in zip(found.strides, found.after.anchors):
        print(f"stride {stride:2}: " + "  ".join(f"({width:.1f}, {height:.1f})" for width, height in level))
    print(f"\n{f'{found.count:,} objects':20}{'before':>8}{'after':>8}")
    print(f"{'mean best IoU':20}{found.before.mean_iou:8.3f}{found.after.mean_iou:8.3f}")
    print(f"{'suited by an anchor':20}{found.before.recall:8.1%}{found.after.recall:8.1%}")
    if found.after is found.before:
        print("\nClustering fits no better, so the defaults stay.")
