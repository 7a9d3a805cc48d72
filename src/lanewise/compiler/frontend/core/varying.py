"""Tracks the IR values that would be constants, but for a global that keeps changing.

Each has an `Expression`, by which the host can compute it. The kernel must behave just as with the
constant, so where the front end would act on one's value, that value is *pinned*: the code is then
valid only while the host gets the same. It is the expression that is pinned, and not the global, so
`if TIME > 1:` needs only two compiles.
"""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Container, Hashable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from lanewise._native import View, traits
from lanewise.compiler import ir, limits
from lanewise.compiler.building import KernelBuilder
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.constant_keys import constant_key, has_value_attributes, is_number
from lanewise.compiler.identity import Identity
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import constant, fold, same
from lanewise.compiler.prologue import GlobalArray, History, Layout, Prologue, Step
from lanewise.compiler.signature import ArrayType

_OPERATORS: dict[ops.Opcode, Callable[..., Any]] = {
    ops.TABLE[name]: getattr(operator, f"__{name}__")
    for name in "add sub mul floordiv mod neg abs and or xor eq ne lt le".split()  # noqa: SIM905
} | {ops.DIV: operator.truediv}
"""On NumPy's scalars these give what `fold` does, and run no bytecode."""

_PYTHON_TYPES: dict[ir.Type, type] = {ir.BOOL: bool, ir.I64: int, ir.F64: float}

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


@cache
def quietly(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with none of NumPy's warnings or errors for arithmetic."""
    return partial(_QUIET.copy().run, function)


@dataclass(eq=False)
class Expression:
    """A call, whose operands are expressions or plain objects, and what it gives at present."""

    tracker: Tracker
    function: Callable[..., Any]
    operands: tuple[Any, ...]
    value: Any
    sources: frozenset[Expression] = frozenset()
    """The reads of globals that it derives from."""


class NeedsConstant(Exception):
    """The translation must start again, with these expressions as constants."""

    def __init__(self, expressions: Iterable[Expression]) -> None:
        self.expressions = set(expressions)


class HostInput(ir.Input):
    """What the host computes. It becomes a parameter at the end, if the kernel uses it."""

    def __init__(self, expression: Expression, type: ir.Type) -> None:
        super().__init__(ops.PARAMETER, type, Parameter(Source.VALUE, -1))
        self.expression = expression


def is_passed(thing: object) -> bool:
    """Whether it is an array that can't be compiled in as a table."""
    is_large = isinstance(thing, np.ndarray) and thing.nbytes > limits.TABLE_BYTES
    return is_large or isinstance(thing, View)


def expression_of(value: ir.Value) -> Expression | None:
    return getattr(value, "expression", None)


def is_static(value: ir.Value) -> bool:
    """Whether it is a constant, or would be one."""
    return isinstance(value, ir.Const) or hasattr(value, "expression")


def pinned(value: ir.Value) -> ir.Value:
    """The constant for a value that would be one, and any other value as it is."""
    expression = expression_of(value)
    return _constant(value.type, expression.tracker.pin(expression)) if expression else value


def hoisted(value: ir.Value) -> ir.Value:
    """A value that would be a constant, in the form that is valid everywhere in the kernel."""
    expression = expression_of(value)
    return expression.tracker.input(expression, value.type) if expression else value


def are_same(b: Builder, x: ir.Value, y: ir.Value) -> bool:
    """As `same`, for values that would be constants too."""
    if not (is_static(x) and is_static(y) and (expression_of(x) or expression_of(y))):
        return same(x, y)
    x, y = hoisted(x), hoisted(y)
    if x is y or not vars(pinned(b.eq(x, y)))["value"]:
        return x is y
    is_zero = x.type.kind == "f" and vars(pinned(b.eq(x, 0)))["value"]
    return not is_zero or same(pinned(x), pinned(y))


class Tracker:
    """The expressions of all attempts at one kernel. With no `history`, no global varies."""

    def __init__(self, history: History | None, first_leaf: int, passes_tables: bool) -> None:
        self._history, self._first_leaf = history, first_leaf
        self._arrays: dict[Expression, GlobalArray] = {}
        self.passes_tables = passes_tables
        """Whether small NumPy arrays are passed at run time too, as the kernel writes one."""
        self._expressions: dict[Hashable, Expression] = {}
        self._inputs: dict[tuple[Expression, ir.Type], HostInput] = {}
        self._constants: set[Expression] = set()
        self._required: dict[Expression, bool] = {}
        """Those that must not raise or change their types, and whether each is pinned."""

    @property
    def is_used(self) -> bool:
        return bool(self._expressions)

    def restart(self, request: NeedsConstant) -> None:
        for each in request.expressions:
            self._constants |= each.sources if each in self._constants else {each}
        self._required.clear()

    def read(self, reader: Callable[..., Any], owner: object, key: object) -> Expression | None:
        """`reader(owner, key)`, if that is a number that keeps changing, or an array to pass."""
        if has_value_attributes(owner):
            return None
        try:
            value = reader(owner, key)
        except Exception:  # the read that follows will report it
            return None
        is_array = is_passed(value) or (
            self.passes_tables and isinstance(value, np.ndarray | np.void)
        )
        if not (is_array or (self._history and is_number(value))):
            return None
        place = Identity(owner), constant_key(key)
        if not (found := self._expressions.get(place)):
            if (
                not is_array
                and self._history
                and not self._history.keeps_changing(owner, key, value)
            ):
                return None
            operands = self.reference(owner), key
            found = self._expressions[place] = Expression(self, reader, operands, value)
            found.sources = frozenset([found])
        return None if found in self._constants else self.require(found)

    def reference(self, thing: object) -> Expression:
        """Gives the object, and doesn't keep it alive."""
        identity = Identity(thing)
        return self._expressions.setdefault(identity, Expression(self, identity.getter, (), thing))

    def constant(self, array: np.ndarray[Any, Any]) -> Expression:
        """Gives an array that the code keeps. Copies that the attempts have made count as one."""
        key = array.dtype, array.shape, array.tobytes()
        return self._expressions.setdefault(key, Expression(self, np.asarray, (array,), array))

    def array_leaf(self, expression: Expression, name: str) -> tuple[int, ArrayType]:
        """Pass an array at each launch."""
        self.require(expression)
        if not isinstance(expression.value, View) and type(expression.value) is not np.ndarray:
            expression = self.apply(np.asarray, expression)
        dtype, ndim = expression.value.dtype, len(expression.value.shape)
        unit_axis, alignment = traits(expression.value)
        aligned = alignment >= dtype.alignment
        self._arrays.setdefault(expression, GlobalArray(name, dtype, ndim, unit_axis, aligned))
        leaf = self._first_leaf + list(self._arrays).index(expression)
        return leaf, ArrayType(dtype, ndim, None if unit_axis < 0 else unit_axis, aligned)

    def passes_numpy(self, leaves: Container[int]) -> bool:
        """Whether a global NumPy array is among the leaves."""
        numbered = enumerate(self._arrays, self._first_leaf)
        return any(n in leaves and isinstance(x.value, np.ndarray) for n, x in numbered)

    def apply(self, function: Callable[..., Any], *operands: Any) -> Expression:
        """If the call raises, the constants are compiled instead, and so decide what happens."""
        key = function, *[x if isinstance(x, Expression) else constant_key(x) for x in operands]
        if key not in self._expressions:
            inner = [each.sources for each in operands if isinstance(each, Expression)]
            sources = frozenset().union(*inner)
            try:
                value = function(*[x.value if isinstance(x, Expression) else x for x in operands])
            except Exception:
                raise NeedsConstant(sources) from None
            self._expressions[key] = Expression(self, function, operands, value, sources)
        return self._expressions[key]

    def require(self, expression: Expression) -> Expression:
        self._required.setdefault(expression, False)
        return expression

    def pin(self, expression: Expression) -> Any:
        self._required[expression] = True
        return expression.value

    def is_constant(self, expression: Expression) -> bool:
        return expression in self._constants

    def input(self, expression: Expression, type: ir.Type) -> ir.Value:
        if self.is_constant(expression):
            return _constant(type, self.pin(expression))
        return self._inputs.setdefault((expression, type), HostInput(expression, type))

    def as_numpy(self, value: ir.Value) -> Any:
        """An operand that is a NumPy scalar of the value's type."""
        kind = _numpy_type(value.type)
        if isinstance(value, ir.Const):
            return kind(constant(value.type, value.value).value)
        return self.converted(expression_of(value), kind)

    def as_float(self, value: ir.Value) -> Any:
        """An operand that is a Python float, whose arithmetic is faster."""
        if isinstance(value, ir.Const):
            return float(value.value)
        return self.converted(expression_of(value), float)

    def converted(self, expression: Any, kind: type) -> Expression:
        may_warn = not issubclass(kind, int | float | complex)
        is_one = type(expression.value) is kind
        return expression if is_one else self.apply(quietly(kind) if may_warn else kind, expression)

    def finish(self, b: KernelBuilder) -> Prologue:
        """Make parameters of the inputs that the kernel uses."""
        if not self.is_used:
            return Prologue()
        start, outputs = Builder([]), list(self._arrays)

        @cache
        def parameter(value: HostInput) -> ir.Value:
            output, source = value.expression, Source.VALUE
            if output.function is quietly(np.float32) and type(output.operands[0].value) is float:
                output, source = output.operands[0], Source.NARROWED  # C++ does that far faster
            else:
                typed = self.as_numpy(value)  # which also tests that an int fits
                output = output if type(output.value) is _PYTHON_TYPES.get(value.type) else typed
            outputs.append(output)
            held = ir.U8 if value.type is ir.BOOL else value.type
            word = b.parameter(source, self._first_leaf + len(outputs) - 1, 0, held)
            return start.cast(word, value.type)

        for statement in ir.walk(b.kernel.body):
            args = statement.args
            statement.args = tuple(parameter(x) if isinstance(x, HostInput) else x for x in args)
        b.kernel.body[:0] = start.body
        return self._prologue(outputs)

    def _prologue(self, outputs: list[Expression]) -> Prologue:
        needed = {*outputs, *self._required}
        for each in reversed(self._expressions.values()):  # an operand is made before its users
            if each in needed:
                needed.update(x for x in each.operands if isinstance(x, Expression))
        calls = [each for each in self._expressions.values() if each in needed]
        constants = {id(x): x for each in calls for x in each.operands if type(x) is not Expression}
        slots = {address: slot for slot, address in enumerate([*constants, *map(id, calls)])}
        steps = [
            Step(
                each.function,
                tuple(slots[id(x)] for x in each.operands),
                type(each.value),
                each.value if self._required.get(each) else None,
            )
            for each in calls
        ]
        return Prologue(
            constants=tuple(constants.values()),
            steps=tuple(steps),
            outputs=tuple(slots[id(x)] for x in outputs),
            first_leaf=self._first_leaf,
            values=tuple(
                Layout(x.value.shape, x.value.strides) if x in self._arrays else x.value
                for x in outputs
            ),
            arrays=tuple(self._arrays.values()),
        )

    def release(self) -> None:
        """Break the cycles, which hold the globals' owners."""
        self._expressions.clear()
        self._inputs.clear()
        self._arrays.clear()
        self._constants.clear()
        self._required.clear()


class TrackingBuilder(KernelBuilder):
    """Gives an expression to each operation that the constants would have folded."""

    def __init__(self, name: str, rank: int | None, tracker: Tracker) -> None:
        self._tracker = tracker
        super().__init__(name, rank)

    def op(
        self, opcode: ops.Opcode, type: ir.Type, *args: ir.Value, attr: ir.Attribute | None = None
    ) -> ir.Value:
        tracker = self._tracker
        if tracker.is_used and opcode is ops.SELECT and not is_static(args[0]):
            args = args[0], args[1], args[1] if are_same(self, *args[1:]) else args[2]
        may_fold = tracker.is_used and opcode.is_pure and all(map(is_static, args))
        if not (may_fold and fold(opcode, type, args) is None and any(map(expression_of, args))):
            return super().op(opcode, type, *args, attr=attr)
        operands, types = [tracker.as_numpy(arg) for arg in args], tuple(x.type for x in args)
        values = [x.value if isinstance(x, Expression) else x for x in operands]
        if _folded(opcode, type, types, *values) is None:
            return super().op(opcode, type, *args, attr=attr)
        if types[0] is ir.F64 and opcode in _OPERATORS and opcode is not ops.DIV:
            expression = tracker.apply(_OPERATORS[opcode], *map(tracker.as_float, args))
        elif opcode is ops.CAST and (types[0], type) == (ir.F64, ir.F32):
            expression = tracker.converted(tracker.as_float(args[0]), np.float32)
        elif opcode in _OPERATORS:
            expression = tracker.apply(quietly(_OPERATORS[opcode]), *operands)
        elif opcode is ops.CAST and _casts_alike(types[0], type):
            expression = tracker.converted(operands[0], _numpy_type(type))
        else:
            expression = tracker.apply(_folded, opcode, type, types, *operands)
        # A device may fuse float arithmetic, or lack float64. Integers are cheap and exact there.
        has_floats = opcode is not ops.BITCAST and any(t.kind == "f" for t in (type, *types))
        if has_floats or tracker.is_constant(expression):
            return tracker.input(expression, type)
        op = super().op(opcode, type, *args, attr=attr)
        vars(op)["expression"] = expression
        return op


def _folded(opcode: ops.Opcode, type: ir.Type, types: tuple[ir.Type, ...], *values: Any) -> Any:
    result = fold(opcode, type, tuple(map(constant, types, values)))
    return result.value if isinstance(result, ir.Const) else None


def _casts_alike(source: ir.Type, target: ir.Type) -> bool:
    """Whether NumPy's constructor gives what `fold` does."""
    is_exact = target is ir.F32 or source is ir.F32
    return (source.kind != "f" or target.kind == "f") and (
        is_exact or ir.BF16 not in (source, target)
    )


def _constant(type: ir.Type, value: Any) -> ir.Value:
    """A Python int may have more than 64 bits."""
    return ir.Const(type, int(value)) if type is ir.I64 else constant(type, value)


@cache
def _numpy_type(type: ir.Type) -> Any:
    if type is ir.BF16:
        import ml_dtypes  # which few programs need

        return ml_dtypes.bfloat16
    return np.dtype(f"{type.kind}{type.size}").type
