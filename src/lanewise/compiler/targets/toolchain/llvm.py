"""Runs LLVM through llvmlite, which is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from lanewise._native import interruptible


@cache
def binding() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def machine(triple: str, cpu: str, features: str, level: int) -> Any:
    """A target machine. It gains `level` and `identity`, as llvmlite's tells only its triple."""
    target = binding().Target.from_triple(triple)
    made = target.create_target_machine(**settings(cpu, features, level))
    made.level, made.identity = level, f"{triple} {cpu} {features} {level}"
    return made


def settings(cpu: str, features: str, level: int) -> dict[str, str | int]:
    return {"cpu": cpu, "features": features, "opt": level, "reloc": "pic", "codemodel": "small"}


@contextmanager
def modules() -> Iterator[Callable[[str | bytes], Any]]:
    """Gives a parser of text or bitcode, whose modules are freed as the block ends.

    Left to the collector, their context might be freed before them, which crashes.
    """
    llvm = binding()
    context = llvm.create_context()
    made: list[Any] = []

    def parse(source: str | bytes) -> Any:
        read = llvm.parse_assembly if isinstance(source, str) else llvm.parse_bitcode
        made.append(read(source, context))
        return made[-1]

    try:
        yield parse
    finally:
        for module in made:
            module.close()
        context.close()


@contextmanager
def optimized(
    text: str, machine: Any, *passes: str, link: Callable[..., None] | None = None
) -> Iterator[Any]:
    """Parse and verify the text, `link` a math library's functions, and `run_passes`."""
    with modules() as parse:
        module = parse(text)
        module.data_layout = str(machine.target_data)
        module.verify()  # a pass that meets broken IR aborts the process
        if link:
            link(module, text, parse, machine)
        run_passes(module, machine, *passes)
        yield module


def run_passes(module: Any, machine: Any, *names: str) -> None:
    """Run the named passes, or with no names LLVM's default pipeline at the machine's level."""
    llvm = binding()
    options = llvm.create_pipeline_tuning_options(2 if names else machine.level)
    builder = llvm.create_pass_builder(machine, options)
    passes = llvm.create_new_module_pass_manager() if names else builder.getModulePassManager()
    try:
        for name in names:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
    finally:  # llvmlite 0.50 never frees a pass manager, as another base class hides `_dispose`
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
    interruptible()  # a safe moment for Ctrl-C, before the next long call
