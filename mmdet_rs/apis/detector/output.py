"""Where results may go, and writing them there."""

import os
from collections.abc import Iterable
from pathlib import Path

from ... import formats
from ...common.console import say
from ...common.errors import UserError
from ...formats.writing import SUFFIXES

# Formats by the names that users give, with the names that ``formats.write`` has for them.
_NAMED = {name: name for name in SUFFIXES.values()} | {"dota": "submission", "dota-task2": "submission-task2"}
PICTURE_SUFFIXES = ".png", ".jpg", ".jpeg"
PICTURE_ENDING = ".detections.jpg"


def output_format(out: Path, format: str | None) -> str:
    """The format named, or else the one that a path stands for, once it is known that the path can take it.

    It is one of ``formats.write``'s, or ``picture`` for a file, or ``pictures`` for a folder.
    """
    if format not in (None, "pictures", *_NAMED):
        raise UserError(f"--format {format} is unknown; choose from {', '.join(_NAMED)}, pictures")
    suffix = out.suffix.lower() if out.suffix[1:2].isalpha() else ""  # "run-0.5" names a folder.
    if format in _NAMED or (format is None and suffix in SUFFIXES):
        return formats.check_output(out, format=_NAMED.get(format or ""))
    if format is None and suffix and not out.is_dir():
        if suffix in PICTURE_SUFFIXES:
            return "picture"
        raise UserError(f"{out}: cannot write {suffix} files; use {', '.join(SUFFIXES)}, .jpg, .png or a folder")
    if out.is_file():
        raise UserError(f"{out}: is a file, and pictures go in a folder; choose another name")
    return "pictures"


def picture_name(name: str) -> str:
    """Where an image's picture goes within a folder. It keeps the suffix, so no two images share a picture."""
    return name + PICTURE_ENDING


def check_not_input(out: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse to write over a file that is being read."""
    if out.is_file() and any(path and os.path.exists(path) and out.samefile(path) for path in inputs):
        raise UserError(f"{out}: is also an input, and would be overwritten; choose another name")


def write_detections(collection: formats.Collection, out: Path, format: str) -> None:
    for note in formats.write(collection, out, format, scored=True):
        say(note)
