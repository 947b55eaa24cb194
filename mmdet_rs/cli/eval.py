"""The ``eval`` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.console import say
from .lists import numbers
from .options import Aoi, Bands, ClassColumn, Format
from .predict import Config, Device, Flip, Fp32, Overlap, Resample, Resize, Scales, Size, parse_scales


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
    bands: Bands = None,
    size: Size = None,
    overlap: Overlap = None,
    resize: Resize = None,
    resample: Resample = True,
    scales: Scales = "1",
    flip: Flip = False,
    fp32: Fp32 = False,
    config: Config = None,
    device: Device = None,
) -> None:
    """Score a model, or a file or folder of detections, against labels."""
    from ..apis.evaluate import evaluate
    from ..visualization.summary import print_scores

    scores = evaluate(
        source,
        data,
        protocol=protocol,
        out=out,
        split=split,
        subset=subset,
        oriented=oriented,
        all_points=all_points,
        format=format,
        class_column=class_column,
        aoi=aoi,
        config=config,
        device=device,
        fp32=fp32,
        # None stands for "not given", which ready detections insist on.
        bands=numbers("--bands", bands, int, "4,3,2"),
        size=size,
        overlap=overlap,
        resize=resize,
        resample=None if resample else False,
        scales=None if scales == "1" else parse_scales(scales),
        flip=flip or None,
    )
    if as_json:
        print(json.dumps(scores.to_dict() if scores else {"protocol": protocol, "AP": None, "AP50": None}, indent=1))
    elif scores:
        print_scores(scores)
    if scores and out:
        say(f"Wrote {out / 'report.html'} and {out / 'metrics.json'}")
