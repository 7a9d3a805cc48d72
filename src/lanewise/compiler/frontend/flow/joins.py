"""Builds control flow's join points: after a branch or a block, and at the top of a loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import Context, SourceError, Value, int_ranges, values
from lanewise.compiler.frontend.core.errors import Unreachable
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.objects import Changes, Object, Slot, frozen
from lanewise.compiler.frontend.core.values import NONE, UNASSIGNED, Opaque, within
from lanewise.compiler.frontend.core.varying import are_same, hoisted, is_static, pinned
from lanewise.compiler.frontend.flow import array_joins, merging
from lanewise.compiler.frontend.flow.merging import Conflict
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder, rewrite
from lanewise.compiler.source.locations import Location


class Variables(NamedTuple):
    """A frame's variables, the names that some code may assign, and those live after it."""

    variables: dict[str, Value]
    assigned: tuple[str, ...] = ()
    live: tuple[str, ...] = ()
    consumer: Variables | None = None
    """If the code yields, the variables of the loop that takes its items."""
    unrolls: bool = False
    """Whether loops must be unrolled, as their items are collected in a tuple."""

    def slots(self, only_live: bool = True) -> list[Slot]:
        own: list[Slot] = [(self.variables, n) for n in (self.live if only_live else self.assigned)]
        return own + self.consumer.slots(only_live) if self.consumer else own

    def yielding_to(self, consumer: Variables) -> Variables:
        return self._replace(consumer=consumer, unrolls=consumer.unrolls)


def _read(slots: list[Slot]) -> list[Value]:
    return [home.get(name, UNASSIGNED) for home, name in slots]


def _write(slots: list[Slot], values: list[Value]) -> None:
    for (home, name), value in zip(slots, values, strict=False):
        home[name] = value


NO_VARIABLES = Variables({})

_INT_PARTS = ir.I64, ir.BOOL
"""The types of a Python int's parts."""

_WORTH_A_RETRY = 255


class _Arrival(NamedTuple):
    body: ir.Body
    location: Location | None
    values: list[Value]
    """The live variables, and then the result."""
    changes: Changes


class JoinPoint:
    """Merges the variables, the objects' fields and a result of all the paths that arrive."""

    def __init__(
        self, cx: Context, state: Variables = NO_VARIABLES, role: str = "the result"
    ) -> None:
        self._cx = cx
        self._state = state
        self._role = role
        self._serial = ir.next_serial()
        self._slots = state.slots()
        self._mark: int | None = None
        """The length of the heap's log where the paths begin."""
        self.arrivals: list[_Arrival] = []

    def leave(self, result: Value | None = None) -> NoReturn:
        """Jump to the join point. Nothing more may be appended to the current body."""
        b, changes = self._cx.b, self._cx.heap.changes_since(self._mark or 0)
        values = [*_read(self._slots), result or NONE]
        self.arrivals.append(_Arrival(b.body, b.location, values, changes))
        raise Unreachable

    def path(self, build: Callable[[], Value | None]) -> ir.Body:
        """Build a body that arrives here at its end."""
        cx = self._cx
        before, mark = (cx.b.location, cx.depth, cx.loop_depth), len(cx.heap.log)
        self._mark = mark if self._mark is None else self._mark
        with cx.b.inside([]) as body:
            try:
                self.leave(build())
            except Unreachable:
                cx.b.location, cx.depth, cx.loop_depth = before
        cx.heap.undo(mark)
        return body

    def block(self, build: Callable[[], Value | None]) -> Value:
        """Build code that may `leave` early."""
        return self.close(self.path(build))

    def close(self, body: ir.Body) -> Value:
        """Put the join point after a body that `path` has built."""
        if self._is_straight(body):
            return self._splice(body)
        block = ir.Block(body)
        return self._merge(block, block)

    def _is_straight(self, body: ir.Body) -> bool:
        return len(self.arrivals) == 1 and self.arrivals[0].body is body

    def branch(
        self,
        condition: ir.Value,
        then: Callable[[], Value | None],
        otherwise: Callable[[], Value | None],
    ) -> Value:
        if isinstance(condition := pinned(condition), ir.Const):
            return (then() if condition.value else otherwise()) or NONE
        if self._cx.loop_depth and self._cx.has_instances:
            then, otherwise = (partial(_deferring, self._cx, side) for side in (then, otherwise))
        before = _read(assigned := self._state.slots(only_live=False))
        first = self.path(then)
        _write(assigned, before)
        second = self.path(otherwise)
        if len(self.arrivals) != 1:
            return self._merge(ir.If(condition, first, second))
        if self._is_straight(first):
            self._cx.b.body.append(ir.If(condition, [], second))
            return self._splice(first)
        self._cx.b.body.append(ir.If(condition, first, []))
        return self._splice(second)

    def _splice(self, body: ir.Body) -> Value:
        self._cx.b.body += body
        self._cx.heap.redo(self.arrivals[0].changes)
        return self._resume(self._slots, self.arrivals[0].values)

    def _resume(self, slots: list[Slot], values: list[Value]) -> Value:
        _write(slots, values)
        array_joins.note_names(self._cx, slots)
        if isinstance(result := values[-1], Conflict):
            raise result.error_for(self._role)
        return values[-1]

    def _merge(self, statement: ir.Statement, block: ir.Block | None = None) -> Value:
        b = self._cx.b
        changed = (field for each in self.arrivals for field in each.changes.earlier_fields())
        fields: list[Slot] = list(dict.fromkeys(changed))
        columns = zip(*[self._values_at(arrival, fields) for arrival in self.arrivals], strict=True)
        merged = [self._gather(column) for column in columns]
        for arrival in self.arrivals if block else ():
            arrival.body.append(ir.Op(ops.EXIT, ir.VOID, (), block))
        b.body.append(statement)
        if not self.arrivals:
            raise Unreachable
        values = []
        for joined, sources in merged:
            parts = (b.get(s) if isinstance(s, ir.Variable) else s for s in sources)
            values.append(joined.rebuild(parts))
        return self._resume(fields + self._slots, values)

    def _values_at(self, arrival: _Arrival, fields: list[Slot]) -> list[Value]:
        heap = self._cx.heap
        if not (heap.log or arrival.changes.born):
            return arrival.values
        mark = len(heap.log)
        heap.redo(arrival.changes)
        values = list(map(frozen, [*_read(fields), *arrival.values]))
        heap.undo(mark)
        return values

    def _gather(self, values: tuple[Value, ...]) -> tuple[Value, list[ir.Value | ir.Variable]]:
        """The values' join type, and for each part, the value or the variable that holds it."""
        cx, b = self._cx, self._cx.b
        joined = _unless_escaping(merging.join_all(cx, values), self._serial)
        rows, location = [], b.location
        for arrival, value in zip(self.arrivals, values, strict=True):
            b.location = arrival.location
            with b.inside(arrival.body):
                rows.append(joined.coerce(cx, value))
        b.location = location
        sources: list[ir.Value | ir.Variable] = []
        for parts in zip(*rows, strict=True):
            first = hoisted(parts[0])
            if first.serial < self._serial and all(are_same(b, first, part) for part in parts):
                sources.append(first)
                continue
            variable = ir.Variable(parts[0].type)
            b.effect(ops.DECLARE, attr=variable)
            if variable.type in _INT_PARTS:
                cx.ranges.known[variable] = int_ranges.union(map(cx.ranges.of_part, parts))
            for arrival, part in zip(self.arrivals, parts, strict=True):
                arrival.body.append(ir.Op(ops.SET, ir.VOID, (part,), variable))
            sources.append(variable)
        return joined, sources


class LoopCarried:
    """The live variables and the fields that a loop assigns, from one iteration to the next."""

    def __init__(self, cx: Context, state: Variables) -> None:
        self._cx = cx
        self._id = cx.stable_id(LoopCarried)
        self._private_bytes = cx.kernel.private_bytes
        self._earlier_sites, self._mark = len(cx.heap.sites), len(cx.heap.log)
        self._slots = state.slots()
        homes = {id(home): None for home, _ in self._slots}
        self._names: list[Hashable] = [(list(homes).index(id(h)), n) for h, n in self._slots]
        for key, field in cx.inferred.fields.get(self._id, ()):
            if owner := cx.heap.by_key.get(key):
                self._slots.append((owner, field))
                self._names.append((Object, key, field))
        self._held: list[tuple[Value, list[ir.Variable]]] = []
        self._first: dict[ir.Variable, ir.Value] = {}
        # A type names private arrays by their offsets, which may differ between attempts.
        has_moved = cx.inferred.private_bytes.get(self._id) != self._private_bytes
        cx.inferred.private_bytes[self._id] = self._private_bytes
        for name, value in zip(self._names, _read(self._slots), strict=True):
            start = frozen(value) if cx.heap.log else value
            joined = merging.join(cx, start, self._inferred(name, has_moved) or start)
            parts = joined.coerce(cx, value)
            variables = list(map(cx.b.variable, parts))
            self._held.append((joined, variables))
            self._first.update(zip(variables, parts, strict=True))
            for index, variable in enumerate(variables):
                self._assume_range((self._id, name, index, variable.type), variable)

    @property
    def types(self) -> list[Value]:
        return [joined for joined, _ in self._held]

    def _inferred(self, name: Hashable, has_moved: bool) -> Value | None:
        """The type that earlier attempts found for the variable."""
        types, key = self._cx.inferred.types, (self._id, name)
        if has_moved and key in types and values.has_private_array(types[key], 0):
            del types[key]
        return array_joins.renewed(self._cx, types[key]) if key in types else None

    def load(self) -> None:
        get = self._cx.b.get
        _write(self._slots, [joined.rebuild(map(get, held)) for joined, held in self._held])
        array_joins.note_names(self._cx, self._slots)

    def store(self) -> None:
        cx = self._cx
        for owner, field in cx.heap.changes_since(self._mark).earlier_fields():
            if (owner.key, field) not in (known := cx.inferred.fields.setdefault(self._id, {})):
                known[owner.key, field], cx.needs_retry = None, True
        rows = zip(self._names, _read(self._slots), self._held, strict=True)
        for name, value, (joined, variables) in rows:
            wider = merging.join(
                cx, joined, self._without_own_arrays(self._with_earlier_sites(value))
            )
            if wider is joined:
                for index, part in enumerate(joined.coerce(cx, value)):
                    cx.b.set(variables[index], part)
                    self._infer_range((self._id, name, index, part.type), variables[index], part)
                continue
            match joined, wider:
                case Number(type=old), Number(type=new) as number if old != new:
                    # Its path types refer to the old type, so the next attempt finds them again.
                    wider = merging.join(cx, joined, replace(number, path_types=()))
            cx.inferred.types[self._id, name] = _unless_escaping(wider, 0)
            cx.needs_retry = True

    def _assume_range(self, key: Hashable, variable: ir.Variable) -> None:
        """Assume that an int which enters the loop masked stays so, unless `store` disproves it."""
        cx, first = self._cx, self._first[variable]
        if variable.type in _INT_PARTS:
            bounds = cx.ranges.of_part(first)
            is_masked = bounds.high >= _WORTH_A_RETRY and not is_static(first)
            assumed = cx.inferred.ranges.get(key, bounds.coarse() if is_masked else None)
            if assumed and bounds.within(assumed):
                cx.ranges.known[variable] = assumed

    def _infer_range(self, key: Hashable, variable: ir.Variable, part: ir.Value) -> None:
        """Learn that an int which every iteration masks is not negative in the next."""
        cx, inferred = self._cx, self._cx.inferred.ranges
        if variable.type not in _INT_PARTS:
            return
        bounds = int_ranges.union(map(cx.ranges.of_part, (self._first[variable], part)))
        matters = bounds.high == 0 if variable.type is ir.BOOL else bounds.high >= _WORTH_A_RETRY
        if assumed := cx.ranges.known.get(variable):
            if not bounds.within(assumed):
                inferred[key], cx.needs_retry = None, True
        elif key not in inferred and matters and (coarse := bounds.coarse()):
            inferred[key], cx.needs_retry = coarse, True

    def _with_earlier_sites(self, value: Value) -> Value:
        """Mark the objects that this iteration made, as the next one makes others."""
        if not self._cx.heap.log:
            return value
        new = set(self._cx.heap.sites[self._earlier_sites :])
        return frozen(value, lambda site: -site if site in new else site)

    def _without_own_arrays(self, value: Value) -> Value:
        """The next iteration reuses the loop's private arrays, and only small ones are copied."""
        value = array_joins.carried(self._cx, value, self._private_bytes)
        if not values.has_private_array(value, self._private_bytes):
            return value
        problem = "is a private array from an earlier iteration, whose memory the loop reuses"
        fix = "Make the array before the loop, and copy into it: kept[:] = new."
        return Conflict(SourceError(ValueError, problem, fix))


def _deferring(cx: Context, build: Callable[[], Value | None]) -> Value | None:
    """A field seems constant in a loop until an attempt has reached the code that assigns it."""
    try:
        return build()
    except SourceError as error:
        cx.defer(error)


def replace_checks(body: ir.Body, on_failure: Callable[[Builder, ir.Statement], None]) -> None:
    """Turn each check into a branch to the code that `on_failure` builds."""

    def each(b: Builder, statement: ir.Statement) -> None:
        if statement.code is ops.CHECK:
            with b.when(b.invert(statement.args[0])):
                on_failure(b, statement)
        else:
            b.body.append(statement)

    rewrite(body, each)


def _unless_escaping(joined: Value, serial: int) -> Value:
    """The type, or a `Conflict` if it holds an `Opaque` value that was made since `serial`."""
    for item in within(joined):
        if isinstance(item, Opaque) and item.escapes(serial):
            problem = f"is the {item.describe()} that a branch or a loop made, and can't leave it"
            return Conflict(SourceError(TypeError, problem, "Make it where it is used."))
    return joined
