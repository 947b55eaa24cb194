"""Label and detection files: one format a module, all to and from one record type."""

from .classes import class_key, match_classes
from .detections import read_detections
from .maps import Features, map_features
from .reading import FORMATS, NoLabels, read_areas, read_labels, read_labels_or_images
from .records import SPLITS, Collection, Objects, Problem, Scene, summarise_problems
from .vector import area_in_pixels
from .writing import check_output, write

__all__ = [
    "FORMATS",
    "SPLITS",
    "Collection",
    "Features",
    "NoLabels",
    "Objects",
    "Problem",
    "Scene",
    "area_in_pixels",
    "check_output",
    "class_key",
    "map_features",
    "match_classes",
    "read_areas",
    "read_detections",
    "read_labels",
    "read_labels_or_images",
    "summarise_problems",
    "write",
]
