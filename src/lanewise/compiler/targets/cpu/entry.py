"""Emits the kernel's entry function, which a worker thread calls for each chunk of a launch."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.code import Scratch, Source
from lanewise.compiler.ir import GLOBAL, I64, ops
from lanewise.compiler.passes.analysis.uniformity import Step, Uniformity
from lanewise.compiler.targets.cpu.control.regions import RegionEmitter
from lanewise.compiler.targets.cpu.instruction_sets import InstructionSet
from lanewise.compiler.targets.cpu.lanes.affine import Affine, step_of
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.cpu.launch.parameters import LaunchWords
from lanewise.compiler.targets.cpu.launch.reports import Reports
from lanewise.compiler.targets.cpu.launch.scratch import ScratchLayout
from lanewise.compiler.targets.cpu.launch.work_item_loops import WorkItemLoops
from lanewise.compiler.targets.emitters.writer import Module, Operand
from lanewise.compiler.targets.target import Emitted

_POINTERS = dict.fromkeys((ir.GLOBAL, ir.SHARED, ir.PRIVATE), "ptr")


def emit_entry(
    kernel: ir.Kernel, name: str, instructions: InstructionSet, fast_math: bool
) -> Emitted:
    module = Module(instructions.triple, _POINTERS)
    lanes = instructions.subgroup_size if kernel.rank is None else instructions.lanes
    f = VectorWriter(module, instructions, lanes, fast_math)
    types = GLOBAL, I64, I64, GLOBAL
    words, begin, end, memory = (f.emit_like(module.operand(type, "")) for type in types)
    launch = _Launch(f, kernel, words, memory)
    scratch = launch.run(begin, end)
    header = f"void @{name}(ptr noalias {words.text}, {begin}, {end}, ptr noalias {memory.text})"
    f.finish(name, f"{header} nounwind")
    return Emitted(module.text(), tuple(launch.words.loaded), scratch)


class _Launch:
    """The code around the kernel's body, which provides its inputs and records its failures."""

    def __init__(self, f: VectorWriter, kernel: ir.Kernel, words: Operand, memory: Operand) -> None:
        self._f = f
        self.kernel = kernel
        self.words = LaunchWords(f, words)
        self._layout = ScratchLayout(f, kernel, memory)
        self.privatised = self._layout.privatised
        self._loops = WorkItemLoops(f, kernel, self.words, self._layout)
        self._reports = Reports(f, memory)

    def run(self, begin: Operand, end: Operand) -> Scratch:
        f, loops = self._f, self._loops
        uniformity, values = Uniformity(self.kernel, self._step), Values(f, self._input)
        with loops.chunk(begin, end):
            emitter = RegionEmitter(f, uniformity, values, self, loops, self._layout)
            emitter.run()
        if emitter.on_cancel:
            f.start(emitter.on_cancel)
        self.privatised.flush()
        self._reports.publish(lambda: self.words.get(Source.STATE, type=GLOBAL), loops.position)
        f.terminate("ret void")
        return self._layout.finish()

    def fail(self, site: Operand, count: int) -> Operand:
        return self._reports.record(site, count, self._loops.unit, self._loops.item())

    def _input(self, value: ir.Input) -> tuple[Affine, Operand | None]:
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
                return self._loops.ids[value.code, value.number]
        return Affine(found._replace(type=value.type)), None

    def _step(self, value: ir.Op | ir.Input, steps: list[Step]) -> Step:
        """In a flat kernel, a vector may span rows, so its local ids have no fixed step."""
        return None if value.code is ops.LOCAL_ID and self._loops.is_flat else step_of(value, steps)
