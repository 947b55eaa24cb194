"""Telling which format a data path holds, and reading it."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ..common.errors import UserError
from ..raster.find import IMAGE_SUFFIXES, find_images, suffix_of
from . import coco, cvat, dota, label_studio, labelme, nwpu, table, vector, vedai, voc, yolo
from .assembly import assemble
from .entries import CLASS_LISTS, Context, stem_of
from .folder import Folder
from .layers import Layer, read_layers
from .records import Collection, Objects, Problem, Scene
from .splits import LIST_NAME
from .text import read_head

# Each has SUFFIXES, recognises(file, head) and read(files, context).
READERS: dict[str, ModuleType] = {
    "dota": dota,
    "nwpu": nwpu,
    "vedai": vedai,
    "yolo": yolo,
    "voc": voc,
    "cvat": cvat,
    "vector": vector,
    "labelme": labelme,
    "label-studio": label_studio,
    "coco": coco,
    "csv": table,
}
# Names that also choose among the label sets of one download: (reader, variant).
_VARIANTS = {
    **{f"dota-{version}": ("dota", version) for version in ("v1.0", "v1.5", "v2.0")},
    "dior": ("voc", "horizontal"),
    "dior-r": ("voc", "oriented"),
    "ssdd": ("voc", "horizontal"),
    "ssdd-r": ("voc", "oriented"),
    "vedai-512": ("vedai", "512"),
    "vedai-ir": ("vedai", "ir"),
    "vedai-512-ir": ("vedai", "512 ir"),
    **{name: ("vector", name) for name in ("geojson", "gpkg", "shp")},
}
FORMATS = (*READERS, *_VARIANTS)
_NOT_LABELS = re.compile(
    r"(readme|licen[cs]e|requirements|task[12]_|labelmap\.|notes\.json).*|.*\.(aux|shp)\.xml|test.*_info\.json",
    re.IGNORECASE,
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".rar", ".7z")
_SNIFFED = 8  # files of a folder whose content decides the format of the others


class NoLabels(UserError):
    """A path holds nothing that reads as labels. ``problems`` names the files that might have been."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


def read_labels(
    path: str | Path,
    *,
    format: str | None = None,
    class_column: str | None = None,
    aoi: str | Path | None = None,
    oriented: bool | None = None,
    clean: bool = True,
) -> Collection:
    """Read a folder or label file as it is. All that is mended or left out is listed in ``problems``.

    Args:
        format: One of ``FORMATS``; by default it is told from the files.
        class_column: The column of a vector layer or CSV that holds the class.
        aoi: A vector file of the area that is labelled. By default, a file or layer named ``aoi`` among the labels.
        oriented: The kind of box wanted. It decides how outlines become boxes, and which of a download's horizontal
            and oriented label sets is read. Four-cornered labels are kept as they are.
        clean: False keeps duplicate, zero-area and outlying boxes, as the official evaluators do.
    """
    path = Path(path)
    if not path.exists():
        raise UserError(f"{path}: no such file or folder; check the path")
    if path.is_file() and suffix_of(path.name) in IMAGE_SUFFIXES:
        raise NoLabels(f"{path}: is an image; give its label file, or the folder that holds both")
    if format is not None and format.lower() not in FORMATS:
        raise UserError(f"{format!r} is not a label format; choose from {', '.join(FORMATS)}")
    name, variant = _VARIANTS.get(format.lower(), (format.lower(), format.lower())) if format else (None, "")
    variants = [*variant.split(), *(["oriented"] if oriented else [])]
    one_file = path.is_file() and suffix_of(path.name) not in yolo.YAML
    folder = Folder(yolo.root_of(path) if suffix_of(path.name) in yolo.YAML else path, variants)
    context = Context(folder, variants, oriented, class_column, problems=list(folder.choices))
    context.named_file = str(path) if path.is_file() else None
    areas = [f for f in folder.beside if suffix_of(f) in vector.SUFFIXES[:3] and vector.is_aoi(stem_of(f))]
    areas = [str(aoi)] if aoi else areas
    context.areas = read_areas(areas)
    unwanted = {os.path.abspath(file) for file in areas}
    candidates = [os.path.join(folder.root, path.name)] if one_file else folder.files
    candidates = [file for file in candidates if not unwanted or os.path.abspath(file) not in unwanted]
    name, files = _choose(path, candidates, name, context)
    found = READERS[name].read(files, context)
    collection = assemble(found, context, path, not one_file and not folder.borrowed, clean)
    if context.areas:
        collection = vector.limit_to_area(collection, context.areas)
    return replace(collection, format=name)


def read_labels_or_images(path: str | Path, **reading: Any) -> Collection:
    """:func:`read_labels`; or, for an image or a folder of nothing but images, scenes that are not labelled."""
    try:
        return read_labels(path, **reading)
    except NoLabels as no_labels:
        try:
            images = find_images([path]) if Path(path).is_dir() or suffix_of(str(path)) in IMAGE_SUFFIXES else {}
        except UserError:
            images = {}
        if not images or reading.get("format"):
            raise
        scenes = [Scene(name, Objects.of(), image, labelled=False) for name, image in images.items()]
        return Collection((), scenes, str(path), problems=no_labels.problems)


def read_areas(files: list[str]) -> list[Layer]:
    """The layers of some area-of-interest files: those named as one, or else all."""
    layers = [layer for file in files for layer in read_layers(file)]
    return [layer for layer in layers if vector.is_aoi(layer.name)] or layers


def _choose(path: Path, files: list[str], wanted: str | None, context: Context) -> tuple[str, list[str]]:
    """The format, and its files."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file in files:
        folder, _, name = file.rpartition(os.sep)
        if len(files) == 1 or not _NOT_LABELS.fullmatch(name) or context.folder.named(stem_of(name)):
            groups[folder, suffix_of(name)].append(file)
    found: dict[str, list[str]] = defaultdict(list)
    unknown: list[str] = []
    for (_, suffix), group in groups.items():
        readers = {name: reader for name, reader in READERS.items() if suffix in reader.SUFFIXES}
        if readers:
            for name, members in _sort_group(group, readers, suffix, context).items():
                (found[name] if name else unknown).extend(members)
    # What `predict` wrote into the folder does not compete with the labels.
    for name in [name for name in ("csv", "vector") if name in found]:
        labels = [file for file in found[name] if not READERS[name].holds_detections(file, read_head(file))]
        found[name] = labels or found[name]
        if not labels and len(found) > 1 and name != wanted:
            del found[name]
    if wanted and wanted not in found:  # let its reader say what is wrong with the files
        found[wanted] = [file for file in unknown if suffix_of(file) in READERS[wanted].SUFFIXES]
    if not wanted and len(found) > 1:
        examples = " and ".join(f"{name} ({members[0]})" for name, members in found.items())
        raise UserError(f"{path}: holds labels in several formats, {examples}; choose with --format, or give one file")
    name = wanted or next(iter(found), "dota")
    # A file that looks like no format is still a label file if it is named after an image: empty, or damaged.
    suffixes = {suffix_of(file) for file in found[name]} or {".txt"}
    orphans = [f for f in unknown if suffix_of(f) in suffixes and _is_label(f, context, bool(found[name]))]
    chosen = sorted({*found[name], *orphans})
    for file in sorted(set(unknown) - set(chosen)):
        if os.path.basename(os.path.dirname(file)) != "Main":  # VOC's lists for each class
            context.report("not a label file", file, "in no known format; passed over")
    if not chosen:
        raise NoLabels(_why_no_labels(path, files, unknown, wanted), context.problems)
    return name, chosen


def _is_label(file: str, context: Context, others: bool) -> bool:
    empty = others and not read_head(file).strip() and not context.folder.images
    return empty or bool(context.folder.named(stem_of(file)))


def _sort_group(
    files: list[str], readers: dict[str, ModuleType], suffix: str, context: Context
) -> dict[str, list[str]]:
    """Sort one folder's files of one suffix by format; "" stands for none."""
    found: dict[str, list[str]] = defaultdict(list)
    told: list[str] = []
    for file in files:
        name = os.path.basename(file).lower()
        listing = name in CLASS_LISTS or LIST_NAME.fullmatch(name)
        settled = suffix in (".txt", ".xml") and len(told) >= _SNIFFED and len(set(told)) == 1 and not listing
        # Once several files agree, only one that stands out by its name is looked into.
        if settled and (context.folder.named(stem_of(file)) or not name.rpartition(".")[0].isalpha()):
            found[told[0]].append(file)
            continue
        head = read_head(file)
        kind = next((kind for kind, reader in readers.items() if reader.recognises(file, head)), "")
        if kind or not listing or context.folder.named(stem_of(file)):
            found[kind].append(file)
        told += [kind] * bool(kind)
    return found


def _why_no_labels(path: Path, files: list[str], unknown: list[str], wanted: str | None) -> str:
    if archive := next((file for file in files if suffix_of(file) in _ARCHIVES), None):
        return f"{archive}: is an archive; unpack it, and give the folder"
    if odd := unknown or (files if path.is_file() else []):
        if not os.path.getsize(odd[0]):
            return f"{odd[0]}: is empty; export it again"
        return f"{odd[0]}: not labels in any known format ({', '.join(READERS)}); export them as one of those"
    return f"{path}: holds no {wanted + ' ' if wanted else ''}labels; give the folder of images and labels"
