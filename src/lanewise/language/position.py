"""Where a work-item is in its launch. Axes are 0, 1 and 2, with axis 0 fastest."""

from typing import Any

from lanewise.language._outside import outside_kernel


def index() -> Any:
    """The work-item's index under `over(shape)`: an int for one axis, else a tuple as NumPy's."""
    raise outside_kernel("index")


def global_id(axis: int = 0) -> int:
    """The work-item's index in the launch: `group_id() * group_size() + local_id()`."""
    raise outside_kernel("global_id")


def local_id(axis: int = 0) -> int:
    """The work-item's index in its group."""
    raise outside_kernel("local_id")


def group_id(axis: int = 0) -> int:
    """The group's index in the launch."""
    raise outside_kernel("group_id")


def group_size(axis: int = 0) -> int:
    """The number of work-items in a group."""
    raise outside_kernel("group_size")


def num_groups(axis: int = 0) -> int:
    """The number of groups in the launch."""
    raise outside_kernel("num_groups")


def global_size(axis: int = 0) -> int:
    """The number of work-items in the launch: `num_groups() * group_size()`."""
    raise outside_kernel("global_size")
