"""A function that works on vectors of work-items, and the out-of-line helpers that it calls.

A mask is an integer with a bit for each lane, so that the usual tests of it are scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, I32, I64, Type
from lanewise.compiler.targets.cpu.instruction_sets import InstructionSet
from lanewise.compiler.targets.instructions import PURE, Instructions, c_name, suffix
from lanewise.compiler.targets.writer import FALSE, Module, Operand

_HARMLESS = {"acosh": 2.0}
"""What idle lanes give libmvec, if not 0.5. One NaN or huge value slows it five times."""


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

    def blend(self, new: Operand, old: Operand | float) -> Operand:
        return self.select(self.unpacked(self.mask), self.wide(new), old)

    def first_lane(self, mask: Operand) -> Operand:
        return self.cast(self.intrinsic("cttz", mask, FALSE), I64)

    def helper(
        self, name: str, type: Type, args: list[Operand], build: Callable[..., Operand | None]
    ) -> Operand:
        """Call a function under the current mask. `build` gets it and its parameters, once."""
        lanes = 0 if type is ir.VOID or type.kind == "p" else self.lanes
        args = [*args, self.mask]
        name = ".".join([name, suffix(type), *[suffix(arg.type, arg.lanes) for arg in args]])
        if name not in self.module.items:
            inner = Vectors(self.module, self.instructions, self.lanes)
            parameters = [arg._replace(text=f"%p{place}") for place, arg in enumerate(args)]
            inner.mask = parameters[-1]
            inner.terminate(f"ret {build(inner, *parameters[:-1]) or 'void'}")
            signature = (
                f"{self.module.type(type, lanes)} @{name}({', '.join(map(str, parameters))})"
            )
            inner.finish(name, f"internal {signature} nounwind noinline")
        return self.call(name, type, *args, lanes=lanes)

    def for_each_lane(
        self, type: Type, vectors: list[Operand], build: Callable[..., Operand | None]
    ) -> Operand | None:
        """Loop over the active lanes, in order. `build` gets the lane's element of each vector."""
        slots = [self.slot(vector.llvm_type) for vector in vectors]
        for vector, slot in zip(vectors, slots, strict=True):
            self.store(vector, slot)
        if type is not ir.VOID:
            zeros = self.wide(self.constant(type, 0))
            self.store(zeros, results := self.slot(zeros.llvm_type))
        with self._each_lane() as lane:
            places = [
                self.offset(s, self.op("mul", lane, v.type.size))
                for v, s in zip(vectors, slots, strict=True)
            ]
            result = build(*[self.load(v.type, p) for v, p in zip(vectors, places, strict=True)])
            if result:
                self.store(result, self.offset(results, self.op("mul", lane, type.size)))
        return None if type is ir.VOID else self.load(type, results, self.lanes)

    @contextmanager
    def _each_lane(self) -> Iterator[Operand]:
        left, top, end = self.slot(f"i{self.lanes}"), self.label(), self.label()
        self.store(self.mask, left)
        self.start(top)
        lanes = self.load(self.mask_type, left)
        yield self.first_lane(lanes)
        rest = self.op("and", lanes, self.op("sub", lanes, 1))
        self.store(rest, left)
        self.branch(self.op("ne", rest, 0), top, end)
        self.start(end)

    def library(self, name: str, *args: Operand) -> Operand:
        type, symbol = args[0].type, c_name(name, args[0].type)
        if not args[0].lanes:
            return self.call(symbol, type, *args, attributes=PURE)
        width = self.instructions.register_bits // type.bits
        variant = f"_ZGV{self.instructions.variant}N{width}{'v' * len(args)}_{symbol}"
        if not self.instructions.has_function(variant):

            def one_by_one(f: Vectors, *vectors: Operand) -> Operand | None:
                return f.for_each_lane(type, list(vectors), lambda *xs: f.library(name, *xs))

            return self.helper(symbol, type, list(args), one_by_one)
        safe = [self.blend(arg, _HARMLESS.get(name, 0.5)) for arg in args]
        pieces = []
        for first in range(0, self.lanes, width):
            parts = [self.shuffle(x, x, list(range(first, first + width))) for x in safe]
            pieces.append(self.call(variant, type, *parts, lanes=width, attributes=PURE))
        while len(pieces) > 1:
            order = list(range(2 * pieces[0].lanes))
            pieces = [
                self.shuffle(a, b, order) for a, b in zip(pieces[::2], pieces[1::2], strict=True)
            ]
        return pieces[0]

    def cast(self, value: Operand, type: Type) -> Operand:
        """Before AVX-512, x86 converts between floats and int32 only. Most values fit that."""
        is_slow = {value.type.kind, type.kind} == {"f", "i"} and I64 in (value.type, type)
        if not (is_slow and value.lanes and self.instructions.variant in "bd"):
            return super().cast(value, type)
        if type is I64:
            fits = self.op("lt", self.intrinsic("fabs", value), 2.0**31)
            narrow = self.emit(I32, self.lanes, f"freeze {self.convert('fptosi', value, I32)}")
        else:
            narrow = self.cast(value, I32)
            fits = self.op("eq", self.cast(narrow, I64), value)
        mask = self.mask

        def one_by_one(f: Vectors, vector: Operand) -> Operand | None:
            return f.for_each_lane(type, [vector], lambda x: f.cast(x, type))

        return self.either(
            self.op("eq", self.op("and", self.packed(fits), mask), mask),
            lambda: self.cast(narrow, type),
            lambda: self.helper("cast", type, [value], one_by_one),
            likely=True,
        )
