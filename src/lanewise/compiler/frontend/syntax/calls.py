"""Calls built-ins, makes named tuples and dataclasses, and inlines helpers."""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
from collections.abc import Callable
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from lanewise.compiler.frontend import builtins
from lanewise.compiler.frontend.core import Context, SourceError, Value, hints, messages, values
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.values import NONE, Keywords, Static, Tuple, is_mutable
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.kinds import enums
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.scalars import guarding
from lanewise.compiler.frontend.scalars.constants import as_text, lift
from lanewise.compiler.frontend.services import host_calls
from lanewise.compiler.frontend.syntax import outlining, statements
from lanewise.compiler.frontend.syntax.expressions import evaluate
from lanewise.compiler.frontend.syntax.frame import Closure, Frame
from lanewise.compiler.frontend.syntax.liveness import liveness
from lanewise.compiler.guards import MISSING, Attribute
from lanewise.compiler.source import trees
from lanewise.compiler.source.libraries import is_helper
from lanewise.compiler.source.locations import locate
from lanewise.language.host import ORIGINALS

_signature = cache(inspect.signature)


def call(cx: Context, callee: Value, positional: list[Value], named: dict[str, Value]) -> Value:
    if result := callee.call(cx, positional, named):
        return result
    if isinstance(callee, Closure):
        return _inline(cx, callee.node, callee.parent.function, callee, positional, named)
    thing = callee.object if isinstance(callee, Static) else None
    handler = builtins.find(thing)
    if handler or (callable(thing) and not is_helper(thing)):
        for argument in positional:
            if result := argument.override(cx, thing, positional, named):
                return result
    if handler:
        try:
            _signature(handler).bind(cx, *positional, **named)
        except TypeError as error:
            raise SourceError(TypeError, f"{_name(thing)}() in a kernel: {error}") from None
        return handler(cx, *positional, **named) or NONE
    if isinstance(thing, FunctionType) and thing in ORIGINALS:
        return host_calls.call(cx, ORIGINALS[thing], positional, named)
    if isinstance(thing, FunctionType) and is_helper(thing):
        return _inline(cx, definition(cx, thing), thing, None, positional, named)
    if isinstance(thing, type):
        return _construct(cx, thing, positional, named)
    if not hints.is_jitted(thing) and (method := operators.special_method(cx, callee, "call")):
        return call(cx, method, positional, named)
    if isinstance(thing, BuiltinFunctionType) and isinstance(thing.__self__, str | np.dtype):
        return as_text(cx, thing, *positional, **named)
    if callable(thing):
        raise _no_such_function(thing)
    raise SourceError(TypeError, f"{callee.describe()} is not callable")


def definition(cx: Context, function: FunctionType) -> ast.FunctionDef | ast.Lambda:
    try:
        node = trees.definition(function)
    except trees.NoSourceError as error:
        raise SourceError(OSError, str(error)) from None
    if isinstance(node, ast.AsyncFunctionDef) or inspect.isgeneratorfunction(function):
        pauses = (inner for inner in ast.walk(node) if isinstance(inner, ast.Yield | ast.YieldFrom))
        filename = function.__code__.co_filename
        cx.b.location = locate(next(pauses, node), filename, function.__name__, cx.b.location)
        raise unsupported(f"{function.__name__}, which is a coroutine or a generator")
    if not _is_ours(function):
        cx.guard((id(function), "__code__"), Attribute(function, "__code__", function.__code__))
    return node


def enter(frame: Frame, node: ast.FunctionDef | ast.Lambda, given: dict[str, Value]) -> None:
    """Bind a frame's parameters and run its body, up to where it falls off the end."""
    frame.variables.update(dict.fromkeys(frame.liveness.locals, values.UNASSIGNED))
    for name, value in given.items():
        frame.write(name, value)
    if isinstance(node, ast.Lambda):
        result = evaluate(frame, node.body)
        statements.finish(frame, result if frame.result else NONE)
    else:
        statements.run(frame, node.body)


def _name(thing: object) -> str:
    return str(getattr(thing, "__name__", type(thing).__name__))


def _no_such_function(thing: object) -> SourceError:
    name = _name(thing)
    return SourceError(TypeError, f"a kernel can't call {name}()", hints.for_call(thing, name))


def _inline(
    cx: Context,
    node: ast.FunctionDef | ast.Lambda,
    function: FunctionType,
    nested: Closure | None,
    positional: list[Value],
    named: dict[str, Value],
) -> Value:
    name = node.name if isinstance(node, ast.FunctionDef) else "<lambda>"
    given = _bind(name, node.args, positional, named, lambda n: _default(cx, function, nested, n))
    # A helper may be active twice, as `apply` is in apply(f, x) with an f that calls apply(g, x).
    functions = filter(None, map(_identity, given.values()))
    identity = node, _identity(nested) if nested else function, tuple(functions)
    if identity in cx.calls:
        cycle = [*list(cx.calls.values())[list(cx.calls).index(identity) :], name]
        problem = f"recursion is not supported in a kernel: {' calls '.join(cycle)}"
        fix = "Use a loop, with a stack in lw.private(...) if need be."
        raise SourceError(RecursionError, problem, fix)

    key = cx.stable_id(node)

    def inline(arguments: dict[str, Value]) -> Value:
        parent = nested.parent if nested else None
        frame = Frame(cx, key, name, function, liveness(node), parent)
        result = frame.result = JoinPoint(cx, role=f"the result of {name}")

        def body() -> None:
            enter(frame, node, arguments)
            if any(not values.is_none(arrival.values[-1]) for arrival in result.arrivals):
                problem = f"{name} reached its end, and returned None in place of a value"
                cx.fail(messages.applied(TypeError, Static(problem)))

        outer, cx.scope = cx.scope, frame.key
        cx.calls[identity] = name
        built = result.path(body)
        del cx.calls[identity]
        cx.scope = outer
        return result.close(built)

    with cx.under(cx.rules.with_numpy_types() if _is_ours(function) else cx.rules):
        return outlining.call(cx, nested or Static(function), given, inline)


def _is_ours(function: FunctionType) -> bool:
    return (function.__module__ or "").startswith("lanewise.")


def _identity(value: Value) -> object:
    """What tells one function from another. It is None for any other value."""
    if isinstance(value, Closure):
        return value.node, value.parent.key
    return id(value.object) if isinstance(value, Static) and callable(value.object) else None


def _default(
    cx: Context, function: FunctionType, nested: Closure | None, name: str
) -> Value | None:
    if nested:
        return nested.defaults.get(name)
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    if name not in names:
        defaults = guarding.guarded_attribute(cx, function, "__kwdefaults__") or {}
        guarding.guarded_lookup(cx, defaults, name)
    else:
        values = guarding.guarded_attribute(cx, function, "__defaults__") or ()
        defaults = dict(zip(reversed(names), reversed(values), strict=False))
    return lift(cx, defaults[name]) if name in defaults else None


def _bind(
    name: str,
    parameters: ast.arguments,
    positional: list[Value],
    named: dict[str, Value],
    default: Callable[[str], Value | None],
) -> dict[str, Value]:
    ordered = [parameter.arg for parameter in (*parameters.posonlyargs, *parameters.args)]
    keywords = [parameter.arg for parameter in (*parameters.args, *parameters.kwonlyargs)]
    extra = {k: v for k, v in named.items() if parameters.kwarg and k not in keywords}
    named = {k: v for k, v in named.items() if k not in extra}
    given = _assign_arguments(name, ordered, keywords, positional, named, bool(parameters.vararg))
    if parameters.kwarg:
        given[parameters.kwarg.arg] = Tuple(tuple(extra.values()), Keywords, tuple(extra))
    for parameter in (*ordered, *keywords):
        if parameter not in given:
            given[parameter] = default(parameter) or _missing(name, parameter)
    if parameters.vararg:
        given[parameters.vararg.arg] = Tuple(tuple(positional[len(ordered) :]))
    return given


def _assign_arguments(
    name: str,
    ordered: list[str],
    keywords: list[str],
    positional: list[Value],
    named: dict[str, Value],
    takes_more: bool = False,
) -> dict[str, Value]:
    if len(positional) > len(ordered) and not takes_more:
        counts = f"{len(ordered)} positional arguments but {len(positional)} were given"
        raise SourceError(TypeError, f"{name}() takes {counts}")
    given = dict(zip(ordered, positional, strict=False))
    for keyword, value in named.items():
        if keyword not in keywords:
            raise SourceError(TypeError, f"{name}() got an unexpected keyword argument '{keyword}'")
        if keyword in given:
            raise SourceError(TypeError, f"{name}() got multiple values for argument '{keyword}'")
        given[keyword] = value
    return given


def _missing(name: str, parameter: str) -> Value:
    raise SourceError(TypeError, f"{name}() is missing the argument '{parameter}'")


def _is_plain_dataclass(cx: Context, kind: type) -> bool:
    """Whether it has the generated `__init__`. IPython's autoreload replaces a class's fields."""
    has_fields = guarding.class_member(cx, kind, "__dataclass_fields__") is not MISSING
    return has_fields and trees.is_generated(guarding.class_member(cx, kind, "__init__"))


def _construct(cx: Context, kind: Any, positional: list[Value], named: dict[str, Value]) -> Value:
    if issubclass(kind, BaseException) and not named:
        return messages.applied(kind, *positional)
    if issubclass(kind, enum.Enum) and len(positional) == 1 and not named:
        return enums.member_of(cx, kind, positional[0])
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        if not f"{kind.__new__.__module__}".startswith("namedtuple_"):
            raise unsupported(f"{_name(kind)}'s own __new__", "Make it in a helper.")
        names = ordered = list(kind._fields)
        values = guarding.guarded_attribute(cx, kind.__new__, "__defaults__") or ()
        defaults = dict(zip(reversed(names), reversed(values), strict=False))
    elif _is_plain_dataclass(cx, kind):
        fields = dataclasses.fields(kind)
        names = [field.name for field in fields]
        ordered = [field.name for field in fields if field.init and not field.kw_only]
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        makers = {f.name: f.default_factory for f in fields if callable(f.default_factory)}
        absent = [n for n in makers if n not in named and n not in ordered[: len(positional)]]
        named = named | {name: cx.call(makers[name]) for name in absent}
    else:
        raise _no_such_function(kind)
    title = _name(kind)
    given = _assign_arguments(title, ordered, names, positional, named)
    items = [
        given.get(name) or (lift(cx, defaults[name]) if name in defaults else _missing(title, name))
        for name in names
    ]
    made = Tuple(tuple(items), kind, tuple(names))
    if is_mutable(made):
        cx.allocation_sites.append(cx.stable_id(kind))
        made.allocation_sites = frozenset(cx.allocation_sites[-1:])
    if operators.special_method(cx, made, "setattr"):
        raise unsupported(f"{title}'s own __setattr__")
    if finish := operators.special_method(cx, made, "post_init"):
        cx.call(finish)
    return made
