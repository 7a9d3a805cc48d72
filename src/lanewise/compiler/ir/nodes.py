"""The IR's values, statements and kernels."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, Union

from lanewise.compiler.code import Coarsening, Parameter
from lanewise.compiler.failures import STOP_SITE
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.ir.types import I64, Type
from lanewise.compiler.source.locations import Location

next_serial = itertools.count(1).__next__
"""Gives a number above that of every value made so far."""


class Flag(Enum):
    """What an operation may assume, or must honour."""

    EXACT = auto()
    """Float arithmetic must not fuse. On a cast to 64 bits: its operand hasn't wrapped around."""
    TERM = auto()
    """A product of floats is a term of a sum."""
    TERM_IF_CARRIED = auto()
    """A product of floats is a term of a sum if a loop carries that sum."""
    FUSED = auto()
    """An `add` or a `sub` of floats may fuse with its term."""
    IN_RANGE = auto()
    """A cast of a float to an integer that doesn't hold it may give any result."""
    NON_NEGATIVE = auto()
    """Neither operand of a `floordiv` or a `mod` is negative."""
    SYSTEM = auto()
    """A fence acquires and releases for the host too."""


class Allocation(NamedTuple):
    """An array's place in a group's shared memory, or in a work-item's private memory."""

    offset: int
    size: int


class Access(NamedTuple):
    """What is known of a load, a store or an atomic."""

    leaves: frozenset[int]
    """The arguments whose memory this may be. A private array has `~` of its offset."""
    alignment: int
    operation: Opcode | None = None
    """What an atomic does: one of `ops.ATOMIC_KINDS`."""
    is_system: bool = False
    """Whether the host takes part in the atomic. Only a load or a store of 64 bits may be so."""
    is_update: bool = False
    """Whether the atomic is an augmented assignment's, which may be delayed and combined."""
    displacement: int = 0
    """The bytes from the indexed element to the field or the imaginary part that is accessed."""


class Failure(NamedTuple):
    """The failure site that a check reports, and the block that it then leaves."""

    site: int
    block: Block


class Variable:
    def __init__(self, type: Type) -> None:
        self.type = type


Attribute: TypeAlias = Union[
    Flag, Variable, "Block", Failure, Access, "Function", Parameter, Allocation, bytes, int
]
InputKey: TypeAlias = tuple[Opcode, Attribute | None]
_ATTR: Any = property(attrgetter("attr"))


class Node:
    """A value or a statement. Its opcode says which of the typed names its `attr` has."""

    code: Opcode
    args: tuple[Value, ...] = ()
    attr: Attribute | None = None

    flag: Flag | None = _ATTR
    variable: Variable = _ATTR
    block: Block = _ATTR
    failure: Failure = _ATTR
    access: Access = _ATTR
    callee: Function = _ATTR
    parameter: Parameter = _ATTR
    allocation: Allocation = _ATTR
    contents: bytes = _ATTR
    axis: int = _ATTR
    number: int = _ATTR


class Value(Node):
    type: Type
    serial = 0


class Const(Value):
    code = ops.CONST

    def __init__(self, type: Type, value: Any) -> None:
        self.type = type
        self.value = value


class Input(Value):
    """A value that the target provides everywhere. A function has only `argument`s."""

    def __init__(self, code: Opcode, type: Type, attr: Attribute | None) -> None:
        self.code = code
        self.type = type
        self.attr = attr


class Statement(Node):
    bodies: tuple[Body, ...] = ()
    location: Location | None = None


Body: TypeAlias = list[Statement]


class Op(Statement, Value):
    def __init__(
        self,
        code: Opcode,
        type: Type,
        args: tuple[Value, ...] = (),
        attr: Attribute | None = None,
        location: Location | None = None,
    ) -> None:
        self.code = code
        self.type = type
        self.args = args
        self.attr = attr
        self.location = location
        self.serial = next_serial()


class If(Statement):
    code = ops.IF

    def __init__(self, condition: Value, then: Body, otherwise: Body) -> None:
        self.args = (condition,)
        self.bodies = (then, otherwise)


class Block(Statement):
    """Runs its body once. An `exit` leaves it early."""

    code = ops.BLOCK

    def __init__(self, body: Body) -> None:
        self.bodies = (body,)


class Repetition(Statement):
    """What is known of a loop of either kind."""

    is_cold = False
    """Whether another version of the loop does most of the work, so this isn't unrolled."""
    is_critical = False
    """Whether a cancel must not stop a work-item inside it. See `make_critical`."""
    direction = 0
    """The sign of the step, where it is known. A `Loop` has one only if its counter can't wrap."""
    is_non_negative = False
    """Whether the counter is known never to be negative."""
    most_trips: int | None = None


class Loop(Repetition):
    """Runs its body until an `exit` leaves a block around it."""

    code = ops.LOOP

    def __init__(self, body: Body, indices: range | None = None) -> None:
        self.bodies = (body,)
        self.indices = indices
        """The indices of the `For` that it was, if they are constants."""


class For(Repetition):
    """Runs `body` for each `index` of `range(start, stop, step)`, then `done`, which exits."""

    code = ops.FOR

    def __init__(self, start: Value, stop: Value, step: Value, body: Body, done: Body) -> None:
        self.args = (start, stop, step)
        self.bodies = (body, done)
        self.index = Op(ops.COUNTER, I64)
        self.most_left: int | None = None
        """The most iterations that another loop leaves to this one."""
        self.may_overflow = True
        """Whether the step after the last might wrap around."""

    @property
    def indices(self) -> range | None:
        """The indices, if they are constants."""
        bounds = [bound.value for bound in self.args if isinstance(bound, Const)]
        return range(*bounds) if len(bounds) == 3 and bounds[2] else None


class Region(Statement):
    """The code between two collectives. `live_out` has the variables that outlive it."""

    code = ops.REGION

    def __init__(self, body: Body) -> None:
        self.bodies = (body,)
        self.live_out: list[Variable] = []


@dataclass(eq=False)
class Kernel:
    """A kernel's body. `rank` is the number of axes under `over`, or `None` in groups."""

    root: Block
    """Leaving this block ends the work-item."""
    rank: int | None
    shared_bytes: int = 0
    private_bytes: int = 0
    small_arrays: dict[int, int] = field(default_factory=dict)
    """The private arrays that may become values: the size of each in bytes, by its offset."""
    functions: list[Function] = field(default_factory=list)
    assumed_ranges: dict[InputKey, tuple[int, int]] = field(default_factory=dict)
    """The intervals of inputs, which the host checks before each launch."""
    no_alias: dict[int, bool] = field(default_factory=dict)
    """The arguments that no other pointer writes through, each with whether it is written."""
    assumes_no_alias: bool = False
    """Whether an update relies on the arrays that are written overlapping no others."""
    coarsened: Coarsened | None = None
    is_critical: bool = False
    """Whether it runs to its end even if the launch is cancelled."""
    stop_flag: Variable | None = None
    """If a `vote` on this variable is true, the group ends."""
    asks_for_float64: bool = False
    """Whether its source has a cast to float64, so that its cost is no surprise."""

    @property
    def body(self) -> Body:
        return self.root.bodies[0]

    @property
    def units(self) -> tuple[Kernel, ...]:
        """The kernel and its functions."""
        return self, *self.functions

    @property
    def roots(self) -> list[Block]:
        return [unit.root for unit in self.units]


class Function(Kernel):
    """A helper that isn't inlined. It has no checks or collectives, and ends in its `return`."""

    def __init__(self) -> None:
        super().__init__(Block([]), None)
        self.arguments: list[Input] = []
        self.results: list[Type] = []

    def argument(self, type: Type) -> Input:
        self.arguments.append(Input(ops.ARGUMENT, type, len(self.arguments)))
        return self.arguments[-1]


class Coarsened(Kernel):
    """The body of a thread that takes several consecutive indices. `index` is the first of them.

    It ends with an exit from `done`. Leaving `root`, which it does before any effect or not at all,
    falls back to the kernel's scalar body, for one index after another.
    """

    def __init__(self, root: Block, done: Block, coarsening: Coarsening, skew: int) -> None:
        super().__init__(root, None)
        self.done = done
        self.coarsening = coarsening
        self.skew = skew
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


def operations(body: Iterable[Statement], *codes: Opcode) -> Iterator[Op]:
    """All operations with one of these opcodes."""
    return (s for s in walk(body) if s.code in codes and isinstance(s, Op))


def make_critical(body: Iterable[Statement]) -> None:
    """Keep a cancel from stopping a work-item in this code, which holds what others wait for."""
    for statement in walk(body):
        if isinstance(statement, Repetition):
            statement.is_critical = True
        elif statement.code is ops.CALL and not statement.callee.is_critical:
            statement.callee.is_critical = True
            make_critical(statement.callee.body)


def pointer_of(access: Node) -> Value:
    """The pointer of a load, a store or an atomic, in either of its forms."""
    first = access.args[0]
    return first.args[0] if first.code is ops.ARRAY else first


def rank_of(array: Value) -> int:
    return len(array.args) // 2 - 1


def target_of(statement: Statement) -> Block | None:
    """The block that an `exit` or a failing `check` leaves."""
    if statement.code is ops.CHECK:
        return statement.failure.block
    return statement.block if statement.code is ops.EXIT else None


def is_stop(statement: Statement) -> bool:
    """Whether it is a `check` at which a cancelled work-item goes inactive, until the next vote."""
    return statement.code is ops.CHECK and statement.failure.site == STOP_SITE


def jumps(statement: Statement) -> bool:
    """Whether it is plain that nothing after this statement in its body runs."""
    if statement.code is ops.CHECK:
        return isinstance(statement.args[0], Const) and not statement.args[0].value
    if isinstance(statement, If):
        return all(body and jumps(body[-1]) for body in statement.bodies)
    return statement.code in (ops.EXIT, ops.LOOP, ops.FOR)
