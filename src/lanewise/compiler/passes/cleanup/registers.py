"""Scalar replacement of small arrays: their elements become values, and variables where paths join.

    store p 0 x; store p 4 y            set v x
    if c: store p 0 z           ->      if c: set v z
    a = load p 0; b = load p 4          a = get v; b is y

That needs constant offsets, so short loops that index a small array are unrolled first. Where an
offset still varies, a target may ask for selects among the elements. Otherwise the array stays in
private memory, as does one whose address is taken.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TypeAlias

from lanewise.compiler import ir, limits
from lanewise.compiler.ir import Body, Const, Statement, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder, integer, rewrite
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.simplify import simplify
from lanewise.compiler.passes.cleanup.unrolling import fits, unroll_if

_UNROLLED = 1500
"""The most statements that a loop may become, for the sake of constant offsets."""

_IN_REGISTERS = 64
"""The most elements of an array that is worth unrolling loops for."""

Uses: TypeAlias = Mapping[Value, list[Statement]]
"""The loads and stores of each small array, by its pointer."""


def keep_in_registers(kernel: ir.Kernel, selects: bool) -> None:
    if not kernel.small_arrays:
        return
    while left := _promote(kernel):
        worthwhile = [p for p in left if _count(kernel, p, left[p]) <= _IN_REGISTERS]
        counters = _sources([op.args[1] for pointer in worthwhile for op in left[pointer]], kernel)
        if not unroll_if(kernel, lambda x: x.index in counters and fits(x, _UNROLLED)):  # noqa: B023
            if selects:
                _select_elements(kernel, left)
                _promote(kernel)
            break
        simplify(kernel)
    _compact(kernel)


def _count(kernel: ir.Kernel, pointer: Value, accesses: list[Statement]) -> int:
    return kernel.small_arrays[pointer.allocation.offset] // _type_of(accesses[0]).size


def _type_of(access: Statement) -> ir.Type:
    assert isinstance(access, ir.Op)
    return access.type if access.code is ops.LOAD else access.args[2].type


def _uses(kernel: ir.Kernel) -> Uses:
    """Only of the arrays that are accessed in no other way, and with one type."""
    uses: defaultdict[Value, list[Statement]] = defaultdict(list)
    for statement in ir.walk(kernel.body):
        for arg in statement.args:
            if arg.code is ops.PRIVATE and arg.allocation.offset in kernel.small_arrays:
                uses[arg].append(statement)
    return {
        pointer: found
        for pointer, found in uses.items()
        if all(op.code in (ops.LOAD, ops.STORE) for op in found)
        and len(set(map(_type_of, found))) == 1
    }


def _sources(offsets: list[Value], kernel: ir.Kernel) -> set[Value]:
    """The values that the offsets are computed from, with those that bound the loops among them."""
    loops = {loop.index: loop for loop in ir.walk(kernel.body) if isinstance(loop, ir.For)}
    found: set[Value] = set()
    while offsets:
        if (value := offsets.pop()) not in found and value.code.is_pure:
            found.add(value)
            offsets += (
                loops[value].args if isinstance(value, ir.Op) and value in loops else value.args
            )
    return found


def _promote(kernel: ir.Kernel) -> Uses:
    """Replace each array whose offsets are all constants. Gives the others."""
    while True:
        uses = _uses(kernel)
        ready = [found for found in uses.values() if all(type(x.args[1]) is Const for x in found)]
        if not ready:
            return uses
        variables: dict[tuple[Value, int], Variable] = {}
        for op in (op for found in ready for op in found):
            slot = op.args[0], vars(op.args[1])["value"]
            op.attr = variables.setdefault(slot, Variable(_type_of(op)))
            op.code, op.args = ops.GET if op.code is ops.LOAD else ops.SET, op.args[2:]
        replacements: dict[Value, Value] = {}
        _Forwarding(set(variables.values()), replacements).run(kernel.body)
        simplify(kernel, replacements)
        remove_dead_code(kernel)


class _Forwarding:
    """Declares new variables, and finds the `get`s whose values are known."""

    def __init__(self, variables: set[Variable], replacements: dict[Value, Value]) -> None:
        self._variables, self._replacements = variables, replacements
        self._assigned: dict[Statement, set[Variable]] = {}
        self._homes: dict[Variable, list[tuple[Body, Statement]]] = {}
        """The way down to the first statement of the innermost body that has all its uses."""
        self._unset: set[Variable] = set()
        """Those that may be read before they are set. They may outlive a loop's iteration."""
        self._at_exits: defaultdict[Statement, list[set[Variable]]] = defaultdict(list)

    def run(self, body: Body) -> None:
        self._survey(body, [])
        self._forward(body, {})
        self._find_unset(body, set())
        before: defaultdict[Statement, list[Variable]] = defaultdict(list)
        for variable, way in self._homes.items():
            before[way[0 if variable in self._unset else -1][1]].append(variable)

        def declare(b: Builder, statement: Statement) -> None:
            for variable in before.get(statement, ()):
                b.effect(ops.DECLARE, attr=variable)
                if statement.code is not ops.SET:
                    b.set(variable, constant(variable.type, 0))
            b.body.append(statement)

        rewrite(body, declare)

    def _survey(self, body: Body, around: list[tuple[Body, Statement]]) -> set[Variable]:
        assigned: set[Variable] = set()
        for statement in body:
            if statement.bodies:
                way = [*around, (body, statement)]
                inside = [self._survey(inner, way) for inner in statement.bodies]
                assigned |= self._assigned.setdefault(statement, set().union(*inside))
            elif statement.code in (ops.GET, ops.SET) and statement.variable in self._variables:
                way = [*around, (body, statement)]
                home = self._homes.setdefault(statement.variable, way)
                while len(home) > len(way) or home[-1][0] is not way[len(home) - 1][0]:
                    home.pop()
                if statement.code is ops.SET:
                    assigned.add(statement.variable)
        return assigned

    def _find_unset(self, body: Body, is_set: set[Variable]) -> set[Variable]:
        """Gives those that are sure to be set at the body's end."""
        for statement in body:
            if statement.bodies:
                ends = [self._find_unset(inner, set(is_set)) for inner in statement.bodies]
                if isinstance(statement, ir.Repetition):
                    return self._variables
                is_set = set.intersection(*ends, *self._at_exits.pop(statement, ()))
            elif statement.code is ops.EXIT:
                self._at_exits[statement.block].append(is_set)
                return self._variables
            elif statement.code is ops.SET:
                is_set.add(statement.variable)
            elif statement.code is ops.GET and statement.variable not in is_set:
                self._unset.add(statement.variable)
        return is_set

    def _forward(self, body: Body, known: dict[Variable, Value]) -> None:
        for statement in body:
            if statement.bodies:
                kept = {v: x for v, x in known.items() if v not in self._assigned[statement]}
                for inner in statement.bodies:
                    self._forward(
                        inner, dict(kept if isinstance(statement, ir.Repetition) else known)
                    )
                known = kept
            elif statement.code is ops.SET and statement.variable in self._variables:
                known[statement.variable] = statement.args[0]
            elif statement.code is ops.GET and statement.variable in self._variables:
                assert isinstance(statement, ir.Op)
                if (value := known.setdefault(statement.variable, statement)) is not statement:
                    self._replacements[statement] = value


def _select_elements(kernel: ir.Kernel, uses: Uses) -> None:
    """Turn an access at a varying offset into one of each element, and selects."""
    counts = {pointer: _count(kernel, pointer, found) for pointer, found in uses.items()}
    most = 2 * limits.UNROLLED_ELEMENTS  # a complex number has two parts
    varying = {
        op
        for pointer, found in uses.items()
        for op in found
        if 0 < counts[pointer] <= most and not isinstance(op.args[1], Const)
    }

    def rule(b: Builder, op: Statement) -> Value | None:
        if op not in varying:
            b.body.append(op)
            return None
        (pointer, offset, *new), type = op.args, _type_of(op)
        result = None
        for at in range(0, counts[pointer] * type.size, type.size):
            old, hits = b.op(ops.LOAD, type, pointer, integer(at), attr=op.attr), b.eq(offset, at)
            if new:
                b.effect(ops.STORE, pointer, integer(at), b.select(hits, new[0], old), attr=op.attr)
            else:
                result = b.select(hits, old, result) if result else old
        return result

    rewrite(kernel.body, rule)


def _compact(kernel: ir.Kernel) -> None:
    """Close the gaps in private memory. An access still names its array by the old offset."""
    used = {arg for s in ir.walk(kernel.roots) for arg in s.args if arg.code is ops.PRIVATE}
    sizes, kernel.private_bytes, kernel.small_arrays = kernel.small_arrays, 0, {}
    for pointer in sorted(used, key=lambda each: each.allocation):
        if pointer.allocation.offset in sizes:
            kernel.small_arrays[kernel.private_bytes] = sizes[pointer.allocation.offset]
        pointer.attr = pointer.allocation._replace(offset=kernel.private_bytes)
        kernel.private_bytes += pointer.allocation.size
