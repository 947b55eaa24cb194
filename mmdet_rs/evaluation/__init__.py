"""Matching, average precision and the diagnosis of errors. Only ``metric`` imports OpenMMLab."""

from .protocols import PROTOCOLS, Protocol, find_protocol
from .scores import Scores, evaluate

__all__ = ["PROTOCOLS", "Protocol", "Scores", "evaluate", "find_protocol"]
