"""Translates calls of host functions, and encodes numbers as the 32-bit words of a hostcall."""

from __future__ import annotations

import enum
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from lanewise.compiler import ir, limits
from lanewise.compiler.code import Setting, Source
from lanewise.compiler.failures import Apply, Word
from lanewise.compiler.frontend.core import Context, SourceError, Value, dtypes, messages
from lanewise.compiler.frontend.core.numbers import integer
from lanewise.compiler.frontend.core.values import NONE, HostObject, Static, Tuple, is_none
from lanewise.compiler.frontend.kinds.enums import EnumMember
from lanewise.compiler.frontend.scalars import operands
from lanewise.compiler.frontend.scalars.conversion import literal
from lanewise.compiler.frontend.services import hostcall
from lanewise.compiler.frontend.services.primitives import run
from lanewise.compiler.hostcall_requests import CallRequest, Request
from lanewise.compiler.ir import ops
from lanewise.compiler.marshalling import Choice, Compound, MarshalledType, Nothing, Scalar, accepts
from lanewise.compiler.signature import ScalarType

_TYPES = "Use bool, int, float, complex, a NumPy number type, an enum, or a tuple[...] of those."
_DEEPEST = 32


def call(
    cx: Context, function: Callable[..., Any], positional: list[Value], named: dict[str, Value]
) -> Value:
    name = getattr(function, "__name__", type(function).__name__)
    signature, declared = _annotations(function, name)
    try:
        bound = signature.bind(*positional, **named)
    except TypeError as error:
        raise SourceError(TypeError, f"{name}(): {error}") from None
    for key, given in bound.arguments.items():
        sent = partial(_sent, cx, declared[key], f"{name}()'s argument {key}")
        if isinstance(given, Value):
            bound.arguments[key] = sent(given)
        elif isinstance(given, dict):
            bound.arguments[key] = {word: sent(value) for word, value in given.items()}
        else:
            bound.arguments[key] = tuple(map(sent, given))
    arguments = [value.to_host() for value in (*bound.args, *bound.kwargs.values())]
    values = [value for argument in arguments for value in argument.values]

    result = declared.get("return", Nothing())
    received = _value_type(result)
    types = [ir.U32, *[part.type for part in received.split()]]  # first, 0 or an exception's number
    sends = layout([value.type for value in values], f"the call of {name}()")
    receives = "<I" + layout(types[1:], f"the result of {name}()")[1:]
    expressions = [argument.expression for argument in arguments]
    request = CallRequest(function, name, expressions, tuple(bound.kwargs), sends, result, receives)
    blank = Tuple((integer(0),) * sum(1 + (type.bits == 64) for type in types))
    given = register(cx, request), words_of(cx, values), blank
    reply = run(cx, hostcall.call_host, *given)
    assert isinstance(reply, Tuple)
    words = iter(reply.items)
    status, *parts = [from_words(cx, type, words) for type in types]
    raised = HostObject(Apply(request.errors.take, (Word(np.dtype(np.uint32)),)), (status,))
    with cx.b.when(cx.b.ne(status, 0)):
        cx.b.effect(ops.SAFEPOINT)  # the host refuses the calls of a cancelled launch
    cx.fail_unless(cx.b.eq(status, 0), raised)
    return received.rebuild(iter(parts))


def _annotations(
    function: Callable[..., Any], name: str
) -> tuple[inspect.Signature, dict[str, MarshalledType]]:
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise SourceError(TypeError, f"the host function {name} is a coroutine or a generator")
    try:
        signature = inspect.signature(function, eval_str=True)
    except Exception as error:
        problem = f"the annotations of the host function {name} can't be read: {error}"
        raise SourceError(TypeError, problem) from None
    found = {key: parameter.annotation for key, parameter in signature.parameters.items()}
    if signature.return_annotation is not signature.empty or not found:
        found["return"] = signature.return_annotation
    declared = {}
    for key, annotation in found.items():
        part = "result" if key == "return" else f"parameter {key}"
        what = f"the host function {name}'s {part}"
        if annotation is signature.empty:
            problem = f"{what} has no annotation"
            raise SourceError(TypeError, problem, f"{_TYPES} A result may be None.")
        declared[key] = _marshalled_type(annotation, what, _DEEPEST)
    return signature, declared


def _marshalled_type(annotation: Any, what: str, depth: int) -> MarshalledType:
    origin, given = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _marshalled_type(given[0], what, depth)
    if annotation is None or annotation is type(None):
        return Nothing()
    if origin is tuple and ... not in given and depth:
        return Compound(
            tuple, None, tuple(_marshalled_type(item, what, depth - 1) for item in given)
        )
    if isinstance(annotation, type):
        if issubclass(annotation, enum.Enum) and not issubclass(annotation, enum.Flag):
            return Choice(annotation, tuple(annotation))
        if issubclass(annotation, tuple) and (names := getattr(annotation, "_fields", None)):
            hints = typing.get_type_hints(annotation)
            if depth and all(name in hints for name in names):
                items = tuple(_marshalled_type(hints[name], what, depth - 1) for name in names)
                return Compound(annotation, names, items)
        elif scalar := _scalar_type(annotation):
            return Scalar(annotation, scalar, dtypes.kind_of(scalar.dtype))
    shown = inspect.formatannotation(annotation)
    problem = f"{what} is annotated {shown}, which can't cross to the host"
    raise SourceError(TypeError, problem, _TYPES)


def _scalar_type(kind: type) -> ScalarType | None:
    if not issubclass(kind, np.generic):
        return dtypes.WEAK.get(kind)
    try:
        dtype = np.dtype(kind)
    except (TypeError, DeprecationWarning):  # an abstract one, such as np.floating
        return None
    return dtypes.strong(dtype) if dtype.type is kind and dtypes.kind_of(dtype) else None


def _sent(cx: Context, marshalled: MarshalledType, what: str, value: Value) -> Value:
    """The argument, as the host will make it."""
    match marshalled:
        case Nothing() if is_none(value):
            return value
        case Scalar():
            number = value.as_number(cx)
            if number and accepts(marshalled.letter, number.kind):
                is_same = number.type == marshalled.type
                return number if is_same else messages.applied(marshalled.kind, number)
        case Choice() if isinstance(value, EnumMember) and value.members == marshalled.members:
            return value
        case Choice() if isinstance(value, Static) and isinstance(value.object, marshalled.kind):
            return value
        case Compound() if isinstance(value, Tuple) and len(value.items) == len(marshalled.items):
            pairs = zip(marshalled.items, value.items, strict=True)
            items = tuple(_sent(cx, inner, f"an item of {what}", item) for inner, item in pairs)
            return Tuple(items, marshalled.kind, marshalled.names)
    raise SourceError(TypeError, f"{what} must be {marshalled}, not {value.describe()}")


def _value_type(marshalled: MarshalledType) -> Value:
    """A value that stands for the type."""
    match marshalled:
        case Scalar():
            return literal(marshalled.type, 0)
        case Choice():
            return EnumMember(marshalled.members, integer(0).value)
        case Compound():
            items = tuple(map(_value_type, marshalled.items))
            return Tuple(items, marshalled.kind, marshalled.names)
    return NONE


def register(cx: Context, request: Request) -> Value:
    """The request's id. It isn't a constant, so many requests can share one outlined function."""
    cx.sites.requests.append(request)
    first = cx.b.parameter(Source.SETTING, axis=Setting.FIRST_REQUEST.value)
    return integer(cx.b.add(first, len(cx.sites.requests)))


def layout(types: Sequence[ir.Type], what: str) -> str:
    """The format in which `struct` reads and writes the words of these values."""
    if len(types) > limits.MESSAGE_VALUES:
        count = f"{len(types)} run-time numbers, and the limit is {limits.MESSAGE_VALUES}"
        raise SourceError(ValueError, f"{what} has {count}")
    return "<" + "".join(map(_code, types))


def _code(type: ir.Type) -> str:
    if type.kind == "f":
        return "d" if type is ir.F64 else "f"
    letter = "q" if type.bits == 64 else "i"
    return letter if type.kind == "i" else letter.upper()


def words_of(cx: Context, values: Sequence[ir.Value]) -> Tuple:
    b, words = cx.b, []
    for value in map(b.widened, values):
        if value.type.kind == "f":
            value = b.bitcast(value, ir.NUMBERS["u", value.type.bits])
        bits = b.cast(value, ir.I64)
        halves = (bits, b.shr(bits, 32)) if value.type.bits == 64 else (bits,)
        words += [integer(b.and_(half, 2**32 - 1)) for half in halves]
    return Tuple(tuple(words))


def from_words(cx: Context, type: ir.Type, words: Iterator[Value]) -> ir.Value:
    b, bits = cx.b, operands.int64(cx, next(words), "a word")
    if type.bits == 64:
        bits = b.or_(bits, b.shl(operands.int64(cx, next(words), "a word"), 32))
    if type.kind == "f":
        sent = ir.F64 if type is ir.F64 else ir.F32
        return b.cast(b.bitcast(b.cast(bits, ir.NUMBERS["u", sent.bits]), sent), type)
    return b.cast(bits, type)
