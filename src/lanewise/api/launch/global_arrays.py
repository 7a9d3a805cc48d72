"""The arrays that a kernel reads from outside. They are leaves after those of its arguments."""

from __future__ import annotations

import copy

from lanewise._native import View
from lanewise.api.launch.arguments import Arguments
from lanewise.api.launch.dispatch import is_read_only
from lanewise.api.launch.plans import Bound
from lanewise.errors import LaunchError, error_of
from lanewise.runtime.base import scope
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles import borrowed_memory
from lanewise.runtime.memory import host_access


def with_globals(arguments: Arguments, bound: Bound) -> Arguments:
    """The launch has its device by now, as only compiling finds out which globals it reads."""
    if not (arrays := bound.arrays):
        return arguments
    code, devctx, kernel = bound.plan.code, bound.plan.devctx, arguments.kernel
    names = [each.name for each in code.prologue.arrays]
    result = copy.copy(arguments)
    result.leaves, result.paths = [*arguments.leaves, *arrays], [*arguments.paths, *names]
    for leaf, (name, array) in enumerate(zip(names, arrays, strict=True), len(arguments.leaves)):
        if leaf in code.writes and is_read_only(array):
            raise error_of(LaunchError, ValueError, f"{kernel} writes {name}, which is read-only")
        if not isinstance(array, View):
            scope.forbid(f"a launch that uses {name}, which is NumPy's,")
            result.has_numpy = True
        elif not _reaches(devctx, array):
            message = (
                f"{kernel} is launched on {devctx}, but it uses {name}, which is "
                f"{array._devctx.unlike(devctx)}. Launch it there, or move the array with .to()."
            )
            raise error_of(LaunchError, ValueError, message)
        result.borrows |= borrowed_memory.owner_stream(array) is not None
    return result


def _reaches(devctx: DeviceContext, array: View) -> bool:
    is_pinned = host_access.memory_of(array) == "host" and array._devctx.context is devctx.context
    return array._devctx is devctx or (is_pinned and devctx.reaches(array._storage.block))
