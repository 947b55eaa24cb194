"""NWPU VHR-10: one file an image, with lines of ``(x1,y1),(x2,y2),class``."""

import re
from collections.abc import Iterator

from ..common.errors import UserError
from ..geometry.boxes import to_corners
from .entries import Context, Entry, stem_of
from .text import first_row, read_text, to_numbers

SUFFIXES = (".txt",)
CLASSES = (
    *("airplane", "ship", "storage tank", "baseball diamond", "tennis court", "basketball court"),
    *("ground track field", "harbor", "bridge", "vehicle"),
)


def recognises(file: str, head: str) -> bool:
    row = first_row(head, 5)
    marked = re.search(r'^[\s"]{0,9}\( *\d', head, re.MULTILINE) or "ground truth" in file.lower()
    return bool(marked) and len(row) == 5 and all(field.isdigit() for field in row)


def read(files: list[str], context: Context) -> Iterator[Entry]:
    context.classes.declare(CLASSES, dict(zip(CLASSES, range(1, 11))))
    context.background = lambda image: "negative image set" in image.lower()
    return (_read_file(file, context) for file in files)


def _read_file(file: str, context: Context) -> Entry:
    rows, lines = context.rows(file, read_text(file), 5)
    values = to_numbers(rows, 5, lambda i: f"{file}:{lines[i]}", "(x1,y1),(x2,y2),class")
    numbers = values[:, 4].tolist()
    for number, line in zip(numbers, lines):
        if number not in range(1, 11):
            raise UserError(f"{file}:{line}: {number:g} is not an NWPU class; expected 1 to 10")
    names = [CLASSES[int(number) - 1] for number in numbers]
    return Entry(file, stem_of(file), context.objects(file, to_corners(values[:, :4]), names), lines)
