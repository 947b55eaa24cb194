"""The ``models`` command."""

from typing import Annotated

import typer


def command(size: Annotated[int, typer.Option(min=32, help="The image side at which to count GFLOPs.")] = 640) -> None:
    """List the models, with their parameters and GFLOPs."""
    from ..apis.catalogue import MODELS
    from ..apis.models import model_size

    print(f"{'model':12}{'parameters':>14}{f'GFLOPs at {size}':>18}")
    for name in MODELS:
        measured = model_size(name, size)
        print(f"{name:12}{measured.parameters:14,}{measured.gflops:18.1f}")
