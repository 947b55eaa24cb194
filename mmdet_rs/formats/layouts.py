"""What folder and file names say: splits, and which of a download's several label sets to read."""

import os
import re
from collections.abc import Sequence

from ..raster import IMAGE_SUFFIXES

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
LABEL_FOLDER = re.compile(r"(labels?|labeltxt|anno|anns?$|ground.?truth|gt$|xmls?$)", re.IGNORECASE)
IMAGE_FOLDER = re.compile(r"(jpeg|png)?images?(?!ets)|imgs?$|(posi|nega)tive image set|vehicules", re.IGNORECASE)

# Folders, such as labelTxt-v1.5, and SSDD's COCO files. Other files are never passed over for their name.
_DOWNLOAD_NAME = re.compile(r"(?:[^.]|\.\d)+|test(_\w+)?\.json")
# Names that stand side by side in a download and describe the same images. In each group the first one present is
# read, unless the variant asked for names another.
_ALTERNATIVES: list[dict[str, str]] = [
    {
        "v1.0": r"labeltxt(-v1\.0)?",
        "v1.5": r"labeltxt-v1\.5|dota-v1\.5_(train|val)",
        "v2.0": r"labeltxt-v2\.0|dota-v2\.0_(train|val)",
    },
    {"horizontal": r"horizontal(.bounding.boxes)?", "oriented": r"oriented(.bounding.boxes)?"},
    {"horizontal": r"bbox_ssdd", "oriented": r"rbox_ssdd", "polygons": r"pseg_ssdd", "all": r"bbox_rbox_pseg_ssdd"},
    {"voc": r"voc_style", "coco": r"coco_style"},
    {"1024": r"annotations1024", "512": r"annotations512"},
    {"1024": r"vehicules1024", "512": r"vehicules512"},
]
# Copies, subsets and coarser forms of what lies beside them: (the name, what must be beside it).
_REDUNDANT = [
    (re.compile(r"(.+)_(hbb|original|inshore|offshore)(\.json)?"), r"\1\3"),
    (re.compile(r"(annotations|jpegimages)_(train|test|.*gt).*"), r"\1"),
    (re.compile(r".*task2.*|.*reclabeltxt|meta"), r"labeltxt"),
    (re.compile(r"segmentation(class|object)"), r"jpegimages"),
    (re.compile(r"segmentation|layout|action"), r"main"),
]


def split_of(path: str) -> str | None:
    """The split that the last telling part of a relative path names, such as ``val`` for ``images/val2017``."""
    for part in reversed(path.lower().split(os.sep)):
        named = {_SPLIT_WORDS[word] for word in re.findall(r"[a-z]+", part) if word in _SPLIT_WORDS}
        if len(named) == 1:
            return named.pop()
    return None


def choose_folders(names: list[str], variants: Sequence[str]) -> tuple[list[str], list[tuple[str, list[str]]]]:
    """The names in one folder that are worth reading, and each choice made: what is read, and what is passed over."""
    lower = {name.lower(): name for name in names if _DOWNLOAD_NAME.fullmatch(name)}
    dropped: set[str] = set()
    choices = []
    for group in _ALTERNATIVES:
        present = {lower[n]: key for key, pattern in group.items() for n in lower if re.fullmatch(pattern, n)}
        if len(set(present.values())) > 1:
            chosen = next(name for key in (*variants, *group) for name in present if present[name] == key)
            others = [name for name in present if present[name] != present[chosen]]
            dropped.update(others)
            choices.append((chosen, others))
    for pattern, beside in _REDUNDANT:
        for name in lower:
            if (found := pattern.fullmatch(name)) and _beside(found.expand(beside), name, lower):
                dropped.add(lower[name])
    return [name for name in names if name not in dropped], choices


def _beside(wanted: str, name: str, names: dict[str, str]) -> bool:
    prefixes = ("labeltxt", "dota-v") if wanted == "labeltxt" else ()
    return wanted in names or any(other != name and other.startswith(prefixes) for other in names)


def image_stem(name: str) -> str:
    """A name without its image suffix. Other dots stay."""
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and (dot + suffix).lower() in IMAGE_SUFFIXES else name
