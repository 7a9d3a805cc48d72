"""Operations across a subgroup (a warp): consecutive work-items of one group, called its lanes.

Each operation covers the active lanes: those that reach it together.
The operations need a launch in groups.
"""

from typing import Any, TypeVar

from lanewise.language._outside import outside_kernel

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

_T = TypeVar("_T")


def size() -> int:
    """The number of lanes: a constant that depends on the target. A group's last may have fewer."""
    raise outside_kernel("subgroup.size")


def count() -> int:
    """The number of subgroups in the group."""
    raise outside_kernel("subgroup.count")


def id() -> int:
    """The subgroup's index in its group."""
    raise outside_kernel("subgroup.id")


def lane() -> int:
    """The work-item's index in its subgroup."""
    raise outside_kernel("subgroup.lane")


def shuffle(value: _T, lane: int) -> _T:
    """`value` from the lane `lane % size()`, or the caller's own if that lane isn't active."""
    raise outside_kernel("subgroup.shuffle")


def shuffle_up(value: _T, delta: int) -> _T:
    """`value` from the lane `lane() - delta`, or the caller's own if that lane isn't active."""
    raise outside_kernel("subgroup.shuffle_up")


def shuffle_down(value: _T, delta: int) -> _T:
    """`value` from the lane `lane() + delta`, or the caller's own if that lane isn't active."""
    raise outside_kernel("subgroup.shuffle_down")


def shuffle_xor(value: _T, mask: int) -> _T:
    """`value` from the lane `lane() ^ mask`, or the caller's own if that lane isn't active."""
    raise outside_kernel("subgroup.shuffle_xor")


def any(condition: object) -> bool:
    """Whether `condition` holds in some lane."""
    raise outside_kernel("subgroup.any")


def all(condition: object) -> bool:
    """Whether `condition` holds in every lane."""
    raise outside_kernel("subgroup.all")


def ballot(condition: object) -> Any:
    """A uint64 with bit `k` set where `condition` holds in lane `k`."""
    raise outside_kernel("subgroup.ballot")


def sum(value: Any) -> Any:
    """The sum over the lanes, in `value`'s type and in any order. Bools are counted, as an int."""
    raise outside_kernel("subgroup.sum")


def min(value: _T) -> _T:
    """The least value over the lanes, or NaN if one has NaN."""
    raise outside_kernel("subgroup.min")


def max(value: _T) -> _T:
    """The greatest value over the lanes, or NaN if one has NaN."""
    raise outside_kernel("subgroup.max")


def cumsum(value: Any) -> Any:
    """As `sum`, over the lanes up to and including the caller's."""
    raise outside_kernel("subgroup.cumsum")
