"""Region formation: gathers the code between collectives, and spills the values that cross them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.ir import VOID, Body, Op, Statement, Value, Variable, ops
from lanewise.compiler.ir.builder import FALSE, TRUE, Builder, rewrite

_REMATERIALISED = 16
"""An index of at most so many operations is recomputed, not spilled, so that it stays affine."""


class _Definition(NamedTuple):
    """Where a value or a variable is defined."""

    region: ir.Region
    body: Body
    statement: Op


class Regions:
    """Appends regions to the builder's body, which is convergent code."""

    def __init__(self, builder: Builder, root: ir.Block) -> None:
        self._builder = builder
        self._root = root
        self._open: Body = []
        self._read: set[Variable] = set()
        self._definitions: dict[Value | Variable, _Definition] = {}
        self._spilled: dict[Value, Variable] = {}
        self._costs: dict[Value, int] = {}
        self._renamed: dict[Value, Value] = {}
        self._first = ir.Region([])
        builder.body.append(self._first)
        self.waiting: dict[ir.Block, Variable] = {}
        """For each convergent block, the mask of those that have left it and wait at its end."""
        self.may_be_inactive = False
        """Whether a work-item may have become inactive so far, other than by a cancel."""
        self.active = self.new_variable(TRUE)

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def add(self, statement: Statement) -> None:
        self._open.append(statement)
        self._read.update(op.variable for op in ir.operations([statement], ops.GET))

    def hoist(self, statement: Statement) -> None:
        """Put a uniform operation outside the regions, ahead of the open one where that is safe."""
        if statement.code in (ops.SET, ops.DEFINE) and statement.variable in self._read:
            self.close()
        statement.args = self.operands(statement)
        self._builder.body.append(statement)

    def rename(self, op: Op, value: Value) -> None:
        self._renamed[op] = value

    def operands(self, statement: Statement) -> tuple[Value, ...]:
        """The operands of a statement, as convergent code can use them."""
        return tuple(self._reload(arg, self._builder, {}) for arg in statement.args)

    def new_variable(self, initial: Value) -> Variable:
        """A per-work-item variable that is initialised as the kernel starts."""
        variable = Variable(initial.type)
        self._first.live_out.append(variable)
        self._first.bodies[0].append(Op(ops.DEFINE, VOID, (initial,), variable))
        return variable

    def new_mask(self, initial: Value) -> Variable:
        """A per-work-item variable that is initialised here, in inactive work-items too."""
        variable = self.new_variable(initial)
        with self.unpredicated() as b:
            b.set(variable, initial)
        return variable

    @contextmanager
    def unpredicated(self) -> Iterator[Builder]:
        """Build a region that inactive work-items run too."""
        self.close()
        region = ir.Region([])
        self._builder.body.append(region)
        yield Builder(region.bodies[0])

    def deactivate(self, condition: Value, mask: Variable, when: bool) -> None:
        """Make the work-items whose `condition` equals `when` inactive, and set their `mask`."""
        wait = ir.Block([])
        self.waiting[wait] = mask
        leave: Body = [Op(ops.EXIT, VOID, (), wait)]
        self.add(ir.If(condition, leave, []) if when else ir.If(condition, [], leave))
        self.close()

    def reconverge(self, mask: Variable) -> None:
        with self.unpredicated() as b:
            b.set(self.active, b.or_(b.get(self.active), b.get(mask)))

    def close(self) -> None:
        """End the open region."""
        body, self._open = self._open, []
        self._read.clear()
        if not body:
            return
        region = ir.Region([])
        reloads = Builder([])
        reloaded: dict[Value, Value] = {}
        for statement in ir.walk(body):
            statement.args = tuple(self._reload(arg, reloads, reloaded) for arg in statement.args)
            if statement.code.attribute == "variable" and statement.code is not ops.DECLARE:
                self.make_live_out(statement.variable)
        body[:0] = reloads.body
        for statement in body:
            if isinstance(statement, Op):
                made = statement.variable if statement.code is ops.DECLARE else statement
                self._definitions[made] = _Definition(region, body, statement)
                if statement.code.is_pure and statement.type.kind in "biu":
                    self._costs[statement] = 1 + sum(map(self._cost, statement.args))
        b = Builder(region.bodies[0])
        with b.when(b.get(self.active)):
            self._guard(b, body)
        self._builder.body.append(region)

    def _guard(self, b: Builder, body: Body) -> None:
        """Emit `body` so that a work-item that leaves it early becomes inactive."""
        inner = {s for s in ir.walk(body) if isinstance(s, ir.Block)}
        leaving = {op: to for op in ir.walk(body) if (to := ir.target_of(op)) and to not in inner}
        if not leaving:
            b.body.append(ir.Block(body))
            return
        self.may_be_inactive |= not all(map(ir.is_stop, leaving))
        b.set(self.active, FALSE)
        # One block for each reconvergence point, nested, with the mask set as each is left.
        landing_pads: dict[ir.Block, ir.Block] = {self._root: ir.Block([])}
        for op, target in leaving.items():
            pad = landing_pads.setdefault(target, ir.Block([]))
            op.attr = pad if op.code is ops.EXIT else op.failure._replace(block=pad)
        done = landing_pads.pop(self._root)
        b.body.append(done)
        out = done.bodies[0]
        for target, pad in landing_pads.items():
            out += [pad, Op(ops.SET, VOID, (TRUE,), self.waiting[target])]
            out.append(Op(ops.EXIT, VOID, (), done))
            out = pad.bodies[0]
        out += [ir.Block(body), Op(ops.SET, VOID, (TRUE,), self.active)]
        out.append(Op(ops.EXIT, VOID, (), done))

    def _reload(self, value: Value, b: Builder, reloaded: dict[Value, Value]) -> Value:
        value = self._renamed.get(value, value)
        if value not in self._definitions:
            return value
        if value not in reloaded and self._cost(value) <= _REMATERIALISED:
            args = tuple(self._reload(arg, b, reloaded) for arg in value.args)
            reloaded[value] = b.op(value.code, value.type, *args, attr=value.attr)
        if value in reloaded:
            return reloaded[value]
        if value not in self._spilled:
            region, body, _ = self._definitions[value]
            self._spilled[value] = Variable(value.type)
            region.live_out.append(self._spilled[value])
            body.append(Op(ops.DEFINE, VOID, (value,), self._spilled[value]))
        reloaded[value] = b.get(self._spilled[value])
        return reloaded[value]

    def _cost(self, value: Value) -> int:
        """The operations that it takes to recompute an index from values outside the regions."""
        return self._costs.get(value, _REMATERIALISED + 1) if value in self._definitions else 0

    def make_live_out(self, variable: Variable) -> None:
        """Let a variable outlive the region that declares it."""
        if definition := self._definitions.pop(variable, None):
            definition.body.remove(definition.statement)
            definition.region.live_out.append(variable)


def inline_regions(body: Body) -> None:
    """Put each region's statements in its place, for a target that runs work-items as threads."""

    def rule(b: Builder, region: Statement) -> None:
        if isinstance(region, ir.Region):
            b.body += [Op(ops.DECLARE, VOID, (), variable) for variable in region.live_out]
        b.body += region.bodies[0] if region.code is ops.REGION else [region]

    if body and body[0].code is ops.REGION:  # a kernel that has regions starts with one
        rewrite(body, rule)
