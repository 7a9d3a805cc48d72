"""Builds a whole kernel's IR. The front end does so from Python, and a `Build` with no source."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.compiler import ir
from lanewise.compiler.code import Assumption, Parameter, Source
from lanewise.compiler.failures import HostExpression, Site, Sites
from lanewise.compiler.guards import Guard
from lanewise.compiler.ir import Value, ops
from lanewise.compiler.ir.builder import Builder, integer
from lanewise.compiler.kernel_warnings import KernelWarning
from lanewise.compiler.prologue import Prologue
from lanewise.compiler.signature import ArrayType, Signature


class KernelBuilder(Builder):
    """`rank` is the number of axes under `over`, or `None` for a launch in groups."""

    def __init__(self, name: str, rank: int | None) -> None:
        self.kernel = ir.Kernel(ir.Block([]), rank)
        super().__init__(self.kernel.body)
        self.sites = Sites(name, rank)
        self._inputs: dict[Hashable, ir.Input] = {}
        self.sizes: dict[Parameter, int] = {}
        """The arguments' sizes that are constants. A launch with others needs other code."""
        self.leading_indices = tuple(map(self.index, range(rank - 2) if rank and rank > 3 else ()))
        """The indices that a failure report's position can't hold, which each check sends."""

    def input(self, opcode: ops.Opcode, attr: ir.Attribute | None, type: ir.Type = ir.I64) -> Value:
        return self._inputs.setdefault((opcode, attr, type), ir.Input(opcode, type, attr))

    def parameter(
        self, source: Source, leaf: int = 0, axis: int = 0, type: ir.Type = ir.I64
    ) -> Value:
        return self.input(ops.PARAMETER, Parameter(source, leaf, axis), type)

    def index(self, axis: int) -> Value:
        """Along an axis of `over`'s shape. All but the last two axes are launched as one."""
        rank = self.kernel.rank
        assert rank
        if axis >= rank - 2:
            return self.input(ops.INDEX, rank - 1 - axis)
        rest = self.input(ops.INDEX, 2)
        for inner in range(rank - 3, axis, -1):
            rest = self.binary(ops.FLOORDIV, rest, self.parameter(Source.EXTENT, axis=inner))
        return (
            self.binary(ops.MOD, rest, self.parameter(Source.EXTENT, axis=axis)) if axis else rest
        )

    def array_argument(
        self, leaf: int, type: ArrayType
    ) -> tuple[Value, Value, tuple[Value, ...], tuple[Value, ...]]:
        """The pointer, the offset, the shape and the strides, as `array` takes them."""
        axes = range(type.ndim)
        strides = [self.parameter(Source.STRIDE, leaf, axis) for axis in axes]
        if type.unit_axis is not None:
            strides[type.unit_axis] = integer(type.dtype.itemsize)
        words = [Parameter(Source.SHAPE, leaf, axis) for axis in axes]
        shape = tuple(
            integer(self.sizes[w]) if w in self.sizes else self.parameter(*w) for w in words
        )
        pointer = self.parameter(Source.POINTER, leaf, type=ir.GLOBAL)
        return pointer, integer(0), shape, tuple(strides)

    def check(self, ok: Value, exception: HostExpression, *values: Value) -> None:
        """Unless `ok`, the work-item stops, and the host raises `exception` at `location`."""
        assert self.location, "set the builder's `location` before a check"
        failure = ir.Failure(self.sites.add(Site(self.location, exception)), self.kernel.root)
        self.effect(ops.CHECK, ok, *self.leading_indices, *map(self.widened, values), attr=failure)


class Translation(NamedTuple):
    """A kernel as it enters the first stage."""

    kernel: ir.Kernel
    sites: Sites
    guards: tuple[Guard, ...] = ()
    warnings: tuple[KernelWarning, ...] = ()
    prologue: Prologue = Prologue()
    sizes: tuple[tuple[Parameter, int], ...] = ()
    assumptions: tuple[Assumption, ...] = ()


@dataclass(frozen=True)
class Build:
    """What the pipeline takes in place of a Python function. `write` fills in the kernel's body."""

    write: Callable[[KernelBuilder, Signature], None]

    def translate(self, signature: Signature, name: str) -> Translation:
        self.write(b := KernelBuilder(name, signature.rank), signature)
        return Translation(b.kernel, b.sites)
