"""The functions and methods that the compiler knows by their identity."""

from __future__ import annotations

from functools import cache, partial
from typing import Any, cast

import numpy as np

from lanewise.compiler.frontend.builtins import (  # noqa: F401 (each registers its handlers)
    array_creation,
    array_functions,
    array_reductions,
    arrays,
    atomics,
    bits,
    containers,
    einsum,
    encoded,
    heap,
    introspection,
    linalg,
    math_modules,
    matrix_products,
    ordering,
    position,
    printing,
    reductions,
    scalars,
    subgroups,
    ufuncs,
)
from lanewise.compiler.frontend.core.registry import HANDLERS, Handler


def find(thing: object) -> Handler | None:
    if isinstance(thing, type) and issubclass(thing, np.generic):
        return _converter(cast(Any, thing))
    return HANDLERS.get(id(thing))


@cache
def _converter(kind: Any) -> Handler:
    is_encoded = kind is np.bytes_ or kind in (np.datetime64, np.timedelta64)
    is_encoded = is_encoded or kind.__name__.startswith("float8_")
    return partial(encoded.construct if is_encoded else scalars.to_numpy_type, kind)
