"""The launch's argument words. The entry block loads each one that the kernel uses, once."""

from __future__ import annotations

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter, Source
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand


class LaunchWords:
    def __init__(self, f: VectorWriter, start: Operand) -> None:
        self._f = f
        self._start = start
        self.loaded: dict[Parameter, Operand] = {}
        """In the order in which the launch must pass them."""

    def get(self, source: Source, leaf: int = 0, axis: int = 0, type: ir.Type = ir.I64) -> Operand:
        f, key = self._f, Parameter(source, leaf, axis)
        if key not in self.loaded:
            with f.in_prologue():
                self.loaded[key] = f.load(type, f.offset(self._start, 8 * len(self.loaded)))
        return self.loaded[key]

    def sizes(self, source: Source) -> list[Operand]:
        return [self.get(source, axis=axis) for axis in range(3)]
