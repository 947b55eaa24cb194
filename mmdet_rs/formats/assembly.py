"""From what readers found to a collection: images matched, splits given, classes settled, boxes cleaned."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..raster import Raster, image_size
from ..raster.find import unique_names
from ..raster.pixels import upright_points
from .cleaning import DROPPED, MESSAGES, find_faults
from .entries import Context, Entry
from .records import Collection, Objects, Problem, Scene
from .splits import SplitLists
from .text import check_count


def assemble(found: Iterable[Entry], context: Context, source: Path, whole_folder: bool, clean: bool) -> Collection:
    """Build the collection. With ``whole_folder``, images that have no labels become scenes too."""
    entries = _match_images(found, context)
    if not entries:
        raise UserError(f"{source}: its label files name no image; export them again")
    if whole_folder:
        taken, nothing = {entry.path for entry in entries.values()}, Objects.of()
        for image in (image for image in context.folder.images if image not in taken):
            split, labelled = context.folder.split_of(image), context.background(image)
            entries[os.path.abspath(image)] = Entry(image, image, nothing, path=image, split=split, labelled=labelled)
    ordered = list(entries.values())
    for entry in ordered:
        _measure(entry, context)
    _give_splits(ordered, context)
    for entry in ordered:
        if not entry.labelled and entry.split != "test":
            context.report("image without labels", entry.path or entry.file, "has no labels; not trained on or scored")
    collection, parts = _settle(ordered, context, str(source), clean)
    scenes = [
        Scene(name, part, Path(e.path) if e.path else None, e.size, None, e.split, e.labelled, e.id)
        for name, part, e in zip(unique_names(list(entries)), parts, ordered)
    ]
    return replace(collection, scenes=scenes)


def _match_images(found: Iterable[Entry], context: Context) -> dict[str, Entry]:
    """The entries by their image's path, or by a stand-in for it that is as unique."""
    folder, entries, count = context.folder, dict[str, Entry](), 0
    for entry in found:
        count += len(entry.objects)
        check_count(entry.file, count)
        entry.split = entry.split or folder.split_of(entry.file)
        for name in filter(None, (entry.image, entry.alias)):
            entry.path = entry.path or folder.find(name, entry.file, entry.split)
        if entry.path:
            entry.split = entry.split or folder.split_of(entry.path)
        elif folder.images:
            context.report("label without image", entry.file, f"no image is named {entry.image!r}; not trained on")
        name = (entry.alias if entry.alias and _same_stem(entry) else entry.image).replace("\\", "/")
        key = entry.path and os.path.abspath(entry.path)
        key = key or os.sep.join([os.path.abspath(entry.file).rpartition(".")[0], *name.split("/")])
        first = entries.setdefault(key, entry)
        if first is not entry:
            _join(first, entry, context)
    return entries


def _same_stem(entry: Entry) -> bool:
    return os.path.splitext(entry.alias or "")[0] == entry.image


def _join(first: Entry, second: Entry, context: Context) -> None:
    """Two files may label one image only if they agree, as a file of everything does with the files of its splits."""
    a, b = first.objects, second.objects
    if not (np.array_equal(a.corners, b.corners) and np.array_equal(a.labels, b.labels)):
        raise UserError(
            f"{second.file}: labels {first.path or first.image} differently from {first.file}; "
            "give the one file or folder that you want"
        )
    if first.split and second.split and first.split != second.split:
        context.report("image in two splits", second.file, f"{second.image} is also in {first.file}; used once")
    first.split = "train" if second.split == "train" else first.split or second.split


def _measure(entry: Entry, context: Context) -> None:
    """Take the size from the image itself, and turn labels that were drawn on its stored pixels upright."""
    if entry.path is None or entry.measured:
        return
    try:
        size = image_size(entry.path)
    except (UserError, OSError) as error:
        context.problems.append(Problem.unreadable(entry.path, error))
        entry.path = None
        return
    if entry.size and entry.size != size:
        orientation = Raster(entry.path).orientation if entry.size == size[::-1] else 1
        if orientation > 1:
            entry.objects = entry.objects.with_corners(upright_points(entry.objects.corners, orientation, size))
            context.report("turned upright", entry.file, f"drawn on {entry.image} without its EXIF orientation; turned")
        else:
            sizes = "{} × {}, but it is {} × {}".format(*entry.size, *size)
            context.report("other image size", entry.file, f"says {entry.image} is {sizes}; boxes kept as they are")
    entry.size = size


def _give_splits(entries: list[Entry], context: Context) -> None:
    lists = SplitLists(context.folder, {entry.file for entry in entries})
    listed = [lists.split_of(e.path or e.image, e.split) for e in entries] if lists else []
    in_lists = set(listed) - {None}
    for entry, split in zip(entries, listed):
        entry.split = split or entry.split
        if entry.labelled and entry.split is None and len(in_lists) > 1 and "train" in in_lists:
            context.report("in no split", entry.file, f"no split lists {entry.image}; not trained on")
    named = {entry.split for entry in entries if entry.labelled or entry.split == "test"} - {None}
    rest = any(entry.split is None and entry.labelled for entry in entries)
    for entry in entries:
        if named <= {"train"} or (len(named) == 1 and not rest):  # one part alone is no split
            entry.split = None
        elif entry.split is None and not (len(in_lists) > 1 and "train" in in_lists):
            entry.split = "train"


def _settle(entries: list[Entry], context: Context, source: str, clean: bool) -> tuple[Collection, list[Objects]]:
    """The collection without its scenes, and each entry's objects, relabelled and cleaned together."""
    counts = np.array([len(entry.objects) for entry in entries], np.int64)
    objects = Objects.concatenate([entry.objects for entry in entries])
    nothing = Objects.of()
    for entry in entries:
        entry.objects = nothing  # or every box would be held twice
    owners, starts = np.repeat(np.arange(len(entries)), counts), np.cumsum(counts) - counts

    def report(kind: str, row: int, message: str, count: int = 1) -> None:
        owner = owners[row]
        context.problems.append(replace(entries[owner].problem(kind, row - starts[owner], message), count=count))

    spellings = list(context.classes.numbers)
    uses = np.bincount(objects.labels, minlength=len(spellings))
    classes, mapping = context.classes.settle(uses)
    files: dict[str, str] = {}
    for number, row in zip(*np.unique(objects.labels, return_index=True)):
        name = classes[mapping[number]]
        files.setdefault(name, entries[owners[row]].file)
        if spellings[number] != name and spellings[number] != "-".join(name.split()):
            report("class spelling", row, f"{spellings[number]!r} is taken as {name!r}", int(uses[number]))
    objects = replace(objects, labels=mapping[objects.labels])

    keep = np.ones(len(objects), bool)
    sizes = np.array([entry.size or (np.inf, np.inf) for entry in entries]).reshape(-1, 2)
    faults: Counter[str] = Counter()
    for kind, rows in find_faults(objects, owners, sizes):
        faults[kind] = len(rows)
        if clean or kind not in DROPPED:
            keep[rows] &= kind not in DROPPED
            for row in rows.tolist():
                report(kind, row, MESSAGES[kind])
    if len(objects) > 1 and faults["outside the image"] == len(objects):
        raise UserError(f"{entries[owners[0]].file}: every box lies outside its image; give coordinates in pixels")
    if len(objects) and objects.corners.max() <= 1 and objects.corners.min() >= 0 and (objects.corners % 1).any():
        raise UserError(f"{entries[owners[0]].file}: every coordinate is between 0 and 1; give them in pixels")
    if not keep.all():
        objects, counts = objects[keep], np.bincount(owners[keep], minlength=len(entries))
    ends = np.cumsum(counts).tolist()
    ids = {name: context.classes.ids[name] for name in classes if name in context.classes.ids}
    collection = Collection(classes, [], source, "", context.problems, ids, files)
    return collection, [objects[start:end] for start, end in zip([0, *ends], ends)]
