"""The dtypes that arrays and arguments may have, and the conversion of Python's values to them."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from lanewise.errors import Error, error_of

DType: TypeAlias = np.dtype[Any]

SUPPORTED = (
    "bool, the integers, float16, bfloat16, float32, float64, complex64, complex128 and records "
    "of those, all in this machine's byte order"
)

_NUMBERS = {dtype: dtype for dtype in map(np.dtype, "?bhiqlBHIQLefdFD")}
_CONVERSION_ERRORS = TypeError, ValueError, OverflowError


def is_number(dtype: DType) -> bool:
    # bfloat16 is recognised by name, so that other programs needn't import ml_dtypes.
    return dtype in _NUMBERS or (dtype.isnative and dtype.name == "bfloat16")


@lru_cache(1024)
def is_supported(dtype: DType) -> bool:
    if dtype.names is None:
        return is_number(dtype)
    return dtype.itemsize > 0 and all(is_supported(dtype[name].base) for name in dtype.names)


def supported(spec: DTypeLike | None) -> DType:
    """The dtype that `spec` stands for, if an array may have it."""
    if isinstance(spec, str) and spec == "bfloat16":
        importlib.import_module("ml_dtypes")
    try:
        dtype: DType = np.dtype(spec)
    except (TypeError, ValueError) as error:
        message = f"{spec!r} is no dtype of NumPy's, such as np.float32: {error}"
        raise error_of(Error, TypeError, message) from None
    if not is_supported(dtype):
        message = f"an array can't have the dtype {dtype}. The dtypes are {SUPPORTED}"
        raise error_of(Error, TypeError, message)
    return dtype


def canonical(dtype: DType) -> DType:
    """One spelling for dtypes that compare equal, as those share their compiled code.

    That is `int64` for `longlong`, and the aligned form of a record whose layout has one.
    """
    if dtype.names is None:
        return _NUMBERS.get(dtype, dtype)
    return _canonical_record(dtype)


@lru_cache(1024)
def _canonical_record(dtype: DType) -> DType:
    assert dtype.names is not None and dtype.fields is not None
    fields = [dtype[name] for name in dtype.names]
    layout: Any = {
        "names": dtype.names,
        "formats": [np.dtype((canonical(field.base), field.shape)) for field in fields],
        "offsets": [dtype.fields[name][1] for name in dtype.names],
        "itemsize": dtype.itemsize,
    }
    try:
        record: DType = np.dtype(layout, align=True)
    except ValueError:
        record = np.dtype(layout)
    return record


@contextmanager
def converting(what: str) -> Iterator[None]:
    """Re-raise NumPy's errors about a user's value as `lw.Error`."""
    try:
        yield
    except Error:
        raise
    except _CONVERSION_ERRORS as error:
        kind = next(each for each in _CONVERSION_ERRORS if isinstance(error, each))
        raise error_of(Error, kind, f"{what}: {error}") from None
