"""``mmdet-rs convert``."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.console import say
from .options import Aoi, ClassColumn, Format, Oriented


def command(
    data: Annotated[Path, typer.Argument(help="A folder or label file.")],
    out: Annotated[
        Path, typer.Argument(help="A file for the labels alone, or a new folder for images and splits too.")
    ],
    to: Annotated[str | None, typer.Option(help="coco, dota, yolo, geojson, gpkg or csv.")] = None,
    oriented: Oriented = None,
    format: Format = None,
    class_column: ClassColumn = None,
    aoi: Aoi = None,
) -> None:
    """Rewrite labels in another format."""
    from ..apis.convert import convert

    labels = convert(data, out, to, oriented=oriented, format=format, class_column=class_column, aoi=aoi)
    say(f"Converted {labels.describe()} to {out}")
