"""The function that a worker thread calls for each share of a launch that it takes."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.code import Scratch, Source
from lanewise.compiler.ir import GLOBAL, I64, ops
from lanewise.compiler.passes.analysis.uniformity import Step, Uniformity
from lanewise.compiler.targets.cpu.control.functions import step_of
from lanewise.compiler.targets.cpu.control.regions import Regions
from lanewise.compiler.targets.cpu.instruction_sets import InstructionSet
from lanewise.compiler.targets.cpu.lanes.affine import Line, step_of_input
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.cpu.launch.parameters import Words
from lanewise.compiler.targets.cpu.launch.reports import Reports
from lanewise.compiler.targets.cpu.launch.scratch import Layout
from lanewise.compiler.targets.cpu.launch.work_item_loops import Sweep
from lanewise.compiler.targets.emitters.writer import Module, Operand
from lanewise.compiler.targets.target import Emitted

_POINTERS = dict.fromkeys((ir.GLOBAL, ir.SHARED, ir.PRIVATE), "ptr")


def emit_entry(
    kernel: ir.Kernel, name: str, instructions: InstructionSet, fast_math: bool
) -> Emitted:
    module = Module(instructions.triple, _POINTERS)
    lanes = instructions.subgroup_size if kernel.rank is None else instructions.lanes
    f = Vectors(module, instructions, lanes, fast_math)
    words, begin, end, room = (f.like(module.operand(t, "")) for t in (GLOBAL, I64, I64, GLOBAL))
    launch = _Launch(f, kernel, words, room)
    scratch = launch.run(begin, end)
    heading = f"void @{name}(ptr noalias {words.text}, {begin}, {end}, ptr noalias {room.text})"
    f.finish(name, f"{heading} nounwind")
    return Emitted(module.text(), tuple(launch.words.loaded), scratch)


class _Launch:
    """Gives the kernel's statements their inputs, and takes their failures."""

    def __init__(self, f: Vectors, kernel: ir.Kernel, words: Operand, scratch: Operand) -> None:
        self._f = f
        has_barriers = any(isinstance(statement, ir.Region) for statement in kernel.body)
        self.kernel = kernel
        self.words = Words(f, words)
        self._layout = Layout(f, kernel, scratch, has_barriers)
        self.tallies = self._layout.tallies
        self._sweep = Sweep(f, kernel, self.words, self._layout)
        self._reports = Reports(f, scratch)

    def run(self, begin: Operand, end: Operand) -> Scratch:
        f, sweep = self._f, self._sweep
        uniformity, values = Uniformity(self.kernel, self._step), Values(f, self._input)
        with sweep.share(begin, end):
            Regions(f, uniformity, values, self, sweep, self._layout).run()
        self.tallies.apply()
        self._reports.publish(lambda: self.words.get(Source.STATE, type=GLOBAL), sweep.position)
        f.terminate("ret void")
        return self._layout.finish()

    def fail(self, site: Operand, count: int) -> Operand:
        return self._reports.record(site, count, self._sweep.unit, self._sweep.item())

    def _input(self, value: ir.Input) -> tuple[Line, Operand | None]:
        words = self.words
        match value.code:
            case ops.PARAMETER:
                found = words.get(*value.parameter, value.type)
            case ops.GROUP_SIZE:
                found = words.get(Source.GROUP_SIZE, axis=value.axis)
            case ops.NUM_GROUPS:
                found = words.get(Source.GROUPS, axis=value.axis)
            case ops.CONSTANT_TABLE:
                found = self._f.module.table(value.contents)
            case ops.LOCKS:
                found = self._f.module.locks(value.number)
            case ops.SHARED:
                found = self._layout.shared(value.allocation.offset)
            case ops.PRIVATE:
                found = self._layout.private(value.allocation.offset)
            case ops.DYNAMIC_SHARED:
                found = self._layout.dynamic_shared(words.sizes(Source.GROUP_SIZE))
            case _:
                return self._sweep.places[value.code, value.number]
        return Line(found._replace(type=value.type)), None

    def _step(self, value: ir.Op | ir.Input, steps: list[Step]) -> Step:
        """How the values that come from outside the IR differ between lanes."""
        if not isinstance(value, ir.Input):
            return step_of(value, steps)
        return None if value.code is ops.LOCAL_ID and self._sweep.is_flat else step_of_input(value)
