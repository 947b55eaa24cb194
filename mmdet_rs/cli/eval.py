"""The ``eval`` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.console import say
from .options import Aoi, ClassColumn, Format

_MODEL = "With weights"


def command(
    source: Annotated[
        Path,
        Argument(
            metavar="WEIGHTS|DETECTIONS",
            help="A .pth or .onnx file, or a run folder; or a CSV, COCO results, a DOTA submission or a vector layer.",
        ),
    ],
    data: Annotated[Path, Option(help="The labels: a folder or file. Weights also need the images.")],
    protocol: Annotated[str, Option(help="tiny, coco or dota.")] = "tiny",
    out: Annotated[Path | None, Option(help="A folder for metrics.json and report.html.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    split: Annotated[
        str | None, Option(help="train, val, test or all. By default a published validation split, if there is one.")
    ] = None,
    subset: Annotated[Path | None, Option(help="Score only these images: a list of names, or a folder.")] = None,
    oriented: Annotated[
        bool | None,
        Option("--oriented/--horizontal", help="The kind of IoU. By default oriented if both sides have angles."),
    ] = None,
    all_points: Annotated[bool, Option("--all-points", help="Use the whole area under the precision curve.")] = False,
    format: Format = None,
    class_column: ClassColumn = None,
    aoi: Aoi = None,
    config: Annotated[Path | None, Option(help="The config of another mmdet detector.", rich_help_panel=_MODEL)] = None,
    device: Annotated[str | None, Option(help="Such as cpu or cuda:1.", rich_help_panel=_MODEL)] = None,
) -> None:
    """Score a model, or a file or folder of detections, against labels."""
    from ..apis.evaluate import evaluate
    from ..visualization.summary import print_scores

    reading = {"format": format, "class_column": class_column, "aoi": aoi}
    scores = evaluate(
        source,
        data,
        protocol=protocol,
        out=out,
        split=split,
        subset=subset,
        oriented=oriented,
        all_points=all_points,
        config=config,
        device=device,
        **reading,
    )
    if as_json:
        print(json.dumps(scores.to_dict() if scores else {"protocol": protocol, "AP": None, "AP50": None}, indent=1))
    elif scores:
        print_scores(scores)
    if scores and out:
        say(f"Wrote {out / 'report.html'} and {out / 'metrics.json'}")
