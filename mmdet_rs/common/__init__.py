"""Errors, safe writes and progress bars, for every layer."""
