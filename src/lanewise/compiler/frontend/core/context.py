"""What the translation of one kernel shares.

The type of a variable at the top of a loop depends on the loop's body, which comes later. So the
kernel is translated in rounds, until one learns nothing that outdates it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise.compiler import ir, limits
from lanewise.compiler.building import KernelBuilder
from lanewise.compiler.frontend.core.demanded_bits import DemandedBits
from lanewise.compiler.frontend.core.errors import SourceError, Unreachable
from lanewise.compiler.frontend.core.int_ranges import IntRange, IntRanges
from lanewise.compiler.frontend.core.values import Array, HostObject, Static, Value
from lanewise.compiler.guards import Guard
from lanewise.compiler.ir.builder import FALSE
from lanewise.compiler.signature import Options
from lanewise.compiler.source.locations import Location

if TYPE_CHECKING:
    from lanewise.compiler.frontend.syntax.outlining import Outlined


@dataclass
class Inferred:
    """What earlier rounds have found."""

    ids: dict[Hashable, int] = field(default_factory=dict)
    types: dict[Hashable, Value] = field(default_factory=dict)
    ranges: dict[Hashable, IntRange | None] = field(default_factory=dict)
    """Of the ints that loops carry. `None` for one that has broken its span."""
    copied: set[Hashable] = field(default_factory=set)
    """The arrays that `itertools.product` must copy, as its loop writes them."""
    locked: set[Hashable] = field(default_factory=set)
    """The arrays whose updates take a lock."""
    outlined: set[Hashable] = field(default_factory=set)
    warnings: dict[Hashable, tuple[Location | None, str]] = field(default_factory=dict)


class Context:
    """One round."""

    def __init__(
        self,
        options: Options,
        rank: int | None,
        subgroup_size: int,
        has_float64: bool,
        has_atomic64: bool,
        inferred: Inferred,
        call: Callable[[Context, Value, list[Value], dict[str, Value]], Value],
    ) -> None:
        self.options = options
        self.subgroup_size = subgroup_size
        self.has_float64 = has_float64
        self.has_atomic64 = has_atomic64
        self.inferred = inferred
        self.b = KernelBuilder(options.name, rank)
        self.kernel, self.sites = self.b.kernel, self.b.sites
        self.guards: dict[Hashable, Guard] = {}
        self.instances: dict[int, object] = {}
        """By id, the constant dataclasses and named tuples that may have more than their fields."""
        self.unpassed: set[tuple[type, str]] = set()
        """The attributes that arguments have besides their fields, each after its class."""
        self.no_alias = True
        """Whether the code may presume that no written argument overlaps another."""
        self.needs_retry = False
        self.deferred: tuple[SourceError, Location | None] | None = None
        """A error that stands only if this round isn't needs_retry."""
        self.calls: dict[Hashable, str] = {}
        """The functions being inlined, with their names."""
        self.scope = 0
        """The place of the innermost call."""
        self.depth = 0
        self.loop_depth = 0
        self.steps = 0
        self.inlined: set[Hashable] = set()
        """The large helpers that were inlined."""
        self.known_outlined = frozenset(inferred.outlined)
        self.repeated = 0
        """The steps that went into further copies of them."""
        self.outlined: dict[Hashable, Outlined | None] = {}
        self.allocation_sites: list[int] = []
        """The places that have made a dataclass which can be changed."""
        self.python_scalars: set[int] = set()
        """The arguments that are Python's own numbers."""
        self.written: list[Array] = []
        """Each element that has been stored to so far."""
        self.ranges = IntRanges()
        self.demanded = DemandedBits()
        self.apply = call
        self._exempt = FALSE
        self._visits: Counter[Hashable] = Counter()

    def call(self, function: Value | Callable[..., Any], *arguments: Value) -> Value:
        callee = function if isinstance(function, Value) else Static(function)
        return self.apply(self, callee, list(arguments), {})

    def stable_id(self, what: Hashable) -> int:
        """A number for this visit to `what`, which is the same in every round.

        A round may skip code that the next one reaches, so visits are counted for each location.
        """
        key = self.scope, what, self.b.location and self.b.location[:-1]
        self._visits[key] += 1
        ids = self.inferred.ids
        return ids.setdefault((key, self._visits[key]), len(ids) + 1)

    def check(self, ok: ir.Value, error: HostObject, always: bool = False) -> None:
        """Stop the work-item with `error` unless `ok`. `checks=False` drops all but `always`."""
        ok = self.b.or_(self._exempt, ok)
        if (isinstance(ok, ir.Const) and ok.value) or not (always or self.options.checks):
            return
        values = (*self.b.leading_indices, *error.values)
        if len(values) > limits.MESSAGE_VALUES:
            raise SourceError(
                ValueError,
                f"the exception has {len(values)} run-time numbers, "
                f"and the limit is {limits.MESSAGE_VALUES}",
            )
        self.b.check(ok, error.expression, *error.values)

    @contextmanager
    def checking_if(self, condition: ir.Value) -> Iterator[None]:
        """Build code whose checks count only if the condition holds, as for a select's operand."""
        outer = self._exempt
        self._exempt = self.b.or_(outer, self.b.invert(condition))
        try:
            yield
        finally:
            self._exempt = outer

    def fail(self, error: HostObject) -> NoReturn:
        self.check(FALSE, error, always=True)
        raise Unreachable

    def defer(self, error: SourceError) -> NoReturn:
        """Give up this path. What the others teach may make it right in the next round."""
        self.deferred = self.deferred or (error, self.b.location)
        raise Unreachable

    def descend(self) -> None:
        """Count a statement or an expression, and the depth that it is at."""
        self.depth += 1
        self.spend(1)
        if self.depth > limits.NESTING:
            raise SourceError(
                RecursionError,
                f"statements, expressions and calls are nested deeper than the limit "
                f"of {limits.NESTING}",
            )

    def spend(self, steps: int) -> None:
        self.steps += steps
        if max(self.steps, self.b.count) > limits.OPERATIONS:
            raise SourceError(
                OverflowError,
                f"with its helpers inlined, the kernel is above the limit "
                f"of {limits.OPERATIONS:,} operations",
                "Use a loop in place of repeated calls.",
            )
