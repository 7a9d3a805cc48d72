"""The IR's pure operations as LLVM instructions, for all targets, on scalars and vectors alike.

A new operation needs one entry in `FORMS`. A new function in `ops.MATH` needs none: each target
calls its math library by the C name. No form may give poison, whatever its operands, as inactive
lanes compute with stale values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.ir import BOOL, Type, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.targets.emitters.writer import FALSE, TRUE, FunctionWriter, Module, Operand

OperandLike: TypeAlias = Operand | int | float
"""A Python number stands for a constant of the other operand's type."""

PURE = "nounwind willreturn memory(none)"

_NATIVE_MATH = {ops.TABLE[n] for n in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")}

Form: TypeAlias = Callable[..., Operand]
"""Takes the writer and an operation's operands, which all have the same number of lanes."""


def _binary(signed: str, unsigned: str = "", floating: str = "", gives: Type | None = None) -> Form:
    """One instruction, chosen by the operands' type. Float arithmetic gets the fast-math flags."""

    def form(f: InstructionWriter, a: Operand, b: Operand) -> Operand:
        name = signed if a.type.kind == "i" else unsigned or signed
        if a.type.kind == "f":
            name = floating if gives else f"{floating} {f.float_flags}"
        return f.emit(gives or a.type, a.lanes, f"{name} {a}, {b.text}")

    return form


def _shift(signed: str, unsigned: str) -> Form:
    shift = _binary(signed, unsigned)
    return lambda f, a, count: shift(f, a, f.op(ops.AND, count, a.type.bits - 1))


def _through_half(first: str, second: str, type: Type) -> Form:
    def form(f: InstructionWriter, a: Operand) -> Operand:
        half = f"<{a.lanes} x half>" if a.lanes else "half"
        middle = a._replace(llvm_type=half, text=f.named(f"{first} {a} to {half}"))
        return f.convert(second, middle, type)

    return form


FORMS: dict[Opcode, Form] = {
    ops.ADD: _binary("add", floating="fadd"),
    ops.SUB: _binary("sub", floating="fsub"),
    ops.MUL: _binary("mul", floating="fmul"),
    ops.DIV: _binary("", floating="fdiv"),
    ops.QUOT: _binary("sdiv", "udiv"),
    ops.REM: _binary("srem", "urem"),
    **{opcode: _binary(opcode.name) for opcode in (ops.AND, ops.OR, ops.XOR)},
    ops.SHL: _shift("shl", "shl"),
    ops.SHR: _shift("ashr", "lshr"),
    ops.EQ: _binary("icmp eq", "icmp eq", "fcmp oeq", BOOL),
    ops.NE: _binary("icmp ne", "icmp ne", "fcmp une", BOOL),
    ops.LT: _binary("icmp slt", "icmp ult", "fcmp olt", BOOL),
    ops.LE: _binary("icmp sle", "icmp ule", "fcmp ole", BOOL),
    ops.BELOW: _binary("icmp ult", gives=BOOL),
    ops.MIN: lambda f, a, b: f.intrinsic("smin" if a.type.kind == "i" else "umin", a, b),
    ops.MAX: lambda f, a, b: f.intrinsic("smax" if a.type.kind == "i" else "umax", a, b),
    ops.WRAP: lambda f, i, n: f.select(f.op(ops.LT, i, 0), f.op(ops.ADD, i, n), i),
    ops.NEG: lambda f, a: (
        f.emit_like(a, f"fneg {a}") if a.type.kind == "f" else f.op(ops.SUB, 0, a)
    ),
    ops.ABS: lambda f, a: f.intrinsic(*(("fabs", a) if a.type.kind == "f" else ("abs", a, FALSE))),
    ops.POPCOUNT: lambda f, a: f.intrinsic("ctpop", a),
    ops.REVERSE_BITS: lambda f, a: f.intrinsic("bitreverse", a),
    ops.LEADING_ZEROS: lambda f, a: f.intrinsic("ctlz", a, FALSE),
    ops.TRAILING_ZEROS: lambda f, a: f.intrinsic("cttz", a, FALSE),
    ops.TO_HALF: _through_half("fptrunc", "bitcast", ir.U16),
    ops.FROM_HALF: _through_half("bitcast", "fpext", ir.F32),
    ops.ADDRESS: lambda f, pointer: f.convert("ptrtoint", pointer, ir.I64),
}


class InstructionWriter(FunctionWriter):
    def __init__(self, module: Module, fast_math: bool = False, fuses: bool = False) -> None:
        """`fuses` lets LLVM and the vendor's compiler contract any multiply and add."""
        super().__init__(module)
        self.fast_math, self.constant = fast_math, module.constant
        strict = "contract" if fuses else ""
        self.float_flags = "reassoc nsz arcp contract afn" if fast_math else strict

    def splat(self, value: Operand, lanes: int) -> Operand:
        if value.lanes == lanes:
            return value
        if value.text[0] not in "%@":
            return self.module.operand(value.type, f"splat ({value})", lanes)
        vector = self.module.type(value.type, lanes)
        one = self.emit(value.type, lanes, f"insertelement {vector} poison, {value}, i32 0")
        instruction = f"shufflevector {one}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.emit(value.type, lanes, instruction)

    def shuffle(self, first: Operand, second: Operand, indices: list[int]) -> Operand:
        order = self.module.constants(ir.I32, indices)
        return self.emit(first.type, len(indices), f"shufflevector {first}, {second}, {order}")

    def extract(self, vector: Operand, lane: Operand | int) -> Operand:
        index = self.constant(ir.I32, lane) if isinstance(lane, int) else lane
        return self.emit(vector.type, 0, f"extractelement {vector}, {index}")

    def build_vector(self, scalars: list[Operand]) -> Operand:
        vector = self.module.operand(scalars[0].type, "poison", len(scalars))
        for lane, scalar in enumerate(scalars):
            instruction = f"insertelement {vector}, {scalar}, i32 {lane}"
            vector = self.emit(scalar.type, len(scalars), instruction)
        return vector

    def intrinsic(self, name: str, *args: Operand, flags: str = "") -> Operand:
        """Call an LLVM intrinsic that is overloaded on its first operand's type, and returns it."""
        first = args[0]
        full = f"llvm.{name}.{suffix(first.type, first.lanes)}"
        types = ", ".join(arg.llvm_type for arg in args)
        self.module.items.setdefault(full, f"declare {first.llvm_type} @{full}({types})")
        call = f"call {flags} {first.llvm_type} @{full}({', '.join(map(str, args))})"
        return self.emit(first.type, first.lanes, call)

    def all(self, *conditions: Operand) -> Operand:
        result = TRUE
        for condition in dict.fromkeys(conditions):
            if FALSE in (result, condition):
                return FALSE
            if condition != TRUE:
                result = condition if result == TRUE else self.op(ops.AND, result, condition)
        return result

    def select(self, condition: Operand, chosen: OperandLike, other: OperandLike) -> Operand:
        a, b = self._alike(chosen, other)
        if condition in (TRUE, FALSE):
            return a if condition == TRUE else b
        lanes = max(condition.lanes, a.lanes)
        a, b = self.splat(a, lanes), self.splat(b, lanes)
        return self.emit(a.type, lanes, f"select {condition}, {a}, {b}")

    def op(self, opcode: Opcode, first: OperandLike, second: OperandLike) -> Operand:
        """A binary operation. A scalar operand is broadcast if the other is a vector."""
        return FORMS[opcode](self, *self._alike(first, second))

    def operation(self, op: ir.Op, args: list[Operand]) -> Operand:
        """Any pure operation. Those matched here need its flag or its result's type."""
        match opcode := op.code:
            case ops.SELECT:
                return self.select(*args)
            case ops.CAST if op.flag is ir.Flag.IN_RANGE:
                return self.truncate(args[0], op.type)
            case ops.CAST:
                return self.cast(args[0], op.type)
            case ops.BITCAST:
                return self.convert("bitcast", args[0], op.type)
            case ops.ADD | ops.SUB | ops.MUL | ops.DIV if op.flag is ir.Flag.EXACT:
                a, b = self._alike(*args)
                return self.emit_like(a, f"f{opcode.name} {a}, {b.text}")
        if opcode in FORMS and len(args) == 2:
            return self.op(opcode, *args)
        if opcode not in FORMS and opcode not in ops.MATH:
            raise NotImplementedError(f"no stage lowered `{opcode}`, and `FORMS` lacks it")
        lanes = max(arg.lanes for arg in args)
        args = [self.splat(arg, lanes) for arg in args]
        return self.math(opcode, *args) if opcode in ops.MATH else FORMS[opcode](self, *args)

    def math(self, opcode: Opcode, *args: Operand) -> Operand:
        if opcode in _NATIVE_MATH:
            flags = self.float_flags if opcode is ops.SQRT else ""
            return self.intrinsic(opcode.name, *args, flags=flags)
        if opcode not in (ops.MINIMUM, ops.MAXIMUM, ops.FMIN, ops.FMAX):
            return self.library(opcode.name, *args)
        a, b = args
        wins = self.op(ops.LT, *((a, b) if opcode in (ops.MINIMUM, ops.FMIN) else (b, a)))
        decides = a if opcode in (ops.MINIMUM, ops.MAXIMUM) else b  # if it is NaN, `a` is chosen
        return self.select(self.op(ops.OR, wins, self.op(ops.NE, decides, decides)), a, b)

    def library(self, name: str, *args: Operand) -> Operand:
        """Call a function of the target's math library, by its C name for float64."""
        raise NotImplementedError

    def convert(self, instruction: str, value: Operand, type: Type) -> Operand:
        target = self.module.type(type, value.lanes)
        return self.emit(type, value.lanes, f"{instruction} {value} to {target}")

    def cast(self, value: Operand, type: Type) -> Operand:
        source = value.type
        if source.kind == "f" and type.kind != "f":
            return self._saturate(value, type)
        if source.kind != "f" and type.kind == "f":
            return self.convert("sitofp" if source.kind == "i" else "uitofp", value, type)
        if source.bits == type.bits:
            return value._replace(type=type)
        if type.kind == "f":
            return self.convert("fpext" if type is ir.F64 else "fptrunc", value, type)
        widen = "sext" if source.kind == "i" else "zext"
        return self.convert("trunc" if type.bits < source.bits else widen, value, type)

    def truncate(self, value: Operand, type: Type) -> Operand:
        """Convert a float to an integer. The result is arbitrary if it is out of range."""
        result = self.convert("fptosi" if type.kind == "i" else "fptoui", value, type)
        return self.emit(type, value.lanes, f"freeze {result}")

    def to_word(self, value: Operand) -> Operand:
        """A scalar's bits, zero-extended to a 64-bit word."""
        unsigned = ir.NUMBERS.get(("u", value.type.bits), BOOL)
        return self.cast(self.convert("bitcast", value, unsigned), ir.U64)

    def from_word(self, word: Operand, type: Type) -> Operand:
        return self.convert("bitcast", self.cast(word, ir.NUMBERS["u", type.bits]), type)

    def atomic(
        self, kind: Opcode, type: Type, pointer: Operand, values: list[Operand], scope: str = ""
    ) -> Operand:
        order = f"{scope} monotonic"
        ending = f"{order}, align {type.size}"
        if kind is ops.LOAD:
            return self.emit(type, 0, f"load atomic {self.module.type(type)}, {pointer} {ending}")
        if kind is ops.STORE:
            self.append(f"store atomic {values[0]}, {pointer} {ending}")
            return values[0]
        if kind is ops.COMPARE_EXCHANGE:
            swap = f"cmpxchg {pointer}, {values[0]}, {values[1]} {order} monotonic"
            pair = f"{{{values[0].llvm_type}, i1}} {self.named(swap)}"
            return self.emit(type, 0, f"extractvalue {pair}, 0")
        unsigned = "u" if type.kind == "u" and kind in (ops.MIN, ops.MAX) else ""
        name = "xchg" if kind is ops.EXCHANGE else kind.name
        name = ("f" if type.kind == "f" else unsigned) + name
        return self.emit(type, 0, f"atomicrmw {name} {pointer}, {values[0]} {ending}")

    def non_atomic(
        self, kind: Opcode, type: Type, pointer: Operand, values: list[Operand]
    ) -> Operand:
        """An atomic's effect by a plain load and store, for memory that no other thread sees."""
        old = self.load(type, pointer)
        if kind is not ops.LOAD:
            self.store(self.updated(kind, old, values), pointer)
        return old

    def updated(self, kind: Opcode, old: Operand, values: list[Operand]) -> Operand:
        """The value that an atomic stores if it reads `old`."""
        if kind is ops.COMPARE_EXCHANGE:
            return self.select(self.op(ops.EQ, old, values[0]), values[1], old)
        if kind in (ops.EXCHANGE, ops.STORE):
            return values[0]
        if kind in (ops.MIN, ops.MAX) and old.type.kind == "f":
            return self.math(ops.FMIN if kind is ops.MIN else ops.FMAX, old, values[0])
        return self.op(kind, old, values[0])

    def fence(self, scope: str = "", order: str = "seq_cst") -> None:
        self.append(f"fence {scope} {order}")

    def _saturate(self, value: Operand, type: Type) -> Operand:
        # `llvm.fptosi.sat` does the same, but x86 runs it one lane at a time.
        least, greatest = type.bounds
        within = self.convert("fptosi" if type.kind == "i" else "fptoui", value, type)
        within = self.select(self.op(ops.LE, value, float(least)), least, within)
        within = self.select(self.op(ops.LE, float(greatest + 1), value), greatest, within)
        return self.select(self.op(ops.NE, value, value), 0, within)

    def _alike(self, a: OperandLike, b: OperandLike) -> tuple[Operand, Operand]:
        type = a.type if isinstance(a, Operand) else b.type if isinstance(b, Operand) else ir.I64
        x = a if isinstance(a, Operand) else self.constant(type, a)
        y = b if isinstance(b, Operand) else self.constant(type, b)
        return (x, self.splat(y, x.lanes)) if x.lanes else (self.splat(x, y.lanes), y)


def suffix(type: Type, lanes: int = 0) -> str:
    """A type as it is spelt in an overloaded intrinsic's name."""
    name = "p0" if type.kind == "p" else f"{'f' if type.kind == 'f' else 'i'}{type.bits}"
    return f"v{lanes}{name}" if lanes else name


def c_name(function: str, type: Type) -> str:
    return f"{function}f" if type is ir.F32 else function
