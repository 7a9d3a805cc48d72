"""Translates statements."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable
from functools import partial, reduce

from lanewise.compiler import ir
from lanewise.compiler.frontend.core import SourceError, Value, messages, symbols, values
from lanewise.compiler.frontend.core.errors import Unreachable, unsupported
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.frontend.core.values import NONE, UNASSIGNED, Array, HostObject, Static
from lanewise.compiler.frontend.flow.joins import JoinPoint
from lanewise.compiler.frontend.kinds import buffers
from lanewise.compiler.frontend.operations import array_assignment, indexing, operators, updates
from lanewise.compiler.frontend.operations.iteration import each, repeat, unknown_length
from lanewise.compiler.frontend.scalars import memory
from lanewise.compiler.frontend.scalars.encoded import Encoded
from lanewise.compiler.frontend.syntax import expressions
from lanewise.compiler.frontend.syntax.expressions import assign, condition, evaluate
from lanewise.compiler.frontend.syntax.frame import RESULT, Frame
from lanewise.compiler.hostcall_requests import by_keywords
from lanewise.compiler.ir.builder import TRUE

_UNSUPPORTED: dict[type, tuple[str, str]] = {
    ast.Try: ("`try`", "Test for the case first. A failure is raised on the host."),
    ast.TryStar: ("`try`", "Test for the case first. A failure is raised on the host."),
    ast.With: ("`with`", ""),
    ast.ClassDef: ("`class`", "Define the class outside the kernel."),
    ast.Global: ("`global`", "Globals are constants. Write to an array instead."),
    ast.Nonlocal: ("`nonlocal`", "Return the new value, or keep it in a field of an object."),
}


def run(frame: Frame, body: list[ast.stmt]) -> None:
    cx = frame.cx
    outer = cx.b.location
    for node in body:
        cx.b.location = frame.locate(node)
        cx.descend()
        frame.term = _term_of(node) if cx.loop_depth else None
        _statement(frame, node)
        cx.depth -= 1
    cx.b.location = outer


def _term_of(statement: ast.stmt) -> ast.expr | None:
    """The product in `t += a * b`, `t = t - a * b` and their like."""
    match statement:
        case ast.AugAssign(op=ast.Add() | ast.Sub(), value=ast.BinOp(op=ast.Mult())):
            return statement.value
        case ast.Assign([target], ast.BinOp(left, ast.Add() | ast.Sub() as sign, right)):
            for total, term in [(left, right), (right, left)][: 1 + isinstance(sign, ast.Add)]:
                is_product = isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult)
                if is_product and ast.unparse(total) == ast.unparse(target):
                    return term
    return None


def _statement(frame: Frame, node: ast.stmt) -> None:
    cx = frame.cx
    match node:
        case ast.Assign():
            value = evaluate(frame, node.value)
            for target in node.targets:
                assign(frame, target, value)
        case ast.AugAssign():
            _augment(frame, node)
        case ast.AnnAssign():
            if node.value:
                assign(frame, node.target, evaluate(frame, node.value))
        case ast.Expr():
            frame.ignored = node.value
            evaluate(frame, node.value)
        case ast.If():
            test = condition(frame, node.test)
            sides = [partial(run, frame, body) for body in (node.body, node.orelse)]
            JoinPoint(cx, frame.variables_of(node)).branch(test, *sides)
        case ast.For() | ast.While():
            _loop(frame, node)
        case ast.Break() | ast.Continue():
            frame.loops[-1][isinstance(node, ast.Continue)].leave()
        case ast.Return():
            finish(frame, evaluate(frame, node.value) if node.value else NONE)
        case ast.Assert():
            if __debug__:  # as under `python -O`
                _assert(frame, node)
        case ast.Raise():
            cx.fail(_exception(frame, node))
        case ast.FunctionDef():
            decorators = [evaluate(frame, decorator) for decorator in node.decorator_list]
            function: Value = expressions.define(frame, node)
            for decorator in reversed(decorators):
                function = cx.call(decorator, function)
            frame.write(node.name, function)
        case ast.Match():
            _match(frame, node, evaluate(frame, node.subject), 0)
        case ast.Import() | ast.ImportFrom():
            _import(frame, node)
        case ast.Delete() if all(isinstance(target, ast.Name) for target in node.targets):
            frame.variables.update(dict.fromkeys(frame.liveness.assigned(node), UNASSIGNED))
        case ast.Pass():
            pass
        case _:
            raise unsupported(*_UNSUPPORTED.get(type(node), ("this kind of statement", "")))


def finish(frame: Frame, result: Value) -> None:
    """Return from the frame."""
    if frame.consumer:
        frame.variables[RESULT], result = result, NONE
    if frame.result:
        frame.result.leave(result)
    if not values.is_none(result):
        problem = f"a kernel can't return {result.describe()}"
        fix = "Write the result to an array that is one of its arguments."
        raise SourceError(TypeError, problem, fix)
    frame.cx.b.exit(frame.cx.kernel.root)
    raise Unreachable


def _augment(frame: Frame, node: ast.AugAssign) -> None:
    cx, name, target = frame.cx, symbols.NAMES[type(node.op)], node.target
    view: Array | None = None
    store: Callable[[Value], None]
    if isinstance(target, ast.Name):
        read, store = partial(frame.read, target.id), partial(frame.write, target.id)
    else:
        owner = evaluate(frame, target.value)
        if isinstance(target, ast.Attribute):
            read = partial(operators.get_attribute, cx, owner, frame.mangled(target.attr))
            store = partial(owner.set_attribute, cx, frame.mangled(target.attr))
            view = indexing.attribute_view(cx, owner, target.attr)
        else:
            key = evaluate(frame, target.slice)
            read = partial(operators.get_item, cx, owner, key)
            store = partial(operators.set_item, cx, owner, key)
            cx.b.location = frame.locate(target)
            if isinstance(owner, values.PythonBuffer):
                return buffers.update_item(
                    cx, owner, key, name, partial(evaluate, frame, node.value)
                )
            view = indexing.view(cx, owner, key) if isinstance(owner, Array) else None
            cx.b.location = frame.locate(node)
    if view:
        store = partial(array_assignment.assign, cx, view)
    old = indexing.read(cx, view) if view else read()
    start = len(cx.b.body)
    operand = evaluate(frame, node.value)
    if old.update_in_place(cx, name, operand):
        return
    if view and isinstance(old, Number):
        memory.check_writable(view)
        operator = updates.Operator(name, partial(updates.updated, cx, name))
        updates.update(cx, view, old, operator, operand, start)
    elif view and isinstance(old, Encoded):
        updates.update_encoded(cx, view, old, name, operand, start)
    elif method := operators.special_method(cx, old, f"i{name}"):
        store(cx.call(method, operand))
    else:
        store(operators.binary(cx, name, old, operand))


def _loop(frame: Frame, node: ast.For | ast.While) -> None:
    cx = frame.cx
    items = evaluate(frame, node.iter) if isinstance(node, ast.For) else NONE
    variables = frame.variables_of(node)._replace(live=frame.liveness.live_at_top(node))
    after = JoinPoint(cx, frame.variables_of(node))

    def body() -> None:
        frame.loops.append((after, end := JoinPoint(cx, variables)))
        try:
            end.block(partial(run, frame, node.body))
        finally:
            frame.loops.pop()

    def for_body(item: Value) -> None:
        assert isinstance(node, ast.For)
        assign(frame, node.target, item)
        body()

    def while_body(finished: JoinPoint) -> None:
        assert isinstance(node, ast.While)
        test = condition(frame, node.test)
        JoinPoint(cx, variables).branch(test, lambda: None, finished.leave)
        body()
        if variables.unrolls and (after.arrivals or finished.arrivals):
            raise unknown_length()

    def whole() -> None:
        if isinstance(node, ast.For):
            each(cx, items, variables, for_body)
        else:
            repeat(cx, variables, while_body)
        run(frame, node.orelse)

    after.block(whole)


def _assert(frame: Frame, node: ast.Assert) -> None:
    cx, test = frame.cx, condition(frame, node.test)

    def fail() -> None:
        message = evaluate(frame, node.msg) if node.msg else Static(ast.unparse(node.test))
        cx.fail(messages.applied(AssertionError, message))

    JoinPoint(cx, frame.variables_of(node)).branch(test, lambda: None, fail)


def _exception(frame: Frame, node: ast.Raise) -> HostObject:
    """What a `raise` raises. Whatever is called to make it runs on the host."""
    if node.exc is None or not (node.cause is None or values.is_none(evaluate(frame, node.cause))):
        raise unsupported("a bare `raise` or `raise ... from`", "Write raise SomeError(...).")
    if isinstance(node.exc, ast.Call):
        maker = evaluate(frame, node.exc.func)
        if isinstance(maker, Static) and callable(maker.object):
            positional, named = expressions.arguments(frame, node.exc)
            make = partial(by_keywords, maker.object, tuple(named)) if named else maker.object
            made = messages.applied(make, *positional, *named.values())
            return messages.applied(_require_exception, made)
    value = evaluate(frame, node.exc)
    kind = value.object if isinstance(value, Static) else None
    if isinstance(kind, type) and issubclass(kind, BaseException):
        return messages.applied(kind)
    if isinstance(kind, BaseException):
        return messages.applied(type(kind), *map(Static, kind.args))
    if isinstance(value, HostObject):
        return messages.applied(_require_exception, value)
    problem = f"exceptions must derive from BaseException, not {value.describe()}"
    raise SourceError(TypeError, problem)


def _require_exception(made: object) -> BaseException:
    if isinstance(made, BaseException):
        return made
    return TypeError("exceptions must derive from BaseException")


def _match(frame: Frame, node: ast.Match, subject: Value, index: int) -> None:
    if index == len(node.cases):
        return
    cx, case = frame.cx, node.cases[index]
    test = _matches(frame, case.pattern, subject)
    if guard := case.guard:
        sides = lambda: boolean(condition(frame, guard)), lambda: boolean(False)
        test = operators.truth(cx, JoinPoint(cx, frame.variables_of(guard)).branch(test, *sides))
    rest = partial(_match, frame, node, subject, index + 1)
    JoinPoint(cx, frame.variables_of(node)).branch(test, partial(run, frame, case.body), rest)


def _matches(frame: Frame, pattern: ast.pattern, subject: Value) -> ir.Value:
    cx = frame.cx
    match pattern:
        case ast.MatchValue():
            equal = operators.compare(cx, "eq", subject, evaluate(frame, pattern.value))
            return operators.truth(cx, equal)
        case ast.MatchSingleton():
            other = NONE if pattern.value is None else boolean(pattern.value)
            return operators.identical(cx, subject, other)
        case ast.MatchOr():
            return reduce(cx.b.or_, (_matches(frame, each, subject) for each in pattern.patterns))
        case ast.MatchAs(pattern=None):
            if pattern.name:
                frame.write(pattern.name, subject)
            return TRUE
    cx.b.location = frame.locate(pattern)
    raise unsupported("this kind of pattern", "Match values, alternatives of them, a name or _.")


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    def load(name: str) -> Static:
        package = frame.function.__globals__.get("__package__")
        if name.startswith(".") and not package:
            raise SourceError(ImportError, "attempted relative import with no known parent package")
        try:
            return Static(importlib.import_module(name, package))
        except ImportError as error:
            raise SourceError(ImportError, str(error)) from None

    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = load("." * node.level + (node.module or ""))
            value = operators.get_attribute(frame.cx, module, alias.name)
            frame.write(alias.asname or alias.name, value)
        else:
            module, top = load(alias.name), alias.name.partition(".")[0]
            frame.write(alias.asname or top, module if alias.asname else load(top))
