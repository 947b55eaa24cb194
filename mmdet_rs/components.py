"""Importing this module registers every component with mmdet."""

from . import models
from .evaluation.metric import RSMetric

__all__ = ["RSMetric", "models"]
