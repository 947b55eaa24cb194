"""``mmdet-rs inspect``."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ..common.console import say
from .options import Aoi, ClassColumn, Format, Oriented


def command(
    data: Annotated[Path, typer.Argument(help="A folder, label file or image.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every problem.")] = False,
    out: Annotated[Path | None, typer.Option(help="Draw labels over imagery into this .png or .jpg.")] = None,
    oriented: Oriented = None,
    format: Format = None,
    class_column: ClassColumn = None,
    aoi: Aoi = None,
) -> None:
    """Describe a data set or raster, and list its problems."""
    from ..apis.inspect import inspect
    from ..apis.inspect.text import to_text

    facts = inspect(data, out=out, oriented=oriented, format=format, class_column=class_column, aoi=aoi)
    # A file's name may hold bytes that are no text.
    print(json.dumps(facts, indent=2) if as_json else to_text(facts).encode(errors="replace").decode())
    if out:
        say(f"Drew {out}")
    elif facts["command"] and not as_json:
        say("Add --out labels.jpg to see the labels over the imagery.")
