"""Finding image files, and giving each a name of its own."""

import glob
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..common.errors import UserError

IMAGE_SUFFIXES = frozenset({".bmp", ".j2k", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".vrt", ".webp"})
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "lost+found", "System Volume Information", "$RECYCLE.BIN", "@eaDir"})


def suffix_of(path: str) -> str:
    """A path's suffix in lower case."""
    _, dot, suffix = path.rpartition(".")
    return dot + suffix.lower() if dot and os.sep not in suffix else ""


def side_endings(image: str | Path) -> list[str]:
    """What follows the stem in the name of each file that holds an image's georeference or mask."""
    stem, suffix = os.path.splitext(image)
    endings = f"{suffix}.aux.xml", f"{suffix}.msk", f"{suffix}w", f"{suffix[:2]}{suffix[-1:]}w", ".wld", ".prj"
    spellings = dict.fromkeys(spelled for end in endings for spelled in (end, end.lower(), end.upper()))
    return [end for end in spellings if os.path.isfile(stem + end)]


def walk(folder: str | Path, choose: Callable[[str, list[str]], list[str]] | None = None) -> Iterator[str]:
    """Every file under a folder, in a fixed order. Links are followed, but not in circles; hidden files are left out.

    ``choose`` takes a folder and the names in it, and returns those to use.
    """
    pending: list[tuple[str, tuple[str, ...]]] = [(str(folder), ())]
    while pending:
        parent, above = pending.pop()
        real = os.path.realpath(parent)
        if any(os.path.join(path, "").startswith(os.path.join(real, "")) for path in above):
            continue
        with os.scandir(parent) as listing:
            entries = {e.name: e for e in listing if not e.name.startswith(".") and e.name not in _SYSTEM_FOLDERS}
        chosen = [entries[name] for name in (choose(parent, sorted(entries)) if choose else sorted(entries))]
        # A broken link is listed, so that it is reported. Pipes and devices are not.
        yield from (e.path for e in chosen if e.is_file() or (e.is_symlink() and not os.path.exists(e.path)))
        pending += [(e.path, (*above, real)) for e in reversed(chosen) if e.is_dir()]


def unique_names(paths: Sequence[str]) -> list[str]:
    """For each of some distinct paths, its file name with as many parent folders as it takes to tell it apart."""
    names = [os.path.basename(path) for path in paths]
    pending, depth = list(range(len(paths))), 1
    while pending:
        counts = Counter(names[i] for i in pending)
        pending = [i for i in pending if counts[names[i]] > 1 and depth <= paths[i].count(os.sep)]
        depth += 1
        for i in pending:
            names[i] = "/".join(paths[i].split(os.sep)[-depth:]).lstrip("/")
    return names


def find_images(inputs: Sequence[str | Path]) -> dict[str, Path]:
    """The images in some files, folders and patterns, each under a unique name."""
    found: dict[str, str] = {}
    for item in map(str, inputs):
        if "://" in item:
            raise UserError(f"{item}: addresses are not opened; download the image and give its path")
        matches = [item] if os.path.exists(item) else sorted(glob.glob(os.path.expanduser(item), recursive=True))
        if not matches:
            raise UserError(f"{item}: no such file or folder; check the path")
        files = [file for match in matches for file in (walk(match) if os.path.isdir(match) else [match])]
        images = [file for file in files if file == item or suffix_of(file) in IMAGE_SUFFIXES]
        if not images:
            raise UserError(f"{item}: holds no images; expected {', '.join(sorted(IMAGE_SUFFIXES))}")
        for image in images:
            found.setdefault(os.path.abspath(image), image)
    return dict(zip(unique_names(list(found)), map(Path, found.values())))
