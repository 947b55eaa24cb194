"""Text and JSON files, as people and their tools save them."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import UserError

MAX_FILE_BYTES = 2**30
MAX_OBJECTS = 20_000_000
MAX_COORDINATE = 1e9

NUMBER = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_PUNCTUATION = re.compile(r'[,;|()"#]')
_PLAIN = re.compile(r"(?:\s[-+.\deE]+){4}(?:\s|$)")
DOTA_HEADER = re.compile(r"(imagesource|gsd|acquisition)", re.IGNORECASE)


def read_text(path: str) -> str:
    """A UTF-8 file, with any line ends turned into ``\\n``."""
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise UserError(f"{path}: past the limit of {MAX_FILE_BYTES // 2**30} GiB for a label file; split it")
        try:
            text = file.readall().decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError(f"{path}:{line}: not UTF-8 text; save it as UTF-8") from error
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_head(path: str, size: int = 2**14) -> str:
    """Enough of any file to tell its format. A file in another encoding is still told, for its reader to refuse."""
    with open(path, "rb") as file:
        return file.read(size).decode("utf-8-sig", "ignore").replace("\0", "").replace("\r", "\n")


def read_json(path: str, object_hook: Callable[[dict], Any] | None = None) -> Any:
    try:
        return json.loads(read_text(path), object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: not valid JSON ({error.msg}); export it again") from error
    except RecursionError as error:
        raise UserError(f"{path}: nested past Python's limit for JSON; export it again") from error
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON ({error}); export it again") from error


@contextmanager
def expecting(what: str, where: Callable[[], str]) -> Iterator[None]:
    """Turn a missing key or a wrong type, met while taking parsed data apart, into an error that says where."""
    try:
        yield
    except UserError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:100]
        raise UserError(f"{where()}: not {what} ({cause}); mend it, or export it again") from error


def check_count(where: object, count: int) -> None:
    if count > MAX_OBJECTS:
        raise UserError(f"{where}: past the limit of {MAX_OBJECTS:,} objects; split the data set")


def split_fields(line: str, least: int) -> list[str]:
    """The fields of a line, parted by spaces, tabs, commas, semicolons or bars.

    Commas are decimal marks where the line has ``least`` fields without their help.
    """
    if _PLAIN.search(" " + " ".join(line.split())) and not line.lstrip().startswith("#"):
        return line.partition(" # ")[0].split()
    line = re.sub(r'[;|()"]', " ", line.partition("#")[0])
    fields = line.split()
    if len(fields) >= least and not any(field.endswith(",") or field.startswith(",") for field in fields):
        return [field.replace(",", ".") for field in fields]
    return line.replace(",", " ").split()


def is_title(fields: list[str]) -> bool:
    """Whether a line is words, not a row of numbers."""
    numbers = sum(NUMBER.fullmatch(field) is not None for field in fields)
    return numbers < 4 and 2 * numbers <= len(fields)


def first_row(head: str, least: int) -> list[str]:
    """The fields of the first line of data in the start of a file; none if it has no such line."""
    rows = (split_fields(line, least) for line in head.split("\n", 40)[:40])
    return next((row for row in rows if not is_title(row)), [])


def plain_table(lines: list[str], columns: np.dtype, delimiter: str | None = None) -> np.ndarray | None:
    """Lines as a structured array, parsed in C, if each is one whole row with usable numbers; else None.

    This is the quick way for files that programs wrote. The others, and every message, take the careful one.
    """
    if not lines or not lines[0].strip():
        return None
    try:
        table = np.loadtxt(lines, columns, comments=None, delimiter=delimiter, quotechar=delimiter and '"', ndmin=1)
    except ValueError:
        return None
    numbers = (table[name] for name in columns.names or () if columns[name].base.kind == "f")
    usable = len(table) == len(lines) and all(np.abs(values).max() <= MAX_COORDINATE for values in numbers)
    return table if usable else None


def split_lines(path: str, text: str) -> list[str]:
    check_count(path, text.count("\n"))
    return text.rstrip().split("\n")


def split_rows(path: str, text: str, least: int, on_title: Callable[[int], None]) -> tuple[list[list[str]], np.ndarray]:
    """The fields of each line of data, and the lines' numbers. Blanks, comments and leading titles are left out."""
    lines = split_lines(path, text)
    rows = [split_fields(line, least) for line in lines] if _PUNCTUATION.search(text) else [s.split() for s in lines]
    titles = []
    for i, row in enumerate(rows):
        if row and not is_title(row):
            break
        if row and not DOTA_HEADER.match(row[0]):
            titles.append(i + 1)
        rows[i] = []
    kept = [i for i, row in enumerate(rows, 1) if row]
    if titles and not kept:
        raise UserError(f"{path}:{titles[0]}: holds words, not labels; mend the file, or remove it")
    for title in titles:
        on_title(title)
    return [row for row in rows if row], np.array(kept, np.int32)


def to_numbers(rows: Sequence[Sequence[Any]], columns: int, where: Callable[[int], str], layout: str) -> np.ndarray:
    """``(n, columns)`` finite numbers. For the first row that is anything else, an error names its place."""
    try:
        values = np.array(rows, np.float64).reshape(len(rows), columns)
        if np.abs(values).max(initial=0) <= MAX_COORDINATE:
            return values
    except (ValueError, TypeError, OverflowError):
        pass
    for i, row in enumerate(rows):
        if len(row) != columns:
            raise UserError(f"{where(i)}: has {len(row)} numbers where {columns} belong; expected {layout}")
        for value in row:
            if not _is_usable(value):
                raise UserError(f"{where(i)}: {str(value)[:40]!r} is not a usable number; expected {layout}")
    raise AssertionError("NumPy refused rows that are numbers")


def _is_usable(value: Any) -> bool:
    try:
        return abs(float(value)) <= MAX_COORDINATE
    except (ValueError, TypeError, OverflowError):
        return False


def to_flag(value: Any) -> bool:
    """A yes or no, however it is spelled. DOTA's 2, for an object cut by a tile, is a yes."""
    word = str(value).strip().lower()
    if word in ("", "none", "false", "no", "n", "f", "nan", "unspecified"):
        return False
    if word in ("true", "yes", "y", "t"):
        return True
    if not NUMBER.fullmatch(word):
        raise ValueError(f"{word[:40]!r} is neither 0 nor 1")
    return float(word) != 0


def to_name(value: Any) -> str:
    """A class or file name from a parsed value, on one line."""
    if isinstance(value, str) and value.isprintable():
        return value.strip()
    if isinstance(value, (dict, list, tuple)) or value is None:
        raise TypeError("a name is missing")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return re.sub(r"[\x00-\x1f\x85\u2028\u2029\ud800-\udfff]+", " ", str(value)).strip()


def format_rows(values: np.ndarray, separator: str, digits: int = 4) -> list[str]:
    """Each row of an array as text, rounded to ``digits`` decimals."""
    template = separator.join(["%.13g"] * int(np.prod(values.shape[1:])))
    return [
        template % tuple(row) for row in (values.round(digits) + 0).reshape(len(values), template.count("%")).tolist()
    ]


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write one of the many small files of a folder that is itself made whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
