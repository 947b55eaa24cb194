"""Published splits that are given as lists of images: VOC's ImageSets, Darknet's lists and VEDAI's folds."""

import os
import re

from .folder import Folder, name_key
from .layouts import split_of
from .text import read_text

LIST_NAME = re.compile(
    r"(?:autosplit_)?(train|val|valid|validation|test|trainval|fold\d+(?:test)?)(?:20\d\d)?\.txt", re.IGNORECASE
)
# Later lists win. An image in both train and val is trained on, and so never scored.
_ORDER = ("trainval", "test", "fold01test", "val", "valid", "validation", "train", "fold01")


class SplitLists:
    """The split of each image that a list names."""

    def __init__(self, folder: Folder, labels: set[str]) -> None:
        self._splits: dict[str, dict[str, str]] = {}
        names = ((file, LIST_NAME.fullmatch(file.rpartition(os.sep)[2])) for file in folder.beside)
        lists = {file: name[1].lower() for file, name in names if name and file not in labels}
        for wanted in _ORDER:
            for file in (file for file, name in lists.items() if name == wanted):
                split = {"fold01": "train", "fold01test": "test"}.get(wanted) or split_of(wanted)
                # A list speaks for the images of its own split's folder, where it lies in one.
                table = self._splits.setdefault(folder.split_of(file) or "", {})
                for line in filter(None, map(str.strip, read_text(file).split("\n"))):
                    table.update(dict.fromkeys(_keys(line), str(split)))

    def __bool__(self) -> bool:
        return any(self._splits.values())

    def split_of(self, image: str, by_folder: str | None) -> str | None:
        tables = self._splits.get(by_folder or "", {}), self._splits.get("", {})
        return next((table[key] for table in tables for key in _keys(image) if key in table), None)


def _keys(image: str) -> list[str]:
    """With its folder, which tells namesakes apart; then without."""
    parts = image.replace("\\", "/").split("/")
    key = re.sub(r"_(co|ir)$", "", name_key(image)) if parts[-1][:8].isdigit() else name_key(image)
    return [f"{parts[-2]}/{key}", key] if len(parts) > 1 else [key]
