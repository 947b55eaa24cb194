"""Where results may go, and writing them there."""

import os
from collections.abc import Iterable
from pathlib import Path

from ... import formats
from ...common.console import say
from ...common.errors import UserError

FORMATS = {".gpkg": "gpkg", ".geojson": "geojson", ".csv": "csv", ".json": "coco"}
PICTURE_SUFFIXES = ".png", ".jpg", ".jpeg"
PICTURE_ENDING = ".detections.jpg"


def output_format(out: Path, format: str | None) -> str:
    """The format named, or else the one that a path's suffix stands for; a folder stands for ``pictures``."""
    known = [*FORMATS.values(), "dota", "pictures"]
    if format is not None and format not in known:
        raise UserError(f"--format {format} is unknown; choose from {', '.join(known)}")
    suffix = "" if out.is_dir() or not out.suffix[1:].isalnum() or out.suffix[1:].isdigit() else out.suffix.lower()
    if format is None and suffix in PICTURE_SUFFIXES:
        return "picture"
    if format is None and suffix and suffix not in FORMATS:
        raise UserError(f"{out}: cannot write {suffix} files; use {', '.join(FORMATS)}, .jpg, .png or a folder")
    format = format or FORMATS.get(suffix, "pictures")
    if out.exists() and out.is_dir() != (format in ("dota", "pictures")):
        raise UserError(f"{out}: is a {'folder' if out.is_dir() else 'file'}, so cannot take {format}; rename --out")
    return format


def picture_name(name: str) -> str:
    """Where an image's picture goes within a folder. It keeps the suffix, so no two images share a picture."""
    return name + PICTURE_ENDING


def check_not_input(out: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse to write over a file that is being read."""
    if out.is_file() and any(path and os.path.exists(path) and out.samefile(path) for path in inputs):
        raise UserError(f"{out}: is also an input, and would be overwritten; choose another name")


def write_detections(collection: formats.Collection, out: Path, format: str) -> None:
    for note in formats.write(collection, out, format):
        say(note)
