"""Configs as plain values, and as text."""

from pprint import pformat
from typing import Any

import numpy as np
from mmengine.config import Config


def plain(value: Any) -> Any:
    """A config's value with only dicts, lists, tuples and scalars in it."""
    if isinstance(value, dict | Config):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(plain(item) for item in value)
    if isinstance(value, type):
        return value.__name__
    if isinstance(value, np.generic):
        return value.item()
    return value if value is None or isinstance(value, str | int | float) else str(value)


class RunConfig(Config):
    """A config that prints in milliseconds, where mmengine's formatter takes a second each time."""

    HEADER = "# Written by mmdet_rs, with every base merged in."

    @property
    def pretty_text(self) -> str:
        lines = [f"{key} = {pformat(value, width=116, sort_dicts=False)}" for key, value in plain(self).items()]
        # mmengine treats {{ as a template wherever it stands, and here it can stand only inside a string.
        return "\n".join([self.HEADER, "inf = float('inf')", *lines, "del inf", ""]).replace("{{", "\\x7b\\x7b")
