"""Validates the code that a manifest describes, as C++ packs a launch's arguments unchecked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise._contract import REPORT_WORDS
from lanewise.compiler.code import Area, Code, Parameter, Setting, Source
from lanewise.compiler.failures import VALUES_WORD

_HOSTCALL_ONLY = {(Source.AREA, Area.COUNTERS), (Source.SETTING, Setting.FIRST_REQUEST)}


def is_valid(code: Code, rank: int | None, ranks: Sequence[int | None]) -> bool:
    """`rank` is the launch's, and `ranks` has each leaf's, or `None` for a scalar."""
    return all(_tests(code, rank, ranks))


def is_below(number: object, end: int, start: int = 0) -> bool:
    return type(number) is int and start <= number < end


def _tests(code: Code, rank: int | None, ranks: Sequence[int | None]) -> Iterator[bool]:
    yield isinstance(code.target, str) and isinstance(code.entry, str)
    yield code.entry.isascii() and code.entry.isidentifier()
    yield all(isinstance(x, bool) for x in (code.flat_groups, code.no_alias, code.is_stoppable))
    yield is_below(code.report_words, REPORT_WORDS + 1, VALUES_WORD + 1)
    yield all(is_below(size, 2**31) for size in (code.shared_bytes, *code.scratch))
    yield code.scratch.lanes > 0
    for leaf in code.reads | code.writes | code.atomics:
        yield is_below(leaf, len(ranks)) and ranks[leaf] is not None

    words = list(code.parameters)
    for coefficient, factors in (term for each in code.assumptions for term in each):
        yield is_below(coefficient, 2**63, -(2**63))
        words += factors
    for word, size in code.sizes:
        yield word.source is Source.SHAPE and is_below(size, 2**63)
        words.append(word)
    if code.coarsening:
        width, least_row, multiples = code.coarsening
        yield is_below(width, 2**16, 1) and is_below(least_row, 2**31)
        yield all(is_below(multiple, 2**31, 1) for _, multiple in multiples)
        words += [word for word, _ in multiples]
    for word in words:
        yield is_below(word.leaf, 2**31) and is_below(word.axis, _axes(word, rank, ranks))
    kinds = {(word.source, word.axis) for word in words}
    yield (Source.AREA, Area.HOSTCALL) in kinds or not kinds & _HOSTCALL_ONLY


def _axes(word: Parameter, rank: int | None, ranks: Sequence[int | None]) -> int:
    """The number of values that its `axis` may have."""
    exists = word.leaf < len(ranks)
    own = ranks[word.leaf] if exists else None
    match word.source:
        case Source.POINTER:
            return own is not None
        case Source.SHAPE | Source.STRIDE:
            return own or 0
        case Source.VALUE | Source.NARROWED:
            return 2 if exists and own is None else 0
        case Source.EXTENT:
            return rank or 0
        case Source.AREA:
            return len(Area)
        case Source.SETTING:
            return len(Setting)
    return 3
