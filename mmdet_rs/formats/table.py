"""CSV: one object a row, under a header that names the columns."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..common.files import atomic
from ..geometry.boxes import to_corners
from ..raster.find import IMAGE_SUFFIXES, suffix_of
from .classes import UNNAMED, ClassTable, class_key, find_class_column
from .entries import Context, Entry, split_in_name
from .records import Collection
from .rows import Rows
from .text import check_count, expecting, format_rows, read_text, to_flag, to_name, to_numbers

SUFFIXES = (".csv", ".tsv")
CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
HEADER = ("image", "label", "score", *CORNERS)

_IMAGE = ("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path", "img", "imageid")
SCORE = ("score", "confidence", "conf")
# The columns of a box, and how they give it.
_BOXES = {
    CORNERS: "corners",
    ("xmin", "ymin", "xmax", "ymax"): "bounds",
    ("minx", "miny", "maxx", "maxy"): "bounds",
    ("x1", "y1", "x2", "y2"): "bounds",
    ("left", "top", "right", "bottom"): "bounds",
    **{(*xy, *wh): "origin" for xy in (("x", "y"), ("left", "top")) for wh in (("w", "h"), ("width", "height"))},
    ("bboxx", "bboxy", "bboxwidth", "bboxheight"): "origin",
    **{
        (*xy, *wh): "centre"
        for xy in (("cx", "cy"), ("xcenter", "ycenter"))
        for wh in (("w", "h"), ("width", "height"))
    },
}
_BARE = ["image", "xmin", "ymin", "xmax", "ymax", "label"]  # keras-retinanet's file has no header
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_BATCH = 20_000


@dataclass(frozen=True)
class _Layout:
    """``start`` counts the lines before the first row."""

    delimiter: str
    start: int
    header: list[str]
    box: tuple[str, ...]

    def column(self, *names: str) -> int | None:
        keys = [_key(name) for name in self.header]
        return next((keys.index(name) for name in names if name in keys), None)


def _key(name: str) -> str:
    return class_key(re.sub(r"\(px\)|\(pixels\)", "", name.strip(), flags=re.IGNORECASE))


def _layout(head: str) -> _Layout | None:
    """Find the header among the first lines, and the separator that makes sense of it."""
    for number, line in enumerate(head.split("\n", 40)[:40], 1):
        for delimiter in ",;\t|":
            cells = [cell.strip(" \"'") for cell in line.split(delimiter)]
            keys = set(map(_key, cells))
            if box := next((box for box in _BOXES if keys.issuperset(box)), None):
                return _Layout(delimiter, number, cells, box)
            if len(cells) == 6 and suffix_of(cells[0]) in IMAGE_SUFFIXES and "".join(cells[1:5]).isdigit():
                return _Layout(delimiter, 0, _BARE, tuple(_BARE[1:5])) if number == 1 else None
    return None


def recognises(file: str, head: str) -> bool:
    return _layout(head) is not None


def holds_detections(file: str, head: str) -> bool:
    """Whether the first row has a score."""
    layout = _layout(head)
    if layout is None or (score := layout.column(*SCORE)) is None:
        return False
    row = next((line for line in head.split("\n")[layout.start :] if line), "").split(layout.delimiter)
    return len(row) == len(layout.header) and bool(row[score].strip(' "'))


def read(files: list[str], context: Context) -> Iterator[Entry]:
    for file in files:
        split = split_in_name(file)
        for entry in read_file(file, context.classes, context.class_column, scored=False):
            yield replace(entry, split=split)


def read_file(file: str, classes: ClassTable, class_column: str | None, scored: bool) -> Iterator[Entry]:
    """One entry an image. A row with an image and nothing else is an image with no objects."""
    text = read_text(file)
    check_count(file, text.count("\n"))
    layout = _layout(text[: 2**16])
    image = layout.column(*_IMAGE) if layout else None
    if layout is None or image is None or (scored and layout.column(*SCORE) is None):
        wanted = ",".join(HEADER) if scored else "image,label,xmin,ymin,xmax,ymax"
        raise UserError(f"{file}: has no header that names its columns; start it with {wanted}")
    if _BOXES[layout.box] != "corners" and layout.column("angle", "theta", "rotation") is not None:
        raise UserError(f"{file}: an angle column may be in degrees or radians; give the corners {','.join(CORNERS)}")
    label = find_class_column(file, layout.header, class_column, also=("name",))
    rows = Rows(file, classes)
    numbered = _cells(file, text, layout)
    del text
    while batch := list(islice(numbered, _BATCH)):
        _add(rows, batch, layout, image, None if label is None else layout.header.index(label), scored)
    return rows.entries()


def _cells(file: str, text: str, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with its line, as long as the header."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")  # StringIO would take four bytes a character
    del text
    reader = csv.reader(islice(lines, layout.start, None), delimiter=layout.delimiter, skipinitialspace=True)
    width, first = len(layout.header), layout.header[0]
    try:
        for row in reader:
            line = layout.start + reader.line_num
            if not "".join(row).strip() or (row[0] == first and row == layout.header):
                continue
            if len(row) != width:
                if row[0].startswith("#"):
                    continue
                if "".join(row[width:]).strip():
                    raise UserError(f"{file}:{line}: has {len(row)} cells under a header of {width}; check its quoting")
                row += [""] * (width - len(row))
            yield line, row
    except csv.Error as error:
        raise UserError(
            f"{file}:{layout.start + reader.line_num}: not valid CSV ({error}); check its quoting"
        ) from error


def _add(
    rows: Rows, batch: list[tuple[int, list[str]]], layout: _Layout, image: int, label: int | None, scored: bool
) -> None:
    file = rows.file
    names = [*layout.box, *(["score"] if scored else [])]
    columns = [layout.column(*(SCORE if name == "score" else [name])) or 0 for name in names]
    text = {cell: _from_cell(cell) for _, row in batch for cell in (row[image], row[label or 0])}
    full = []
    for line, row in batch:
        if row[columns[0]].strip() or any(row[i].strip() for i in (*columns, columns[0] if label is None else label)):
            full.append((line, row))
        elif suffix_of(text[row[image]]) in IMAGE_SUFFIXES or not re.search(r"\s|^total", text[row[image]].lower()):
            rows.number([text[row[image]]] if text[row[image]] else [])
    cells = [[row[i] for i in columns] for _, row in full]
    if any("," in "".join(row) for row in cells):
        cells = [
            [_decimal_point(cell, f"{file}:{line}", layout) for cell in row] for row, (line, _) in zip(cells, full)
        ]
    values = to_numbers(cells, len(columns), lambda i: f"{file}:{full[i][0]}", ",".join(names))
    flag, difficult = layout.column("difficult"), []
    with expecting("a whole row", lambda: f"{file}:{line}"):
        for line, row in full:  # noqa: B007  (the error names the line)
            if not text[row[image]] or (label is not None and not text[row[label]]):
                raise KeyError("class" if text[row[image]] else "image")
            difficult.append(flag is not None and to_flag(row[flag]))
    rows.add(
        [text[row[image]] for _, row in full],
        [UNNAMED if label is None else text[row[label]] for _, row in full],
        _corners(values[:, : len(layout.box)], _BOXES[layout.box]),
        [line for line, _ in full],
        difficult=difficult,
        scores=values[:, -1] if scored else np.nan,
    )


def _decimal_point(cell: str, where: str, layout: _Layout) -> str:
    if layout.delimiter != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell.strip()):
        raise UserError(f"{where}: the comma in {cell!r} may mark thousands or decimals; write plain numbers")
    return cell.replace(",", ".")


def _corners(values: np.ndarray, kind: str) -> np.ndarray:
    if kind == "corners":
        return values
    first, second = values[:, :2], values[:, 2:]
    if kind != "bounds":
        first = first - second / 2 if kind == "centre" else first
        second = first + second
    return to_corners(np.hstack([first, second]))


def _to_cell(text: str) -> str:
    """Quoted where need be, and behind an apostrophe if a spreadsheet would run it as a formula."""
    text = "'" + text if _FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]|^[#\s]', text) else text


def _from_cell(cell: str) -> str:
    return to_name(cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell)


def write(collection: Collection, path: Path, scored: bool) -> None:
    """Among labels, an image with no objects gets a row with only its name."""
    classes = [_to_cell(name) for name in collection.classes]
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(",".join(HEADER) + "\n")
        for scene in collection.scenes:
            image, objects = _to_cell(scene.name), scene.objects
            scores = [f"{score:.9g}" if scored else "" for score in objects.scores.tolist()]
            rows = zip(objects.labels.tolist(), scores, format_rows(objects.corners, ","))
            file.writelines(f"{image},{classes[label]},{score},{corners}\n" for label, score, corners in rows)
            if not (len(objects) or scored):
                file.write(image + "," * (len(HEADER) - 1) + "\n")
