"""Emits each region between barriers in a work-item loop, twice if it gets a fast path.

A kernel with no barrier is one region. The code between regions runs once for the group.
"""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.targets.cpu.control.fast_path import FastPath
from lanewise.compiler.targets.cpu.control.statements import Launch, StatementEmitter
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.cpu.launch.scratch import ScratchLayout
from lanewise.compiler.targets.cpu.launch.work_item_loops import WorkItemLoops
from lanewise.compiler.targets.emitters.writer import FALSE, Operand

_FAST_PATH_STATEMENTS = 400
"""The most statements of a kernel that get a fast path, which compiles them twice."""


class RegionEmitter(StatementEmitter):
    def __init__(
        self,
        f: VectorWriter,
        uniformity: Uniformity,
        values: Values,
        launch: Launch,
        loops: WorkItemLoops,
        layout: ScratchLayout,
    ) -> None:
        super().__init__(f, launch.kernel.root, uniformity, values, launch)
        self._loops = loops
        self._layout = layout
        regions = (s for s in ir.walk(launch.kernel.body) if isinstance(s, ir.Region))
        self._live_out = {variable for region in regions for variable in region.live_out}
        self._budget = _FAST_PATH_STATEMENTS

    def body(self, body: Body) -> None:
        if body is self.root.bodies[0] and not any(isinstance(s, ir.Region) for s in body):
            self._region(body[:])
        else:
            super().body(body)

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Region):
            self._region(statement.bodies[0])
        elif isinstance(statement, Op) and statement.code is ops.VOTE:
            self.values.define(statement, self._vote(statement.variable))
        else:
            super().statement(statement)

    def _region(self, body: Body) -> None:
        f = self.f
        if not body:
            return
        size = sum(1 for _ in ir.walk(body))
        outer = self.loop_depth
        with self._loops.vectors() as count:
            self.loop_depth, done = 0, f.label()
            if size <= self._budget and any(ir.operations(body, *ops.ACCESSES)):
                self._budget -= size
                self.fast_path = FastPath(f, restart := f.label())
                self.fast_path.require(f.op(ops.LE, f.lanes, count))
                f.mask = f.constant(f.mask_type, -1)
                self._vector(body)
                self.fast_path = None
                f.jump(done)
                f.start(restart)
            f.mask = f.prefix_mask(count)
            self._vector(body)
            f.start(done)
        self.loop_depth = outer

    def _vector(self, body: Body) -> None:
        """Emit a region for one vector, between the reloads and the spills of its variables."""
        accesses = ir.operations(body, ops.GET, ops.SET, ops.DEFINE)
        uses = [op for op in accesses if op.variable in self._live_out]
        spill_slots = {op.variable: self._spill_slot(op.variable) for op in uses}
        for variable, spill_slot in spill_slots.items():
            self.variables.restore(variable, spill_slot)
        with self.masking.one_vector(self.root):
            match self.fast_path, body:
                case FastPath() as fast_path, [Op(code=ops.GET) as active, ir.If() as guard] if (
                    guard.args[0] is active
                ):
                    # After a barrier, work-items that have returned or failed skip the region.
                    self.operation(active)
                    fast_path.require(self.all_true(active))
                    self.body(guard.bodies[0])
                case _:
                    self.body(body)
        for variable in dict.fromkeys(op.variable for op in uses if op.code is not ops.GET):
            self.variables.save(variable, spill_slots[variable])

    def _vote(self, variable: ir.Variable) -> Operand:
        f = self.f
        found = f.alloca("i1")
        f.store(FALSE, found)
        with self._loops.vectors() as count:
            flags = self.variables.raw(variable, self._spill_slot(variable))
            if flags.type is not ir.BOOL:
                flags = f.op(ops.NE, f.op(ops.AND, flags, f.prefix_mask(count)), 0)
            f.store(f.op(ops.OR, f.load(ir.BOOL, found), flags), found)
        return f.load(ir.BOOL, found)

    def _spill_slot(self, variable: ir.Variable) -> Operand:
        return self._layout.spill_slot(variable, self.variables.size(variable))
