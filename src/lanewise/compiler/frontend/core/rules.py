"""The rules of the kernel language, as one object that the front end consults as `cx.rules`.

`Rules()` is Python on NumPy 2. Another dialect sets the fields and overrides the methods, and a
kernel gets it through `Options.rules`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from lanewise.compiler.frontend.core import dtypes
from lanewise.compiler.frontend.core.dtypes import BOOL, FLOAT, INT, PYTHON_TYPES, WIDE, DType
from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.symbols import SYMBOLS, mismatch
from lanewise.compiler.signature import Options, ScalarType

_BITWISE = "and", "or", "xor"


@dataclass(frozen=True)
class Rules:
    unchecked: tuple[type[Exception], ...] = ()
    """Exceptions that get no run-time check. `raise` and checks with `always=True` stay."""
    wraparound: bool = True
    """Whether a negative index that isn't a constant counts from the end."""
    guards_globals: bool = True
    """Whether a changed global, closure or helper causes a recompile. If not, they are frozen."""
    narrows_floats: bool = False
    """Whether a float has 32 bits, unless it comes from one of NumPy's with 64."""

    def scalar_type(self, weak: ScalarType) -> ScalarType:
        """The type of a Python number that is a literal, a global or an argument."""
        return weak

    def promote(self, a: ScalarType, b: ScalarType) -> ScalarType:
        """The common type of two numbers: in an operation, and where control flow joins."""
        return self.float_type(_promote(a, b), a, b)

    def float_type(self, type: ScalarType, *operands: ScalarType) -> ScalarType:
        """The type in which to compute, where Python or NumPy picks `type` for these operands."""
        if not self.narrows_floats or any(map(dtypes.is_double, operands)):
            return type
        narrower = dtypes.NARROWER.get(type.dtype)
        return type if narrower is None else ScalarType(narrower, type.weak)

    def operand_type(self, name: str, a: ScalarType, b: ScalarType) -> ScalarType:
        """The type in which a binary operator computes."""
        kinds = dtypes.kind_of(a.dtype) + dtypes.kind_of(b.dtype)
        if name == "truediv" and kinds[0] in "biu" and kinds[1] in "biu":
            return self.float_type(ScalarType(FLOAT.dtype, a.weak and b.weak))
        type = self.promote(a, b)
        if kinds == "bb" and name not in _BITWISE:
            if type.weak:
                type = INT
            elif name in ("add", "sub"):
                outcome = "is `or`" if name == "add" else "is an error"
                fix = "Write int(a) + int(b) to count, or use | and ^ for logic."
                raise SourceError(TypeError, f"bool {SYMBOLS[name]} bool {outcome} in NumPy", fix)
            elif name != "mul":
                type = dtypes.strong(np.int8)
        integers_only = name in (*_BITWISE, "lshift", "rshift")
        invalid = "fc" if integers_only else "c" if name in ("floordiv", "mod") else ""
        if name == "matmul" or any(kind in invalid for kind in kinds):
            raise mismatch(name, dtypes.name_of(a), dtypes.name_of(b))
        return type

    def ufunc_types(self, ufunc: np.ufunc, *types: ScalarType) -> tuple[ScalarType, ...]:
        """The types to which a ufunc converts its operands."""
        return tuple(self.float_type(type, *types) for type in _ufunc_types(ufunc, types))

    def checks(self, exception: type[Exception]) -> bool:
        return not issubclass(exception, self.unchecked)

    def with_options(self, options: Options) -> Rules:
        """A kernel's options can turn checks and wraparound off, but not on."""
        unchecked = self.unchecked if options.checks else (Exception,)
        wraparound = self.wraparound and options.wraparound
        narrows = self.narrows_floats or options.floats is np.float32
        return replace(self, unchecked=unchecked, wraparound=wraparound, narrows_floats=narrows)

    def with_numpy_types(self) -> Rules:
        """For Lanewise's own helpers, such as `lw.random`, which rely on NumPy's promotion."""
        return Rules(self.unchecked, self.wraparound, self.guards_globals)


@cache
def _promote(a: ScalarType, b: ScalarType) -> ScalarType:
    if a == b:
        return a
    if a.weak and b.weak:
        return max(a, b, key=lambda type: (_rank(type), type == WIDE))
    if a.weak or b.weak:
        weak, other = (a, b) if a.weak else (b, a)
        if _rank(weak) <= _rank(other):
            return other
        narrow = dtypes.kind_of(other.dtype) == "f" and other.dtype.itemsize <= 4
        return dtypes.strong(np.complex64 if narrow else weak.dtype)
    if dtypes.is_half(a.dtype) and dtypes.is_half(b.dtype):
        return dtypes.strong(np.float32)
    result = np.promote_types(_without_bfloat16(a.dtype), _without_bfloat16(b.dtype))
    if _rank(a) == _rank(b) == 1 and result.kind == "f":
        raise SourceError(
            TypeError,
            f"{a.dtype} and {b.dtype} have no common integer type, and NumPy would use float64",
            "Convert one of them first, with np.uint64(...) or np.int64(...).",
        )
    return _with_bfloat16(result, (a, b))


@cache
def _ufunc_types(ufunc: np.ufunc, types: tuple[ScalarType, ...]) -> tuple[ScalarType, ...]:
    if len({type.dtype for type in types if dtypes.is_half(type.dtype)}) > 1:
        types = tuple(dtypes.strong(np.float32) if dtypes.is_half(t.dtype) else t for t in types)
    given = [PYTHON_TYPES[t] if t.weak and t != BOOL else _without_bfloat16(t.dtype) for t in types]
    try:
        resolved = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    except TypeError:
        resolved = (np.dtype(object),)
    if not all(map(dtypes.kind_of, resolved)):
        names = " and ".join(map(dtypes.name_of, types))
        raise SourceError(TypeError, f"np.{ufunc.__name__} doesn't take {names}")
    return tuple(_with_bfloat16(dtype, types) for dtype in resolved[: ufunc.nin])


def _rank(type: ScalarType) -> int:
    return {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}[dtypes.kind_of(type.dtype)]


def _without_bfloat16(dtype: DType) -> DType:
    """NumPy doesn't know bfloat16, so float16 stands in for it."""
    return np.dtype(np.float16) if dtypes.is_half(dtype) else dtype


def _with_bfloat16(result: DType, operands: tuple[ScalarType, ...]) -> ScalarType:
    halves = [type.dtype for type in operands if dtypes.is_half(type.dtype)]
    return dtypes.strong(halves[0] if halves and result == np.float16 else result)
