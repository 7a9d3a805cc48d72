"""From a Python function, or from a builder's IR, to a binary.

The front end and our passes run at every compile, so that helpers and constants can't be stale.
The cache spares only LLVM's work, under a hash of the IR that it would be given.
"""

from __future__ import annotations

import gc
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import TypeAlias, TypeVar

from lanewise._native import Lock, critical_section, interruptible
from lanewise.compiler import cache, ir, kernel_warnings, limits, targets
from lanewise.compiler.building import Build
from lanewise.compiler.code import HIDDEN, Code, Parameter, Source, word_of_scalar
from lanewise.compiler.failures import VALUES_WORD
from lanewise.compiler.frontend.syntax.kernel import translate
from lanewise.compiler.inspection import Inspector
from lanewise.compiler.ir import ops
from lanewise.compiler.prologue import Layout, Prologue
from lanewise.compiler.signature import Options, Signature, Words
from lanewise.compiler.source.locations import compile_error
from lanewise.compiler.stages import Compilation
from lanewise.errors import CompileError

_FRAMES = 24 * limits.NESTING
"""Python's frames that the deepest kernel needs."""

_OBJECTS = 100_000
"""Those made between two of Python's collections. The IR lives on, so frequent ones find little."""

Program: TypeAlias = FunctionType | Build

T = TypeVar("T")

_lock = Lock()


def compile_kernel(program: Program, signature: Signature, options: Options, target: str) -> Code:
    def whole() -> Code:
        try:
            draft, warnings = interruptible(_draft, program, signature, options, target)
        except CompileError:
            if not (signature.history and signature.history.has_changes):
                raise
            draft = None
        if draft is None:  # the constants may compile, or else give the user's own error
            constant = replace(signature, history=None)
            draft, warnings = interruptible(_draft, program, constant, options, target)
        code = _with_binary(draft)
        kernel_warnings.warn_once(warnings)
        return code

    return _explained(options.name, whole)


def draft_kernel(program: Program, signature: Signature, options: Options, target: str) -> Code:
    """All but the binary, which `with_binary` adds."""
    return _explained(
        options.name, lambda: interruptible(_draft, program, signature, options, target)[0]
    )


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
    return _compiling(lambda: targets.find(code.target).generate("optimized", code.module)).decode()


def assembly(code: Code) -> str:
    return _compiling(lambda: targets.find(code.target).generate("assembly", code.module)).decode()


def _compiling(work: Callable[[], T]) -> T:
    """One compile runs at a time: the GIL and llvmlite's own lock would allow no more.

    The lock also defers Ctrl-C, which llvmlite doesn't survive, so `_draft` runs `interruptible`.
    """
    with _lock:
        limit, (young, *older) = sys.getrecursionlimit(), gc.get_threshold()
        try:
            gc.set_threshold(max(young, _OBJECTS) if young else 0, *older)
            sys.setrecursionlimit(limit + _FRAMES)
            return work()
        finally:
            sys.setrecursionlimit(limit)
            gc.set_threshold(young, *older)


def _draft(
    program: Program, signature: Signature, options: Options, name: str
) -> tuple[Code, list[kernel_warnings.KernelWarning]]:
    with critical_section:  # it may load LLVM
        target = targets.find(name)
    if isinstance(program, Build):
        start = program.translate(signature, options.name)
    else:
        traits = target.subgroup_size, target.has_float64, target.has_atomic64
        start = translate(program, signature, options, *traits)
    signature = replace(signature, words=_with_outputs(signature.words, start.prologue))
    job, kernel = Compilation(start, signature, options), start.kernel
    entry = "lw_" + re.sub(r"\W", "_", options.name[:200], flags=re.ASCII)
    inspector = Inspector(f"{entry}.{name}")
    inspector.after("input", kernel)
    for stage in target.stages:
        stage.run(job)
        inspector.after(stage.name, kernel, stage.lowers)
    module, parameters, scratch, flat_groups, extra_shared = target.emit(kernel, entry, options)
    inspector.write("emitted.ll", module)
    argument_bytes = 8 * sum(word.source not in HIDDEN for word in parameters)
    if argument_bytes > limits.ARGUMENT_BYTES:
        raise compile_error(
            ValueError,
            f"the arguments of {options.name} take {argument_bytes:,} bytes, "
            f"above the limit of {limits.ARGUMENT_BYTES:,}",
            fix="Put them in an array.",
        )
    code = Code(
        target=name,
        entry=entry,
        binary=b"",
        module=module,
        parameters=parameters,
        reads=job.reads,
        writes=job.writes,
        shared_bytes=kernel.shared_bytes + extra_shared,
        scratch=scratch,
        flat_groups=flat_groups,
        sites=job.sites,
        guards=start.guards,
        assumptions=(*start.assumptions, *(job.assumptions.made if job.assumptions else ())),
        no_alias=bool(kernel.no_alias) or kernel.assumes_no_alias,
        may_coarsen=job.may_coarsen,
        coarsening=kernel.coarsened.coarsening if kernel.coarsened else None,
        atomics=job.atomics,
        report_words=_report_words(kernel),
        is_stoppable=not kernel.is_critical,
        prologue=start.prologue,
        sizes=start.sizes,
    )
    return code, job.warnings


def _report_words(kernel: ir.Kernel) -> int:
    """An epilogue kernel, which may follow it, reports one value."""
    values = [len(check.args) - 1 for check in ir.operations(kernel.body, ops.CHECK)]
    return VALUES_WORD + max([1, *values])


def _with_outputs(words: Words | None, prologue: Prologue) -> Words | None:
    """The code's assumptions must allow the globals' present values too."""
    if words is None or not prologue.outputs:
        return words

    def word(parameter: Parameter) -> int | None:
        source, leaf, axis = parameter
        if leaf < prologue.first_leaf or source not in (Source.VALUE, Source.SHAPE, Source.STRIDE):
            return words(parameter)
        value = prologue.values[leaf - prologue.first_leaf]
        if isinstance(value, Layout):
            return (value.shape if source is Source.SHAPE else value.strides)[axis]
        return word_of_scalar(value)

    return word


def _with_binary(draft: Code) -> Code:
    target, module = targets.find(draft.target), draft.module
    key = f"{target.identity(module)}\n{module}"
    return replace(draft, binary=cache.fetch(key, lambda: target.generate("binary", module)))
