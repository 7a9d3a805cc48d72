"""A function that works on vectors of work-items.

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
from lanewise.compiler.targets.emitters.instructions import PURE, Instructions, c_name
from lanewise.compiler.targets.emitters.writer import FALSE, Module, Operand, Result

_HARMLESS = {"acosh": 2.0}
"""What idle lanes give libmvec, if not 0.5. One NaN or huge value slows it five times."""

_EAGER_TURNS, _LONGEST_NAP = 200, 1000
"""A waiting loop sleeps after so many turns, for at most so many microseconds."""


class Vectors(Instructions):
    def __init__(
        self, module: Module, instructions: InstructionSet, lanes: int, fast_math: bool = False
    ) -> None:
        super().__init__(module, fast_math)
        self.instructions = instructions
        self.lanes = lanes
        self.mask_type = ir.NUMBERS["u", lanes]
        self._mask = self.slot(module.type(self.mask_type))

    @property
    def mask(self) -> Operand:
        """The lanes that are active. While code runs, there is at least one."""
        return self.load(self.mask_type, self._mask)

    @mask.setter
    def mask(self, lanes: Operand) -> None:
        self.store(lanes, self._mask)

    def wide(self, value: Operand) -> Operand:
        return self.splat(value, self.lanes)

    def iota(self, type: Type, step: int = 1) -> Operand:
        return self.module.constants(type, [lane * step for lane in range(self.lanes)])

    def packed(self, flags: Operand) -> Operand:
        """A mask, from a bool for each lane or one for all."""
        if not flags.lanes:
            return self.select(flags, self.constant(self.mask_type, -1), 0)
        return self.emit(self.mask_type, 0, f"bitcast {flags} to i{self.lanes}")

    def unpacked(self, mask: Operand) -> Operand:
        return self.emit(BOOL, self.lanes, f"bitcast {mask} to <{self.lanes} x i1>")

    def flags(self) -> Operand:
        """The mask for a masked access. Before AVX-512, LLVM would unpack it bit by bit."""
        if self.instructions.register_bits == 512:
            return self.unpacked(self.mask)
        bits = self.module.constants(ir.U32, [1 << lane for lane in range(self.lanes)])
        return self.op(ops.EQ, self.op(ops.AND, self.cast(self.mask, ir.U32), bits), bits)

    def blend(self, new: Operand, old: Operand | float) -> Operand:
        return self.select(self.unpacked(self.mask), self.wide(new), old)

    def first_lanes(self, count: Operand) -> Operand:
        """A mask with a lane for each of so many work-items, as far as there are lanes."""
        ones = self.op(ops.SUB, self.op(ops.SHL, 1, self.op(ops.MIN, count, self.lanes)), 1)
        return self.cast(ones, self.mask_type)

    def first_lane(self, mask: Operand) -> Operand:
        return self.cast(self.intrinsic("cttz", mask, FALSE), I64)

    def active_count(self) -> Operand:
        return self.cast(self.intrinsic("ctpop", self.mask), I64)

    def aside(self, build: Callable[[], Result]) -> Result:
        """The code runs under the current mask, and can't change it for what follows."""
        outer, mask = self._mask, self.mask

        def masked() -> Result:
            self._mask = self.slot(mask.llvm_type)
            self.mask = mask
            return build()

        result = super().aside(masked)
        self._mask = outer
        return result

    def lanes_of(self, vector: Operand) -> Iterator[Operand]:
        """Each lane's element. Through memory that is quicker than from a register, on x86."""
        self.store(vector, slot := self.slot(vector.llvm_type))
        element, size = self.module.type(vector.type), vector.type.size
        for lane in range(self.lanes):
            place = self.offset(slot, lane * size)
            yield self.emit(vector.type, 0, f"load volatile {element}, {place}, align {size}")

    def for_each_lane(self, vectors: list[Operand], build: Callable[..., Result]) -> Result:
        """Loop over the active lanes, in order. `build` gets the lane's element of each vector."""
        slots = [self.slot(vector.llvm_type) for vector in vectors]
        for vector, slot in zip(vectors, slots, strict=True):
            self.store(vector, slot)
        room = self.module.operand(I64, "zeroinitializer", self.lanes)
        self.store(room, results := self.slot(room.llvm_type))

        def element(slot: Operand, lane: Operand, type: Type) -> Operand:
            return self.offset(slot, self.op(ops.MUL, lane, type.size))

        with self._each_lane() as lane:
            pairs = zip(vectors, slots, strict=True)
            result = build(*[self.load(v.type, element(slot, lane, v.type)) for v, slot in pairs])
            if result is not None:
                self.store(result, element(results, lane, result.type))
        if result is None:
            return result
        return typing.cast(Result, self.load(result.type, results, self.lanes))

    @contextmanager
    def _each_lane(self) -> Iterator[Operand]:
        left, top, end = self.slot(f"i{self.lanes}"), self.label(), self.label()
        self.store(self.mask, left)
        self.start(top)
        lanes = self.load(self.mask_type, left)
        yield self.first_lane(lanes)
        rest = self.op(ops.AND, lanes, self.op(ops.SUB, lanes, 1))
        self.store(rest, left)
        self.branch(self.op(ops.NE, rest, 0), top, end)
        self.start(end)

    @contextmanager
    def counting(self, start: Operand, stop: Operand, step: int) -> Iterator[Operand]:
        """A loop that takes at least one turn."""
        counter, top, end = self.slot("i64"), self.label(), self.label()
        self.store(start, counter)
        self.start(top)
        yield (index := self.load(I64, counter))
        self.store(following := self.op(ops.ADD, index, step), counter)
        self.branch(self.op(ops.LT, following, stop), top, end)
        self.start(end)

    def pause(self, turns: Operand) -> None:
        """Leave the core to the thread that is waited for, and sleep once that has taken long."""
        nap = self.cast(self.op(ops.MIN, self.op(ops.SHR, turns, 2), _LONGEST_NAP), I32)
        self.either(
            self.op(ops.LT, turns, _EAGER_TURNS),
            lambda: self.call("sched_yield", I32),
            lambda: self.call("usleep", I32, nap),
        )

    def library(self, name: str, *args: Operand) -> Operand:
        type, symbol = args[0].type, c_name(name, args[0].type)
        if not args[0].lanes:
            return self.call(symbol, type, *args, attributes=PURE)
        width = self.instructions.register_bits // type.bits
        variant = f"_ZGV{self.instructions.variant}N{width}{'v' * len(args)}_{symbol}"
        if not self.instructions.has_function(variant):
            each = partial(self.library, name)
            return self.aside(lambda: self.for_each_lane(list(args), each))
        safe = [self.blend(arg, _HARMLESS.get(name, 0.5)) for arg in args]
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

        return self.either(
            self.op(ops.EQ, self.op(ops.AND, self.packed(fits), mask), mask),
            lambda: self.cast(narrow, type),
            lambda: self.aside(one_by_one),
            likely=True,
        )
