"""The ``demo`` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from .predict import print_counts


def command(
    out: Annotated[Path | None, Option(help="The folder to fill; by default a new one named demo.")] = None,
) -> None:
    """Draw a labelled harbour, train on one part of it, then score and map the other."""
    from ..apis.demo import demo

    result = demo(out)
    print_counts(result.counts)
    print(f"\nAP50 {result.ap50:.3f} on the part that it did not train on.")
    print(f"Map layer: {result.layer}\nPicture:   {result.picture}\nReport:    {result.run / 'report.html'}")
