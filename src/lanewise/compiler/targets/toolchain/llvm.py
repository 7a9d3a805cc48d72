"""The calls into LLVM, which is loaded on first use."""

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
    """It has an `identity` too, as llvmlite's tells only its triple."""
    target = binding().Target.from_triple(triple)
    made = target.create_target_machine(**settings(cpu, features, level))
    made.identity = f"{triple} {cpu} {features} {level}"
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


def checked(module: Any, machine: Any) -> Any:
    module.data_layout = str(machine.target_data)
    module.verify()  # a pass that meets broken IR ends the process
    return module


def optimize(module: Any, machine: Any, level: int) -> None:
    """Run LLVM's own pipeline."""
    builder = _builder(machine, level)
    _run(builder.getModulePassManager(), module, builder)


def run_passes(module: Any, machine: Any, *names: str) -> None:
    passes = binding().create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    _run(passes, module, _builder(machine, 2))


def _run(passes: Any, module: Any, builder: Any) -> None:
    try:
        passes.run(module, builder)
    finally:  # llvmlite 0.50 never frees them, as another base class hides this method
        binding().newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
    interruptible()  # a safe moment for Ctrl-C, before the next long call


def _builder(machine: Any, level: int) -> Any:
    llvm = binding()
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))
