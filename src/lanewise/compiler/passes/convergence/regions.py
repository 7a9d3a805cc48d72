"""Gathers the statements between collectives into regions, and keeps the values that cross them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import VOID, Body, Op, Statement, Value, Variable, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder

_RECOMPUTED = 16
"""An index that takes at most so many operations isn't kept, so its form is still known after."""


class _Home(NamedTuple):
    """Where a value or a variable was made."""

    region: ir.Region
    body: Body
    statement: Op


class Regions:
    """Appends regions to the builder's body, which is on the spine."""

    def __init__(self, builder: Builder, root: ir.Block) -> None:
        self._builder = builder
        self._root = root
        self._open: Body = []
        self._read: set[Variable] = set()
        self._homes: dict[Value | Variable, _Home] = {}
        self._kept: dict[Value, Variable] = {}
        self._costs: dict[Value, int] = {}
        self._renamed: dict[Value, Value] = {}
        self._first = ir.Region([])
        builder.body.append(self._first)
        self.waiting: dict[ir.Block, Variable] = {}
        """For each block of the spine, the work-items that have left it and wait at its end."""
        self.may_idle = False
        """Whether a work-item may have become idle in the regions so far."""
        self.active = self.lasting(TRUE)

    def add(self, statement: Statement) -> None:
        self._open.append(statement)
        self._read.update(op.variable for op in ir.operations([statement], ops.GET))

    def hoist(self, statement: Statement) -> None:
        """Put a uniform operation on the spine, ahead of the open region where that is safe."""
        assert isinstance(statement, Op)
        if statement.code in (ops.SET, ops.DEFINE) and statement.variable in self._read:
            self.close()
        statement.args = self.operands(statement)
        self._builder.body.append(statement)

    def rename(self, op: Op, value: Value) -> None:
        if value is not op:
            self._renamed[op] = value

    def operands(self, statement: Statement) -> tuple[Value, ...]:
        """The operands of a statement, as the spine can use them."""
        return tuple(self._fetch(arg, self._builder, {}) for arg in statement.args)

    def lasting(self, initial: Value) -> Variable:
        """A variable of each work-item's that is set as the kernel starts."""
        variable = Variable(initial.type)
        self._first.live_out.append(variable)
        self._first.bodies[0].append(Op(ops.DEFINE, VOID, (initial,), variable))
        return variable

    def flag(self, initial: Value) -> Variable:
        """A variable of each work-item's that is set here."""
        variable = self.lasting(initial)
        with self.for_all() as b:
            b.set(variable, initial)
        return variable

    @contextmanager
    def for_all(self) -> Iterator[Builder]:
        """Build a region that idle work-items run too."""
        self.close()
        region = ir.Region([])
        self._builder.body.append(region)
        yield Builder(region.bodies[0])

    def divert(self, condition: Value, flag: Variable, when: bool) -> None:
        """Make the work-items whose `condition` equals `when` idle, and set their `flag`."""
        aside = ir.Block([])
        self.waiting[aside] = flag
        leave: Body = [Op(ops.EXIT, VOID, (), aside)]
        self.add(ir.If(condition, leave, []) if when else ir.If(condition, [], leave))
        self.close()

    def rejoin(self, flag: Variable) -> None:
        with self.for_all() as b:
            b.set(self.active, b.or_(b.get(self.active), b.get(flag)))

    def close(self) -> None:
        """End the open region."""
        body, self._open = self._open, []
        self._read.clear()
        if not body:
            return
        region = ir.Region([])
        fetches = Builder([])
        fetched: dict[Value, Value] = {}
        for statement in ir.walk(body):
            statement.args = tuple(self._fetch(arg, fetches, fetched) for arg in statement.args)
            if statement.code in (ops.GET, ops.SET, ops.DEFINE, ops.VOTE):
                self.keep(statement.variable)
        body[:0] = fetches.body
        for statement in body:
            if isinstance(statement, Op):
                made = statement.variable if statement.code is ops.DECLARE else statement
                self._homes[made] = _Home(region, body, statement)
                if statement.code.is_pure and statement.type.kind in "biu":
                    self._costs[statement] = 1 + sum(map(self._cost, statement.args))
        b = Builder(region.bodies[0])
        with b.when(b.get(self.active)):
            self._guard(b, body)
        self._builder.body.append(region)

    def _guard(self, b: Builder, body: Body) -> None:
        """Emit `body` so that a work-item that leaves it early becomes idle."""
        inner = {s for s in ir.walk(body) if isinstance(s, ir.Block)}
        leaving = [op for op in ir.operations(body, ops.EXIT, ops.CHECK) if _leaves(op, inner)]
        if not leaving:
            b.body.append(ir.Block(body))
            return
        self.may_idle = True
        b.set(self.active, FALSE)
        # One block for each place to wait at, nested, with the flag set as each is left.
        landings: dict[ir.Block, ir.Block] = {self._root: ir.Block([])}
        for op in leaving:
            target = ir.target_of(op)
            assert target
            landing = landings.setdefault(target, ir.Block([]))
            op.attr = landing if op.code is ops.EXIT else op.failure._replace(block=landing)
        done = landings.pop(self._root)
        b.body.append(done)
        out = done.bodies[0]
        for target, landing in landings.items():
            out += [landing, Op(ops.SET, VOID, (TRUE,), self.waiting[target])]
            out.append(Op(ops.EXIT, VOID, (), done))
            out = landing.bodies[0]
        out += [
            ir.Block(body),
            Op(ops.SET, VOID, (TRUE,), self.active),
            Op(ops.EXIT, VOID, (), done),
        ]

    def _fetch(self, value: Value, b: Builder, fetched: dict[Value, Value]) -> Value:
        value = self._renamed.get(value, value)
        if value not in fetched and self._cost(value) <= _RECOMPUTED and value in self._homes:
            assert isinstance(value, Op)
            args = tuple(self._fetch(arg, b, fetched) for arg in value.args)
            fetched[value] = b.op(value.code, value.type, *args, attr=value.attr)
        if value in fetched:
            return fetched[value]
        if value in self._homes and value not in self._kept:
            region, body, _ = self._homes[value]
            self._kept[value] = Variable(value.type)
            region.live_out.append(self._kept[value])
            body.append(Op(ops.DEFINE, VOID, (value,), self._kept[value]))
        if value in self._kept:
            fetched[value] = b.get(self._kept[value])
        return fetched.get(value, value)

    def _cost(self, value: Value) -> int:
        """The operations that it takes to work an index out afresh from what the spine has."""
        if value not in self._homes:
            return 0
        assert isinstance(value, Op)
        return self._costs.get(value, _RECOMPUTED + 1)

    def keep(self, variable: Variable) -> None:
        """Let a variable outlive the region that declares it."""
        if home := self._homes.pop(variable, None):
            home.body.remove(home.statement)
            home.region.live_out.append(variable)


def _leaves(op: Op, inner: set[ir.Block]) -> bool:
    return ir.target_of(op) not in inner


def inline_regions(body: Body) -> None:
    """Put each region's statements in its place, for a target that runs work-items as threads."""
    out: Body = []
    for statement in body:
        if isinstance(statement, ir.Region):
            out += [Op(ops.DECLARE, VOID, (), variable) for variable in statement.live_out]
            out += statement.bodies[0]
        else:
            for inner in statement.bodies:
                inline_regions(inner)
            out.append(statement)
    body[:] = out
