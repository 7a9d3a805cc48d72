"""The IR as text.

    %3: f32 = mul {fused} %1 0.5:f32        a result and its type, the opcode, `attr`, the operands
    set {$0} index.0                        `$0` is a variable, and `index.0` an input
    exit {^1}                               `^1` is a block

A constant or an input is an i64 unless it names a type. A parameter is `source.leaf.axis`.
"""

from __future__ import annotations

from collections import Counter

from lanewise.compiler import ir
from lanewise.compiler.ir import ops


def text_of(kernel: ir.Kernel) -> str:
    printer = _Printer()
    facts = {"rank": kernel.rank, "no_alias": kernel.no_alias}
    heading = " ".join(f"{name}={fact}" for name, fact in facts.items() if fact)
    printer.unit(f"kernel {printer.name(kernel.root)} {heading}", kernel)
    for function in kernel.functions:
        printer.unit(f"function {printer.name(function.root)} {printer.name(function)}", function)
    if wide := kernel.coarsened:
        printer.unit(f"wide {printer.name(wide.root)} done={printer.name(wide.done)}", wide)
    return "".join(f"{line.rstrip()}\n" for line in printer.lines)


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[object, str] = {}
        self._counts: Counter[str] = Counter()

    def unit(self, heading: str, unit: ir.Kernel) -> None:
        self.lines.append(heading)
        self._body(unit.body, "  ")

    def _body(self, body: ir.Body, indent: str) -> None:
        for statement in body:
            self.lines.append(indent + " ".join(self._words(statement)))
            for position, inner in enumerate(statement.bodies):
                if position and inner:
                    self.lines.append(f"{indent}else")
                self._body(inner, f"{indent}  ")

    def _words(self, statement: ir.Statement) -> list[str]:
        result = statement.index if isinstance(statement, ir.For) else statement
        words = [statement.code.name]
        if isinstance(result, ir.Op) and result.type is not ir.VOID:
            words.insert(0, f"{self.name(result)}: {result.type} =")
        if statement.code is ops.DECLARE:
            words.append(f"{{{self._declared(statement.variable)}}}")
        elif statement.attr is not None:
            words.append(f"{{{self.name(statement.attr)}}}")
        elif isinstance(statement, ir.Region):
            words += map(self._declared, statement.live_out)
        elif isinstance(statement, ir.Block):
            words.append(self.name(statement))
        return words + list(map(self.name, statement.args))

    def _declared(self, variable: ir.Variable) -> str:
        return f"{self.name(variable)}:{variable.type}"

    def name(self, thing: object) -> str:
        match thing:
            case ir.Const() | ir.Input():
                text = repr(thing.value) if isinstance(thing, ir.Const) else _input(thing)
                return text if thing.type in (ir.I64, ir.BOOL) else f"{text}:{thing.type}"
            case ir.Flag():
                return thing.name.lower()
            case ir.Failure():
                return f"site={thing.site} {self.name(thing.block)}"
            case ir.Access():
                usual = ir.Access._field_defaults
                fields = thing._asdict() | {"leaves": ",".join(map(str, sorted(thing.leaves)))}
                return " ".join(f"{k}={v}" for k, v in fields.items() if v != usual.get(k, ""))
            case int():
                return str(thing)
        if thing not in self._names:
            sigil = {ir.Variable: "$", ir.Block: "^", ir.Function: "@"}.get(type(thing), "%")
            self._names[thing] = f"{sigil}{self._counts[sigil]}"
            self._counts[sigil] += 1
        return self._names[thing]


def _input(value: ir.Input) -> str:
    if value.code is ops.PARAMETER:
        source, leaf, axis = value.parameter
        return f"{source.name.lower()}.{leaf}.{axis}"
    attr = len(value.attr) if isinstance(value.attr, bytes) else value.attr
    numbers = attr if isinstance(attr, tuple) else () if attr is None else (attr,)
    return ".".join([value.code.name, *map(str, numbers)])
