"""CSV: one object a row, under a header that names the columns."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..common.errors import UserError
from ..common.files import atomic
from ..geometry.boxes import to_corners
from ..raster.find import IMAGE_SUFFIXES, suffix_of
from .classes import UNNAMED, ClassTable, class_key, find_class_column, no_class_column
from .entries import Context, Entry, split_in_name
from .records import Collection
from .rows import Rows
from .text import expecting, format_rows, plain_table, read_head, read_text, split_lines, to_flag, to_name, to_numbers

SUFFIXES = (".csv", ".tsv")
CORNERS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
HEADER = ("image", "label", "score", *CORNERS)

_IMAGE = ("image", "imagepath", "imagename", "imagefile", "filename", "filepath", "file", "path", "img", "imageid")
SCORE = ("score", "confidence", "conf")
# The columns of a box, and how they give it.
_BOXES: dict[tuple[str, ...], str] = {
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
_HEAD = 2**16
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


@dataclass(frozen=True)
class _Columns:
    """Where each thing is in a row. ``numbers`` are those of the box, and then the score if one is wanted."""

    image: int
    label: int | None
    difficult: int | None
    numbers: list[int]
    layout: _Layout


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
        rows = read_file(file, context.classes, context.class_column, scored=False)
        layout = _layout(read_head(file, _HEAD))
        if layout and _label_column(file, layout, context.class_column) is None:
            context.report("no class column", file, no_class_column(UNNAMED, layout.header))
        for entry in rows.entries():
            yield replace(entry, split=split)


def read_file(file: str, classes: ClassTable, class_column: str | None, scored: bool) -> Rows:
    """A row with an image and nothing else is an image with no objects."""
    text = read_text(file)
    layout = _layout(text[:_HEAD])
    image = layout.column(*_IMAGE) if layout else None
    if layout is None or image is None or (scored and layout.column(*SCORE) is None):
        wanted = ",".join(HEADER) if scored else "image,label,xmin,ymin,xmax,ymax"
        raise UserError(f"{file}: has no header that names its columns; start it with {wanted}")
    if _BOXES[layout.box] != "corners" and layout.column("angle", "theta", "rotation") is not None:
        raise UserError(f"{file}: an angle column may be in degrees or radians; give the corners {','.join(CORNERS)}")
    numbers = [layout.column(name) for name in layout.box] + [layout.column(*SCORE)] * scored
    label = _label_column(file, layout, class_column)
    columns = _Columns(image, label, layout.column("difficult"), cast(list[int], numbers), layout)
    rows, lines = Rows(file, classes), split_lines(file, text)
    del text
    start = layout.start
    while start < len(lines) and _add_plain(rows, lines[start : start + _BATCH], start, columns):
        start += _BATCH
    numbered = _cells(file, lines, start, layout)
    while batch := list(islice(numbered, _BATCH)):
        _add_carefully(rows, batch, columns)
    return rows


def _label_column(file: str, layout: _Layout, chosen: str | None) -> int | None:
    name = find_class_column(file, layout.header, chosen, also=("name",))
    return None if name is None else layout.header.index(name)


def _add_plain(rows: Rows, lines: list[str], start: int, columns: _Columns) -> bool:
    """Add lines that are all whole rows of plain numbers; False if they are anything else."""
    kinds = [float if i in columns.numbers else object for i in range(len(columns.layout.header))]
    table = plain_table(lines, np.dtype([(str(i), kind) for i, kind in enumerate(kinds)]), columns.layout.delimiter)
    # Only the csv module takes a quotation mark after a space as one, or follows a cell into the next batch.
    quoting = any(' "' in line for line in lines) or lines[-1].count('"') % 2
    if table is None or quoting or columns.label in columns.numbers:
        return False
    values = np.column_stack([table[str(i)] for i in columns.numbers])
    _add(rows, range(start + 1, start + 1 + len(lines)), values, lambda i: table[str(i)].tolist(), columns)
    return True


def _cells(file: str, lines: list[str], start: int, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    """Each row that holds something, with its line, as long as the header."""
    rest = (line + "\n" for line in islice(lines, start, None))
    reader = csv.reader(rest, delimiter=layout.delimiter, skipinitialspace=True)
    width, first = len(layout.header), layout.header[0]
    try:
        for row in reader:
            line = start + reader.line_num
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
        raise UserError(f"{file}:{start + reader.line_num}: not valid CSV ({error}); check its quoting") from error


def _add_carefully(rows: Rows, batch: list[tuple[int, list[str]]], columns: _Columns) -> None:
    file, layout, full = rows.file, columns.layout, []
    needed = columns.numbers + ([] if columns.label is None else [columns.label])
    for line, row in batch:
        if any(row[i].strip() for i in needed):
            full.append((line, row))
        elif image := _from_cell(row[columns.image]):  # an empty image, unless it is a remark or a total
            rows.number([image] * (suffix_of(image) in IMAGE_SUFFIXES or not re.search(r"\s|^total", image.lower())))
    cells = [[_decimal_point(row[i], file, line, layout) for i in columns.numbers] for line, row in full]
    names = ",".join(layout.header[i] for i in columns.numbers)
    values = to_numbers(cells, len(columns.numbers), lambda i: f"{file}:{full[i][0]}", names)
    _add(rows, [line for line, _ in full], values, lambda i: [row[i] for _, row in full], columns)


def _add(
    rows: Rows, lines: Sequence[int], values: np.ndarray, column: Callable[[int], list[str]], columns: _Columns
) -> None:
    def read(index: int, convert: Callable[[str], Any]) -> list[Any]:
        cells, found = column(index), {}
        what = f"a usable {columns.layout.header[index]}"
        with expecting(what, lambda: rows.where(lines[cells.index(cell)])):
            for cell in dict.fromkeys(cells):
                found[cell] = convert(cell)
        return list(map(found.__getitem__, cells))

    box = columns.layout.box
    rows.add(
        read(columns.image, _name_in),
        [UNNAMED] * len(lines) if columns.label is None else read(columns.label, _name_in),
        _corners(values[:, : len(box)], _BOXES[box]),
        lines,
        difficult=False if columns.difficult is None else read(columns.difficult, to_flag),
        scores=values[:, -1] if values.shape[1] > len(box) else np.nan,
    )


def _name_in(cell: str) -> str:
    if not (name := _from_cell(cell)):
        raise ValueError("the cell is empty")
    return name


def _decimal_point(cell: str, file: str, line: int, layout: _Layout) -> str:
    if "," in cell and layout.delimiter != ";" and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell.strip()):
        raise UserError(f"{file}:{line}: the comma in {cell!r} may mark thousands or decimals; write plain numbers")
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
