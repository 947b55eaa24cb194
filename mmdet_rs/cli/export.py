"""The ``export`` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.console import say


def command(
    weights: Annotated[Path, Argument(help="A run's best.pth.")],
    out: Annotated[Path, Option(help="The .onnx file to write.")],
) -> None:
    """Write a model as ONNX of standard operators, which predict and eval also accept."""
    from ..apis.export import export

    say(f"Wrote {export(weights, out)}, and checked it against PyTorch.")
