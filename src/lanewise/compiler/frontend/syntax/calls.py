"""Calls built-ins, makes instances of classes, and inlines helpers."""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
from collections.abc import Callable, Hashable
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from lanewise.compiler import limits
from lanewise.compiler.frontend import builtins
from lanewise.compiler.frontend.core import Context, SourceError, Value, hints, messages, values
from lanewise.compiler.frontend.core.context import Call
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.registry import METHODS
from lanewise.compiler.frontend.core.values import NONE, Keywords, Static, Tuple
from lanewise.compiler.frontend.core.varying import hoisted, is_static
from lanewise.compiler.frontend.flow.joins import JoinPoint, Variables
from lanewise.compiler.frontend.kinds import enums, objects
from lanewise.compiler.frontend.operations import operators
from lanewise.compiler.frontend.operations.iteration import Consume, Generator
from lanewise.compiler.frontend.scalars import guarding
from lanewise.compiler.frontend.scalars.constants import as_text, lift
from lanewise.compiler.frontend.services import host_calls
from lanewise.compiler.frontend.syntax import generators, outlining, statements
from lanewise.compiler.frontend.syntax.expressions import evaluate
from lanewise.compiler.frontend.syntax.frame import RESULT, Closure, Frame
from lanewise.compiler.frontend.syntax.liveness import liveness
from lanewise.compiler.guards import MISSING, Attribute
from lanewise.compiler.ir.folding import identity
from lanewise.compiler.source import trees
from lanewise.compiler.source.libraries import is_helper, is_users_class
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
            name = next((key[1] for key, each in METHODS.items() if each is thing), _name(thing))
            raise SourceError(TypeError, f"{name}() in a kernel: {error}") from None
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
    if isinstance(node, ast.AsyncFunctionDef):
        cx.b.location = locate(node, trees.filename_of(function), node.name, cx.b.location)
        raise unsupported(f"{function.__name__}, which is a coroutine")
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
    methods = (name for (_, name), handler in METHODS.items() if handler is thing)
    return next(methods, str(getattr(thing, "__name__", type(thing).__name__)))


def _no_such_function(thing: object) -> SourceError:
    return SourceError(TypeError, f"a kernel can't call {_name(thing)}()", hints.for_call(thing))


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
    this = Call((node, nested.parent.key if nested else function), name, given)
    key, names = cx.stable_id(node), liveness(node)
    rules = cx.rules.with_numpy_types() if _is_ours(function) else cx.rules

    def new_frame() -> Frame:
        return Frame(cx, key, name, function, names, nested.parent if nested else None)

    def inline(arguments: dict[str, Value]) -> Value:
        frame = new_frame()
        result = frame.result = JoinPoint(cx, role=f"the result of {name}")

        def body() -> None:
            enter(frame, node, arguments)
            if any(not values.is_none(arrival.values[-1]) for arrival in result.arrivals):
                problem = f"{name} reached its end, and returned None in place of a value"
                cx.fail(messages.applied(TypeError, Static(problem)))

        with cx.within_call((*cx.calls, this), key, rules):
            built = result.path(body)
        return result.close(built)

    def produce(variables: Variables, consume: Consume) -> Value:
        _check_recursion(cx, this)
        frame = new_frame()
        frame.consumer, frame.variables[RESULT] = (variables, consume), NONE
        own = Variables(frame.variables, (RESULT,), (RESULT,))
        result = frame.result = JoinPoint(cx, own.yielding_to(variables))

        def body() -> None:
            enter(frame, node, given)
            statements.finish(frame, NONE)

        with cx.within_call((*cx.calls, this), key, rules):
            built = result.path(body)
        result.close(built)
        return frame.variables[RESULT]

    if names.is_generator:
        return Generator(partial(generators.each, cx, node, produce), held=tuple(given.values()))
    _check_recursion(cx, this)
    with cx.under(rules):
        return outlining.call(cx, nested or Static(function), given, inline)


def _check_recursion(cx: Context, call: Call) -> None:
    """Inlining ends only if each nested call of a helper has other types or constants."""
    earlier = [index for index, each in enumerate(cx.calls) if each.function == call.function]
    if not earlier:
        return
    facts = _facts(call)
    repeats = [index for index in earlier if _facts(cx.calls[index]) == facts]
    if repeats or len(earlier) >= limits.RECURSION:
        cycle = " calls ".join(each.name for each in (*cx.calls[(repeats or earlier)[-1] :], call))
        how = f"more than {limits.RECURSION} levels deep"
        how = "with the same types and constants" if repeats else how
        problem = f"types or constants must end a recursion in a kernel, but {cycle}, {how}"
        fix = "Use a loop, with a stack in lw.private(...) if need be."
        raise SourceError(RecursionError, problem, fix)


def _facts(call: Call) -> Hashable:
    """What is known of a call's arguments while compiling."""
    given = Tuple(tuple(call.arguments.values()))
    parts = map(hoisted, given.split())
    return given.type_key(), *[identity(part) if is_static(part) else None for part in parts]


def _is_ours(function: FunctionType) -> bool:
    return (function.__module__ or "").startswith("lanewise.")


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
    """Whether its `__init__` only stores its fields, which IPython's autoreload may replace."""
    fields = guarding.class_member(cx, kind, "__dataclass_fields__")
    if fields is MISSING or any("InitVar" in str(field.type) for field in fields.values()):
        return False
    return trees.is_generated(guarding.class_member(cx, kind, "__init__"))


def _construct(cx: Context, kind: Any, positional: list[Value], named: dict[str, Value]) -> Value:
    if issubclass(kind, BaseException) and not named:
        return messages.applied(kind, *positional)
    if issubclass(kind, enum.Enum) and len(positional) == 1 and not named:
        return enums.member_of(cx, kind, positional[0])
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        if not f"{kind.__new__.__module__}".startswith("namedtuple_"):
            raise unsupported(f"{_name(kind)}'s own __new__", "Make it in a helper.")
        names = ordered = list(kind._fields)
        last = guarding.guarded_attribute(cx, kind.__new__, "__defaults__") or ()
        defaults = dict(zip(reversed(names), reversed(last), strict=False))
    elif _is_plain_dataclass(cx, kind):
        fields = dataclasses.fields(kind)
        names = [field.name for field in fields]
        ordered = [field.name for field in fields if field.init and not field.kw_only]
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        makers = {f.name: f.default_factory for f in fields if callable(f.default_factory)}
        absent = [n for n in makers if n not in named and n not in ordered[: len(positional)]]
        named = named | {name: cx.call(makers[name]) for name in absent}
        late = {field.name for field in fields if not field.init} - {*defaults, *makers}
        names = [name for name in names if name not in late]
    elif _is_plain_class(cx, kind):
        return _instantiate(cx, kind, positional, named)
    else:
        raise _no_such_function(kind)
    title = _name(kind)
    given = _assign_arguments(title, ordered, names, positional, named)
    items = [
        given.get(name) or (lift(cx, defaults[name]) if name in defaults else _missing(title, name))
        for name in names
    ]
    made = Tuple(tuple(items), kind, tuple(names), is_local=not issubclass(kind, tuple))
    cx.has_instances |= made.is_local and not values.is_frozen(kind)
    has_setter = operators.special_method(cx, made, "setattr")
    if kind in cx.inferred.mutated or has_setter:
        made = objects.create(cx, kind)
        set_field = made.set_attribute if has_setter else partial(objects.store, owner=made)
        for name, item in zip(names, items, strict=True):
            set_field(cx, name=name, value=item)
    if finish := operators.special_method(cx, made, "post_init"):
        cx.call(finish)
    return made


def _is_plain_class(cx: Context, kind: type) -> bool:
    """Whether its instances are no more than the attributes that its methods assign."""
    hooks = "__new__", "__getattribute__", "__del__"
    return (
        type(kind).__call__ is type.__call__
        and all(map(is_users_class, kind.__mro__))
        and kind is not object
        and all(guarding.class_member(cx, kind, n) is vars(object).get(n, MISSING) for n in hooks)
    )


def _instantiate(
    cx: Context, kind: type, positional: list[Value], named: dict[str, Value]
) -> Value:
    if inspect.isabstract(kind):
        raise SourceError(TypeError, f"can't instantiate the abstract class {_name(kind)}")
    made, start = objects.create(cx, kind), guarding.class_member(cx, kind, "__init__")
    if start is not object.__init__:
        cx.call(start, made, *positional, **named)
    elif positional or named:
        raise SourceError(TypeError, f"{_name(kind)}() takes no arguments")
    return made
