"""Translates expressions, and assignments to their targets."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import SourceError, Value, dtypes, symbols
from lanewise.compiler.frontend.core.errors import unsupported
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.values import NONE, UNASSIGNED, Keywords, Slice, Static, Tuple
from lanewise.compiler.frontend.flow.joins import JoinPoint, Variables
from lanewise.compiler.frontend.flow.merging import Conflict
from lanewise.compiler.frontend.operations import arithmetic, iteration, operators
from lanewise.compiler.frontend.operations.iteration import Consume, Generator
from lanewise.compiler.frontend.scalars.constants import as_text, lift
from lanewise.compiler.frontend.syntax.frame import Closure, Frame
from lanewise.compiler.hostcall_requests import joined
from lanewise.compiler.ir.builder import FALSE, TRUE

_CONVERSIONS: dict[int, Callable[..., str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}

_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.Dict: ("a dictionary", "Use a named tuple or a dataclass."),
    ast.DictComp: ("a dictionary", "Use a named tuple or a dataclass."),
    ast.Set: ("a set, except after `in`", "Use a tuple."),
    ast.SetComp: ("a set", "Use a tuple."),
    ast.Await: ("`await`", ""),
}


def evaluate(frame: Frame, node: ast.expr) -> Value:
    cx = frame.cx
    outer, cx.b.location = cx.b.location, frame.locate(node)
    cx.descend()
    value = _evaluate(frame, node)
    cx.depth -= 1
    cx.b.location = outer
    return value


def _evaluate(frame: Frame, node: ast.expr) -> Value:
    cx = frame.cx
    match node:
        case ast.Name():
            return frame.read(node.id)
        case ast.Constant():
            return lift(cx, node.value)
        case ast.BinOp():
            left, right = evaluate(frame, node.left), evaluate(frame, node.right)
            result = operators.binary(cx, symbols.NAMES[type(node.op)], left, right)
            if node is frame.term:
                arithmetic.mark_term(cx, result, ir.Flag.TERM_IF_CARRIED)
            return result
        case ast.Subscript():
            return operators.get_item(cx, evaluate(frame, node.value), evaluate(frame, node.slice))
        case ast.Attribute():
            owner = evaluate(frame, node.value)
            return operators.get_attribute(cx, owner, frame.mangled(node.attr))
        case ast.Call(ast.Name("super"), []) if "__class__" in frame.function.__code__.co_freevars:
            implied = "__class__", frame.function.__code__.co_varnames[0]
            return cx.call(evaluate(frame, node.func), *map(frame.read, implied))
        case ast.Call():
            return cx.apply(cx, evaluate(frame, node.func), *arguments(frame, node))
        case ast.Tuple() | ast.List():
            kind = tuple if type(node) is ast.Tuple else list
            return Tuple(tuple(_items(frame, node.elts)), kind)
        case ast.UnaryOp(op=ast.Not()):
            return boolean(cx.b.invert(condition(frame, node.operand)))
        case ast.UnaryOp():
            return operators.unary(cx, symbols.NAMES[type(node.op)], evaluate(frame, node.operand))
        case ast.Compare():
            return _compare(frame, node, 0, evaluate(frame, node.left))
        case ast.BoolOp():
            return _short_circuit(frame, node, 0, partial(evaluate, frame))
        case ast.IfExp():
            sides = [partial(evaluate, frame, side) for side in (node.body, node.orelse)]
            test = condition(frame, node.test)
            return JoinPoint(cx, frame.variables_of(node), "the expression").branch(test, *sides)
        case ast.Slice():
            bounds = node.lower, node.upper, node.step
            return Slice(*[evaluate(frame, bound) if bound else NONE for bound in bounds])
        case ast.NamedExpr():
            if frame.name == "<genexpr>":
                raise unsupported("`:=` inside a comprehension", "Write it as a loop.")
            frame.write(node.target.id, value := evaluate(frame, node.value))
            return value
        case ast.Yield() if frame.consumer:
            frame.consumer[1](evaluate(frame, node.value) if node.value else NONE)
            return NONE
        case ast.YieldFrom() if frame.consumer:
            items = evaluate(frame, node.value)
            result = iteration.each(cx, items, *frame.consumer) or NONE
            if isinstance(result, Conflict) and node is not frame.ignored:
                raise result.error_for("the generator's result")
            return result
        case ast.Lambda():
            return define(frame, node)
        case ast.GeneratorExp():
            return _generator(frame, node)
        case ast.ListComp():
            return Tuple(tuple(iteration.listed(cx, _generator(frame, node))), list)
        case ast.JoinedStr():
            pieces = [evaluate(frame, piece) for piece in node.values]
            return as_text(cx, joined, *pieces)
        case ast.FormattedValue():
            value = evaluate(frame, node.value)
            layout = evaluate(frame, node.format_spec) if node.format_spec else Static("")
            if convert := _CONVERSIONS.get(node.conversion):
                value = as_text(cx, convert, value)
            return as_text(cx, format, value, layout)
    raise unsupported(*_UNSUPPORTED.get(type(node), ("this kind of expression", "")))


def condition(frame: Frame, node: ast.expr) -> ir.Value:
    """An expression's truth. The operands of `and` and `or` then needn't have one type."""
    cx = frame.cx
    outer, cx.b.location = cx.b.location, frame.locate(node)
    if isinstance(node, ast.BoolOp):
        value = _short_circuit(frame, node, 0, lambda part: boolean(condition(frame, part)))
    else:
        value = evaluate(frame, node)
    result = operators.truth(cx, value)
    cx.b.location = outer
    return result


def arguments(frame: Frame, call: ast.Call) -> tuple[list[Value], dict[str, Value]]:
    positional = _items(frame, call.args)
    named: dict[str, Value] = {}
    for keyword in call.keywords:
        value = evaluate(frame, keyword.value)
        if keyword.arg is not None:
            named[keyword.arg] = value
        elif isinstance(value, Tuple) and value.kind is Keywords:
            named.update(zip(value.names or (), value.items, strict=True))
        else:
            raise unsupported("`**` in a call, except on a `**` parameter", "Name each argument.")
    return positional, named


def define(frame: Frame, node: ast.FunctionDef | ast.Lambda) -> Closure:
    given = node.args
    positional = [*given.posonlyargs, *given.args]
    pairs = [
        *zip(positional[len(positional) - len(given.defaults) :], given.defaults, strict=True),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return Closure(node, frame, {name.arg: evaluate(frame, v) for name, v in pairs if v})


def assign(frame: Frame, target: ast.expr, value: Value) -> None:
    cx = frame.cx
    if isinstance(target, ast.Name):
        frame.write(target.id, value)
        return
    outer, cx.b.location = cx.b.location, frame.locate(target)
    if isinstance(target, ast.Subscript):
        operators.set_item(cx, evaluate(frame, target.value), evaluate(frame, target.slice), value)
    elif isinstance(target, ast.Attribute):
        evaluate(frame, target.value).set_attribute(cx, frame.mangled(target.attr), value)
    else:
        assert isinstance(target, ast.Tuple | ast.List)
        for inner, item in zip(target.elts, _unpack(frame, target.elts, value), strict=True):
            assign(frame, inner.value if isinstance(inner, ast.Starred) else inner, item)
    cx.b.location = outer


def _unpack(frame: Frame, targets: list[ast.expr], value: Value) -> list[Value]:
    if isinstance(value, Number):
        fix = "lw.index() is a tuple only if the shape in .over() has several axes."
        is_index = value.type == dtypes.INT
        raise SourceError(TypeError, f"can't unpack {value.describe()}", fix if is_index else "")
    stars = [index for index, target in enumerate(targets) if isinstance(target, ast.Starred)]
    items = iteration.listed(frame.cx, value, None if stars else len(targets))
    if stars and len(items) >= len(targets) - 1:
        rest = slice(stars[0], len(items) - (len(targets) - 1 - stars[0]))
        items[rest] = [Tuple(tuple(items[rest]), list)]
    if len(items) != len(targets):
        problem = "too many" if len(items) > len(targets) else "not enough"
        counts = f"expected {len(targets) - len(stars)}, got {len(items)}"
        raise SourceError(ValueError, f"{problem} values to unpack ({counts})")
    return items


def _items(frame: Frame, nodes: list[ast.expr]) -> list[Value]:
    items = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            items += iteration.listed(frame.cx, evaluate(frame, node.value))
        else:
            items.append(evaluate(frame, node))
    return items


def _short_circuit(
    frame: Frame, node: ast.BoolOp, index: int, operand: Callable[[ast.expr], Value]
) -> Value:
    value = operand(node.values[index])
    if index == len(node.values) - 1:
        return value
    rest = partial(_short_circuit, frame, node, index + 1, operand)
    return _decide(frame, node, value, isinstance(node.op, ast.Or), rest)


def _decide(
    frame: Frame, node: ast.expr, value: Value, decisive: bool, rest: Callable[[], Value]
) -> Value:
    """Short-circuit: `value` if its truth is `decisive`, and else the rest of the expression."""
    cx = frame.cx
    cx.descend()
    test = operators.truth(cx, value)
    if isinstance(value, Number) and value.kind == "b":
        value = Number(value.type, (TRUE if decisive else FALSE,))
    sides = (lambda: value, rest) if decisive else (rest, lambda: value)
    result = JoinPoint(cx, frame.variables_of(node), "the expression").branch(test, *sides)
    cx.depth -= 1
    return result


def _compare(frame: Frame, node: ast.Compare, index: int, left: Value) -> Value:
    cx, op, other = frame.cx, node.ops[index], node.comparators[index]
    result: Value
    if isinstance(op, ast.In | ast.NotIn) and isinstance(other, ast.Set):
        right: Value = Tuple(tuple(_items(frame, other.elts)))
    else:
        right = evaluate(frame, other)
    if type(op) in symbols.NAMES:
        result = operators.compare(cx, symbols.NAMES[type(op)], left, right)
    else:
        test = operators.identical if isinstance(op, ast.Is | ast.IsNot) else operators.contains
        holds = test(cx, right, left)
        result = boolean(holds if isinstance(op, ast.Is | ast.In) else cx.b.invert(holds))
    if index == len(node.ops) - 1:
        return result
    return _decide(frame, node, result, False, partial(_compare, frame, node, index + 1, right))


def _generator(frame: Frame, node: ast.GeneratorExp | ast.ListComp) -> Generator:
    cx = frame.cx
    first = evaluate(frame, node.generators[0].iter)
    inner = Frame(cx, cx.stable_id(node), "<genexpr>", frame.function, frame.liveness, frame)
    inner.caller = frame.caller
    for clause in node.generators:
        names = [name.id for name in ast.walk(clause.target) if isinstance(name, ast.Name)]
        inner.variables.update(dict.fromkeys(names, UNASSIGNED))
    steps = [step for clause in node.generators for step in (clause, *clause.ifs)]

    def each(variables: Variables, consume: Consume, index: int = 0) -> None:
        if index == len(steps):
            consume(evaluate(inner, node.elt))
            return
        step, rest = steps[index], partial(each, variables, consume, index + 1)
        if isinstance(step, ast.expr):
            iteration.only_if(cx, condition(inner, step), variables, rest)
            return
        assert isinstance(step, ast.comprehension)

        def body(item: Value) -> None:
            assign(inner, step.target, item)
            rest()

        iteration.each(cx, evaluate(inner, step.iter) if index else first, variables, body)

    return Generator(each, held=(first,))
