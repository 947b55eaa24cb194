"""Options that every command which reads labels shares."""

from pathlib import Path
from typing import Annotated

import typer

Format = Annotated[
    str | None,
    typer.Option(
        help="The label format, where the files leave a choice: coco, voc, yolo, dota-v1.5, dior-r, vedai-ir…"
    ),
]
ClassColumn = Annotated[str | None, typer.Option(help="The column of a vector layer or CSV that holds the class.")]
Bands = Annotated[str | None, typer.Option(help="The bands to read, counted from 1, such as 4,3,2.")]
Oriented = Annotated[
    bool | None,
    typer.Option(
        "--oriented/--horizontal",
        help="The kind of box to put around outlines, and to read where a download has both.",
        show_default="as labelled",
    ),
]
Aoi = Annotated[Path | None, typer.Option(help="A vector file of the area that is labelled; the rest is not used.")]
