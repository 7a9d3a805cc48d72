"""Operations across a subgroup: a run of consecutive work-items of one group, called its lanes.

Each operation covers the lanes that reach it together. They need a launch in groups.
"""

from typing import Any as _Any
from typing import TypeVar as _TypeVar

from lanewise.language._outside import outside_kernel as _outside_kernel

__all__ = [
    "all",
    "any",
    "ballot",
    "count",
    "cumsum",
    "id",
    "lane",
    "max",
    "min",
    "shuffle",
    "shuffle_down",
    "shuffle_up",
    "shuffle_xor",
    "size",
    "sum",
]

_T = _TypeVar("_T")


def size() -> int:
    """The number of lanes: a constant that depends on the target. A group's last may have fewer."""
    raise _outside_kernel("subgroup.size")


def count() -> int:
    """The number of subgroups in the group."""
    raise _outside_kernel("subgroup.count")


def id() -> int:
    """The subgroup's place in its group."""
    raise _outside_kernel("subgroup.id")


def lane() -> int:
    """The work-item's place in its subgroup."""
    raise _outside_kernel("subgroup.lane")


def shuffle(value: _T, lane: int) -> _T:
    """`value` from the lane `lane % size()`, or the caller's own if that lane isn't here."""
    raise _outside_kernel("subgroup.shuffle")


def shuffle_up(value: _T, delta: int) -> _T:
    """`value` from the lane `lane() - delta`, or the caller's own if there is no such lane here."""
    raise _outside_kernel("subgroup.shuffle_up")


def shuffle_down(value: _T, delta: int) -> _T:
    """`value` from the lane `lane() + delta`, or the caller's own if there is no such lane here."""
    raise _outside_kernel("subgroup.shuffle_down")


def shuffle_xor(value: _T, mask: int) -> _T:
    """`value` from the lane `lane() ^ mask`, or the caller's own if there is no such lane here."""
    raise _outside_kernel("subgroup.shuffle_xor")


def any(condition: object) -> bool:
    """Whether `condition` holds in some lane."""
    raise _outside_kernel("subgroup.any")


def all(condition: object) -> bool:
    """Whether `condition` holds in every lane."""
    raise _outside_kernel("subgroup.all")


def ballot(condition: object) -> _Any:
    """A uint64 with bit `k` set where `condition` holds in lane `k`."""
    raise _outside_kernel("subgroup.ballot")


def sum(value: _Any) -> _Any:
    """The sum over the lanes, in `value`'s type and in any order. Bools are counted, as an int."""
    raise _outside_kernel("subgroup.sum")


def min(value: _T) -> _T:
    """The least value over the lanes, or NaN if one has NaN."""
    raise _outside_kernel("subgroup.min")


def max(value: _T) -> _T:
    """The greatest value over the lanes, or NaN if one has NaN."""
    raise _outside_kernel("subgroup.max")


def cumsum(value: _Any) -> _Any:
    """As `sum`, over the lanes up to and including the caller's."""
    raise _outside_kernel("subgroup.cumsum")
