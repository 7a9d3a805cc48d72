"""From a Python function to a binary.

The front end and our passes run at every compile, so that helpers and constants can't be stale.
The cache spares only LLVM's work, under a hash of the IR that it would be given.
"""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import TypeVar

from lanewise._llvmlite import call_llvm
from lanewise._locks import RLock
from lanewise.compiler import advice, cache, ir, limits, targets
from lanewise.compiler.code import Code
from lanewise.compiler.frontend.syntax.kernel import translate
from lanewise.compiler.ir import ops
from lanewise.compiler.passes.bounds.assumptions import Premises
from lanewise.compiler.passes.bounds.counters import prove_counters
from lanewise.compiler.passes.bounds.narrowing import narrow
from lanewise.compiler.passes.bounds.ranges import use_ranges
from lanewise.compiler.passes.bounds.versioning import check_before_loops
from lanewise.compiler.passes.cleanup.dead_code import remove_dead_code
from lanewise.compiler.passes.cleanup.simplify import simplify
from lanewise.compiler.passes.cleanup.tail_exits import remove_tail_exits
from lanewise.compiler.passes.cleanup.unrolling import unroll
from lanewise.compiler.passes.convergence.barriers import cut_at_barriers
from lanewise.compiler.passes.cpu.privatised_atomics import presume_unwatched
from lanewise.compiler.passes.gpu.aliasing import presume_apart
from lanewise.compiler.passes.gpu.load_batching import batch_turns
from lanewise.compiler.passes.gpu.widening import is_light, widen
from lanewise.compiler.passes.lowering.fma import find_sums, fuse_multiplies
from lanewise.compiler.passes.lowering.no_float64 import remove_float64
from lanewise.compiler.passes.updates import settle_updates
from lanewise.compiler.signature import ANY_LAUNCH, Options, Signature, Variant
from lanewise.compiler.source.locations import compile_error
from lanewise.errors import CompileError

_FRAMES = 24 * limits.NESTING
"""Python's frames that the deepest kernel needs."""

_OBJECTS = 100_000
"""Those made between two of Python's collections. The IR lives on, so frequent ones find little."""

_UNROLLED_ON_GPU, _UNROLLED_ON_CPU = (500, 2000), (40, 40)
"""The statements that a loop may be unrolled to, without and with a private array in it."""

T = TypeVar("T")

_lock = RLock()


def _forget_lock() -> None:
    global _lock
    _lock = RLock()


os.register_at_fork(after_in_child=_forget_lock)


def compile_kernel(
    function: FunctionType, signature: Signature, options: Options, target: str
) -> Code:
    def whole() -> Code:
        draft, warnings = _draft(function, signature, options, target)
        code = _with_binary(draft)
        advice.give(warnings)
        return code

    return _explained(options.name, whole)


def draft_kernel(
    function: FunctionType, signature: Signature, options: Options, target: str
) -> Code:
    """All but the binary, which `with_binary` adds."""
    return _explained(options.name, lambda: _draft(function, signature, options, target)[0])


def with_binary(draft: Code) -> Code:
    return _explained(draft.sites.kernel, lambda: _with_binary(draft))


def _explained(name: str, work: Callable[[], Code]) -> Code:
    """It is no context manager, as `contextlib` would put our frames back into a traceback."""
    try:
        return _compiling(work)
    except CompileError as error:
        raise error.with_traceback(None) from None
    except RecursionError:
        raise compile_error(RecursionError, f"{name} is nested too deeply") from None
    except (Warning, MemoryError):
        raise
    except Exception as error:
        problem = f"{name} met a fault in Lanewise ({type(error).__name__}: {error})"
        raise compile_error(RuntimeError, problem) from None


def optimized_llvm(code: Code) -> str:
    return _compiling(lambda: targets.find(code.target).optimized(code.module))


def assembly(code: Code) -> str:
    return _compiling(lambda: targets.find(code.target).assembly(code.module))


def _compiling(work: Callable[[], T]) -> T:
    """One compile runs at a time: the GIL and llvmlite's own lock would allow no more.

    It is no context manager, as Ctrl-C could leave a generator that holds the lock.
    """
    with _lock:
        limit, (young, *older) = sys.getrecursionlimit(), gc.get_threshold()
        try:
            gc.set_threshold(max(young, _OBJECTS) if young else 0, *older)
            sys.setrecursionlimit(limit + _FRAMES)
            return call_llvm(work)
        finally:
            sys.setrecursionlimit(limit)
            gc.set_threshold(young, *older)


def _draft(
    function: FunctionType, signature: Signature, options: Options, name: str
) -> tuple[Code, list[advice.Advice]]:
    target = targets.find(name)
    cx = translate(
        function, signature, options, target.subgroup_size, target.has_float64, target.has_atomic64
    )
    kernel = cx.kernel
    units = kernel, *kernel.functions
    for unit in units:
        if not target.has_float64:
            remove_float64(unit)
        remove_tail_exits(unit)
        _tidy(unit)
    warnings = list(cx.lessons.warnings.values())
    reads, writes = _accessed(kernel)  # which must be the same for all variants
    if target.is_gpu:
        warnings += advice.float64_in_loops(kernel, signature)
    words, are_apart = signature.words or (lambda _: None), cx.are_apart
    premises = None if ANY_LAUNCH in signature.variant else Premises(kernel, words)
    if premises is not None and Variant.GENERAL not in signature.variant:
        premises.drop_checks()
    settle_updates(kernel, writes, words, premises, are_apart)
    atomics = _modified_atomically(kernel)
    if are_apart and target.is_gpu:
        presume_apart(kernel, reads, writes)
    elif are_apart:
        presume_unwatched(kernel)
    for unit in units:
        if proved := prove_counters(unit):
            simplify(unit, proved)
            remove_dead_code(unit)
        find_sums(unit)
        if unroll(unit, *(_UNROLLED_ON_GPU if target.is_gpu else _UNROLLED_ON_CPU)):
            _tidy(unit)
    may_widen = target.is_gpu and is_light(kernel)
    if may_widen and Variant.WIDE in signature.variant:
        may_widen, kernel.wide = False, widen(kernel)
    for unit in units if target.is_gpu else ():
        check_before_loops(unit)
        if target.batches_turns:
            batch_turns(unit, options.checks)
        narrow(unit)
    for unit in (*units, *filter(None, [kernel.wide])):
        target.lower(unit)
        if target.has_fma:  # a GPU's own compiler picks best where it may fuse everything
            fuse_multiplies(unit, everywhere=options.fuses_all and not target.is_gpu)
    cut_at_barriers(kernel, cx.sites, checks=options.checks and not target.is_gpu)

    entry = "lw_" + re.sub(r"\W", "_", options.name[:200], flags=re.ASCII)
    module, parameters, scratch, flat_groups = target.emit(kernel, entry, options)
    if 8 * len(parameters) > limits.ARGUMENT_BYTES:
        raise compile_error(
            ValueError,
            f"the arguments of {options.name} take {8 * len(parameters):,} bytes, "
            f"above the limit of {limits.ARGUMENT_BYTES:,}",
            fix="Put them in an array.",
        )
    code = Code(
        target=name,
        entry=entry,
        binary=b"",
        module=module,
        parameters=parameters,
        reads=reads,
        writes=writes,
        shared_bytes=kernel.shared_bytes,
        scratch=scratch,
        flat_groups=flat_groups,
        sites=cx.sites,
        guards=tuple(cx.guards.values()),
        premises=tuple(premises or ()),
        apart=bool(kernel.unshared) or kernel.needs_apart,
        may_widen=may_widen,
        widening=kernel.wide.widening if kernel.wide else None,
        atomics=atomics,
    )
    return code, warnings


def _with_binary(draft: Code) -> Code:
    target, module = targets.find(draft.target), draft.module
    binary = cache.fetch(f"{target.identity(module)}\n{module}", lambda: target.binary(module))
    return replace(draft, binary=binary)


def _tidy(kernel: ir.Kernel) -> None:
    simplify(kernel)
    use_ranges(kernel)
    remove_dead_code(kernel)


def _accessed(kernel: ir.Kernel) -> tuple[frozenset[int], frozenset[int]]:
    """The leaves that may be read, and those that may be written."""
    reads: set[int] = set()
    writes: set[int] = set()
    for op in ir.operations([unit.root for unit in (kernel, *kernel.functions)], *ops.ACCESSES):
        action = op.access.operation or op.code
        if action is not ops.STORE:
            reads |= op.access.leaves
        if action is not ops.LOAD:
            writes |= op.access.leaves
    return frozenset(n for n in reads if n >= 0), frozenset(n for n in writes if n >= 0)


def _modified_atomically(kernel: ir.Kernel) -> frozenset[int]:
    """The leaves with read-modify-write atomics. SPIR-V needs one to store under 32 bits."""
    atomics = ir.operations([unit.root for unit in (kernel, *kernel.functions)], ops.ATOMIC)
    return frozenset(
        leaf
        for op in atomics
        if op.access.operation is not ops.LOAD
        and (op.access.operation is not ops.STORE or op.type.bits < 32)
        for leaf in op.access.leaves
        if leaf >= 0
    )
