"""Importing this module registers every component with mmdet."""

from . import datasets, models
from .compat import visualizer
from .engine import hooks, optim, run_folder, runner
from .evaluation import metric

__all__ = ["datasets", "hooks", "metric", "models", "optim", "run_folder", "runner", "visualizer"]
