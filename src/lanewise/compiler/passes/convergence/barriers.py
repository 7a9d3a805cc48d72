"""Barrier fission: splits a kernel into regions at its barriers, and detects barrier divergence.

    if c: barrier A                 active = c; barrier; passed = A in the inactive work-items
    barrier B                 ->    active = True; check (eq passed 0); barrier

`predication` does the splitting. Only the CPU's code has the check. A GPU's may have a
`stopping_barrier`, which becomes a vote, after which the whole group may end.
"""

from __future__ import annotations

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.failures import Apply, Fixed, Site, Sites, Word
from lanewise.compiler.ir import Op, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import constant
from lanewise.compiler.passes.analysis.uniformity import LOCAL_INPUTS
from lanewise.compiler.passes.convergence.predication import ExecutionScope, Predicator, predicate
from lanewise.compiler.source.locations import Location
from lanewise.errors import Error, error_of


def split_at_barriers(kernel: ir.Kernel, sites: Sites, checks: bool) -> None:
    barriers = list(ir.operations(kernel.body, ops.BARRIER))
    locations = tuple(op.location for op in barriers)
    passed: Variable | None = None  # the number, from 1, of a barrier that the work-item missed

    def emit(predicator: Predicator, barrier: Op, waiting: bool) -> Value:
        nonlocal passed
        regions, outer = predicator.regions, predicator.builder
        if checks and predicator.may_skip_collectives:
            here = barrier.location
            assert here
            passed = passed or regions.new_variable(constant(ir.I32, 0))
            error = Apply(_mismatch, (Fixed(locations), Fixed(here), Word(np.dtype("i4"))))
            b = Builder([])
            missed = b.get(passed)
            failure = ir.Failure(sites.add(Site(here, error)), kernel.root)
            b.effect(ops.CHECK, b.eq(missed, 0), missed, attr=failure)
            for statement in b.body:
                regions.add(statement)
        regions.close()
        if barrier.code is ops.STOPPING_BARRIER:
            kernel.stop_flag = barrier.variable
            regions.make_live_out(barrier.variable)
            with outer.when(_vote(outer, barrier.variable)):
                outer.effect(ops.MARK_STOPPED)
                outer.exit(kernel.root)
            return barrier
        outer.body.append(barrier)
        if passed and waiting:
            with outer.when(_vote(outer, regions.active)), regions.unpredicated() as b:
                missed = b.get(passed)
                first = b.and_(b.invert(b.get(regions.active)), b.eq(missed, 0))
                b.set(passed, b.select(first, barriers.index(barrier) + 1, missed))
        return barrier

    collectives = frozenset({ops.BARRIER, ops.STOPPING_BARRIER})
    predicate(kernel, ExecutionScope(collectives, LOCAL_INPUTS, _vote, emit))


def _vote(b: Builder, active: Variable) -> Value:
    return b.op(ops.VOTE, ir.BOOL, attr=active)


def _mismatch(locations: tuple[Location, ...], reached: Location, missed: int) -> Error:
    other = locations[missed - 1]
    return error_of(
        Error,
        RuntimeError,
        f"work-items of one group wait at different barriers, on lines {other.line} and "
        f"{reached.line}. Some reached\n{other.show()}\nand this one went past that to\n"
        f"{reached.show()}\nAll that haven't returned must reach the same lw.barrier()",
    )
