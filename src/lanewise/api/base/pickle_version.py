"""The version of the format in which arrays, buffers and kernels are pickled.

Version 1 is a call of `_unpickled(1, numpy_array)` in `api.array` or `api.buffers`, or of
`lanewise._unpickled_kernel(1, data, origin)`. Users' files name those functions, so they stay where
they are, and go on taking every earlier version. A later version must fit their parameters, or
this release could not say that it is too old.
"""

from __future__ import annotations

import copyreg
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise._native import Launch
from lanewise.errors import Error, error_of
from lanewise.runtime.base.warning import warn

if TYPE_CHECKING:
    from lanewise.api.kernels import Kernel

VERSION = 1


def require_known(version: int) -> None:
    if version > VERSION:
        message = (
            f"this was pickled in format {version}, and this Lanewise reads formats up to "
            f"{VERSION}. Upgrade Lanewise to open it."
        )
        raise error_of(Error, ValueError, message)


def reduce_kernel(kernel: Kernel, pickler: str) -> str | tuple[Any, ...]:
    """Its name if the receiver can import it, and else a copy. `pickler` names the asking module.

    A kernel at the top of a script follows that pickler's rule for a function there. `pickle`
    means the receiver's own, where that runs the same script, and cloudpickle always the copy.
    """
    from lanewise.api.pickling import format, names  # which most programs never need

    name = kernel._function.__qualname__
    if names.is_importable(kernel):
        return name
    has_name = names.namesake(kernel.__module__, name) is kernel
    try:
        data = format.dumps(kernel)
    except Error as error:
        if not has_name:
            raise
        warn(f"{error}. Only its name is stored, so its receiver must be running the same script")
        return name
    if has_name and "cloudpickle" not in pickler:
        origin = kernel.__module__, name, names.script_digest(kernel._function)
        return _unpickled_kernel, (VERSION, data, origin)
    return _unpickled_kernel, (VERSION, data)


def _unpickled_kernel(
    version: int, data: bytes, origin: tuple[str, str, str] | None = None
) -> Kernel:
    require_known(version)
    from lanewise.api.pickling import format, names

    own = names.own_kernel(*origin) if origin else None
    return format.loads(data) if own is None else own


def _refuse_launch(launch: Launch) -> NoReturn:
    message = "a launch can't be pickled or copied: send the kernel, and give it its sizes there"
    raise error_of(Error, TypeError, message)


_unpickled_kernel.__module__ = "lanewise"
copyreg.pickle(Launch, _refuse_launch)
