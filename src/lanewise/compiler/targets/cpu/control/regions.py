"""Runs each region of a kernel for all the vectors of a group, before the next region begins.

A kernel with no barrier is one region. The code between regions runs once for the group.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.targets.cpu.control.fast_path import Attempt
from lanewise.compiler.targets.cpu.control.statements import Control, Launch
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.cpu.launch.scratch import Layout
from lanewise.compiler.targets.cpu.launch.work_item_loops import Sweep
from lanewise.compiler.targets.emitters.writer import FALSE, Operand

_COPIED = 400
"""The most statements of a kernel that are worth compiling twice."""


class Regions(Control):
    def __init__(
        self,
        f: Vectors,
        uniformity: Uniformity,
        values: Values,
        launch: Launch,
        sweep: Sweep,
        layout: Layout,
    ) -> None:
        super().__init__(f, launch.kernel, uniformity, values, launch)
        self._sweep = sweep
        self._layout = layout
        regions = (s for s in ir.walk(launch.kernel.body) if isinstance(s, ir.Region))
        self._kept = {variable for region in regions for variable in region.live_out}
        self._copies_left = _COPIED

    def _body(self, body: Body) -> None:
        if body is self.root.bodies[0] and not any(isinstance(s, ir.Region) for s in body):
            self._region(body[:])
        else:
            super()._body(body)

    def _statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Region):
            self._region(statement.bodies[0])
        elif isinstance(statement, Op) and statement.code is ops.VOTE:
            self.values.hold(statement, self._vote(statement.variable))
        else:
            super()._statement(statement)

    def _region(self, body: Body) -> None:
        f = self.f
        if not body:
            return
        size = sum(1 for _ in ir.walk(body))
        outer = self._loops
        with self._sweep.vectors() as count:
            self._loops, done = 0, f.label()
            if size <= self._copies_left and any(ir.operations(body, *ops.ACCESSES)):
                self._copies_left -= size
                self._attempt = Attempt(f, restart := f.label())
                self._attempt.require(f.op(ops.LE, f.lanes, count))
                f.mask = f.constant(f.mask_type, -1)
                self._vector(body)
                self._attempt = None
                f.jump(done)
                f.start(restart)
            f.mask = f.first_lanes(count)
            self._vector(body)
            f.start(done)
        self._loops = outer

    def _vector(self, body: Body) -> None:
        """One vector's way through a region."""
        accesses = ir.operations(body, ops.GET, ops.SET, ops.DEFINE)
        uses = [op for op in accesses if op.variable in self._kept]
        homes = {op.variable: self._home(op.variable) for op in uses}
        for variable, home in homes.items():
            self._variables.restore(variable, home)
        with self._flow.one_vector(self.root):
            match self._attempt, body:
                case Attempt() as attempt, [Op(code=ops.GET) as active, ir.If() as guard] if (
                    guard.args[0] is active
                ):
                    # After a barrier, work-items that have returned or failed skip the region.
                    self._operation(active)
                    attempt.require(self._holds(active))
                    self._body(guard.bodies[0])
                case _:
                    self._body(body)
        for variable in dict.fromkeys(op.variable for op in uses if op.code is not ops.GET):
            self._variables.save(variable, homes[variable])

    def _vote(self, variable: ir.Variable) -> Operand:
        f = self.f
        found = f.slot("i1")
        f.store(FALSE, found)
        with self._sweep.vectors() as count:
            flags = self._variables.raw(variable, self._home(variable))
            if flags.type is not ir.BOOL:
                flags = f.op(ops.NE, f.op(ops.AND, flags, f.first_lanes(count)), 0)
            f.store(f.op(ops.OR, f.load(ir.BOOL, found), flags), found)
        return f.load(ir.BOOL, found)

    def _home(self, variable: ir.Variable) -> Operand:
        return self._layout.home(variable, self._variables.size(variable))
