"""Options that hold several numbers."""

from collections.abc import Callable
from typing import TypeVar

from ..common.errors import UserError

T = TypeVar("T")


def numbers(option: str, text: str | None, kind: Callable[[str], T], example: str) -> list[T] | None:
    """The numbers in an option's text, between commas or spaces; None if the option was not given."""
    try:
        return [kind(part) for part in text.replace(",", " ").split()] if text else None
    except ValueError:
        raise UserError(f"{option} {text}: is not a list of numbers; write it like {example}") from None
