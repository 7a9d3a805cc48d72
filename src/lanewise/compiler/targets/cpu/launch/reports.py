"""Records a chunk's failures in the thread's scratch, and publishes them as the chunk ends.

So a million failures cost one atomic. The record is laid out as a report, but its first word is the
count of failures, and its position is a unit and a work-item's offset from that unit.
"""

from __future__ import annotations

from collections.abc import Callable

from lanewise._contract import REPORT_WORDS, STATE_REPORT
from lanewise.compiler.failures import POSITION_WORD, SITE_WORD, VALUES_WORD
from lanewise.compiler.ir import GLOBAL, I64, ops
from lanewise.compiler.targets.cpu.lanes.vectors import VectorWriter
from lanewise.compiler.targets.emitters.writer import Operand

_RECORD = 8 * REPORT_WORDS
BYTES = 2 * _RECORD
"""The first failure's record, and one that the others overwrite."""


class Reports:
    def __init__(self, f: VectorWriter, scratch: Operand) -> None:
        self._f = f
        self._scratch = scratch
        self._most: int | None = None

    def record(self, site: Operand, count: int, unit: Operand, item: Operand) -> Operand:
        """Record that the active lanes failed. Gives the address for the first's `count` values."""
        f, scratch = self._f, self._scratch
        self._most = max(self._most or 0, count)
        earlier = f.load(I64, scratch)
        f.store(f.op(ops.ADD, earlier, f.active_count()), scratch)
        record = f.offset(scratch, f.select(f.op(ops.EQ, earlier, 0), 0, _RECORD))
        f.store(site, f.offset(record, 8 * SITE_WORD))
        f.store(unit, f.offset(record, 8 * POSITION_WORD))
        f.store(f.op(ops.ADD, item, f.first_lane(f.mask)), f.offset(record, 8 * POSITION_WORD + 8))
        return f.offset(record, 8 * VALUES_WORD)

    def publish(
        self, state_of: Callable[[], Operand], position: Callable[[Operand, Operand], list[Operand]]
    ) -> None:
        f, record = self._f, self._scratch
        if self._most is None:
            return
        with f.in_prologue():
            f.store(f.constant(I64, 0), record)
        state, count = state_of(), f.load(I64, record)
        done = f.label()
        f.jump_unless(f.op(ops.NE, count, 0), done, likely=False)
        f.jump_unless(f.op(ops.EQ, f.atomic(ops.ADD, I64, state, [count]), 0), done)
        report = f.load(GLOBAL, f.offset(state, 8 * STATE_REPORT))
        f.jump_unless(f.op(ops.EQ, f.atomic(ops.LOAD, I64, report, []), 0), done)
        words = [f.load(I64, f.offset(record, 8 * k)) for k in range(VALUES_WORD + self._most)]
        words[POSITION_WORD:VALUES_WORD] = position(*words[POSITION_WORD : POSITION_WORD + 2])
        for k in range(SITE_WORD, len(words)):
            f.store(words[k], f.offset(report, 8 * k))
        f.append(f"store atomic {state}, {report} release, align 8")
        f.start(done)
