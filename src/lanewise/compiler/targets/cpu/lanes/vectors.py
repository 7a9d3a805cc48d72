"""Writes a function whose values are vectors of work-items, under an execution mask.

A mask is an integer with a bit for each lane, so that the usual tests of it are scalar.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, I32, I64, Type, ops
from lanewise.compiler.targets.cpu.instruction_sets import InstructionSet
from lanewise.compiler.targets.emitters.instructions import PURE, InstructionWriter, c_name
from lanewise.compiler.targets.emitters.writer import FALSE, Module, Operand, Result

_SAFE_ARGUMENTS = {"acosh": 2.0}
"""What inactive lanes pass to libmvec, if not 0.5. One NaN or huge value slows it five times."""

_EAGER_POLLS, _MAX_SLEEP = 200, 1000
"""A polling loop sleeps after this many iterations, for at most this many microseconds."""


class VectorWriter(InstructionWriter):
    def __init__(
        self, module: Module, instructions: InstructionSet, lanes: int, fast_math: bool
    ) -> None:
        super().__init__(module, fast_math)
        self.instructions = instructions
        self.lanes = lanes
        self.mask_type = ir.NUMBERS["u", lanes]
        self._mask = self.alloca(module.type(self.mask_type))

    @property
    def mask(self) -> Operand:
        """The execution mask. Code never runs with an empty one."""
        return self.load(self.mask_type, self._mask)

    @mask.setter
    def mask(self, lanes: Operand) -> None:
        self.store(lanes, self._mask)

    def broadcast(self, value: Operand) -> Operand:
        return self.splat(value, self.lanes)

    def iota(self, type: Type, step: int = 1) -> Operand:
        return self.module.constants(type, [lane * step for lane in range(self.lanes)])

    def to_mask(self, bools: Operand) -> Operand:
        """A mask, from a bool for each lane or one for all."""
        if not bools.lanes:
            return self.select(bools, self.constant(self.mask_type, -1), 0)
        return self.emit(self.mask_type, 0, f"bitcast {bools} to i{self.lanes}")

    def from_mask(self, mask: Operand) -> Operand:
        return self.emit(BOOL, self.lanes, f"bitcast {mask} to <{self.lanes} x i1>")

    def mask_vector(self) -> Operand:
        """A masked access's operand. Before AVX-512, LLVM would unpack a bitcast bit by bit."""
        if self.instructions.register_bits == 512:
            return self.from_mask(self.mask)
        bits = self.module.constants(ir.U32, [1 << lane for lane in range(self.lanes)])
        return self.op(ops.EQ, self.op(ops.AND, self.cast(self.mask, ir.U32), bits), bits)

    def blend(self, new: Operand, old: Operand | float) -> Operand:
        return self.select(self.from_mask(self.mask), self.broadcast(new), old)

    def prefix_mask(self, count: Operand) -> Operand:
        """The mask of the first `count` lanes, or of all if there are fewer."""
        ones = self.op(ops.SUB, self.op(ops.SHL, 1, self.op(ops.MIN, count, self.lanes)), 1)
        return self.cast(ones, self.mask_type)

    def first_lane(self, mask: Operand) -> Operand:
        return self.cast(self.intrinsic("cttz", mask, FALSE), I64)

    def active_count(self) -> Operand:
        return self.cast(self.intrinsic("ctpop", self.mask), I64)

    @contextmanager
    def function(
        self, name: str, result: str, given: list[Operand]
    ) -> Iterator[tuple[VectorWriter, list[Operand]]]:
        """Define a noinline function. Gives its writer, and parameters of the types of `given`."""
        g = VectorWriter(self.module, self.instructions, self.lanes, self.fast_math)
        yield g, (own := list(map(g.emit_like, given)))
        g.finish(name, f"internal {result} @{name}({', '.join(map(str, own))}) nounwind noinline")

    def outline(self, build: Callable[[], Result]) -> Result:
        """The outlined code gets a copy of the mask, so it can't change the caller's."""
        outer, mask = self._mask, self.mask

        def masked() -> Result:
            self._mask = self.alloca(mask.llvm_type)
            self.mask = mask
            return build()

        result = super().outline(masked)
        self._mask = outer
        return result

    def lanes_of(self, vector: Operand) -> Iterator[Operand]:
        """Each lane's element, through memory, which on x86 is faster than `extractelement`."""
        self.store(vector, slot := self.alloca(vector.llvm_type))
        element, size = self.module.type(vector.type), vector.type.size
        for lane in range(self.lanes):
            address = self.offset(slot, lane * size)
            yield self.emit(vector.type, 0, f"load volatile {element}, {address}, align {size}")

    def for_each_lane(self, vectors: list[Operand], build: Callable[..., Result]) -> Result:
        """Loop over the active lanes, in order. `build` gets the lane's element of each vector."""
        slots = [self.alloca(vector.llvm_type) for vector in vectors]
        for vector, slot in zip(vectors, slots, strict=True):
            self.store(vector, slot)
        zeros = self.module.operand(I64, "zeroinitializer", self.lanes)
        self.store(zeros, results := self.alloca(zeros.llvm_type))

        def element(slot: Operand, lane: Operand, type: Type) -> Operand:
            return self.offset(slot, self.op(ops.MUL, lane, type.size))

        left, top, end = self.alloca(f"i{self.lanes}"), self.label(), self.label()
        self.store(self.mask, left)
        self.start(top)
        lanes = self.load(self.mask_type, left)
        lane, pairs = self.first_lane(lanes), zip(vectors, slots, strict=True)
        result = build(*[self.load(v.type, element(slot, lane, v.type)) for v, slot in pairs])
        if result is not None:
            self.store(result, element(results, lane, result.type))
        self.store(rest := self.op(ops.AND, lanes, self.op(ops.SUB, lanes, 1)), left)
        self.branch(self.op(ops.NE, rest, 0), top, end)
        self.start(end)
        if result is None:
            return result
        return typing.cast(Result, self.load(result.type, results, self.lanes))

    @contextmanager
    def counted_loop(self, start: Operand, stop: Operand, step: int) -> Iterator[Operand]:
        """A counted loop that runs at least once."""
        counter, top, end = self.alloca("i64"), self.label(), self.label()
        self.store(start, counter)
        self.start(top)
        yield (index := self.load(I64, counter))
        self.store(following := self.op(ops.ADD, index, step), counter)
        self.branch(self.op(ops.LT, following, stop), top, end)
        self.start(end)

    def pause(self, polls: Operand) -> None:
        """Yield the core to the thread that is polled, and sleep after many polls."""
        sleep = self.cast(self.op(ops.MIN, self.op(ops.SHR, polls, 2), _MAX_SLEEP), I32)
        self.if_else(
            self.op(ops.LT, polls, _EAGER_POLLS),
            lambda: self.call("sched_yield", I32),
            lambda: self.call("usleep", I32, sleep),
        )

    def library(self, name: str, *args: Operand) -> Operand:
        type, symbol = args[0].type, c_name(name, args[0].type)
        if not args[0].lanes:
            return self.call(symbol, type, *args, attributes=PURE)
        width = self.instructions.register_bits // type.bits
        variant = f"_ZGV{self.instructions.variant}N{width}{'v' * len(args)}_{symbol}"
        if not self.instructions.has_function(variant):
            each = partial(self.library, name)
            return self.outline(lambda: self.for_each_lane(list(args), each))
        safe = [self.blend(arg, _SAFE_ARGUMENTS.get(name, 0.5)) for arg in args]
        pieces = []
        for first in range(0, self.lanes, width):
            parts = [self.shuffle(x, x, list(range(first, first + width))) for x in safe]
            pieces.append(self.call(variant, type, *parts, lanes=width, attributes=PURE))
        while len(pieces) > 1:
            order = list(range(2 * pieces[0].lanes))
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [self.shuffle(a, b, order) for a, b in pairs]
        return pieces[0]

    def _converts_slowly(self, value: Operand, type: Type) -> bool:
        """Before AVX-512, x86 converts between floats and int32 only. Most values fit that."""
        is_wide = {value.type.kind, type.kind} == {"f", "i"} and I64 in (value.type, type)
        return is_wide and bool(value.lanes) and self.instructions.variant in "bd"

    def truncate(self, value: Operand, type: Type) -> Operand:
        is_slow = self._converts_slowly(value, type)
        return self.cast(value, type) if is_slow else super().truncate(value, type)

    def cast(self, value: Operand, type: Type) -> Operand:
        if not self._converts_slowly(value, type):
            return super().cast(value, type)
        if type is I64:
            fits = self.op(ops.LT, self.intrinsic("fabs", value), 2.0**31)
            narrow = self.truncate(value, I32)
        else:
            narrow = self.cast(value, I32)
            fits = self.op(ops.EQ, self.cast(narrow, I64), value)
        mask = self.mask

        def one_by_one() -> Operand:
            return self.for_each_lane([value], lambda x: self.cast(x, type))

        return self.if_else(
            self.op(ops.EQ, self.op(ops.AND, self.to_mask(fits), mask), mask),
            lambda: self.cast(narrow, type),
            lambda: self.outline(one_by_one),
            likely=True,
        )
