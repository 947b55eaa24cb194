"""The processes that ``torchrun`` started, or this one alone."""

import os
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
# The first to finish waits for the last. A process that dies ends the wait, since its connections close.
_PATIENCE = timedelta(days=7)


class Team:
    """Results travel over gloo, so the machines need share no disk."""

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:
            from torch import distributed

            if not distributed.is_initialized():
                distributed.init_process_group("gloo", timeout=_PATIENCE)
            self._distributed, self._group = distributed, distributed.new_group(backend="gloo", timeout=_PATIENCE)
            self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def owns(self, turn: int) -> bool:
        return turn % self.size == self.rank

    def gather(self, value: T) -> list[T]:
        """Every process's value for the leader, and none for the others."""
        if self.size == 1:
            return [value]
        values = [value] * self.size if self.leads else None
        self._distributed.gather_object(value, values, group=self._group)
        return values or []

    def announce(self, value: T) -> T:
        """The leader's value, for everyone."""
        values = [value]
        if self.size > 1:
            self._distributed.broadcast_object_list(values, group=self._group)
        return values[0]
