"""Outlining: makes a real function of a large helper that is called many times.

Inlining alone costs a copy for each call path, and helpers that each call the next one twice have
exponentially many. A function is specialised on its arguments' types and constants. It returns a
failure to its caller as extra results: the site's number, the call path, and the site's values.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.failures import InCallee
from lanewise.compiler.frontend.core import Context, SourceError, Value, values
from lanewise.compiler.frontend.core.errors import Unreachable
from lanewise.compiler.frontend.core.int_ranges import IntRange
from lanewise.compiler.frontend.core.objects import OUTSIDE, SITES, frozen, objects_in
from lanewise.compiler.frontend.core.values import Array, HostObject, Opaque, Static, Tuple, within
from lanewise.compiler.frontend.core.varying import hoisted, is_static
from lanewise.compiler.frontend.flow.joins import replace_checks
from lanewise.compiler.frontend.kinds import objects
from lanewise.compiler.frontend.scalars import small_arrays
from lanewise.compiler.frontend.syntax.frame import Closure
from lanewise.compiler.ir import U64, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import constant, identity

_LARGE = 80
"""A helper of fewer statements and expressions, with all that it calls, is always inlined."""

_REPEATED = 600
"""The statements and expressions that may go into further copies of large helpers."""

Cell = tuple[dict[str, Value], str]
Inline = Callable[[dict[str, Value]], Value]


class _Outlined(NamedTuple):
    function: ir.Function
    inputs: list[ir.Input]
    """The launch's inputs that it uses, which are passed after its arguments."""
    result: Value
    """The helper's result, and then the values of `fields`."""
    parts: list[ir.Value]
    """The result's parts. The constants among them aren't returned."""
    failure: InCallee
    fields: list[tuple[int, str]]
    """The fields that it assigns, by their objects' positions among those in the arguments."""


class _Outliner:
    def __init__(self) -> None:
        self.inlined: set[Hashable] = set()
        """The large helpers that were inlined."""
        self.repeated = 0
        """The steps that went into further copies of them."""
        self.functions: dict[Hashable, _Outlined | None] = {}
        self.new: set[Hashable] = set()
        """The helpers that this attempt is the first to outline."""


def call(cx: Context, callee: Closure | Static, given: dict[str, Value], inline: Inline) -> Value:
    state, helper = cx.state(_Outliner), callee.type_key()
    known = cx.inferred.outlined
    is_known = helper in known and helper not in state.new
    if is_known or (helper in state.inlined and state.repeated > _REPEATED):
        cells = [(given, name) for name in given] + _captured([callee, *given.values()])
        arguments = Tuple(tuple(variables[name] for variables, name in cells))
        if _is_plain(arguments) and not _has_small_array(cx, arguments):
            sites: dict[int, int] = {}
            passed = frozen(arguments, partial(_renumbered, sites), cx.b.copy)
            facts = [identity(p) if is_static(p) else _range(cx, p) for p in _parts(passed)]
            key = helper, tuple(given), passed.type_key(), *facts
            if key not in state.functions:
                state.functions[key] = _outline(cx, cells, passed, lambda: inline(given))
            if outlined := state.functions[key]:
                state.new |= {helper} - known
                known.add(helper)
                cx.needs_retry |= state.new == known  # one more attempt drops the inlined copies
                return _with_objects(cx, outlined, arguments, sites, _call(cx, outlined, passed))
    steps, repeated, arrays = cx.steps, state.repeated, len(cx.kernel.small_arrays)
    result = inline(given)
    if cx.steps - steps >= _LARGE and len(cx.kernel.small_arrays) == arrays:
        if helper in state.inlined:
            state.repeated = repeated + cx.steps - steps
        state.inlined.add(helper)
    return result


def _captured(values: list[Value]) -> list[Cell]:
    """The enclosing variables that the closures among these values may read."""
    cells: dict[tuple[int, str], Cell] = {}
    pending = list(values)
    while pending:
        for function in [item for item in within(pending.pop()) if isinstance(item, Closure)]:
            names = [node.id for node in ast.walk(function.node) if isinstance(node, ast.Name)]
            homes = [(function.defaults, name) for name in function.defaults]
            homes += [(frame.variables, n) for n in names if (frame := function.parent.owner_of(n))]
            for variables, name in homes:
                if (id(variables), name) not in cells:
                    cells[id(variables), name] = variables, name
                    pending.append(variables[name])
    return list(cells.values())


def _is_plain(value: Value, allowed: tuple[type, ...] = (Closure,)) -> bool:
    """Whether all its IR values are among its parts, or are what its closures capture."""
    return all(isinstance(x, allowed) or not isinstance(x, Opaque) for x in within(value))


def _has_small_array(cx: Context, value: Value) -> bool:
    """A function would get such an array by its address, which keeps it out of registers."""
    return any(isinstance(x, Array) and small_arrays.is_small(cx, x) for x in within(value))


def _renumbered(sites: dict[int, int], site: int) -> int:
    """Calls that pass different objects in the same pattern share a function."""
    if site != OUTSIDE:
        sites.setdefault(site, (SITES + len(sites)) * (1 if site > 0 else -1))
    return sites.get(site, OUTSIDE)


def _is_passed(site: int) -> bool:
    return site == OUTSIDE or abs(site) >= SITES


def _can_return_objects(result: Value) -> bool:
    """Whether each object is surely an argument, or else is new and has only this reference."""
    every = [each.sites for each in objects_in(result)]
    new = [site for sites in every if not all(map(_is_passed, sites)) for site in sites]
    return len(set(new)) == len(new) and not any(map(_is_passed, new))


def _with_objects(
    cx: Context, outlined: _Outlined, arguments: Value, sites: dict[int, int], parts: list[ir.Value]
) -> Value:
    """Make the call's result from its parts, and assign the fields that the function has."""
    originals, new = {inner: outer for outer, inner in sites.items()} | {OUTSIDE: OUTSIDE}, set()
    for each in objects_in(outlined.result):
        if not any(map(_is_passed, each.sites)):
            new.add(site := cx.heap.new_site())
            originals |= dict.fromkeys(each.sites, site)
    owners = objects_in(arguments)
    results = frozen(outlined.result, originals.__getitem__).rebuild(iter(parts))
    for each in objects_in(results):
        if each.sites <= new:
            each.identity = cx.heap.new_identity(cx.b, min(each.sites), cx.loop_depth > 0)
    result, *assigned = results.children()
    for (position, name), value in zip(outlined.fields, assigned, strict=True):
        objects.assign(cx, owners[position], name, value)
    return result


def _range(cx: Context, part: ir.Value) -> IntRange | None:
    return cx.ranges.of_part(part).coarse() if part.type in (ir.I64, ir.BOOL) else None


def _pass_ranges(cx: Context, sources: list[ir.Value], targets: Sequence[ir.Value]) -> None:
    for source, target in zip(sources, targets, strict=True):
        if bounds := _range(cx, source):
            cx.ranges.known[target] = bounds


def _parts(value: Value) -> list[ir.Value]:
    """What would be a constant isn't passed, as a constant isn't."""
    return list(map(hoisted, value.split()))


def _non_constant(parts: list[ir.Value]) -> list[ir.Value]:
    return [part for part in parts if not is_static(part)]


def _outline(
    cx: Context, cells: list[Cell], passed: Value, inline: Callable[[], Value]
) -> _Outlined | None:
    """None if the helper must be inlined after all."""
    b, kernel = cx.b, cx.kernel
    function = ir.Function()
    outer = [variables[name] for variables, name in cells]
    shared, private = kernel.shared_bytes, kernel.private_bytes
    state = b.location, cx.depth, cx.loop_depth
    result: Value | None = None
    with cx.heap.in_function(function.body), b.inside([]) as body:
        for (variables, name), value in zip(cells, passed.children(), strict=True):
            parts = _parts(value)
            inner = [p if is_static(p) else function.argument(p.type) for p in parts]
            variables[name] = value.rebuild(iter(inner))
            _pass_ranges(cx, parts, inner)
        owners = [each for variables, name in cells for each in objects_in(variables[name])]
        mark = len(cx.heap.log)
        with suppress(SourceError, Unreachable):
            value = inline()
            changed = cx.heap.changes_since(mark).earlier_fields()
            result = frozen(Tuple((value, *[owner.get(name) for owner, name in changed])))
    b.location, cx.depth, cx.loop_depth = state
    for (variables, name), value in zip(cells, outer, strict=True):
        variables[name] = value
    # All calls share its private arrays, so none of those may outlive a call.
    if (
        not (result and _is_plain(result, ()) and _can_return_objects(result))
        or values.has_private_array(result, private)
        or any(offset >= private for offset in kernel.small_arrays)
        or shared != kernel.shared_bytes
        or any(ir.operations(body, *ops.COLLECTIVES))
    ):
        return None
    sites = [check.failure.site for check in ir.operations(body, ops.CHECK)]
    calls = [site for site in sites if isinstance(cx.sites.table[site].exception, InCallee)]
    assert b.location
    failure = InCallee(len(b.location.chain()), tuple(calls))
    returned = _parts(result)
    _complete(cx, function, body, _non_constant(returned), failure)
    kernel.functions.append(function)
    fields = [(owners.index(owner), name) for owner, name in changed]
    return _Outlined(function, _pass_inputs(function), result, returned, failure, fields)


def _complete(
    cx: Context, function: ir.Function, body: ir.Body, results: list[ir.Value], failure: InCallee
) -> None:
    """Give the function its body, in which a failed check returns."""
    b = Builder(function.body)
    outputs = [b.variable(constant(result.type, 0)) for result in results]
    report: list[ir.Variable] = []

    def return_failure(b: Builder, check: ir.Statement) -> None:
        site, values = check.failure.site, list(check.args[1 + len(cx.b.leading_indices) :])
        if site in failure.calls:
            digit = failure.calls.index(site) + 1
            values[1] = b.or_(b.shl(values[1], failure.digit_bits), digit)
        else:
            values[:0] = constant(U64, site), constant(U64, 0)
        with b.inside(start):
            report.extend(b.variable(constant(U64, -1)) for _ in values[len(report) :])
        for variable, value in zip(report, values, strict=False):
            b.set(variable, _word(b, value))
        b.exit(done)

    start: ir.Body = []
    with b.block() as done:
        replace_checks(body, return_failure)
        b.body += body
        for variable, result in zip(outputs, results, strict=True):
            b.set(variable, result)
    function.body[:0] = start
    function.results = [variable.type for variable in (*outputs, *report)]
    b.effect(ops.RETURN, *map(b.get, (*outputs, *report)))


def _word(b: Builder, value: ir.Value) -> ir.Value:
    if value.type.kind == "f":
        value = b.bitcast(value, ir.NUMBERS["u", value.type.bits])
    return b.cast(value, U64)


def _pass_inputs(function: ir.Function) -> list[ir.Input]:
    passed: dict[ir.Input, ir.Value] = {}

    def local(value: ir.Value) -> ir.Value:
        if not isinstance(value, ir.Input) or value.code is ops.ARGUMENT:
            return value
        if value not in passed:
            passed[value] = function.argument(value.type)
        return passed[value]

    for statement in ir.walk(function.body):
        statement.args = tuple(map(local, statement.args))
    return list(passed)


def _call(cx: Context, outlined: _Outlined, arguments: Value) -> list[ir.Value]:
    b, function = cx.b, outlined.function
    given = *_non_constant(arguments.split()), *outlined.inputs
    cx.barriers += 1
    call = b.op(ops.CALL, ir.U8, *given, attr=function)
    results = iter([b.op(ops.RESULT, t, call, attr=k) for k, t in enumerate(function.results)])
    parts = [part if is_static(part) else next(results) for part in outlined.parts]
    _pass_ranges(cx, outlined.parts, parts)
    if words := tuple(results):
        cx.fail_unless(b.eq(words[0], -1), HostObject(outlined.failure, words))
    return parts
