"""Policies: how a scheduler's streams divide their device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanewise.runtime.scheduling.scheduler import ScheduledStream

__all__ = ["Policy", "Priority", "Share"]


class Policy(ABC):
    """Gives each stream a rank and a weight, which the scheduler then applies on its own."""

    @abstractmethod
    def assign(self, streams: Sequence[ScheduledStream]) -> Iterable[tuple[int, float | None]]:
        """A `(rank, weight)` for each stream. This is called when one is added or changed.

        The streams of the highest rank that has work run. They split the device's time by their
        weights, or take turns where all of those are `None`.
        """

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Priority(Policy):
    """The most urgent stream that has work runs, and equals take turns."""

    def assign(self, streams: Sequence[ScheduledStream]) -> Iterable[tuple[int, None]]:
        return [(stream.priority, None) for stream in streams]


class Share(Policy):
    """The streams that have work split the device's time by their shares."""

    def assign(self, streams: Sequence[ScheduledStream]) -> Iterable[tuple[int, float]]:
        return [(0, stream.share) for stream in streams]
