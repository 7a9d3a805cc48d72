"""The state that all parts of the front end share while they translate one kernel.

A variable's type at the top of a loop depends on the loop's body, which comes later. So translation
iterates to a fixed point: an attempt that infers something new is discarded, and the next has a
fresh `Context`. Only `Inferred` carries over.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar, cast

from lanewise.compiler import ir, limits
from lanewise.compiler.building import KernelBuilder
from lanewise.compiler.code import Assumption, Parameter
from lanewise.compiler.frontend.core import messages
from lanewise.compiler.frontend.core.demanded_bits import DemandedBits
from lanewise.compiler.frontend.core.errors import SourceError, Unreachable
from lanewise.compiler.frontend.core.int_ranges import IntRange, IntRanges
from lanewise.compiler.frontend.core.objects import Heap, Slot
from lanewise.compiler.frontend.core.protocol import Value
from lanewise.compiler.frontend.core.rules import Rules
from lanewise.compiler.frontend.core.values import Array, HostObject, Static
from lanewise.compiler.frontend.core.varying import Tracker, TrackingBuilder
from lanewise.compiler.guards import Guard
from lanewise.compiler.ir.builder import FALSE, TRUE
from lanewise.compiler.signature import ANY_LAUNCH, Options, Signature, Variant
from lanewise.compiler.source.locations import Location

T = TypeVar("T")

Device: TypeAlias = tuple[int, bool, bool]
"""The subgroup size, and whether the device has float64 and 64-bit atomics."""


class Call(NamedTuple):
    function: Hashable
    name: str
    arguments: dict[str, Value]


Window: TypeAlias = tuple[Hashable, int]
"""A slice such as `k : k + 3`: its location, and its length unless the array's end cuts it."""


@dataclass
class Inferred:
    """What earlier attempts have found. Most keys hold a `Context.stable_id`."""

    ids: dict[Hashable, int] = field(default_factory=dict)
    types: dict[Hashable, Value] = field(default_factory=dict)
    """The join type of each loop-carried variable."""
    ranges: dict[Hashable, IntRange | None] = field(default_factory=dict)
    """The range of each loop-carried int, or `None` once it has left the range that was assumed."""
    copied: set[Hashable] = field(default_factory=set)
    """The arrays that `itertools.product` must copy, as its loop writes them."""
    locked: set[Hashable] = field(default_factory=set)
    """The arrays whose updates take a lock."""
    outlined: set[Hashable] = field(default_factory=set)
    """The helpers that become functions."""
    sizes: dict[Parameter, int] = field(default_factory=dict)
    """The arguments' sizes that the code is specialised on."""
    windows: set[Window] = field(default_factory=set)
    """The slices whose lengths are needed as constants."""
    array_sums: set[Hashable] = field(default_factory=set)
    """The calls of `sum` whose loops add arrays."""
    private_bytes: dict[int, int] = field(default_factory=dict)
    """How much private memory was in use before each loop."""
    joins_by_reference: bool = False
    """Whether small arrays are copied at a join only where there is no other way."""
    mutated: set[type] = field(default_factory=set)
    """The dataclasses whose instances are `Object`s, as the kernel assigns their fields."""
    fields: dict[int, dict[tuple[int | None, str], None]] = field(default_factory=dict)
    """The fields that each loop assigns, by their objects' keys."""
    heap: Heap = field(default_factory=Heap)
    """The types of loop-carried objects refer to it, so all attempts have the same one."""
    shares_body: dict[Hashable, bool] = field(default_factory=dict)
    """For a loop over a generator, whether all the `yield`s lead to one copy of its body."""
    warnings: dict[Hashable, tuple[Location | None, str]] = field(default_factory=dict)


class Context:
    """One attempt. `b` builds the IR."""

    def __init__(
        self,
        signature: Signature,
        options: Options,
        device: Device,
        inferred: Inferred,
        varying: Tracker,
        call: Callable[[Context, Value, list[Value], dict[str, Value]], Value],
    ) -> None:
        self.options = options
        self.rules = cast(Rules, options.rules or Rules()).with_options(options)
        self.subgroup_size, self.has_float64, self.has_atomic64 = device
        self.no_alias = Variant.OVERLAPPING not in signature.variant
        """Whether the code may assume that no written argument overlaps another."""
        self.is_general = ANY_LAUNCH in signature.variant
        """Whether the code must suit as many launches as it can."""
        self.may_assume = Variant.GENERAL not in signature.variant
        self.assumptions: dict[Assumption, None] = {}
        self._words = signature.words or (lambda _: None)
        self.varying = varying
        self.b: KernelBuilder = TrackingBuilder(options.name, signature.rank, varying)
        self.b.sizes = dict(inferred.sizes)
        self.kernel, self.sites = self.b.kernel, self.b.sites
        self.inferred = inferred
        self.needs_retry = False
        self.deferred: tuple[SourceError, Location | None] | None = None
        """An error that is raised only if this attempt is the last."""
        self.guards: dict[Hashable, Guard] = {}
        self.ranges, self.demanded = IntRanges(), DemandedBits()
        self.calls: tuple[Call, ...] = ()
        """The stack of functions that are being inlined."""
        self.scope = 0
        """The stable id of the innermost call."""
        self.depth = self.loop_depth = self.steps = 0
        self.heap = inferred.heap
        self.has_instances = False
        """Whether an instance has been made whose fields may be assigned."""
        self.readers: list[list[Slot]] = []
        """Each collects the fields and the captured variables that are read."""
        self.python_scalars: set[int] = set()
        """The leaves among the arguments that are Python numbers."""
        self.written: list[Array] = []
        """Each element that has been stored to so far."""
        self.barriers = 0
        """How many barriers, calls and pauses there have been, whose writes aren't among those."""
        self.arguments: dict[int, Array] = {}
        """The arrays among the arguments, by their leaves."""
        self.global_shapes: dict[int, tuple[int, ...]] = {}
        """The present shapes of the global arrays that are passed as leaves."""
        self.windows: dict[ir.Value, Window] = {}
        """The windows whose lengths aren't constants, by those lengths."""
        self.apply = call
        """As `call`, for `(cx, callee, args, kwargs)`. Nested calls then use no C stack."""
        self._skips_checks = FALSE
        self._visits: Counter[Hashable] = Counter()
        self._states: dict[type, Any] = {}

    def state(self, kind: type[T]) -> T:
        """This attempt's one instance of a class, in which a module keeps state of its own."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(T, self._states[kind])

    def call(self, callee: Value | Callable[..., Any], /, *args: Value, **kwargs: Value) -> Value:
        """Translate a call of a value, of a built-in or of a function in the kernel language."""
        callee = callee if isinstance(callee, Value) else Static(callee)
        return self.apply(self, callee, list(args), kwargs)

    def size_in_launch(self, word: Parameter) -> int | None:
        """A leaf's size along an axis, in the launch that asks for the code."""
        shape = self.global_shapes.get(word.leaf)
        return shape[word.axis] if shape else self._words(word)

    def stable_id(self, what: Hashable) -> int:
        """A number for this visit to `what`, which is the same in every attempt.

        An attempt may skip code that the next one reaches, so visits are counted by location.
        """
        key = self.scope, what, self.b.location and self.b.location[:-1]
        self._visits[key] += 1
        ids = self.inferred.ids
        return ids.setdefault((key, self._visits[key]), len(ids) + 1)

    def note_read(self, slot: Slot) -> None:
        for slots in self.readers:
            slots.append(slot)

    def guard(self, key: Hashable, guard: Guard) -> None:
        """Recompile once the guard fails. It replaces an earlier guard with the same key."""
        if self.rules.guards_globals:
            self.guards[key] = guard

    @contextmanager
    def under(self, rules: Rules) -> Iterator[None]:
        outer, self.rules = self.rules, rules
        try:
            yield
        finally:
            self.rules = outer

    @contextmanager
    def within_call(self, calls: tuple[Call, ...], scope: int, rules: Rules) -> Iterator[None]:
        outer = self.calls, self.scope, self.rules
        self.calls, self.scope, self.rules = calls, scope, rules
        try:
            yield
        finally:
            self.calls, self.scope, self.rules = outer

    def check(
        self,
        ok: ir.Value,
        exception: type[Exception],
        message: str | Callable[..., Exception],
        *values: Value,
        always: bool = False,
    ) -> None:
        """Raise `exception` unless `ok`, if the rules check for it or `always` is set.

        The values fill the message's braces, or are passed to it if it is a function.
        """
        if ok is not TRUE and (always or self.rules.checks(exception)):
            if isinstance(message, str):
                self.fail_unless(ok, messages.error(exception, message, *values))
            else:
                self.fail_unless(ok, messages.applied(message, *values))

    def fail_unless(self, ok: ir.Value, error: HostObject) -> None:
        """Stop the work-item unless `ok`, whatever the rules are. The host raises `error`."""
        ok = self.b.or_(self._skips_checks, ok)
        if isinstance(ok, ir.Const) and ok.value:
            return
        count, limit = len(self.b.leading_indices) + len(error.values), limits.MESSAGE_VALUES
        if count > limit:
            problem = f"the exception has {count} run-time numbers, and the limit is {limit}"
            raise SourceError(ValueError, problem)
        self.b.check(ok, error.expression, *error.values)

    def fail(self, error: HostObject) -> NoReturn:
        self.fail_unless(FALSE, error)
        raise Unreachable

    @contextmanager
    def checking_if(self, condition: ir.Value) -> Iterator[None]:
        """Build code whose checks count only if the condition holds, as for a select's operand."""
        outer = self._skips_checks
        self._skips_checks = self.b.or_(outer, self.b.invert(condition))
        try:
            yield
        finally:
            self._skips_checks = outer

    def if_selected(self) -> AbstractContextManager[None]:
        """Build an effect that a select's operand may have only if it is the chosen one."""
        skips = self._skips_checks
        return nullcontext() if skips is FALSE else self.b.when(self.b.invert(skips))

    def defer(self, error: SourceError) -> NoReturn:
        """Abandon this path. What is inferred on the others may make it valid next time."""
        self.deferred = self.deferred or (error, self.b.location)
        raise Unreachable

    def descend(self) -> None:
        """Enter a statement or an expression. The caller decrements `depth` afterwards."""
        self.depth += 1
        self.spend(1)
        if self.depth > limits.NESTING:
            problem = "statements, expressions and calls are nested deeper than the limit"
            raise SourceError(RecursionError, f"{problem} of {limits.NESTING}")

    def spend(self, steps: int) -> None:
        """Count work against the limit on a kernel's size."""
        self.steps += steps
        if max(self.steps, self.b.count) > limits.OPERATIONS:
            problem = "with its helpers inlined, the kernel is above the limit"
            fix = "Use a loop in place of repeated calls."
            raise SourceError(OverflowError, f"{problem} of {limits.OPERATIONS:,} operations", fix)
