"""Arrays where paths join.

Views of one kind of memory join by reference, as in Python. That would keep a small array out of
registers, and can't work for one that a loop makes anew in the same memory, or for a variable that
is a small array on one path and a view of an argument on another. These join by value, and
`stale_copies.py` proves that the program can't tell.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.dtypes import DType, kind_of
from lanewise.compiler.frontend.core.objects import Slot
from lanewise.compiler.frontend.core.protocol import Atom, Parts
from lanewise.compiler.frontend.core.values import UNASSIGNED, Array
from lanewise.compiler.frontend.flow.stale_copies import Copies, Copy
from lanewise.compiler.frontend.scalars import sizes, small_arrays
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import integer
from lanewise.compiler.ir.folding import same

_VARIES = ir.Op(ops.GET, ir.I64)
"""In a join's type, it stands for a part that differs between the paths."""


@dataclass(eq=False)
class ByValue(Atom):
    """A join's type. Each path copies its array to a buffer, and the join copies that out."""

    cx: Context
    dtype: DType
    shape: tuple[int, ...]
    buffer: Array | None = None

    def describe(self) -> str:
        return f"array of {self.dtype} with the shape {self.shape}"

    def python_type(self) -> type:
        return np.ndarray

    def children(self) -> Sequence[Value]:
        return ()

    def type_key(self) -> Hashable:
        return self.dtype, self.shape

    def join(self, cx: Context, other: Value) -> Value | None:
        type = by_value(cx, other) if isinstance(other, Array) else other
        if not isinstance(type, ByValue):
            return None
        _require_dtype(cx, self.dtype, type.dtype)
        if self.shape != type.shape:
            raise _different_shapes(self.shape, type.shape)
        return self

    def coerce(self, cx: Context, value: Value) -> list[ir.Value]:
        assert isinstance(value, Array)
        self.buffer = self.buffer or self._allocate()
        with cx.if_selected():
            _copy(cx, self.buffer, value)
        return []

    def rebuild(self, parts: Parts) -> Value:
        self.buffer = self.buffer or self._allocate()
        return _copy(self.cx, self._allocate(), self.buffer)

    def _allocate(self) -> Array:
        return small_arrays.allocate(self.cx, tuple(map(integer, self.shape)), self.dtype, "it")


def by_value(cx: Context, array: Array) -> ByValue | None:
    if not kind_of(array.dtype):
        return None
    shape = sizes.require(cx, array.shape, "an array that a branch or a loop chooses")
    return ByValue(weakref.proxy(cx), array.dtype, shape)


def renewed(cx: Context, type: Value) -> Value:
    """A type that an earlier attempt inferred, with none of that attempt's memory."""
    if isinstance(type, ByValue):
        return ByValue(weakref.proxy(cx), type.dtype, type.shape)
    if isinstance(type, Array) and type.pointer.code is ops.PRIVATE:
        return replace(type, pointer=cx.b.input(ops.PRIVATE, type.pointer.attr, ir.PRIVATE))
    return type.map_children(lambda child: renewed(cx, child))


def carried(cx: Context, value: Value, first: int) -> Value:
    """The type on a back edge, where the loop's own private arrays lie from the offset `first`."""
    if not isinstance(value, Array):
        return value.map_children(lambda child: carried(cx, child, first))
    own = [~leaf for leaf in value.leaves if ~leaf >= first]
    is_remade = own and all(offset in cx.kernel.small_arrays for offset in own)
    return (by_value(cx, value) if is_remade else None) or value


def note_names(cx: Context, slots: Sequence[Slot]) -> None:
    """Keep the names of the variables that hold copies, for errors."""
    for home, name in slots if (copies := cx.state(Copies)).made else ():
        if isinstance(array := home.get(name, UNASSIGNED), Array):
            copies.names.setdefault(array.leaves, name)


def join(cx: Context, a: Array, b: Array) -> Value | None:
    if a.is_record != b.is_record:
        return None
    _require_dtype(cx, a.dtype, b.dtype)
    if len(a.shape) != len(b.shape):
        first, second = (sizes.specialise(cx, x.shape, first_axis=1) for x in (a, b))
        if first is None or second is None:
            return None
        raise _different_shapes(first, second)
    if a.pointer is not b.pointer and any(small_arrays.is_small(cx, x) for x in (a, b)):
        if a.pointer.type is not b.pointer.type:
            return (type := by_value(cx, a)) and type.join(cx, b)
        is_alike = small_arrays.is_unrolled(a.shape) and all(map(same, a.shape, b.shape))
        if is_alike and kind_of(a.dtype) and not cx.inferred.joins_by_reference:
            return by_value(cx, a)
    if a.pointer.type is not b.pointer.type:
        problem = f"is a {a.pointer.type} array on one path and a {b.pointer.type} array on another"
        raise SourceError(TypeError, problem, "Use one kind of memory on both, or take a .copy().")
    return _by_reference(a, b)


def _require_dtype(cx: Context, a: DType, b: DType) -> None:
    if a == b:
        return
    fix = "Give it one dtype on both, with .astype(...), or with dtype= where an array is made."
    if {a.name, b.name} == {"float32", "float64"} and not cx.rules.narrows_floats:
        fix = (
            "As in NumPy, np.eye(3), np.zeros(3) and np.array([0, 1.5]) are float64. Give them "
            "dtype=np.float32, or give the kernel floats=np.float32, or convert with .astype(...)."
        )
    raise SourceError(TypeError, f"is an array of {a} on one path and of {b} on another", fix)


def _different_shapes(a: tuple[int, ...], b: tuple[int, ...]) -> SourceError:
    problem = f"is an array with the shape {a} on one path and {b} on another"
    return SourceError(TypeError, problem, "Give it one shape on both, or use two variables.")


def _by_reference(a: Array, b: Array) -> Array:
    pairs = list(zip(a.split(), b.split(), strict=False))
    if any(keeps and not same(*pair) for keeps, pair in zip(_kept(a), pairs, strict=False)):
        parts = [x if same(x, y) else ir.Op(ops.GET, x.type) for x, y in pairs]
        a = _with_parts(a, iter([*parts, _VARIES]))
    leaves, alignment = a.leaves | b.leaves, min(a.alignment, b.alignment)
    writable, handle = a.writable and b.writable, a.handle or b.handle
    if (leaves, alignment, writable, handle) == (a.leaves, a.alignment, a.writable, a.handle):
        return a
    return replace(a, leaves=leaves, alignment=alignment, writable=writable, handle=handle)


def rebuild(type: Array, parts: Parts) -> Array:
    pairs = zip(type.split(), _kept(type), strict=True)
    return _with_parts(type, ((next(parts), own)[keeps] for own, keeps in pairs))


def _kept(array: Array) -> list[bool]:
    """For each part, whether it is in the type: a constant size, or a private array's place."""
    is_placed = array.pointer.code is ops.PRIVATE
    first, *strides = (
        is_placed and isinstance(x, ir.Const) for x in (array.offset, *array.strides)
    )
    shape = [isinstance(size, ir.Const) for size in array.shape]
    return [is_placed, first, *shape, *strides, *[False] * bool(array.handle)]


def _with_parts(array: Array, parts: Parts) -> Array:
    made = Value.rebuild(array, parts)
    assert isinstance(made, Array)
    return made


def _copy(cx: Context, target: Array, source: Array) -> Array:
    start, copies = len(cx.b.body), cx.state(Copies)
    small_arrays.copy_into(cx, target, source)
    copies.accesses.update(ir.walk(cx.b.body[start:]))
    copies.made[cx.b.copy(integer(0))] = Copy(source, target, cx.b.location)
    return target
