"""Finds which of a function's variables each statement assigns, and which are read after it.

Only variables that are both need merging where paths meet. Sets of names are the bits of an int.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import NamedTuple, TypeGuard

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ListComp)


class _Targets(NamedTuple):
    """What is live where `break` and `continue` go."""

    after: int = 0
    top: int = 0


@lru_cache(maxsize=1024)
def liveness(function: ast.FunctionDef | ast.Lambda) -> Liveness:
    return Liveness(function)


def is_yield(node: ast.AST) -> TypeGuard[ast.Yield | ast.YieldFrom]:
    return isinstance(node, ast.Yield | ast.YieldFrom)


class Liveness:
    def __init__(self, function: ast.FunctionDef | ast.Lambda) -> None:
        self._bits: dict[str, int] = {}
        self._captured = 0
        self._locals = 0
        self._assigned: dict[ast.AST, int] = {}
        self._read: dict[ast.AST, int] = {}
        self._after: dict[ast.AST, int] = {}
        self._top: dict[ast.AST, int] = {}
        self._yielding: set[ast.AST] = set()
        body = function.body if isinstance(function.body, list) else [function.body]
        for node in body:
            self._scan(node)
        self._names = list(self._bits)
        self.is_generator = bool(self._yielding)
        self.locals = frozenset(self._names_in(self._locals))
        """The names that the body assigns."""
        if isinstance(function, ast.FunctionDef):
            self._body(function.body, 0, _Targets(), record=True)

    def assigned(self, node: ast.AST) -> tuple[str, ...]:
        return self._names_in(self._assigned.get(node, 0) & self._locals)

    def live_after(self, node: ast.AST) -> tuple[str, ...]:
        """The live names that `node` assigns. After an expression, all of them count as live."""
        return self._live(node, self._after.get(node, -1))

    def live_at_top(self, loop: ast.AST) -> tuple[str, ...]:
        return self._live(loop, self._top[loop])

    def yields(self, node: ast.AST) -> bool:
        return node in self._yielding

    def _live(self, node: ast.AST, live: int) -> tuple[str, ...]:
        return self._names_in(self._assigned.get(node, 0) & self._locals & (live | self._captured))

    def _names_in(self, names: int) -> tuple[str, ...]:
        return tuple(self._names[index] for index in _bit_indices(names))

    def _bit(self, name: str) -> int:
        return self._bits.setdefault(name, 1 << len(self._bits))

    def _scan(self, node: ast.AST) -> None:
        assigned = read = 0
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Load):
                read = self._bit(node.id)
            else:
                assigned = self._bit(node.id)
        elif isinstance(node, _SCOPES):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Name):
                    self._captured |= self._bit(inner.id)
            if isinstance(node, ast.FunctionDef):
                assigned = self._bit(node.name)
        else:
            if isinstance(node, ast.alias):
                assigned = self._bit(node.asname or node.name.partition(".")[0])
            elif isinstance(node, ast.MatchAs) and node.name:
                assigned = self._bit(node.name)
            yielding = len(self._yielding)
            for child in ast.iter_child_nodes(node):
                self._scan(child)
                assigned |= self._assigned[child]
                read |= self._read[child]
            if len(self._yielding) > yielding or is_yield(node):
                self._yielding.add(node)
            if isinstance(node, ast.AugAssign):
                read |= self._assigned[node.target]
        if isinstance(node, ast.Name | ast.FunctionDef | ast.alias | ast.MatchAs):
            self._locals |= assigned
        self._assigned[node], self._read[node] = assigned, read

    def _body(self, body: list[ast.stmt], live: int, targets: _Targets, record: bool) -> int:
        for node in reversed(body):
            if record:
                self._after[node] = live
            live = self._statement(node, live, targets, record)
        return live

    def _statement(self, node: ast.stmt, live: int, targets: _Targets, record: bool) -> int:
        match node:
            case ast.If():
                sides = [self._body(b, live, targets, record) for b in (node.body, node.orelse)]
                return sides[0] | sides[1] | self._read[node.test]
            case ast.For() | ast.While():
                return self._loop(node, live, targets, record)
            case ast.Match():
                for case in node.cases:
                    live |= self._body(case.body, live, targets, record)
            case ast.Break():
                return targets.after
            case ast.Continue():
                return targets.top
            case ast.Return() | ast.Raise():
                live = 0
            case ast.Assign():
                for target in node.targets:
                    live &= ~self._bound(target)
            case ast.AnnAssign() if node.value:
                live &= ~self._bound(node.target)
        return live | self._read[node]

    def _loop(self, node: ast.For | ast.While, live: int, targets: _Targets, record: bool) -> int:
        top = self._body(node.orelse, live, targets, record)
        if isinstance(node, ast.For):
            bound, before = self._bound(node.target), self._read[node.iter]
            top |= self._read[node.target]
        else:
            bound = before = 0
            endless = isinstance(node.test, ast.Constant) and node.test.value
            top = 0 if endless else top | self._read[node.test]
        # What is live only by way of the next iteration is live at the top already.
        top |= self._body(node.body, 0, _Targets(live, 0), record=False) & ~bound
        if record:
            self._top[node] = top
            self._body(node.body, top, _Targets(live, top), record=True)
        return top | before

    def _bound(self, target: ast.expr) -> int:
        """The names that assigning to `target` is sure to bind."""
        if isinstance(target, ast.Tuple | ast.List):
            return reduce(operator.or_, map(self._bound, target.elts), 0)
        return self._assigned[target] if isinstance(target, ast.Name | ast.Starred) else 0


def _bit_indices(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
