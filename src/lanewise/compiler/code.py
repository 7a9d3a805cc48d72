"""A compiled kernel as plain data, and the rules by which it is called.

A kernel's parameters are *words*: 64-bit slots, one for each of `Code.parameters`. A value of fewer
bits lies in its word's low bits.

Launches have three axes, with axis 0 fastest. `over(shape)` maps the last axis of `shape` to axis
0, the one before it to axis 1, and the product of all others to axis 2. One call covers the box
from `START` to `STOP` of that space, so a launch that is too large for a device is cut into
several.

On a GPU each word is one parameter of the entry. Under `over`, the thread with the global id `g`
takes the index `START + g`, if that is below `STOP`; any group size will do. With `IS_COARSENED`, a
thread stands for `Coarsening.width` indices along axis 0, and `START` there is a multiple of that.
SPIR-V that uses dynamic shared memory has one more parameter, the last, which points to it.

On the CPU the entry is `void entry(const uint64_t *words, int64_t begin, int64_t end, void
*scratch)`. It runs the units from `begin` to `end`, counted with axis 0 fastest: the groups of a
launch in groups, or else the work-items of the box. The range isn't empty. `scratch` is the calling
thread's own, aligned to 64 bytes, of the size that `Scratch` gives; it needn't be cleared.

`STATE` points to the launch's state, and `CANCEL` to its stream's cancel words. Their layouts are
in `_contract.py`. The launch is cancelled once the first cancel word reaches its `NUMBER`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, TypeAlias

import numpy as np

from lanewise._contract import MAX_EXTENT as MAX_EXTENT
from lanewise._contract import REPORT_WORDS
from lanewise._contract import Source as Source
from lanewise.compiler.failures import Sites
from lanewise.compiler.guards import Guard
from lanewise.compiler.prologue import Prologue

MAX_GROUP_SIZE = 1024
"""The most work-items in a group on any device. The compiler relies on it."""

MAX_GROUPS = 2**31 - 1
"""The most groups along one axis on any device. The compiler relies on it."""


POINTERS = frozenset({Source.POINTER, Source.STATE, Source.AREA, Source.CANCEL})
"""The sources of the words that are addresses."""

HIDDEN = frozenset({Source.STATE, Source.CANCEL, Source.NUMBER})
"""The sources of the words that the stream fills in. They don't count as arguments."""


class Area(IntEnum):
    """The services' memory. `areas.py` and `_contract.py` have the layouts."""

    COUNTERS = 0
    HOSTCALL = 1
    PAGES = 2
    HEAP = 3


class Setting(IntEnum):
    FIRST_REQUEST = 0
    """The host numbers `Sites.requests` from this plus 1. This one fetches a printing error."""
    HEAP_PAGES = 1


class Parameter(NamedTuple):
    """One parameter word. `leaf` numbers the flattened argument that it comes from, if any."""

    source: Source
    leaf: int = 0
    axis: int = 0


def word_of_scalar(scalar: object) -> int | None:
    """The word of an integer or a bool. No assumption speaks of any other."""
    if not isinstance(scalar, int | np.integer | np.bool_):
        return None
    bits = np.asarray(scalar)
    return int(bits.view("i8" if bits.itemsize == 8 else f"u{bits.itemsize}"))


Assumption: TypeAlias = tuple[tuple[int, tuple[Parameter, ...]], ...]
"""A sum of terms, each a coefficient times some words, which are taken as int64.

It holds if the sum isn't negative, and nothing overflows on the way.
"""


class Coarsening(NamedTuple):
    """How many indices a thread takes if `IS_COARSENED` is set, and when a launch may set that."""

    width: int
    least_row: int
    """Along a shorter axis 0, too many threads would be at an edge for it to pay."""
    multiples: tuple[tuple[Parameter, int], ...]
    """Words that must be multiples of these powers of 2."""


class Scratch(NamedTuple):
    """The memory that one CPU thread needs.

    With `(x, y, z)` the group size, which is `(1, 1, 1)` under `over`, that is
    `fixed + per_vector * ceil(x / lanes) * y * z + shared_bytes` bytes.
    """

    fixed: int = 0
    per_vector: int = 0
    lanes: int = 1


@dataclass(frozen=True, eq=False)
class Code:
    """One kernel, compiled for one signature and one target."""

    target: str
    entry: str
    """The symbol to call."""
    binary: bytes
    """PTX text with no NUL at its end, SPIR-V, or an ELF object that may need libm and libmvec."""
    module: str
    """The LLVM IR before any of LLVM's passes."""
    parameters: tuple[Parameter, ...]
    """Only those that the kernel uses, in any order."""
    reads: frozenset[int]
    writes: frozenset[int]
    """The leaves whose elements the kernel may read, and those that it may write."""
    shared_bytes: int
    """The static shared memory of one group."""
    scratch: Scratch
    flat_groups: bool
    """Whether the device must be given each group as one row, `(x * y * z, 1, 1)`."""
    sites: Sites
    """`sites.exception(report, count)` makes the exception that a report stands for."""
    guards: tuple[Guard, ...]
    """The code is out of date as soon as one of these doesn't hold."""
    assumptions: tuple[Assumption, ...] = ()
    """A launch for which one of these doesn't hold needs `Variant.GENERAL`."""
    no_alias: bool = False
    """Whether a launch needs `Variant.OVERLAPPING` if it writes an array that overlaps another."""
    may_coarsen: bool = False
    """Whether `Variant.COARSENED` may be quicker for a large launch."""
    coarsening: Coarsening | None = None
    atomics: frozenset[int] = frozenset()
    """The leaves that may get read-modify-write atomics. These differ between variants."""
    report_words: int = REPORT_WORDS
    """The most words of a failure report that it writes."""
    is_stoppable: bool = True
    """Whether it ends early if its launch is cancelled. Code stored before format 3 doesn't."""
    prologue: Prologue = Prologue()  # noqa: RUF009
    """What the host computes for each launch from the globals that keep changing."""

    sizes: tuple[tuple[Parameter, int], ...] = ()
    """The arguments' sizes that it has as constants. Any other needs `Variant.RESIZED`."""

    def has_sizes(self, words: Callable[[Parameter], int | None] | None) -> bool:
        """Whether it suits a launch's sizes, as far as they are known."""
        return not words or all(words(word) in (size, None) for word, size in self.sizes)

    @property
    def has_assumptions(self) -> bool:
        return bool(self.assumptions) or self.no_alias
