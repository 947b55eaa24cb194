"""The ``train`` command."""

from pathlib import Path
from typing import Annotated

import typer

from ..common.errors import UserError
from .lists import numbers
from .options import Aoi, ClassColumn, Format


def command(
    model: Annotated[str, typer.Argument(help="A name from `mmdet-rs models`, or the path of any mmdet config.")],
    data: Annotated[Path, typer.Option(help="A folder or label file.")],
    more_options: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    val: Annotated[Path | None, typer.Option(help="Validation data; by default a published or held-out part.")] = None,
    out: Annotated[Path | None, typer.Option(help="The run folder; by default a new one under runs/.")] = None,
    size: Annotated[int | None, typer.Option(help="The side of the network's input; by default at most 640.")] = None,
    resize: Annotated[bool, typer.Option("--resize", help="Fit whole images to --size; do not cut windows.")] = False,
    oriented: Annotated[bool, typer.Option("--oriented", help="Learn boxes with an angle.")] = False,
    epochs: Annotated[int | None, typer.Option(help="By default 60, or what the config states.")] = None,
    batch: Annotated[int | None, typer.Option(help="Images a step, in each process.")] = None,
    seed: Annotated[int | None, typer.Option(help="By default 0.")] = None,
    bands: Annotated[str | None, typer.Option(help="Bands to use, counted from 1, such as 4,3,2.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Start from the weights of another run.")] = None,
    backbone: Annotated[str | None, typer.Option(help="Use a pretrained timm backbone, such as resnet18.")] = None,
    backbone_file: Annotated[Path | None, typer.Option(help="That backbone's weights, for offline use.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run from its last saved epoch.")] = False,
    format: Format = None,
    class_column: ClassColumn = None,
    aoi: Aoi = None,
    cfg_options: Annotated[list[str] | None, typer.Option(metavar="K=V…", help="Config values, as in mmdet.")] = None,
) -> None:
    """Train a detector, and write its weights, scores and report to a run folder."""
    from ..apis.catalogue import config_file

    config_file(model)
    if more_options and not cfg_options:
        raise UserError(f"{more_options[0]}: is not an option of train; see `mmdet-rs train --help`")
    chosen_bands = numbers("--bands", bands, int, "4,3,2")
    from ..apis.train import train

    train(
        model,
        data,
        val=val,
        out=out,
        size=size,
        resize=resize,
        oriented=oriented,
        epochs=epochs,
        batch=batch,
        seed=seed,
        bands=chosen_bands,
        weights=weights,
        backbone=backbone,
        backbone_file=backbone_file,
        resume=resume,
        format=format,
        class_column=class_column,
        aoi=aoi,
        cfg_options=_values([*(cfg_options or ()), *(more_options or ())]),
    )


def _values(pairs: list[str]) -> dict:
    from argparse import ArgumentParser

    from mmengine.config import DictAction

    parser = ArgumentParser()
    parser.add_argument("pairs", nargs="*", action=DictAction)
    try:
        return parser.parse_args(pairs).pairs
    except (ValueError, AssertionError):
        raise UserError(f"--cfg-options {' '.join(pairs)}: is not of the form KEY=VALUE; mend it") from None
