"""Makes a body resumable in its middle, with structured control flow alone.

`state` is 0 while the body runs, and else numbers the pause to go back to. All else is skipped on
the way there. The values and variables that outlive a pause become variables outside the body.

    a = load p              if state == 0: a = load p; set va a
    pause 1           ->    if state == 0: set state 1; exit
    store q a               if state == 1: set state 0
                            if state == 0: store q (get va)
"""

from __future__ import annotations

from itertools import groupby

from lanewise.compiler import ir
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.builder import Builder, integer, rewrite
from lanewise.compiler.ir.folding import constant


def make_resumable(body: ir.Body, pauses: list[ir.Block]) -> ir.Body:
    """Each pause holds the code that leaves the body. Gives what must come before its first run."""
    machine = _Machine(body, set(pauses))
    machine.convert(body)
    return machine.setup.body


class _Machine:
    def __init__(self, body: ir.Body, pauses: set[ir.Statement]) -> None:
        self.setup = Builder([])
        self._state = self.setup.variable(integer(0))
        in_order = [statement for statement in ir.walk(body) if statement in pauses]
        self._numbers = {pause: number for number, pause in enumerate(in_order, 1)}
        self._homes: dict[ir.Node, ir.Body] = {}
        """The guarded body that defines each value that may outlive a pause."""
        self._saved: dict[ir.Node, ir.Variable] = {}

    def convert(self, body: ir.Body) -> None:
        b = Builder([])
        for has_pause, run in groupby(body, lambda statement: bool(self._pauses_in([statement]))):
            if not has_pause:
                self._guard(b, list(run))
                continue
            for statement in run:
                self._enter(b, statement)
        body[:] = b.body

    def _pauses_in(self, body: ir.Body) -> list[int]:
        """Their numbers, which are consecutive."""
        return [self._numbers[each] for each in ir.walk(body) if each in self._numbers]

    def _enter(self, b: Builder, statement: ir.Statement) -> None:
        if number := self._numbers.get(statement):
            stop = Builder([])
            stop.set(self._state, integer(number))
            self._guard(b, stop.body + statement.bodies[0])
            with b.when(b.eq(b.get(self._state), number)):
                b.set(self._state, integer(0))
        elif isinstance(statement, ir.For):
            self._enter(b, self._as_loop(b, statement))
        elif isinstance(statement, ir.Loop):
            with b.when(self._goes_into(b, statement.bodies[0], ir.Const(ir.BOOL, True))):
                self.convert(statement.bodies[0])
                b.body.append(statement)
        else:
            if isinstance(statement, ir.If):
                condition = self._reloaded(b, statement.args[0])
                statement.args = (self._goes_into(b, statement.bodies[0], condition),)
            for inner in statement.bodies:
                self.convert(inner)
            b.body.append(statement)

    def _goes_into(self, b: Builder, body: ir.Body, if_running: ir.Value) -> ir.Value:
        state, numbers = b.get(self._state), self._pauses_in(body)
        runs = b.and_(b.eq(state, 0), if_running)
        return b.or_(runs, b.within(state, numbers[0], numbers[-1])) if numbers else runs

    def _guard(self, b: Builder, run: ir.Body) -> None:
        """Build statements that run only while no pause is being sought."""

        def reload(inner: Builder, statement: ir.Statement) -> None:
            statement.args = tuple(self._reloaded(inner, arg) for arg in statement.args)
            inner.body.append(statement)

        for declaration in [statement for statement in run if statement.code is ops.DECLARE]:
            self.setup.body.append(declaration)
            self.setup.set(declaration.variable, constant(declaration.variable.type, 0))
        run = [statement for statement in run if statement.code is not ops.DECLARE]
        rewrite(run, reload)
        self._homes.update(dict.fromkeys(run, run))
        b.body.append(ir.If(b.eq(b.get(self._state), 0), run, []))

    def _reloaded(self, b: Builder, value: ir.Value) -> ir.Value:
        if (home := self._homes.get(value)) is None:
            return value
        if value not in self._saved:
            variable = self._saved[value] = self.setup.variable(constant(value.type, 0))
            assert isinstance(value, ir.Op)
            home.insert(home.index(value) + 1, ir.Op(ops.SET, ir.VOID, (value,), variable))
        return b.get(self._saved[value])

    def _as_loop(self, b: Builder, loop: ir.For) -> ir.Loop:
        """A `For` can only be entered at its start."""
        start, stop, step = loop.args
        body, done = loop.bodies
        first = Builder([])
        is_rising = first.lt(0, step)
        index = first.variable(start)
        goes_on = first.variable(
            first.select(is_rising, first.lt(start, stop), first.lt(stop, start))
        )
        self._guard(b, first.body)
        top = Builder([])
        top.body.append(ir.If(top.get(goes_on), [], done))
        loop.index.code, loop.index.attr = ops.GET, index
        top.body.append(loop.index)
        # The step after the last may wrap around, so the test is of the distance that is left.
        left = top.select(is_rising, top.sub(stop, loop.index), top.sub(loop.index, stop))
        top.set(goes_on, top.binary(ops.BELOW, top.unary(ops.ABS, step), left))
        top.set(index, top.add(loop.index, step))
        return ir.Loop(top.body + body)
