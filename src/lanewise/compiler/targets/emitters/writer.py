"""Writes LLVM IR as text, which is several times quicker than building llvmlite's objects."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar, cast

from lanewise.compiler import ir


class Operand(NamedTuple):
    """An LLVM value: a scalar, or a vector of `lanes` elements. It prints with its type."""

    type: ir.Type
    llvm_type: str
    text: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"{self.llvm_type} {self.text}"


Result = TypeVar("Result", bound=Operand | None)

TRUE, FALSE = (Operand(ir.BOOL, "i1", text) for text in ("true", "false"))

_NAME = re.compile(r"(?<=%)[vb]\d+|^b\d+", re.MULTILINE)
_DEFINED = re.compile(r"^  %(v\d+) = ", re.MULTILINE)
_WEIGHTS = {None: "", True: ", !prof !0", False: ", !prof !1"}
_METADATA = (
    '!0 = !{!"branch_weights", i32 2000, i32 1}',
    '!1 = !{!"branch_weights", i32 1, i32 2000}',
)


class Module:
    """An LLVM module's text. No user's string needs escaping: the compiler makes every name."""

    struct_padding: tuple[str, ...] = ()
    """The types of unused fields at the start of each struct."""

    def __init__(self, triple: str, pointers: Mapping[ir.Type, str]) -> None:
        self._triple = triple
        self._names = {ir.F32: "float", ir.F64: "double", ir.VOID: "void", **pointers}
        self._linkage = "internal" + pointers[ir.GLOBAL].removeprefix("ptr")
        self._tables: dict[bytes, str] = {}
        self._functions: dict[tuple[str, str], str] = {}
        self.items: dict[str, str] = {}
        """The text of each global and function, by its name."""

    def type(self, type: ir.Type, lanes: int = 0) -> str:
        name = self._names.get(type) or f"i{type.bits}"
        return f"<{lanes} x {name}>" if lanes else name

    def struct_type(self, items: list[Operand]) -> str:
        return f"{{{', '.join([*self.struct_padding, *[item.llvm_type for item in items]])}}}"

    def operand(self, type: ir.Type, text: str, lanes: int = 0) -> Operand:
        return Operand(type, self.type(type, lanes), text, lanes)

    def constant(self, type: ir.Type, value: float) -> Operand:
        if type is ir.BOOL:
            return TRUE if value else FALSE
        if type.kind == "f":
            return self.operand(type, "0x" + struct.pack(">d", value).hex())
        if type.kind == "p":
            return self.operand(type, "null")
        return self.operand(type, str(ir.NUMBERS["i", type.bits].wrap(int(value))))

    def constants(self, type: ir.Type, values: list[int]) -> Operand:
        items = ", ".join(str(self.constant(type, value)) for value in values)
        return self.operand(type, f"<{items}>", len(values))

    def table(self, contents: bytes) -> Operand:
        name = self._tables.setdefault(contents, f"@table.{len(self._tables)}")
        if name not in self.items:
            text = self.table_text(contents + bytes(16 - len(contents) % 16))
            self.items[name] = f"{name} = {self._linkage} constant {text}, align 16"
        return self.operand(ir.GLOBAL, name)

    def locks(self, count: int) -> Operand:
        """The module's table of 32-bit locks, which are 0 when it is loaded."""
        self.items["@locks"] = f"@locks = {self._linkage} global [{count} x i32] zeroinitializer"
        return self.operand(ir.GLOBAL, "@locks")

    def table_text(self, contents: bytes) -> str:
        text = "\\" + contents.hex("\\")
        return f'[{len(contents)} x i8] c"{text}"'

    def intern_function(self, result: str, rest: str) -> str:
        """Define an internal function, unless one with this text exists, and give its name."""
        name = self._functions.setdefault((result, rest), f"@outlined.{len(self._functions)}")
        self.items[name] = f"define internal {result} {name}{rest}"
        return name

    def text(self) -> str:
        lines = f'target triple = "{self._triple}"', *self.items.values(), *_METADATA
        return "\n".join(lines) + "\n"


class FunctionWriter:
    """An LLVM function's text. Instructions after a terminator go to an unreachable block."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._prologue: list[str] = []
        self._allocas: list[str] = []
        self._types: dict[str, str] = {}
        self._lines: list[str] = ["start:"]
        self._count = 0
        self._block: str | None = "start"

    def finish(self, name: str, header: str) -> None:
        if self._block:
            self.terminate("unreachable")
        lines = "entry:", *self._allocas, *self._prologue, "  br label %start", *self._lines
        self.module.items[name] = "\n".join((f"define {header} {{", *lines, "}"))

    def append(self, instruction: str) -> None:
        if self._block is None:
            self.start(self.label())
        self._lines.append(f"  {instruction}")

    def annotate(self, metadata: str) -> None:
        """Attach metadata to the last instruction."""
        self._lines[-1] += metadata

    def emit(self, type: ir.Type, lanes: int, instruction: str) -> Operand:
        value = self.module.operand(type, self.named(instruction), lanes)
        self._types[value.text] = value.llvm_type
        return value

    def emit_like(self, model: Operand, instruction: str = "") -> Operand:
        """A new value of the model's type: an instruction's result, or else a parameter."""
        name = self.named(instruction)
        self._types[name] = model.llvm_type
        return Operand(model.type, model.llvm_type, name, model.lanes)

    def named(self, instruction: str) -> str:
        """The name of an instruction's result, whose type may be one that the IR lacks."""
        self._count += 1
        name = f"%v{self._count}"
        if instruction:
            self.append(f"{name} = {instruction}")
        return name

    def outline(self, build: Callable[[], Result]) -> Result:
        """Emit cold or bulky code as a call of a noinline function. Identical functions are merged.

        LLVM's compile time grows faster than a function's size, so large kernels need this.
        """
        outer = self._allocas, self._lines, self._block
        self._allocas, self._lines, self._block = [], ["start:"], "start"
        result = build()
        self.terminate(f"ret {result or 'void'}")
        text = "\n".join(("entry:", *self._allocas, "  br label %start", *self._lines))
        self._allocas, self._lines, self._block = outer

        names: dict[str, str] = {}
        own = set(_DEFINED.findall(text))
        text = _NAME.sub(lambda name: names.setdefault(name[0], f"x{len(names)}"), text)
        free = [name for name in names if name[0] == "v" and name not in own]
        given = ", ".join(f"{self._types['%' + name]} %{name}" for name in free)
        taken = ", ".join(f"{self._types['%' + name]} %{names[name]}" for name in free)
        returned = "void" if result is None else result.llvm_type
        definition = f"({taken}) nounwind noinline {{\n{text}\n}}"
        call = f"call {returned} {self.module.intern_function(returned, definition)}({given})"
        if result is None:
            self.append(call)
            return result
        return cast(Result, self.emit_like(result, call))

    @contextmanager
    def in_prologue(self) -> Iterator[None]:
        """Emit branch-free code in the entry block, which dominates the whole function."""
        lines, block = self._lines, self._block
        self._lines, self._block = self._prologue, "entry"
        yield
        self._lines, self._block = lines, block

    def alloca(self, llvm_type: str, alignment: int = 0) -> Operand:
        alloca = self.emit_like(self.module.operand(ir.PRIVATE, ""))
        aligned = f", align {alignment}" if alignment else ""
        space = "" if alloca.llvm_type == "ptr" else alloca.llvm_type.replace("ptr", ",")
        self._allocas.append(f"  {alloca.text} = alloca {llvm_type}{aligned}{space}")
        return alloca

    def load(self, type: ir.Type, pointer: Operand, lanes: int = 0, alignment: int = 0) -> Operand:
        loaded = self.module.type(type, lanes)
        return self.emit(type, lanes, f"load {loaded}, {pointer}, align {alignment or type.size}")

    def store(self, value: Operand, pointer: Operand, alignment: int = 0) -> None:
        self.append(f"store {value}, {pointer}, align {alignment or value.type.size}")

    def offset(self, pointer: Operand, offset: Operand | int) -> Operand:
        if isinstance(offset, int):
            offset = self.module.constant(ir.I64, offset)
        lanes = max(pointer.lanes, offset.lanes)
        return self.emit(pointer.type, lanes, f"getelementptr i8, {pointer}, {offset}")

    def call(
        self, name: str, type: ir.Type, *args: Operand, lanes: int = 0, attributes: str = ""
    ) -> Operand:
        """Call a function, which is declared with `attributes` unless the module has it."""
        result = self.module.type(type, lanes)
        if name not in self.module.items:
            types = ", ".join(arg.llvm_type for arg in args)
            self.module.items[name] = f"declare {result} @{name}({types}) {attributes}"
        instruction = f"call {result} @{name}({', '.join(map(str, args))})"
        if type is not ir.VOID:
            return self.emit(type, lanes, instruction)
        self.append(instruction)
        return self.module.operand(type, "")

    def call_struct(self, name: str, results: list[Operand], *args: Operand) -> list[Operand]:
        """Call a function that ends in `return_struct`. `results` gives only the types."""
        whole = self.module.struct_type(results)
        returned = self.named(f"call {whole} @{name}({', '.join(map(str, args))})")
        return [
            self.emit_like(result, f"extractvalue {whole} {returned}, {index}")
            for index, result in enumerate(results, len(self.module.struct_padding))
        ]

    def return_struct(self, results: list[Operand]) -> None:
        whole, returned = self.module.struct_type(results), "zeroinitializer"
        for index, result in enumerate(results, len(self.module.struct_padding)):
            returned = self.named(f"insertvalue {whole} {returned}, {result}, {index}")
        self.terminate(f"ret {whole} {returned}")

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        """Begin a block, which the current one falls into."""
        self.jump(label)
        self._lines.append(f"{label}:")
        self._block = label

    def terminate(self, instruction: str) -> None:
        self.append(instruction)
        self._block = None

    def jump(self, label: str) -> None:
        if self._block:
            self.terminate(f"br label %{label}")

    def branch(self, condition: Operand, yes: str, no: str, likely: bool | None = None) -> None:
        self.terminate(f"br {condition}, label %{yes}, label %{no}{_WEIGHTS[likely]}")

    def jump_unless(self, condition: Operand, label: str, likely: bool | None = None) -> None:
        onwards = self.label()
        self.branch(condition, onwards, label, likely)
        self.start(onwards)

    @contextmanager
    def if_then(self, condition: Operand, likely: bool | None = None) -> Iterator[None]:
        end = self.label()
        self.jump_unless(condition, end, likely)
        yield
        self.start(end)

    def if_else(
        self,
        condition: Operand,
        then: Callable[[], Result],
        otherwise: Callable[[], Result],
        likely: bool | None = None,
    ) -> Result:
        """Emit an if-else, and a phi of the two sides' results."""
        if condition in (TRUE, FALSE):
            return then() if condition == TRUE else otherwise()
        labels, end = (self.label(), self.label()), self.label()
        self.branch(condition, *labels, likely)
        incoming: list[str] = []
        for label, build in zip(labels, (then, otherwise), strict=True):
            self.start(label)
            result = build()
            if result is not None:
                incoming.append(f"[{result.text}, %{self._block}]")
            self.jump(end)
        self.start(end)
        if result is None:
            return result
        return cast(Result, self.emit_like(result, f"phi {result.llvm_type} {', '.join(incoming)}"))
