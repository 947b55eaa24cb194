"""The ``heatmap`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.console import say
from .lists import numbers
from .options import Bands
from .predict import Config, Device


def command(
    weights: Annotated[Path, Argument(help="A run's best.pth.")],
    image: Annotated[Path, Argument(help="An image or scene of any size.")],
    out: Annotated[Path, Option(help="The .png or .jpg file to write.")],
    level: Annotated[int, Option(help="Which of the neck's maps to show, counted from 0, the finest.")] = 0,
    bands: Bands = None,
    config: Config = None,
    device: Device = None,
) -> None:
    """Draw where a model's features respond, from blue to red, over an image."""
    from ..apis.heatmap import heatmap

    heatmap(
        weights, image, out, level=level, bands=numbers("--bands", bands, int, "4,3,2"), config=config, device=device
    )
    say(f"Wrote {out}")
