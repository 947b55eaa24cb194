"""Registered network components."""

from .layers.deform import FastDCNv2

__all__ = [
    "FastDCNv2",
]
