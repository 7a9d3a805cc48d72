"""Flattens a launch's arguments into their types, for the compiler, and their leaves.

This defines what a kernel takes. Where the arguments are `cacheable`, C++ reads them at later
launches, and only needs to tell whether their types are the same as before.
"""

from __future__ import annotations

import dataclasses
import datetime
from collections.abc import Container, Iterable, Sequence
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise import _native
from lanewise._contract import MAX_DEPTH
from lanewise.api.base import dtypes, subclasses
from lanewise.api.base.buffer_base import BufferBase
from lanewise.api.interop import importing, pandas, pytorch
from lanewise.api.launch.adapters import adapter_of
from lanewise.compiler.constant_keys import is_number
from lanewise.compiler.guards import MISSING
from lanewise.compiler.signature import (
    ArgumentType,
    ArrayType,
    BufferType,
    CompoundType,
    ConstantType,
    ScalarType,
)
from lanewise.errors import LaunchError, error_of
from lanewise.runtime.handles import borrowed_memory
from lanewise.runtime.memory import host_access

MAX_VALUES = 16_384

MAX_LISTED_NUMBERS = 256
"""Each number in a list is a parameter, and each length a compile. A longer list is data."""

_WEAK: dict[type, ScalarType] = {
    kind: ScalarType(np.dtype(kind), weak=True) for kind in (bool, int, float, complex)
}
_registered: set[type] = set()


class Arguments:
    def __init__(
        self,
        kernel: str,
        names: Sequence[str],
        constant: Sequence[bool],
        values: tuple[Any, ...],
        viewed_records: Container[dtypes.DType] = (),
    ) -> None:
        self.kernel = kernel
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        """What the kernel calls each leaf, such as `state.x`."""
        self.cacheable = True
        """Whether C++ finds the same leaves in these values."""
        self.has_numpy = False
        self.borrows = False
        """Whether a leaf is another library's array, so that the launch must follow its stream."""
        self.lazy: dict[int, tuple[int, int]] = {}
        """For each leaf that is a copy of a lazy tensor, the bounds of that tensor's memory."""
        self.dataclasses: dict[type, tuple[str, ...]] = {}
        self.records: set[dtypes.DType] = set()
        """The dtypes of the record scalars that are passed by value."""
        self.why_read_only: dict[int, str] = {}
        """For some leaves, the end of the error for a write to them."""
        self._viewed_records = viewed_records
        self._values = 0
        self.types = tuple(
            ConstantType(value) if is_constant else self._describe(value, name, 0)
            for name, is_constant, value in zip(names, constant, values, strict=True)
        )

    def _describe(self, value: Any, path: str, depth: int) -> ArgumentType:
        self._values += 1
        if depth >= MAX_DEPTH:
            raise self._error(ValueError, path, f"is nested more than {MAX_DEPTH} deep")
        if self._values > MAX_VALUES:
            raise self._error(ValueError, path, f"is past the limit of {MAX_VALUES} values")
        if adapter := adapter_of(type(value)):
            self.cacheable = False
            value = adapter(value)
            if adapter_of(type(value)) is not adapter:
                return self._describe(value, path, depth + 1)

        if type(value) in _WEAK:
            return self._python_number(value, path)
        if isinstance(value, _native.View | np.ndarray):
            return self._array(value, path)
        if value is None or isinstance(value, str | Enum | np.dtype | type):
            self.cacheable &= not isinstance(value, tuple)
            return ConstantType(value)
        if isinstance(value, np.generic) and not isinstance(value, bytes):
            return self._numpy_scalar(value, path, depth)
        if isinstance(value, tuple):
            names = getattr(value, "_fields", None)
            if names is None:
                return self._compound(tuple, None, value, path, depth)
            return self._instance(value, names, value, path, depth)
        if type(value) is list:
            return self._list(value, path, depth)
        if isinstance(value, BufferBase):
            return self._buffer(value, path)
        if importing.is_foreign(value):
            self.cacheable = False
            if pytorch.is_lazy(value):
                self.lazy[len(self.leaves)] = pytorch.storage_bounds(value)
            return self._array(borrowed(value), path)
        if dataclasses.is_dataclass(value):
            return self._dataclass(value, path, depth)
        if callable(value):
            return ConstantType(value)
        for kind in _WEAK:
            if isinstance(value, kind):
                self.cacheable = False
                return self._python_number(kind(value), path)
        if pandas.is_column(value):
            self.cacheable = False
            self.why_read_only[len(self.leaves)] = pandas.READ_ONLY
            return self._array(pandas.elements_of(value), path)
        if (buffer := _memory_of(value)) is not None:
            return self._python_buffer(type(value), buffer, path)
        if path == "self":
            return ConstantType(value)
        raise self._error(TypeError, path, f"has the type {_name(value)}. {_advice(value)}")

    def _list(self, items: list[Any], path: str, depth: int) -> CompoundType:
        if len(items) > MAX_LISTED_NUMBERS and all(map(is_number, items)):
            problem = (
                f"is a list of {len(items):,} numbers, above the limit of {MAX_LISTED_NUMBERS}. "
                "Make an array of it with lw.asarray."
            )
            raise self._error(TypeError, path, problem)
        return self._compound(list, None, tuple(items), path, depth)

    def _python_buffer(self, kind: type, buffer: memoryview, path: str) -> BufferType:
        self.cacheable = False
        try:
            array = np.asarray(buffer)
        except (ValueError, NotImplementedError):
            problem = f"is a buffer of the format {buffer.format!r}, which NumPy doesn't know"
            raise self._error(TypeError, path, problem) from None
        if not dtypes.is_number(array.dtype):
            problem = f"is a buffer of {array.dtype}, and not of numbers. Pass np.asarray of it."
            raise self._error(TypeError, path, problem)
        return BufferType(kind, None, (self._array(array, path),))

    def _python_number(self, value: complex, path: str) -> ScalarType:
        if type(value) is int and not -(2**63) <= value < 2**63:
            shown = value if value.bit_length() < 256 else f"an int of {value.bit_length()} bits"
            advice = " Pass it as an np.uint64." if 0 < value < 2**64 else ""
            raise self._error(OverflowError, path, f"is {shown}, beyond an int64.{advice}")
        self._add(value, path)
        return _WEAK[type(value)]

    def _numpy_scalar(self, value: Any, path: str, depth: int) -> ArgumentType:
        dtype = self._supported(value.dtype, path)
        if dtype.names is not None:
            self.cacheable = False
            if dtype in self._viewed_records or not dtypes.has_only_numbers(dtype):
                return self._array(np.asarray(value), path)  # a view of the record's own array
            self.records.add(dtype)
            return self._compound(
                np.void, dtype.names, map(value.__getitem__, dtype.names), path, depth
            )
        if type(value) is not dtype.type:
            self.cacheable = False
            value = np.asarray(value)[()]
        if not dtypes.is_time(dtype):  # C++ knows those, whose units aren't in their classes
            register_scalar_class(value.__class__)
        self._add(value, path)
        return ScalarType(dtypes.canonical(dtype))

    def _array(self, array: _native.View | NDArray[Any], path: str) -> ArrayType:
        if isinstance(array, np.ndarray) and type(array) is not np.ndarray:
            if problem := subclasses.lost_behaviour(array):
                raise self._error(TypeError, path, problem)
            self.cacheable = False
            array = np.asarray(array)
        dtype = dtypes.canonical(self._supported(array.dtype, path))
        self.borrows |= borrowed_memory.owner_stream(array) is not None
        unit_axis, alignment = _native.traits(array)
        self.has_numpy |= isinstance(array, np.ndarray)
        self._add(array, path)
        unit = None if unit_axis < 0 else unit_axis
        return ArrayType(dtype, len(array.shape), unit, alignment >= dtype.alignment)

    def _buffer(self, buffer: BufferBase, path: str) -> ArrayType:
        self.cacheable = False
        shape, dtype = buffer._shape, buffer._dtype
        long_axes = [axis for axis, size in enumerate(shape) if size > 1]
        unit_axis = max(long_axes or range(len(shape)), default=None)
        self._add(buffer, path)
        return ArrayType(dtypes.canonical(dtype), len(shape), unit_axis, True)

    def _dataclass(self, value: Any, path: str, depth: int) -> CompoundType:
        names = tuple(field.name for field in dataclasses.fields(value))
        for name in names:
            if not hasattr(value, name):
                raise self._error(AttributeError, path, f"has no value for its field {name!r}")
        self.dataclasses[type(value)] = names
        return self._instance(value, names, [getattr(value, name) for name in names], path, depth)

    def _instance(
        self, value: Any, names: tuple[str, ...], items: Iterable[Any], path: str, depth: int
    ) -> CompoundType:
        """C++ sees the names of the attributes that aren't fields, but not their values."""
        others = getattr(value, "__dict__", {}).keys() - names
        unpassed = set()
        for name in sorted(others):
            shared = getattr(type(value), name, MISSING)
            if shared is MISSING or isinstance(shared, cached_property):
                unpassed.add(name)
            elif shared is vars(value)[name]:
                self.cacheable = False
            else:
                problem = (
                    f"has its own {name!r}, which isn't a field, so the kernel would see the "
                    f"class's. Annotate {name} in the class to make it a field."
                )
                raise self._error(TypeError, path, problem)
        compound = self._compound(type(value), names, items, path, depth)
        return dataclasses.replace(compound, unpassed=frozenset(unpassed)) if unpassed else compound

    def _compound(
        self, kind: type, names: tuple[str, ...] | None, items: Iterable[Any], path: str, depth: int
    ) -> CompoundType:
        types = (
            self._describe(item, f"{path}.{names[i]}" if names else f"{path}[{i}]", depth + 1)
            for i, item in enumerate(items)
        )
        return CompoundType(kind, names, tuple(types))

    def _supported(self, dtype: dtypes.DType, path: str) -> dtypes.DType:
        if not dtypes.is_supported(dtype):
            problem = f"has the dtype {dtype}. A kernel takes {dtypes.SUPPORTED}."
            raise self._error(TypeError, path, problem)
        return dtype

    def _add(self, leaf: object, path: str) -> None:
        self.leaves.append(leaf)
        self.paths.append(path)

    def _error(self, builtin: type[Exception], path: str, problem: str) -> LaunchError:
        return error_of(LaunchError, builtin, f"the argument {path} of {self.kernel} {problem}")


def with_imports(values: tuple[Any, ...], constant: Sequence[bool]) -> tuple[Any, ...]:
    """The values with other libraries' arrays imported, or `values` itself if it has none."""
    result = None
    for number, value in enumerate(values):
        kind = type(value)
        if kind in _WEAK or constant[number] or adapter_of(kind):
            continue
        view = pytorch.view_of(value)
        if view is not None or (importing.is_foreign(value) and not pytorch.is_lazy(value)):
            result = result or list(values)
            result[number] = borrowed(value) if view is None else view
    return values if result is None else tuple(result)


def borrowed(value: object) -> _native.View | NDArray[Any]:
    if (view := pytorch.view_of(value)) is None:
        view = importing.import_array(value, for_launch=True)
    return host_access.in_place(view) if view._devctx.on_host else view


def register_scalar_class(kind: type) -> None:
    """Let C++ read the scalars of this class, if it is one of NumPy's."""
    if issubclass(kind, np.generic) and kind not in _registered:
        dtype = np.dtype(kind)
        parts = 2 if dtype.kind == "c" else 1
        _native.add_scalar_class(kind, parts, dtype.itemsize // parts)
        _registered.add(kind)


def _memory_of(value: Any) -> memoryview | None:
    try:
        return memoryview(value)
    except (TypeError, ValueError):  # it is no buffer, or has been released
        return None


def _name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _advice(value: object) -> str:
    if isinstance(value, list):
        return "Pass a plain list or a tuple."
    if isinstance(value, datetime.date | datetime.timedelta):
        kind = "datetime64" if isinstance(value, datetime.date) else "timedelta64"
        return f"Convert it with np.{kind}(...)."
    if hasattr(value, "__array__"):
        return "Pass np.asarray of it."
    return (
        "A kernel takes arrays, buffers, numbers, strings, None, enums, functions, dtypes, and "
        "tuples, lists and dataclasses of those. "
        f"@lw.adapt.register({type(value).__name__}) can turn it into one of these."
    )
