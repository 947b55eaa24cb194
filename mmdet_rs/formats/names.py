"""File names made from names in label files, which may hold anything."""

import re
from collections import Counter
from collections.abc import Sequence

from .layouts import image_stem
from .records import Scene

_MAX_BYTES = 180  # leaves room for a tile's offsets and a suffix


def file_names(names: Sequence[str]) -> list[str]:
    """Each name as one visible path component, different from the others even where letter case is ignored."""
    taken: set[str] = set()
    tries: Counter[str] = Counter()
    result = []
    for name in names:
        safe = (
            re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name).encode(errors="replace")[-_MAX_BYTES:].decode(errors="ignore")
        )
        free = safe = re.sub(r"^[.\s]+|\s+$", "_", safe) or "_"
        while free.casefold() in taken:
            tries[safe.casefold()] += 1
            free = f"{safe}-{tries[safe.casefold()] + 1}"
        taken.add(free.casefold())
        result.append(free)
    return result


def scene_stems(scenes: Sequence[Scene]) -> list[str]:
    """A file name without suffix for each scene: its own, with its folders only if another of its split has it too."""
    stems = [image_stem(scene.name.rpartition("/")[2]) for scene in scenes]
    counts = Counter(zip((scene.split for scene in scenes), stems))
    result = list(stems)
    for split in {scene.split for scene in scenes}:
        rows = [i for i, scene in enumerate(scenes) if scene.split == split]
        wanted = [stems[i] if counts[split, stems[i]] == 1 else image_stem(scenes[i].name) for i in rows]
        for i, name in zip(rows, file_names(wanted)):
            result[i] = name
    return result
