"""The dtypes that arrays and arguments may have, and the conversion of Python's values to them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from lanewise.compiler.signature import is_float8 as is_float8
from lanewise.compiler.signature import is_time as is_time
from lanewise.errors import Error, error_of

DType: TypeAlias = np.dtype[Any]

SUPPORTED = (
    "bool, the integers, float8, float16, bfloat16, float32, float64, complex64, complex128, "
    "datetime64 and timedelta64, all in this machine's byte order, fixed-length bytes, and records"
)

_NUMBERS = {dtype: dtype for dtype in map(np.dtype, "?bhiqlBHIQLefdFD")}
_CONVERSION_ERRORS = TypeError, ValueError, OverflowError


def is_number(dtype: DType) -> bool:
    # bfloat16 is recognised by name, so that other programs needn't import ml_dtypes.
    return dtype in _NUMBERS or (dtype.isnative and dtype.name == "bfloat16")


@lru_cache(1024)
def is_supported(dtype: DType) -> bool:
    """A record's fields may have any dtype. A kernel can compute only with the supported ones."""
    is_sized = (dtype.names is not None or dtype.kind == "S") and dtype.itemsize > 0
    return is_number(dtype) or is_float8(dtype) or is_time(dtype) or is_sized


@lru_cache(1024)
def has_only_numbers(dtype: DType) -> bool:
    if dtype.names is None:
        return is_number(dtype)
    return all(has_only_numbers(dtype[name].base) for name in dtype.names)


def without_objects(dtype: DType) -> DType:
    """A record's dtype, with gaps for its fields of Python's objects."""
    if not dtype.hasobject:
        return dtype
    names = [name for name in dtype.names or () if dtype[name].base.kind != "O"]
    record: DType = np.dtype(_layout(dtype, names, without_objects))
    return record


def supported(spec: DTypeLike | None) -> DType:
    """The dtype that `spec` stands for, if an array may have it."""
    if isinstance(spec, str) and spec.startswith(("bfloat16", "float8_")):
        importlib.import_module("ml_dtypes")
    try:
        dtype: DType = np.dtype(spec)
    except (TypeError, ValueError) as error:
        message = f"{spec!r} is no dtype of NumPy's, such as np.float32: {error}"
        raise error_of(Error, TypeError, message) from None
    if dtype.names and dtype.hasobject:
        message = f"a device can't hold Python's objects, as the records of {dtype} do"
        raise error_of(Error, TypeError, message)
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
    layout = _layout(dtype, dtype.names or (), canonical)
    try:
        record: DType = np.dtype(layout, align=True)
    except ValueError:
        record = np.dtype(layout)
    return record


def _layout(record: DType, names: Sequence[str], change: Callable[[DType], DType]) -> Any:
    """What `np.dtype` takes for some of a record's fields, each with its dtype changed."""
    assert record.fields is not None
    fields = [record[name] for name in names]
    return {
        "names": names,
        "formats": [
            (change(each.base), each.shape) if each.shape else change(each) for each in fields
        ],
        "offsets": [record.fields[name][1] for name in names],
        "itemsize": record.itemsize,
    }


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
