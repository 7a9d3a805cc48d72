"""Translates a whole kernel, in as many attempts as its variables' types need to settle."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import replace
from types import FunctionType

from lanewise.compiler import limits, signature
from lanewise.compiler.building import Translation
from lanewise.compiler.code import Source
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.context import Call, Device, Inferred
from lanewise.compiler.frontend.core.dtypes import is_encoded, memory_type
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import PythonBuffer, Tuple
from lanewise.compiler.frontend.core.varying import NeedsConstant, Tracker
from lanewise.compiler.frontend.flow import stale_copies
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.scalars import encoded, memory, operands, precision
from lanewise.compiler.frontend.scalars.constants import Instances, element_type, lift, passed_array
from lanewise.compiler.frontend.scalars.conversion import python_scalar
from lanewise.compiler.frontend.syntax import calls
from lanewise.compiler.frontend.syntax.frame import Frame
from lanewise.compiler.frontend.syntax.liveness import is_yield, liveness
from lanewise.compiler.guards import Contents
from lanewise.compiler.signature import (
    BufferType,
    CompoundType,
    ConstantType,
    Options,
    ScalarType,
    Signature,
    flatten,
)
from lanewise.compiler.source.locations import compile_error
from lanewise.errors import CompileError

_RESTARTS = 64
"""After this many varying numbers have turned out to be needed as constants, all are."""


def translate(
    function: FunctionType, signature: Signature, options: Options, *device: *Device
) -> Translation:
    has_dialect = options.rules is not None  # whose constants may fold by other rules
    leaves = sum(not isinstance(each, ConstantType) for each in flatten(signature.arguments))
    varying = Tracker(None if has_dialect else signature.history, leaves, signature.passes_tables)
    try:
        for _ in range(_RESTARTS):
            try:
                return _translate(function, signature, options, device, varying)
            except NeedsConstant as request:
                varying.restart(request)
        return _translate(
            function, signature, options, device, Tracker(None, leaves, signature.passes_tables)
        )
    finally:
        varying.release()


def _translate(
    function: FunctionType, signature: Signature, options: Options, device: Device, varying: Tracker
) -> Translation:
    inferred, constants = Inferred(), 0
    for _ in range(limits.ATTEMPTS):
        cx = Context(signature, options, device, inferred, varying, calls.call)
        cx.heap.reset(cx.stable_id, cx.kernel.body)
        try:
            _attempt(cx, function, signature)
            if not varying.passes_tables and _may_write_table(cx):
                varying.passes_tables = cx.needs_retry = True
        except SourceError as error:
            if isinstance(error, memory.WriteToTable) and not varying.passes_tables:
                varying.passes_tables = cx.needs_retry = True
            if cx.deferred and cx.deferred[0].builtin is UnboundLocalError:
                cx.deferred = None  # the attempt may have ended before the variable's assignment
            cx.deferred = cx.deferred or (error, cx.b.location)
        except NeedsConstant:
            raise
        except RecursionError:
            problem = "the kernel is nested too deeply"
            cx.deferred = SourceError(RecursionError, problem), cx.b.location
        except Exception as error:  # from a constant's own methods, or else a bug in the compiler
            problem = f"this could not be compiled ({type(error).__name__}: {error})"
            cx.deferred = cx.deferred or (SourceError(RuntimeError, problem), cx.b.location)
            cx.deferred[0].__cause__ = error
        finally:
            cx.heap.reset()  # its cycles would hold arrays
        if not cx.needs_retry:
            break
        cx.deferred = None
        if constants < (constants := len(inferred.sizes) + len(inferred.windows)):
            inferred = replace(
                inferred, types={}, ranges={}, warnings={}
            )  # they lack the constants
    else:
        problem = f"the variables' types haven't settled in the limit of {limits.ATTEMPTS} attempts"
        cx.deferred = SourceError(TypeError, problem, "Start each in the type that it needs."), None
    if cx.deferred:
        raise _take_error(cx) from None
    cx.demanded.settle(cx.kernel)
    warnings = tuple(inferred.warnings.values())
    prologue = varying.finish(cx.b)
    guards, sizes = tuple(cx.guards.values()), tuple(inferred.sizes.items())
    return Translation(cx.kernel, cx.sites, guards, warnings, prologue, sizes, (*cx.assumptions,))


def _may_write_table(cx: Context) -> bool:
    """A table that is compiled in may be a view of a large global that the kernel writes."""
    has_table = any(isinstance(guard, Contents) for guard in cx.guards.values())
    return has_table and cx.varying.passes_numpy({n for each in cx.written for n in each.leaves})


def _take_error(cx: Context) -> CompileError:
    """Take the error out of the context. Its traceback would make a cycle that holds arrays."""
    assert cx.deferred
    (cause, location), cx.deferred = cx.deferred, None
    error = compile_error(cause.builtin, cause.message, location, cause.fix)
    error.__context__ = cause.__cause__
    return error


def _attempt(cx: Context, function: FunctionType, signature: Signature) -> None:
    node = calls.definition(cx, function)
    frame = Frame(cx, 0, function.__code__.co_name, function, liveness(node))
    cx.b.location = frame.locate(node)
    given = node.args
    if frame.liveness.is_generator:
        cx.b.location = frame.locate(next(filter(is_yield, ast.walk(node))))
        fix = "A helper may be a generator. A kernel writes its results to arrays."
        raise SourceError(TypeError, "a kernel can't be a generator", fix)
    if given.kwarg:
        raise unsupported("a `**` parameter", "Name each parameter.")
    parameters = *given.posonlyargs, *given.args, *filter(None, [given.vararg]), *given.kwonlyargs
    leaves = itertools.count()
    arguments = {
        parameter.arg: _argument(cx, type, leaves)
        for parameter, type in zip(parameters, signature.arguments, strict=True)
    }
    cx.calls = (Call((node, function), frame.name, arguments),)
    cx.b.body += JoinPoint(cx).path(lambda: calls.enter(frame, node, arguments))
    if not cx.needs_retry:
        stale_copies.check(cx)


def _argument(cx: Context, type: signature.ArgumentType, leaves: Iterator[int]) -> Value:
    if isinstance(type, ConstantType):
        return lift(cx, type.value)
    if isinstance(type, CompoundType):
        items = [_argument(cx, item, leaves) for item in type.items]
        if isinstance(type, BufferType):
            return PythonBuffer(operands.array(items[0], "it"), type.kind)
        cx.state(Instances).extra_attributes |= {(type.kind, name) for name in type.unpassed}
        return Tuple(tuple(items), type.kind, type.names)
    leaf, dtype = next(leaves), element_type(type.dtype)
    if isinstance(type, ScalarType) and is_encoded(dtype):
        word = memory_type(encoded.word_of(dtype))
        return encoded.make(cx, dtype, cx.b.parameter(Source.VALUE, leaf, 0, word))
    if isinstance(type, ScalarType):
        if type.weak:
            cx.python_scalars.add(leaf)
        else:
            precision.require(cx, dtype, "an argument of")
        axes = range(2 if dtype.kind == "c" else 1)
        words = [cx.b.parameter(Source.VALUE, leaf, axis, memory_type(dtype)) for axis in axes]
        number = Number(type, memory.from_memory(cx.b, dtype, *words).parts)
        return python_scalar(cx, number) if type.weak else number
    return passed_array(cx, leaf, type)
