"""Speculation on a launch's arguments: assumes what the host can test, and drops checks by it.

    ok = below index size            assumed: extent <= size, extent <= 2**30
    check ok                   ->
    load p index                     load p index

Only what holds for the current launch is assumed. A later one that breaks an assumption gets other
code, so a failure is always reported by a check that was left in its place.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial

from lanewise.compiler import ir
from lanewise.compiler.code import MAX_GROUP_SIZE, Assumption, Parameter, Source
from lanewise.compiler.ir import I64, Value, Variable, ops
from lanewise.compiler.passes.analysis import loops
from lanewise.compiler.passes.analysis.inequalities import axes_of_index
from lanewise.compiler.passes.analysis.intervals import SMALL, Interval, fits
from lanewise.compiler.passes.analysis.polynomials import Polynomial, strongest
from lanewise.compiler.passes.analysis.symbolic import FIRST_POSITION, Symbols
from lanewise.compiler.passes.bounds.ranges import CheckElimination
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.signature import Words

_GEOMETRY = {ops.NUM_GROUPS: Source.GROUPS, ops.GROUP_SIZE: Source.GROUP_SIZE}
_HOST_VISIBLE = {Source.SHAPE, Source.STRIDE, Source.VALUE, Source.EXTENT, Source.SHARED_BYTES}
_SIZE_USERS = {ops.FOR, ops.WRAP, ops.BELOW, ops.LT, ops.LE, ops.FLOORDIV, ops.MOD, *ops.FITS}
"""The operations that are cheaper, or need no check, if their operands are small."""
_SIGNS = ops.NEG, ops.ABS
_PROPAGATING = {ops.ADD, ops.SUB, ops.MUL, ops.MIN, ops.MAX, ops.SELECT, ops.CAST, ops.SHL, *_SIGNS}


class Assumptions:
    """`words` gives the current launch's arguments. An unknown one is taken to satisfy anything."""

    def __init__(self, kernel: ir.Kernel, words: Words) -> None:
        self._kernel = kernel
        self._words = words
        self.made: dict[Assumption, None] = {}

    def drop_checks(self) -> None:
        sizes = _size_inputs(self._kernel)
        for statement in ir.walk(self._kernel.body):
            for value in statement.args:
                if isinstance(value, ir.Input) and value.type.is_integer:
                    self._bound(value, is_size=value in sizes)
        checks = CheckElimination(self._kernel)
        self.add(checks.symbols, checks.apply(partial(self.accepts, checks.symbols)))
        remove_dead_code(self._kernel)

    def add(self, symbols: Symbols, conditions: Iterable[Polynomial]) -> None:
        """Assume that these aren't negative. `accepts` has taken each."""
        for condition in strongest(conditions):
            self.made[_assumption(symbols, condition)] = None

    def _bound(self, value: ir.Input, is_size: bool) -> None:
        """Assume that an input is small."""
        opcode, axis, word = value.code, value.axis, value.parameter
        key = opcode, value.attr
        if key in self._kernel.assumed_ranges:
            return
        if opcode is ops.INDEX and self._kernel.rank:
            axes = axes_of_index(axis, self._kernel.rank)
            extents = (Parameter(Source.EXTENT, axis=axis) for axis in axes)
            self._try(key, (0, SMALL - 1), _at_most(SMALL, *extents))
        elif opcode in (ops.GROUP_ID, ops.NUM_GROUPS):
            groups, size = (Parameter(source, axis=axis) for source in _GEOMETRY.values())
            less, most = int(opcode is ops.GROUP_ID), SMALL // MAX_GROUP_SIZE
            if not self._try(key, (1 - less, most - less), _at_most(most, groups)):
                self._try((ops.GLOBAL_SIZE, axis), (1, SMALL), _at_most(SMALL, groups, size))
        elif opcode is not ops.PARAMETER:
            return
        elif word.source in (Source.SHAPE, Source.EXTENT, Source.SHARED_BYTES):
            self._try(key, (int(word.source is Source.EXTENT), SMALL), _at_most(SMALL, word))
        elif word.source is Source.STRIDE or (word.source is Source.VALUE and is_size):
            most = min(SMALL, value.type.bounds[1])
            is_non_negative = self._try(key, (0, most), ((1, (word,)),), _at_most(most, word))
            if not is_non_negative and value.type is I64:
                self._try(key, (-SMALL, SMALL), _at_most(SMALL**2, word, word))

    def _try(self, key: ir.InputKey, interval: Interval, *assumptions: Assumption) -> bool:
        if holds := all(map(self._holds, assumptions)):
            self._kernel.assumed_ranges[key] = interval
            self.made.update(dict.fromkeys(assumptions))
        return holds

    def _holds(self, assumption: Assumption) -> bool:
        """With a margin, as an assumption fails on the host if any step of it overflows."""
        total = size = 0
        is_known = True
        for coefficient, factors in assumption:
            words = [word for word in map(self._words, factors) if word is not None]
            is_known &= len(words) == len(factors)
            words = [coefficient, *map(I64.wrap, words)]
            total += math.prod(words)
            size += math.prod(max(abs(word), 1) for word in words)
        return (total >= 0 or not is_known) and fits((size, size), I64)

    def accepts(self, symbols: Symbols, condition: Polynomial) -> bool:
        if max(condition)[0] >= FIRST_POSITION:
            return False
        values = [symbols.values[symbol] for term in condition for symbol in term]
        is_testable = all(map(self._is_host_visible, values))
        return is_testable and self._holds(_assumption(symbols, condition))

    def _is_host_visible(self, value: Value) -> bool:
        """Whether the host sees the same number. It reads each word as an int64."""
        if value.code in _GEOMETRY:
            return True
        is_whole = value.type is I64 or (value.code, value.attr) in self._kernel.assumed_ranges
        return value.parameter.source in _HOST_VISIBLE and is_whole


def word_of(value: Value) -> Parameter | None:
    """The word of the launch's arguments that holds an input, if any does."""
    if value.code is not ops.PARAMETER and value.code not in _GEOMETRY:
        return None
    source = _GEOMETRY.get(value.code)
    return value.parameter if source is None else Parameter(source, axis=value.axis)


def _assumption(symbols: Symbols, condition: Polynomial) -> Assumption:
    return tuple(
        (factor, tuple(filter(None, [word_of(symbols.values[symbol]) for symbol in term])))
        for term, factor in condition.items()
    )


def _at_most(limit: int, *factors: Parameter) -> Assumption:
    return (limit, ()), (-1, factors)


def _size_inputs(kernel: ir.Kernel) -> set[Value | Variable]:
    """The backward slice of indices, loops' bounds and comparisons. A seed, say, isn't in it."""
    assigned = loops.assignments(kernel.body)
    pending: list[Value | Variable] = []
    for statement in ir.walk(kernel.body):
        if statement.code in _SIZE_USERS:
            pending += statement.args
        elif statement.code in ops.ACCESSES:
            pending.append(statement.args[1])
    found: set[Value | Variable] = set()
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        if isinstance(value, Variable):
            pending += [setter.args[0] for setter in assigned[value]]
        elif value.code is ops.GET:
            pending.append(value.variable)
        elif value.code in _PROPAGATING and value.type.is_integer:
            pending += value.args
    return found
