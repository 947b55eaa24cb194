"""The ``predict`` command."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..common.console import say
from .lists import numbers
from .options import Bands

Config = Annotated[Path | None, Option(help="The config of an mmdet detector that was trained elsewhere.")]
Device = Annotated[str | None, Option(help="Such as cpu or cuda:1; by default a GPU if there is one.")]
Fp32 = Annotated[bool, Option("--fp32", help="Keep full precision where half would be faster.")]
_view = partial(Option, rich_help_panel="How a scene is looked at (by default, as in training)")
Size = Annotated[int | None, _view(help="The side of the network's input.")]
Overlap = Annotated[int | None, _view(help="Pixels that neighbouring windows share.")]
Resize = Annotated[bool | None, _view(help="Fit each whole image to --size; do not cut windows.")]
Resample = Annotated[bool, _view(help="Match the ground resolution of training.")]
Scales = Annotated[str, _view(help="Zooms to combine, such as 0.5,1,1.5.")]
Flip = Annotated[bool, _view("--flip", help="Combine four mirrored views.")]


def command(
    weights: Annotated[Path, Argument(help="A run's best.pth, or an exported .onnx file.")],
    inputs: Annotated[
        list[str], Argument(metavar="INPUT…", help="Images of any size, VRT mosaics, folders or patterns.")
    ],
    out: Annotated[
        Path, Option(help="A .gpkg, .geojson, .csv or .json (COCO) file; a .jpg or .png; or a folder for pictures.")
    ],
    score: Annotated[float | None, Option(help="The least score to keep; by default the best in validation.")] = None,
    format: Annotated[str | None, Option(help="dota or dota-task2, to fill the folder with submission files.")] = None,
    aoi: Annotated[Path | None, Option(help="A vector file of the area to search.")] = None,
    bands: Bands = None,
    size: Size = None,
    overlap: Overlap = None,
    resize: Resize = None,
    resample: Resample = True,
    scales: Scales = "1",
    flip: Flip = False,
    batch: Annotated[int | None, Option(help="Windows that run together.")] = None,
    fp32: Fp32 = False,
    config: Config = None,
    device: Device = None,
) -> None:
    """Find the objects in images or scenes, and write a map layer, a table or pictures."""
    from ..apis.predict import predict

    outcome = predict(
        weights,
        inputs,
        out,
        format=format,
        aoi=aoi,
        config=config,
        device=device,
        fp32=fp32,
        score=score,
        size=size,
        overlap=overlap,
        resize=resize,
        resample=resample,
        scales=parse_scales(scales),
        flip=flip,
        bands=numbers("--bands", bands, int, "4,3,2"),
        batch=batch,
    )
    if outcome is None:  # Under torchrun, the first process speaks for all.
        return
    print_counts(outcome.counts)
    images = len(outcome.detections.scenes)
    say(f"Wrote {out}: the objects that score {outcome.score:.3g} or more in {images:,} image{'s' * (images > 1)}.")
    for reason in outcome.failures.values():
        say(f"error: {reason}")
    if outcome.failures:
        say(f"Images left out: {len(outcome.failures):,}. Once they are mended, the same command does only those.")
        raise Exit(1)


def parse_scales(text: str) -> list[float]:
    return numbers("--scales", text, float, "0.5,1,1.5") or []


def print_counts(counts: dict[str, int]) -> None:
    """A table of counts by class, on standard output."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(Column("Class", "all"), Column("Count", f"{sum(counts.values()):,}", justify="right"), box=None)
    table.show_footer = len(counts) > 1
    for name, count in counts.items():
        table.add_row(name, f"{count:,}")
    Console(markup=False, emoji=False, highlight=False).print(table)
