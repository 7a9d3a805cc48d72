"""The typed, structured IR.

A body is a list of statements. An `Op` is also the value that it computes, which later statements
of the same body, and the bodies inside them, may use. Only `Variable`s carry a value out of a body
or around a loop. Each stands for one meeting of paths, not for a name of the user's, so an analysis
that keeps one fact for each variable loses nothing.

Every type is a scalar: the front end takes complex numbers, tuples and arrays apart, and holds a
half as the float32 of the same value. Pure operations are total, so they may run where they weren't
asked for. Integers wrap.

Pure operations
    add sub mul div neg abs min max     `div` is for floats; `min` and `max` are for integers
    floordiv mod                        Python's; by zero, any result
    quot rem                            C's; only made where the divisor is neither 0 nor -1
    and or xor shl shr                  a shift takes its count modulo the width
    eq ne lt le select
    add_fits sub_fits mul_fits shl_fits whether that operation on 64 bits doesn't wrap
    below(i, n)                         0 <= i < n, where n is not negative
    wrap(i, n)                          i + n if i < 0 else i; below -n, it may also be i
    cast bitcast                        a float that becomes an integer saturates: see `IN_RANGE`
    to_half from_half                   between a float32 and the bits of a float16
    popcount leading_zeros trailing_zeros reverse_bits
    math                                `attr` is the C function's name
    address                             a pointer as an integer, to compare
Variables (`attr`)
    declare get set define              `define` is a `set` that may clobber idle lanes
Memory (`attr` is an `Access`), at a pointer plus an offset in bytes
    load store atomic
    is_exclusive(pointer, offset, size) whether no other work-item writes there meanwhile. It picks
                                        the plain or the atomic form of an update, until a pass does
Control
    exit                                go to the end of the `Block` in `attr`
    check(ok, *values)                  unless ok, report `attr.site` and go to `attr.block`'s end
    call                                the `Function` in `attr`; `result(call)` picks by `attr`
    return
    pause(turns)                        a hint, from a loop that has waited so long for the host
    back_off(turns)                     a hint, from a loop that has lost an element so many times
Collectives
    barrier
    fence                               for the device; if `attr` is `SYSTEM`, for the host too
    vote                                whether the variable in `attr` is true anywhere in the group
    subgroup                            `attr` names the operation
    ballot shuffle                      the hardware's own, which all lanes must reach
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from lanewise.compiler.code import Widening
from lanewise.compiler.source.locations import Location


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """A scalar type. `kind` is NumPy's letter, or "p" for a pointer."""

    name: str
    kind: str
    bits: int

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def size(self) -> int:
        return (self.bits + 7) // 8

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or a bool."""
        least = -(1 << self.bits - 1) if self.kind == "i" else 0
        return least, least + (1 << self.bits) - 1

    def wrap(self, value: int) -> int:
        least = self.bounds[0]
        return (value - least) % (1 << self.bits) + least


VOID = Type("void", "v", 0)
BOOL = Type("bool", "b", 1)
I8, I16, I32, I64 = (Type(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F32, F64 = (Type(f"f{bits}", "f", bits) for bits in (32, 64))
GLOBAL, SHARED, PRIVATE = (Type(space, "p", 64) for space in ("global", "shared", "private"))

NUMBERS = {(t.kind, t.bits): t for t in (I8, I16, I32, I64, U8, U16, U32, U64, F32, F64)}

EXACT = "exact"
"""As the `attr` of float arithmetic: it must not be fused with other operations.

Of a cast to 64 bits: the narrower arithmetic before it has given the true result.
"""

TERM, TERM_IF_CARRIED = "term", "term if carried"
"""As the `attr` of a product of floats: it is a term of a sum, or is one if a loop carries that."""

FUSED = "fused"
"""As the `attr` of an `add` or a `sub` of floats: it may fuse with its term."""

IN_RANGE = "in range"
"""As the `attr` of a cast of a float to an integer: one that doesn't fit may give any result."""

FITS = {f"{name}_fits": name for name in ("add", "sub", "mul", "shl")}
"""The overflow tests, each with the operation that it tests."""

SYSTEM = "system"
"""As the `attr` of a fence: it acquires and releases at the scope of the whole system."""

COLLECTIVES = frozenset({"barrier", "vote", "subgroup", "ballot", "shuffle"})
EFFECTS = frozenset(
    {"store", "atomic", "exit", "check", "barrier", "fence", "call", "return", "pause", "back_off"}
)
IMPURE = EFFECTS | COLLECTIVES | {"declare", "get", "set", "define", "load", "is_exclusive"}

_serials = itertools.count(1)


def next_serial() -> int:
    """A number above that of every value made so far."""
    return next(_serials)


class Value:
    type: Type
    serial = 0


class Const(Value):
    def __init__(self, type: Type, value: Any) -> None:
        self.type = type
        self.value = value


class Input(Value):
    """A value that the target provides everywhere.

    `parameter` (a `Parameter`); `index`, `local_id`, `group_id`, `group_size` and `num_groups` (an
    axis); `lane` and `subgroup_id`; the addresses `shared` and `private` (an `Allocation`),
    `dynamic_shared`, `table` (its bytes) and `locks` (their number). A function has only `argument`
    (its place).
    """

    def __init__(self, name: str, type: Type, attr: Any) -> None:
        self.name = name
        self.type = type
        self.attr = attr


class Allocation(NamedTuple):
    """An array's place in a group's shared memory, or in a work-item's private memory."""

    offset: int
    size: int


class Access(NamedTuple):
    leaves: frozenset[int]
    """The arguments whose memory this may be. A private array has `~` of its offset."""
    alignment: int
    operation: str = ""
    """Which atomic it is."""
    is_system: bool = False
    """Whether the host takes part in the atomic. Only a load or a store of 64 bits may be so."""
    is_update: bool = False
    """Whether the atomic is that of an augmented assignment, which promises no moment."""


class Failure(NamedTuple):
    """The `attr` of a check: the site that it reports, and the block that it leaves."""

    site: int
    block: Block


class Variable:
    def __init__(self, type: Type) -> None:
        self.type = type


class Statement:
    args: tuple[Value, ...] = ()
    bodies: tuple[Body, ...] = ()


Body: TypeAlias = list[Statement]


class Op(Statement, Value):
    def __init__(
        self,
        name: str,
        type: Type,
        args: tuple[Value, ...] = (),
        attr: Any = None,
        location: Location | None = None,
    ) -> None:
        self.name = name
        self.type = type
        self.args = args
        self.attr = attr
        self.location = location
        self.serial = next(_serials)

    @property
    def is_pure(self) -> bool:
        return self.name not in IMPURE


class If(Statement):
    def __init__(self, condition: Value, then: Body, otherwise: Body) -> None:
        self.args = (condition,)
        self.bodies = (then, otherwise)


class Block(Statement):
    """Runs its body once. An `exit` leaves it early."""

    def __init__(self, body: Body) -> None:
        self.bodies = (body,)


class Loop(Statement):
    """Runs its body until an `exit` leaves a block around it."""

    def __init__(self, body: Body, turns: range | None = None, is_rare: bool = False) -> None:
        self.bodies = (body,)
        self.is_rare = is_rare
        """Whether another copy does most of its work, so that it isn't worth unrolling."""
        self.turns = turns
        """The indices of the `For` that it was, if they are constants."""


class For(Statement):
    """Runs `body` for each `index` of `range(start, stop, step)`, then `done`, which exits."""

    def __init__(self, start: Value, stop: Value, step: Value, body: Body, done: Body) -> None:
        self.args = (start, stop, step)
        self.bodies = (body, done)
        self.index = Op("counter", I64)
        self.is_rare = False
        self.direction = 0
        """The sign of the step, where it is known."""
        self.may_overflow = True
        """Whether the step after the last might wrap around."""

    @property
    def turns(self) -> range | None:
        """The indices, if they are constants."""
        bounds = [bound.value for bound in self.args if isinstance(bound, Const)]
        return range(*bounds) if len(bounds) == 3 and bounds[2] else None


class Region(Statement):
    """What each work-item does by itself between two collectives. `kept` outlives it."""

    def __init__(self, body: Body) -> None:
        self.bodies = (body,)
        self.kept: list[Variable] = []


@dataclass(eq=False)
class Kernel:
    """A kernel's body. `rank` is the number of axes under `over`, or `None` in groups."""

    root: Block
    """Leaving this block ends the work-item."""
    rank: int | None
    shared_bytes: int = 0
    private_bytes: int = 0
    functions: list[Function] = field(default_factory=list)
    presumed: dict[Hashable, tuple[int, int]] = field(default_factory=dict)
    """The intervals that the premises give to inputs."""
    unshared: dict[int, bool] = field(default_factory=dict)
    """The leaves whose elements change only through them, each with whether they do at all."""
    needs_apart: bool = False
    """Whether an update relies on the arrays that are written overlapping no others."""
    wide: Wide | None = None

    @property
    def body(self) -> Body:
        return self.root.bodies[0]


class Function(Kernel):
    """A helper that isn't inlined. It has no checks or collectives, and ends in its `return`."""

    def __init__(self) -> None:
        super().__init__(Block([]), None)
        self.arguments: list[Input] = []
        self.results: list[Type] = []

    def argument(self, type: Type) -> Input:
        self.arguments.append(Input("argument", type, len(self.arguments)))
        return self.arguments[-1]


class Wide(Kernel):
    """What a thread does for several neighbouring indices at once. `index` is the first of them.

    It ends with an exit from `done`. Leaving `root`, which it does before any effect or not at all,
    hands the indices to the kernel's own body, one after another.
    """

    def __init__(self, root: Block, done: Block, widening: Widening, lead: int) -> None:
        super().__init__(root, None)
        self.done = done
        self.widening = widening
        self.lead = lead
        """How far the first index lies before a multiple of the width."""


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    """All statements, each before those inside it."""
    stack = [iter(body)]
    while stack:
        for statement in stack[-1]:
            yield statement
            if statement.bodies:
                stack.append(itertools.chain(*statement.bodies))
                break
        else:
            stack.pop()


def operations(body: Iterable[Statement], *names: str) -> Iterator[Op]:
    """All operations with one of these names."""
    return (s for s in walk(body) if isinstance(s, Op) and s.name in names)


def target_of(statement: Statement) -> Block | None:
    """The block that an `exit` or a failing `check` leaves."""
    if not isinstance(statement, Op) or statement.name not in ("exit", "check"):
        return None
    block: Block = statement.attr if statement.name == "exit" else statement.attr.block
    return block


def jumps(statement: Statement) -> bool:
    """Whether it is plain that nothing after this statement in its body runs."""
    if isinstance(statement, Op):
        if statement.name == "check":
            return isinstance(statement.args[0], Const) and not statement.args[0].value
        return statement.name == "exit"
    if isinstance(statement, If):
        return all(body and jumps(body[-1]) for body in statement.bodies)
    return isinstance(statement, Loop | For)


def dump(kernel: Kernel) -> str:
    """The IR as text, to read while working on a pass."""
    numbers: dict[object, int] = {}
    lines: list[str] = []

    def name(thing: object) -> str:
        if isinstance(thing, Const):
            return repr(thing.value)
        if isinstance(thing, Input):
            return f"{thing.name}[{name(thing.attr)}]"
        if isinstance(thing, Failure):
            return f"site {thing.site} else {name(thing.block)}"
        if isinstance(thing, Statement | Variable):
            return f"%{numbers.setdefault(thing, len(numbers))}"
        return str(thing)

    def show(statement: Statement, indent: str) -> None:
        words = [name(arg) for arg in statement.args]
        if isinstance(statement, Op):
            result = "" if statement.type is VOID else f"{name(statement)}: {statement.type} = "
            attr = [] if statement.attr is None else [f"<{name(statement.attr)}>"]
            lines.append(indent + result + " ".join([statement.name, *attr, *words]))
            return
        label = name(statement.index if isinstance(statement, For) else statement)
        lines.append(indent + " ".join([type(statement).__name__.lower(), label, *words]))
        for position, body in enumerate(statement.bodies):
            if position and body:
                lines.append(indent + "else")
            for inner in body:
                show(inner, indent + "  ")

    show(kernel.root, "")
    return "\n".join(lines)
