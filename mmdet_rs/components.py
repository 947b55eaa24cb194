"""Importing this module registers every component with mmdet."""

from . import models

__all__ = ["models"]
