"""Presumes what the host can test before each launch, and drops the checks that follow from it.

    i = index                        premises: extent <= size, extent <= 2**30
    check (below i size)       ->
    load p i                         load p index

Only what holds for the launch at hand is presumed. A later one that breaks a premise gets other
code, so a failure is always reported by a check that was left in its place.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from lanewise.compiler import ir
from lanewise.compiler.code import MAX_GROUP_SIZE, Parameter, Premise, Source
from lanewise.compiler.ir import I64, Op, Value, Variable
from lanewise.compiler.passes.analysis.intervals import SMALL, Interval, fits
from lanewise.compiler.passes.analysis.polynomials import Polynomial, strongest
from lanewise.compiler.passes.analysis.relations import axes_of_index
from lanewise.compiler.passes.analysis.symbolic import FIRST_POSITION, Forms
from lanewise.compiler.passes.bounds.ranges import Ranges
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.signature import Words

_GEOMETRY = {"num_groups": Source.GROUPS, "group_size": Source.GROUP_SIZE}
_GIVEN = frozenset({Source.SHAPE, Source.STRIDE, Source.VALUE, Source.EXTENT, Source.SHARED_BYTES})
_SIZED = frozenset({"wrap", "below", "lt", "le", "floordiv", "mod", *ir.FITS})
"""The operations that gain by small operands."""
_CARRYING = frozenset({"add", "sub", "mul", "neg", "abs", "min", "max", "select", "cast", "shl"})


class Premises:
    """`words` gives those of the launch at hand. What depends on one that it lacks is presumed."""

    def __init__(self, kernel: ir.Kernel, words: Words) -> None:
        self._kernel = kernel
        self._words = words
        self._premises: dict[Premise, None] = {}

    def __iter__(self) -> Iterator[Premise]:
        return iter(self._premises)

    def drop_checks(self) -> None:
        sizes = _sizes(self._kernel)
        for statement in ir.walk(self._kernel.body):
            for value in statement.args:
                if isinstance(value, ir.Input) and value.type.is_integer:
                    self._bound(value, is_size=value in sizes)
        ranges: Ranges = Ranges(self._kernel, lambda goal: self.accepts(ranges.forms, goal))
        self.add(ranges.forms, ranges.apply())
        remove_dead_code(self._kernel)

    def add(self, forms: Forms, conditions: Iterable[Polynomial]) -> None:
        """Presume that these aren't negative. `accepts` has taken each."""
        for condition in strongest(conditions):
            self._premises[_premise(forms, condition)] = None

    def _bound(self, value: ir.Input, is_size: bool) -> None:
        """Presume that an input is small."""
        name, attr = key = value.name, value.attr
        if key in self._kernel.presumed:
            return
        if name == "index" and self._kernel.rank:
            axes = axes_of_index(attr, self._kernel.rank)
            extents = (Parameter(Source.EXTENT, axis=axis) for axis in axes)
            self._try(key, (0, SMALL - 1), _at_most(SMALL, *extents))
        elif name in ("group_id", "num_groups"):
            groups, size = (Parameter(source, axis=attr) for source in _GEOMETRY.values())
            less, most = int(name == "group_id"), SMALL // MAX_GROUP_SIZE
            if not self._try(key, (1 - less, most - less), _at_most(most, groups)):
                self._try(("global_size", attr), (1, SMALL), _at_most(SMALL, groups, size))
        elif name != "parameter":
            return
        elif attr.source in (Source.SHAPE, Source.EXTENT, Source.SHARED_BYTES):
            self._try(key, (int(attr.source is Source.EXTENT), SMALL), _at_most(SMALL, attr))
        elif attr.source is Source.STRIDE or (attr.source is Source.VALUE and is_size):
            most = min(SMALL, value.type.bounds[1])
            is_natural = self._try(key, (0, most), ((1, (attr,)),), _at_most(most, attr))
            if not is_natural and value.type is I64:
                self._try(key, (-SMALL, SMALL), _at_most(SMALL**2, attr, attr))

    def _try(self, key: Hashable, interval: Interval, *premises: Premise) -> bool:
        if holds := all(map(self._holds, premises)):
            self._kernel.presumed[key] = interval
            self._premises.update(dict.fromkeys(premises))
        return holds

    def _holds(self, premise: Premise) -> bool:
        """By a margin, as a premise fails on the host if any step of it overflows."""
        total = size = 0
        is_known = True
        for coefficient, factors in premise:
            words = [word for word in map(self._words, factors) if word is not None]
            is_known &= len(words) == len(factors)
            words = [coefficient, *map(I64.wrap, words)]
            total += math.prod(words)
            size += math.prod(max(abs(word), 1) for word in words)
        return (total >= 0 or not is_known) and fits((size, size), I64)

    def accepts(self, forms: Forms, condition: Polynomial) -> bool:
        if max(condition)[0] >= FIRST_POSITION:
            return False
        values = [forms.unknowns[rank] for term in condition for rank in term]
        return all(map(self._is_word, values)) and self._holds(_premise(forms, condition))

    def _is_word(self, value: Value) -> bool:
        """Whether the host sees the same number. It reads each word as an int64."""
        assert isinstance(value, ir.Input)
        if value.name in _GEOMETRY:
            return True
        is_whole = value.type is I64 or (value.name, value.attr) in self._kernel.presumed
        return value.attr.source in _GIVEN and is_whole


def word_of(value: Value) -> Parameter | None:
    """The word of a launch that an input is."""
    if not isinstance(value, ir.Input) or value.name not in ("parameter", *_GEOMETRY):
        return None
    source = _GEOMETRY.get(value.name)
    word: Parameter = value.attr if source is None else Parameter(source, axis=value.attr)
    return word


def _premise(forms: Forms, condition: Polynomial) -> Premise:
    return tuple(
        (factor, tuple(filter(None, [word_of(forms.unknowns[rank]) for rank in term])))
        for term, factor in condition.items()
    )


def _at_most(limit: int, *factors: Parameter) -> Premise:
    return (limit, ()), (-1, factors)


def _sizes(kernel: ir.Kernel) -> set[Value | Variable]:
    """All that goes into an index, a loop's bounds or a comparison. A seed, say, is left out."""
    assigned: defaultdict[Variable, list[Value]] = defaultdict(list)
    pending: list[Value | Variable] = []
    for statement in ir.walk(kernel.body):
        if isinstance(statement, Op) and statement.name == "set":
            assigned[statement.attr].append(statement.args[0])
        else:
            pending += _sized_operands(statement)
    found: set[Value | Variable] = set()
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        if isinstance(value, Variable):
            pending += assigned[value]
        elif isinstance(value, Op) and value.name == "get":
            pending.append(value.attr)
        elif isinstance(value, Op) and value.name in _CARRYING and value.type.is_integer:
            pending += value.args
    return found


def _sized_operands(statement: ir.Statement) -> Iterator[Value]:
    if isinstance(statement, ir.For) or (isinstance(statement, Op) and statement.name in _SIZED):
        yield from statement.args
    elif isinstance(statement, Op) and statement.name in ("load", "store", "atomic"):
        yield statement.args[1]
