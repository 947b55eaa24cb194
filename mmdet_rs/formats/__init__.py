"""Label and detection files: one format a module, all to and from one record type."""

from .classes import class_key, match_classes
from .reading import FORMATS, read_labels
from .records import SPLITS, Collection, Objects, Problem, Scene

__all__ = [
    "FORMATS",
    "SPLITS",
    "Collection",
    "Objects",
    "Problem",
    "Scene",
    "class_key",
    "match_classes",
    "read_labels",
]
