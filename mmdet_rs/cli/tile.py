"""``mmdet-rs tile``."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.console import say
from .lists import numbers
from .options import Aoi, Bands, ClassColumn, Format, Oriented


def command(
    data: Annotated[Path, typer.Argument(help="A folder, label file or image.")],
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    size: Annotated[int, typer.Option(min=1, help="The side of a tile, in pixels.")] = 1024,
    overlap: Annotated[
        int | None, typer.Option(help="Pixels that neighbours share.", show_default="200, or a fifth of a small tile")
    ] = None,
    to: Annotated[str, typer.Option(help="The labels' format: dota, yolo, coco or csv.")] = "dota",
    image_format: Annotated[
        str | None, typer.Option(help="png, jpg or tif.", show_default="png; tif for georeferenced or deep imagery")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Split anew by scene into train:val:test, such as 7:1:2.")] = None,
    by_tile: Annotated[
        bool, typer.Option("--by-tile", help="Split tiles at random, as DCN-YOLO's paper does. Splits share pixels.")
    ] = False,
    sample: Annotated[int | None, typer.Option(min=1, help="Keep only this many tiles, drawn at random.")] = None,
    seed: Annotated[int, typer.Option(help="For --split and --sample.")] = 0,
    oriented: Oriented = None,
    bands: Bands = None,
    format: Format = None,
    class_column: ClassColumn = None,
    aoi: Aoi = None,
) -> None:
    """Cut scenes and their labels into tiles. Training does not need this; other tools may."""
    from ..apis.tile import tile

    tiles = tile(
        data,
        out,
        size,
        overlap,
        to=to,
        image_format=image_format,
        split=numbers("--split", split and split.replace(":", ","), float, "7:1:2"),
        by_tile=by_tile,
        sample=sample,
        seed=seed,
        bands=numbers("--bands", bands, int, "4,3,2"),
        oriented=oriented,
        format=format,
        class_column=class_column,
        aoi=aoi,
    )
    say(f"Wrote {tiles.describe()} to {out}")
