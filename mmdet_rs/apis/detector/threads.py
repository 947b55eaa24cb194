"""Two small ways to overlap work, both of which keep its order and bound its memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count, takewhile
from typing import Any, TypeVar

A = TypeVar("A")
B = TypeVar("B")


def map_ahead(
    function: Callable[[A], B],
    items: Iterable[A],
    depth: int,
    workers: int = 1,
    start: Callable[[], None] | None = None,
) -> Iterator[B]:
    """``map`` on worker threads, which call ``start`` first. At most ``depth`` calls are under way or waiting."""
    pool = ThreadPoolExecutor(workers, initializer=start)
    started: deque[Future[B]] = deque()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            while started and (len(started) >= depth or started[0].done()):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[A], depth: int) -> Iterator[A]:
    """Advance an iterator in another thread, up to ``depth`` items ahead of its reader."""
    end: Any = object()
    return takewhile(lambda item: item is not end, map_ahead(lambda _: next(items, end), count(), depth))
