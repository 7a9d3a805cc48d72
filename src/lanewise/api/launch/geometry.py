"""The sizes of a launch in groups: reading them, their limits, and those that fill a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise._contract import MAX_EXTENT
from lanewise.api.base.sizes import sizes
from lanewise.api.launch.placement import named_stream
from lanewise.drivers.protocol import Axes, Loaded
from lanewise.errors import Error, LaunchError, error_of
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles.stream import Stream


class Groups(NamedTuple):
    """The subscript of `kernel[groups, group_size, stream, shared_bytes]`."""

    groups: Axes
    group: Axes
    shared_bytes: int
    stream: Stream | None


def read_groups(name: str, key: Any) -> Groups:
    if not isinstance(key, tuple) or not 2 <= len(key) <= 4:
        message = (
            f"a launch is {name}[groups, group_size], then a stream and the bytes of dynamic "
            f"shared memory if there are any, not {name}[{key!r}]"
        )
        raise error_of(LaunchError, TypeError, message)
    groups = sizes(key[0], f"the number of groups of {name}", LaunchError, max_rank=3)
    group = sizes(key[1], f"the group size of {name}", LaunchError, max_rank=3)
    stream = named_stream(key[2] if len(key) > 2 else None, LaunchError)
    shared = sizes(key[3:] or 0, f"the dynamic shared memory of {name}", LaunchError)[0]
    if not groups or not group or 0 in group:
        problem = "but needs an axis in each, and a work-item in a group"
    elif math.prod(groups) * math.prod(group) > MAX_EXTENT:
        problem = f"which is more than the limit of 2**{MAX_EXTENT.bit_length() - 1} work-items"
    else:
        (a, b, c, *_), (x, y, z, *_) = (*groups, 1, 1), (*group, 1, 1)
        return Groups((a, b, c), (x, y, z), shared, stream)
    message = f"{name} was launched with {key[0]!r} groups of size {key[1]!r}, {problem}"
    raise error_of(LaunchError, ValueError, message)


def exceeded_limit(
    devctx: DeviceContext,
    kernel: Loaded,
    groups: Sequence[int],
    group: Sequence[int],
    shared_bytes: int,
) -> str | None:
    """The limit that a launch exceeds, if any, as the end of a message."""
    limits, size = devctx.driver.limits, math.prod(group)
    limit = f"and {devctx}'s limit is"
    shape = " x ".join(map(str, group)).removesuffix(" x 1").removesuffix(" x 1")
    work_items = f"groups of {shape if shape == str(size) else f'{shape} = {size}'} work-items"
    if size > limits.max_group_size:
        return f"{work_items}, {limit} {limits.max_group_size}"
    if size > (most := kernel.max_group_size):
        return f"{work_items}, but needs so many registers that {devctx} can run {most}"
    for axis in range(3):
        if group[axis] > limits.max_group_shape[axis]:
            return f"{work_items}, {limit} {limits.max_group_shape[axis]} along axis {axis}"
        if groups[axis] > limits.max_groups[axis]:
            return f"{groups[axis]} groups along axis {axis}, {limit} {limits.max_groups[axis]}"
        if (total := groups[axis] * group[axis]) > limits.max_global_size:
            return (
                f"{groups[axis]} x {group[axis]} = {total} work-items along axis {axis}, {limit} "
                f"{limits.max_global_size}. Use a second axis, or give each work-item more to do"
            )
    if kernel.shared_bytes + shared_bytes > limits.shared_bytes:
        return (
            f"{shared_bytes} bytes of dynamic shared memory beside {kernel.shared_bytes} of "
            f"static, {limit} {limits.shared_bytes} in all"
        )
    return None


def full_occupancy(
    name: str, devctx: DeviceContext, kernel: Loaded, shared_bytes: int, max_group_size: int
) -> tuple[int, int]:
    devctx.require_open()
    shared, most = sizes((shared_bytes, max_group_size), "(shared_bytes, max_group_size)")
    if problem := exceeded_limit(devctx, kernel, (1, 1, 1), (1, 1, 1), shared):
        raise error_of(Error, ValueError, f"{name} can't be launched with {problem}")
    return devctx.driver.occupancy(kernel, shared, min(most or MAX_EXTENT, kernel.max_group_size))
