"""Keeps the mask of active lanes through branches and blocks.

Where lanes part, each side runs under its own mask, and is skipped if that is empty. Lanes that
leave a block early wait in a mask of the block's. A uniform condition is an ordinary branch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.targets.cpu.lanes import fake_uses
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import Vectors
from lanewise.compiler.targets.emitters.writer import Operand

_DEEP = 12


class Flow:
    """`emit` writes the statements of a body."""

    def __init__(
        self, f: Vectors, uniformity: Uniformity, values: Values, emit: Callable[[Body], None]
    ) -> None:
        self._f = f
        self._uniformity = uniformity
        self._values = values
        self._emit = emit
        self._ends: dict[ir.Block, str] = {}
        self._waiting: dict[ir.Block, Operand] = {}
        self._idle = ""
        """Where to go when no lane is left."""
        self._rejoins = 0
        self._left: set[ir.Block] = set()
        """The blocks at whose ends lanes may wait."""

    @property
    def is_divergent(self) -> bool:
        """Whether it is usual here for some lanes to be idle."""
        return self._rejoins > 1

    def run(self, root: ir.Block) -> None:
        """Write a whole kernel or helper."""
        end = self._idle = self._ends[root] = self._f.label()
        self._emit(root.bodies[0])
        self._f.start(end)

    @contextmanager
    def one_vector(self, root: ir.Block) -> Iterator[None]:
        """Build code in which a return ends only the current vector."""
        outer = self._ends[root]
        with self._until_idle() as self._ends[root]:
            yield
        self._ends[root] = outer

    def branch(self, branch: ir.If) -> None:
        f, (condition,), (then, otherwise) = self._f, branch.args, branch.bodies
        if (line := self._values.line(condition)) and line.is_uniform:
            f.either(line.first, lambda: self._emit(then), lambda: self._emit(otherwise))
            return
        before = f.mask
        chosen = f.op(ops.AND, before, self._values.mask(condition))
        rest = f.op(ops.XOR, before, chosen)
        if self._rejoins > _DEEP:  # or in a chain of `elif`s, LLVM goes through all earlier tests
            rest = fake_uses.opaque(f, rest)
        masks = chosen, rest
        only = [] if then and otherwise else then or otherwise
        if only and ir.jumps(only[-1]):
            self._divert(*(masks if then else masks[::-1]), only)
            return
        left = []
        with self._departures() as departures:
            for body, mask in zip(branch.bodies, masks, strict=True):
                if body:
                    with self._until_idle():
                        self._resume(mask)
                        self._emit(body)
                left.append(f.mask if body else mask)
        if departures:
            self._resume(f.op(ops.OR, *left))
        else:
            f.mask = before

    def _divert(self, leaving: Operand, staying: Operand, body: Body) -> None:
        """A branch whose only side doesn't come back, such as a loop's test."""
        f = self._f
        with f.when(f.op(ops.NE, leaving, 0), likely=False):
            with self._until_idle():
                f.mask = leaving
                self._emit(body)
            self._resume(staying)

    def block(self, block: ir.Block) -> None:
        f = self._f
        if block not in self._uniformity.divergent:
            end = self._ends[block] = f.label()
            self._emit(block.bodies[0])
            f.start(end)
            return
        before = f.mask
        waiting = self._waiting[block] = f.slot(f"i{f.lanes}")
        f.store(f.constant(f.mask_type, 0), waiting)
        with self._departures() as departures, self._until_idle() as self._ends[block]:
            self._emit(block.bodies[0])
            departures.discard(block)
        if departures:
            self._resume(f.op(ops.OR, f.mask, f.load(f.mask_type, waiting)))
        else:
            f.mask = before

    def exit(self, op: Op) -> None:
        f = self._f
        if op not in self._uniformity.partial:
            f.jump(self._ends[op.block])
            return
        self._wait(op.block)
        f.mask = f.constant(f.mask_type, 0)
        f.jump(self._idle)

    def keep(self, staying: Operand, block: ir.Block) -> None:
        """Go on with these lanes, while the other active ones leave a block."""
        f = self._f
        f.mask = f.op(ops.XOR, f.mask, staying)
        self._wait(block)
        self._resume(staying)

    def _wait(self, block: ir.Block) -> None:
        """Let the active lanes wait at a block's end."""
        f = self._f
        self._left.add(block)
        if waiting := self._waiting.get(block):
            f.store(f.op(ops.OR, f.load(f.mask_type, waiting), f.mask), waiting)

    @contextmanager
    def _until_idle(self) -> Iterator[str]:
        """Build code after which the mask may be empty."""
        outer, self._idle = self._idle, self._f.label()
        self._rejoins += 1
        yield self._idle
        self._rejoins -= 1
        self._f.start(self._idle)
        self._idle = outer

    @contextmanager
    def _departures(self) -> Iterator[set[ir.Block]]:
        """Gives a set, which gains each block that lanes leave in the code that is built."""
        outer, self._left = self._left, set()
        yield self._left
        outer |= self._left
        self._left = outer

    def _resume(self, mask: Operand) -> None:
        self._f.mask = mask
        self._f.jump_unless(self._f.op(ops.NE, mask, 0), self._idle)
