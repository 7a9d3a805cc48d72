"""The IR as text.

    %3: f32 = mul {fused} %1 0.5:f32        a result and its type, the opcode, `attr`, the operands
    set {$0} index.0                        `$0` is a variable, and `index.0` an input
    exit {^1}                               `^1` is a block

A constant or an input is an i64 unless it names a type. A parameter is `source.leaf.axis`.
A body is indented, and a second one follows `else`. tests/compiler/ir/parser.py reads this text.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from lanewise.compiler import ir
from lanewise.compiler.code import Parameter
from lanewise.compiler.ir import ops


def text_of(kernel: ir.Kernel, names: Mapping[object, str] = {}) -> str:
    """Values, variables, blocks and functions are numbered, unless they are in `names`."""
    printer = _Printer(names)
    facts = _facts(kernel, "rank", "shared_bytes", "private_bytes", "no_alias", "assumes_no_alias")
    facts += _facts(kernel, "small_arrays", "is_critical")
    ranges = [f"range[{_input(*key)}]={_fact(ends)}" for key, ends in kernel.assumed_ranges.items()]
    printer.unit("kernel", kernel, *facts, *ranges)
    for function in kernel.functions:
        types = [str(argument.type) for argument in function.arguments]
        results = map(str, function.results)
        printer.unit("function", function, printer.name(function), *types, "->", *results)
    if coarsened := kernel.coarsened:
        rules = coarsened.coarsening
        multiples = [f"multiple[{_input(ops.PARAMETER, word)}]={n}" for word, n in rules.multiples]
        facts = _facts(rules, "width", "least_row") + _facts(coarsened, "skew")
        printer.unit("coarsened", coarsened, printer.name(coarsened.done), *facts, *multiples)
    return "".join(f"{line.rstrip()}\n" for line in printer.lines)


class _Printer:
    def __init__(self, names: Mapping[object, str]) -> None:
        self.lines: list[str] = []
        self._names = dict(names)
        self._counts: Counter[str] = Counter()

    def unit(self, kind: str, unit: ir.Kernel, *facts: str) -> None:
        self.lines.append(" ".join([kind, self.name(unit.root), *facts]))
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
        elif isinstance(statement, ir.For | ir.Loop):
            is_for = isinstance(statement, ir.For)
            own = ["may_overflow", "most_left"] if is_for else ["indices", "most_trips"]
            own += [] if is_for else ["is_non_negative"]
            facts = " ".join(_facts(statement, "direction", *own, "is_cold", "is_critical"))
            words += [f"{{{facts}}}"] if facts else []
        return words + list(map(self.name, statement.args))

    def _declared(self, variable: ir.Variable) -> str:
        return f"{self.name(variable)}:{variable.type}"

    def name(self, thing: object) -> str:
        match thing:
            case ir.Const():
                return repr(thing.value) + ("" if thing.type is ir.BOOL else _suffix(thing))
            case ir.Input():
                return _input(thing.code, thing.attr) + _suffix(thing)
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


def _suffix(value: ir.Value) -> str:
    return "" if value.type is ir.I64 else f":{value.type}"


def _facts(owner: object, *names: str) -> list[str]:
    found = {name: getattr(owner, name) for name in names}
    return [name if x is True else f"{name}={_fact(x)}" for name, x in found.items() if x]


def _fact(fact: object) -> str:
    return str(fact).replace(" ", "")


def _input(code: ops.Opcode, attr: object) -> str:
    if isinstance(attr, Parameter):
        return f"{attr.source.name.lower()}.{attr.leaf}.{attr.axis}"
    attr = len(attr) if isinstance(attr, bytes) else attr
    numbers = attr if isinstance(attr, tuple) else () if attr is None else (attr,)
    return ".".join(map(str, (code, *numbers)))
