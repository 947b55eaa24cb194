"""Reading XML that came from someone else: VRT mosaics here, and label files in ``formats``."""

import re
from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree
from xml.parsers import expat

from ..common.errors import UserError

MAX_XML_BYTES = 2**28
MAX_XML_DEPTH = 100
_LATE_DECLARATION = re.compile(rb"\A(\s+)(<\?xml[^>]*>)")


def read_xml(path: str | Path) -> ElementTree.Element:
    """The root of an XML file, with every tag in lower case. Entities are refused, never expanded."""
    data = _read(path)
    if len(data) > 2**16:  # a small file can do no harm by its depth, and is not worth a second pass
        element_lines(path, "")
    builder, names = ElementTree.TreeBuilder(), dict[str, str]()
    _parse(path, data, expat.ParserCreate(intern=names), builder.start, builder.end, builder.data)
    root = builder.close()
    if not "".join(names).islower():
        for element in root.iter():
            element.tag = element.tag.lower()
    return root


def element_lines(path: str | Path, *tags: str) -> list[int]:
    """The line of each element with one of ``tags``, in order."""
    parser, lines, depth = expat.ParserCreate(), [], 0

    def start(tag: str, _: object) -> None:
        nonlocal depth
        depth += 1
        if depth > MAX_XML_DEPTH:
            raise UserError(f"{path}: nested past the limit of {MAX_XML_DEPTH} levels; export it again")
        if tag.lower() in tags:
            lines.append(parser.CurrentLineNumber)

    def end(_: str) -> None:
        nonlocal depth
        depth -= 1

    _parse(path, _read(path), parser, start, end, None)
    return lines


def _read(path: str | Path) -> bytes:
    with open(path, "rb", buffering=0) as file:
        if file.seek(0, 2) > MAX_XML_BYTES:
            raise UserError(f"{path}: past the limit of {MAX_XML_BYTES // 2**20} MiB for XML; split it")
        file.seek(0)
        data = file.read()
    # Blank lines before the declaration are not valid XML. Moved after it, they keep every line's number.
    return _LATE_DECLARATION.sub(rb"\2\1", data) if data[:1].isspace() else data


def _parse(
    path: str | Path, data: bytes, parser: "expat.XMLParserType", start: Callable, end: Callable, text: Callable | None
) -> None:
    def refuse(*_: object) -> None:
        raise UserError(f"{path}: declares an XML entity, which is never expanded; remove its <!DOCTYPE>")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = text, refuse
    try:
        parser.Parse(data, True)
    except UserError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise UserError(f"{path}:{parser.CurrentLineNumber}: not valid XML ({error}); export it again") from error
