"""Cuts a kernel into regions at its barriers, and checks that all work-items reach the same one.

if c: barrier A                 active = c; barrier; passed = A if the others are idle
barrier B                 ->    active = True; check passed == 0; barrier
"""

from __future__ import annotations

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.failures import Apply, Fixed, Site, Sites, Word
from lanewise.compiler.ir import Op, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.convergence.predication import Cutter, Scope, keep_together
from lanewise.compiler.source.locations import Location
from lanewise.errors import Error, error_of


def split_at_barriers(kernel: ir.Kernel, sites: Sites, checks: bool) -> None:
    barriers = list(ir.operations(kernel.body, ops.BARRIER))
    places = tuple(op.location for op in barriers)
    passed: Variable | None = None  # the number, from 1, of a barrier that the work-item missed

    def emit(cutter: Cutter, barrier: Op, waiting: bool) -> Value:
        nonlocal passed
        regions = cutter.regions
        if checks and cutter.has_waits:
            passed = passed or regions.lasting(constant(ir.I32, 0))
            assert barrier.location
            error = Apply(_mismatch, (Fixed(places), Fixed(barrier.location), Word(np.dtype("i4"))))
            b = Builder([])
            missed = b.get(passed)
            failure = ir.Failure(sites.add(Site(barrier.location, error)), kernel.root)
            b.effect(ops.CHECK, b.eq(missed, 0), missed, attr=failure)
            for statement in b.body:
                regions.add(statement)
        regions.close()
        cutter.builder.body.append(barrier)
        if passed and waiting:
            with cutter.builder.when(_vote(cutter.builder, regions.active)), regions.for_all() as b:
                missed = b.get(passed)
                first = b.and_(b.invert(b.get(regions.active)), b.eq(missed, 0))
                b.set(passed, b.select(first, barriers.index(barrier) + 1, missed))
        return barrier

    keep_together(
        kernel,
        Scope(frozenset({ops.BARRIER}), (ops.LOCAL_ID, ops.LANE, ops.SUBGROUP_ID), _vote, emit),
    )


def _vote(b: Builder, active: Variable) -> Value:
    return b.op(ops.VOTE, ir.BOOL, attr=active)


def _mismatch(places: tuple[Location, ...], reached: Location, missed: int) -> Error:
    other = places[missed - 1]
    return error_of(
        Error,
        RuntimeError,
        f"work-items of one group wait at different barriers, on lines {other.line} and "
        f"{reached.line}. Some reached\n{other.show()}\nand this one went past that to\n"
        f"{reached.show()}\nAll that haven't returned must reach the same lw.barrier()",
    )
