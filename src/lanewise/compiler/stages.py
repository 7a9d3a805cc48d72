"""The named stages between the front end and a target's emitter. Each target lists its own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from lanewise.compiler import ir, kernel_warnings
from lanewise.compiler.building import Translation
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.analysis import accesses
from lanewise.compiler.passes.bounds import assumptions, counters, narrowing, ranges, versioning
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.registers import keep_in_registers
from lanewise.compiler.passes.cleanup.simplify import simplify
from lanewise.compiler.passes.cleanup.tail_exits import remove_tail_exits
from lanewise.compiler.passes.cleanup.unrolling import unroll
from lanewise.compiler.passes.convergence.barriers import split_at_barriers
from lanewise.compiler.passes.convergence.regions import inline_regions
from lanewise.compiler.passes.convergence.subgroups import expand_subgroups
from lanewise.compiler.passes.fma import fuse_multiplies, mark_sums
from lanewise.compiler.passes.gpu import aliasing, coarsening, load_batching, stopping
from lanewise.compiler.passes.lowering import arrays, halves, loops_and_division, no_float64
from lanewise.compiler.passes.updates import resolve_updates
from lanewise.compiler.signature import ANY_LAUNCH, Options, Signature, Variant


class Compilation:
    """One kernel on its way through the stages, and what they find out about it."""

    def __init__(self, start: Translation, signature: Signature, options: Options) -> None:
        self.kernel, self.sites, self.warnings = start.kernel, start.sites, list(start.warnings)
        self.signature, self.options = signature, options
        self.words = signature.words or (lambda _: None)
        self.may_alias = Variant.OVERLAPPING in signature.variant
        """Whether an argument that is written may overlap another."""
        is_general = ANY_LAUNCH in signature.variant
        self.assumptions = None if is_general else assumptions.Assumptions(self.kernel, self.words)
        self.reads = self.writes = self.atomics = frozenset[int]()
        self.may_coarsen = False


class Stage(NamedTuple):
    name: str
    run: Callable[[Compilation], object]
    lowers: Collection[ops.Opcode | ir.Type] = ()
    """The operations and the types that are gone from the IR after it."""


def on_units(
    name: str, run: Callable[[ir.Kernel], object], *lowers: ops.Opcode | ir.Type, late: bool = False
) -> Stage:
    """Runs a pass on the kernel and its functions. A `late` one also gets the coarsened body."""

    def on_each(job: Compilation) -> None:
        for unit in (*job.kernel.units, *filter(None, [job.kernel.coarsened if late else None])):
            run(unit)

    return Stage(name, on_each, lowers)


def start(has_float64: bool = True, selects: bool = False) -> tuple[Stage, ...]:
    """The first stages of every target. `selects` is for those whose private memory is slow."""
    return (
        on_units("arrays", arrays.lower_arrays, ir.ARRAY, *ops.LOWERED),
        on_units("halves", halves.lower_halves, *ir.HALVES),
        *([] if has_float64 else [on_units("no_float64", no_float64.remove_float64, ir.F64)]),
        on_units("tail_exits", remove_tail_exits),
        on_units("simplify", simplify),
        Stage("registers", lambda job: keep_in_registers(job.kernel, selects)),
        on_units("ranges", ranges.eliminate_checks),
        on_units("dead_code", remove_dead_code),
        Stage("accesses", _find_accesses),
    )


def _find_accesses(job: Compilation) -> None:
    """This comes before any assumption, as all variants must read and write the same leaves."""
    job.reads, job.writes = accesses.reads_and_writes(job.kernel)


def _assume(job: Compilation) -> None:
    if job.assumptions and Variant.GENERAL not in job.signature.variant:
        job.assumptions.drop_checks()


def _resolve_updates(job: Compilation) -> None:
    resolve_updates(job.kernel, job.writes, job.words, job.assumptions, not job.may_alias)
    job.atomics = accesses.modified_atomically(job.kernel)


SPECIALISE = (
    Stage("assumptions", _assume),
    Stage("updates", _resolve_updates, [ops.IS_EXCLUSIVE]),
    on_units("counters", counters.eliminate_counter_checks),
    on_units("sums", mark_sums),
)


def unrolling(most: int, most_if_private: int) -> Stage:
    """The most statements after unrolling: of any loop, and of one that uses a private array."""

    def run(unit: ir.Kernel) -> None:
        if unroll(unit, most, most_if_private):
            simplify(unit)
            ranges.eliminate_checks(unit)
            remove_dead_code(unit)

    return on_units("unrolling", run)


def lowering(expansions: Mapping[ops.Opcode, loops_and_division.Expansion]) -> Stage:
    """`expansions` has rules for the operations that only this target lacks."""
    run = partial(loops_and_division.lower, expansions=expansions)
    return on_units("lowering", run, ops.FOR, *loops_and_division.EXPANSIONS, late=True)


def fusing(leaves_rest: bool) -> Stage:
    """With `leaves_rest`, contraction under `fuse=True` is left to the vendor's compiler."""

    def run(job: Compilation) -> None:
        everywhere = job.options.fuses_all and not leaves_rest
        on_units("", partial(fuse_multiplies, everywhere=everywhere), late=True).run(job)

    return Stage("fma", run)


def barriers(checks: bool) -> Stage:
    """With `checks`, work-items that wait at different barriers are a failure."""
    return Stage(
        "barriers",
        lambda job: split_at_barriers(job.kernel, job.sites, checks and job.options.checks),
    )


def for_gpu(
    subgroup_size: int,
    expansions: Mapping[ops.Opcode, loops_and_division.Expansion],
    *,
    has_float64: bool = True,
    batches_loads: bool = False,
) -> tuple[Stage, ...]:
    """The stages of a target that runs work-items as threads."""
    return (
        *start(has_float64, selects=True),
        Stage("warnings", _find_warnings),
        *SPECIALISE,
        Stage("aliasing", _assume_no_alias),
        unrolling(500, 2000),
        Stage("coarsening", _coarsen),
        on_units("versioning", versioning.version_loops),
        *([Stage("load_batching", _batch_loads)] if batches_loads else []),
        on_units("narrowing", narrowing.narrow_integers),
        lowering(expansions),
        fusing(leaves_rest=True),
        Stage("stopping", lambda job: stopping.make_stoppable(job.kernel), [ops.SAFEPOINT]),
        barriers(checks=False),
        Stage("regions", lambda job: inline_regions(job.kernel.body), [ops.REGION]),
        Stage("subgroups", lambda job: expand_subgroups(job.kernel, subgroup_size), ops.SUBGROUP),
    )


def _find_warnings(job: Compilation) -> None:
    if job.options.floats is not np.float64:
        job.warnings += kernel_warnings.slow_float64(job.kernel, job.signature)


def _assume_no_alias(job: Compilation) -> None:
    if not job.may_alias:
        aliasing.assume_no_alias(job.kernel, job.reads, job.writes)


def _coarsen(job: Compilation) -> None:
    job.may_coarsen = coarsening.is_candidate(job.kernel)
    if job.may_coarsen and Variant.COARSENED in job.signature.variant:
        job.may_coarsen, job.kernel.coarsened = False, coarsening.coarsen(job.kernel)


def _batch_loads(job: Compilation) -> None:
    for unit in job.kernel.units:
        load_batching.batch_loads(unit, job.options.checks)
