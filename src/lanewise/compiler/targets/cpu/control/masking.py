"""Maintains the execution mask through branches and blocks.

At a divergent branch, each side runs under its own mask, and is skipped if that is empty. Lanes
that exit a block early collect in its exit mask, and reconverge at its end. A uniform condition is
an ordinary branch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, ops
from lanewise.compiler.passes.analysis.uniformity import Uniformity
from lanewise.compiler.targets.cpu.lanes import fake_uses
from lanewise.compiler.targets.cpu.lanes.values import Values
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand

_DEEP = 12
"""Beyond this nesting, masks are opaque, or LLVM is quadratic in the length of an `elif` chain."""


class Masking:
    """`emit` writes the statements of a body."""

    def __init__(
        self, f: VectorWriter, uniformity: Uniformity, values: Values, emit: Callable[[Body], None]
    ) -> None:
        self._f = f
        self._uniformity = uniformity
        self._values = values
        self._emit = emit
        self._ends: dict[ir.Block, str] = {}
        self._exit_masks: dict[ir.Block, Operand] = {}
        self._on_empty = ""
        """The label to jump to when the mask becomes empty."""
        self._depth = 0
        self._exited: set[ir.Block] = set()
        """The blocks at whose ends lanes may wait."""

    @property
    def is_divergent(self) -> bool:
        """Whether some lanes are usually inactive here."""
        return self._depth > 1

    def run(self, root: ir.Block) -> None:
        """Write a whole kernel or helper."""
        end = self._on_empty = self._ends[root] = self._f.label()
        self._emit(root.bodies[0])
        self._f.start(end)

    @contextmanager
    def one_vector(self, root: ir.Block) -> Iterator[None]:
        """Build code in which a return ends only the current vector."""
        outer = self._ends[root]
        with self._until_reconverged() as self._ends[root]:
            yield
        self._ends[root] = outer

    def branch(self, branch: ir.If) -> None:
        f, (condition,), (then, otherwise) = self._f, branch.args, branch.bodies
        if (affine := self._values.affine(condition)) and affine.is_uniform:
            f.if_else(affine.base, lambda: self._emit(then), lambda: self._emit(otherwise))
            return
        before = f.mask
        chosen = f.op(ops.AND, before, self._values.mask(condition))
        rest = f.op(ops.XOR, before, chosen)
        if self._depth > _DEEP:
            rest = fake_uses.opaque(f, rest)
        masks = chosen, rest
        only = [] if then and otherwise else then or otherwise
        if only and ir.jumps(only[-1]):
            self._side_exit(*(masks if then else masks[::-1]), only)
            return
        left = []
        with self._exits() as exits:
            for body, mask in zip(branch.bodies, masks, strict=True):
                if body:
                    with self._until_reconverged():
                        self._resume(mask)
                        self._emit(body)
                left.append(f.mask if body else mask)
        if exits:
            self._resume(f.op(ops.OR, *left))
        else:
            f.mask = before

    def _side_exit(self, leaving: Operand, staying: Operand, body: Body) -> None:
        """A one-sided branch that ends in a jump, such as a loop's test."""
        f = self._f
        with f.if_then(f.op(ops.NE, leaving, 0), likely=False):
            with self._until_reconverged():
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
        exit_mask = self._exit_masks[block] = f.alloca(f"i{f.lanes}")
        f.store(f.constant(f.mask_type, 0), exit_mask)
        with self._exits() as exits, self._until_reconverged() as self._ends[block]:
            self._emit(block.bodies[0])
            exits.discard(block)
        if exits:
            self._resume(f.op(ops.OR, f.mask, f.load(f.mask_type, exit_mask)))
        else:
            f.mask = before

    def exit(self, op: Op) -> None:
        f = self._f
        if op not in self._uniformity.partial:
            f.jump(self._ends[op.block])
            return
        self._add_to_exit_mask(op.block)
        f.mask = f.constant(f.mask_type, 0)
        f.jump(self._on_empty)

    def keep(self, staying: Operand, block: ir.Block) -> None:
        """Continue with the `staying` lanes, while the other active lanes exit the block."""
        f = self._f
        f.mask = f.op(ops.XOR, f.mask, staying)
        self._add_to_exit_mask(block)
        self._resume(staying)

    def _add_to_exit_mask(self, block: ir.Block) -> None:
        """Add the active lanes to a block's exit mask."""
        f = self._f
        self._exited.add(block)
        if exit_mask := self._exit_masks.get(block):
            f.store(f.op(ops.OR, f.load(f.mask_type, exit_mask), f.mask), exit_mask)

    @contextmanager
    def _until_reconverged(self) -> Iterator[str]:
        """Build code up to a reconvergence point, to which an empty mask jumps."""
        outer, self._on_empty = self._on_empty, self._f.label()
        self._depth += 1
        yield self._on_empty
        self._depth -= 1
        self._f.start(self._on_empty)
        self._on_empty = outer

    @contextmanager
    def _exits(self) -> Iterator[set[ir.Block]]:
        """Gives a set that collects the blocks which lanes exit in the enclosed code."""
        outer, self._exited = self._exited, set()
        yield self._exited
        outer |= self._exited
        self._exited = outer

    def _resume(self, mask: Operand) -> None:
        self._f.mask = mask
        self._f.jump_unless(self._f.op(ops.NE, mask, 0), self._on_empty)
