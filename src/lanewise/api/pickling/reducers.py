"""What `pickle` calls for a kernel. Most programs pickle none, so the rest loads on first use."""

from __future__ import annotations

import copyreg
import sys
from typing import Any, NoReturn

from lanewise._native import Launch
from lanewise.api.base.pickle_version import VERSION, require_known
from lanewise.api.kernels import Kernel
from lanewise.errors import Error, error_of
from lanewise.runtime.base.process import warn


def _reduce_kernel(kernel: Kernel) -> str | tuple[Any, ...]:
    """By name if the receiver can import the kernel, and else by value.

    A kernel at the top of a script follows the pickler's rule for a function there. With `pickle`
    a receiver that runs the same script uses its own kernel, and with cloudpickle always the copy.
    """
    from lanewise.api.pickling import format, names

    name, caller = kernel._function.__qualname__, sys._getframe().f_back
    if names.is_importable(kernel):
        return name
    has_name = names.lookup(kernel.__module__, name) is kernel
    try:
        data = format.dumps(kernel)
    except Error as error:
        if not has_name:
            raise
        warn(f"{error}. Only its name is stored, so its receiver must be running the same script")
        return name
    if has_name and "cloudpickle" not in str(caller and caller.f_globals.get("__name__")):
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


copyreg.pickle(Kernel, _reduce_kernel)
copyreg.pickle(Launch, _refuse_launch)
