"""The calls into the compiler. It is imported at the first of them, as that takes long."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache
from types import FunctionType

from lanewise.compiler.code import Code
from lanewise.compiler.signature import ConstantType, Options, Signature
from lanewise.runtime.base import scope
from lanewise.runtime.base.process import exclusive
from lanewise.runtime.contexts.device import Device, DeviceImpl
from lanewise.runtime.trace import recording


def _alone() -> AbstractContextManager[None]:
    scope.forbid_in_host_function("compiling")
    return exclusive


def compile_kernel(
    function: FunctionType, signature: Signature, options: Options, target: str
) -> Code:
    with _alone(), recording.span("compile", f"compile {options.name}", target=target):
        from lanewise.compiler import pipeline

        return pipeline.compile_kernel(function, signature, options, target)


@cache
def epilogue_kernel(target: str, *uses: bool) -> Code:
    """The kernel that follows each launch that prints, calls the host or allocates."""
    with _alone():
        from lanewise.compiler.frontend.services.epilogue import end_of_launch

    signature = Signature(tuple(map(ConstantType, uses)), None)
    options = Options("end_of_launch", checks=False, wraparound=False)
    return compile_kernel(end_of_launch, signature, options, target)  # type: ignore[arg-type]


def draft_kernel(
    function: FunctionType, signature: Signature, options: Options, target: str
) -> Code:
    with _alone():
        from lanewise.compiler import pipeline

        return pipeline.draft_kernel(function, signature, options, target)


def with_binary(draft: Code) -> Code:
    with _alone():
        from lanewise.compiler import pipeline

        return pipeline.with_binary(draft)


def optimized_llvm(code: Code) -> str:
    with _alone():
        from lanewise.compiler import pipeline

        return pipeline.optimized_llvm(code)


def assembly(code: Code) -> str:
    with _alone():
        from lanewise.compiler import pipeline

        return pipeline.assembly(code)


def with_note(code: Code, note: bytes) -> bytes:
    with _alone():
        from lanewise.compiler import targets

        return targets.with_note(code.binary, note)


def runs_on(target: str, device: Device) -> bool:
    with _alone():
        from lanewise.compiler import targets

        return targets.runs_on(target, device._impl.driver.target)


def _subgroup_size(target: str) -> int:
    from lanewise.compiler import targets

    return targets.subgroup_size(target)


DeviceImpl.subgroup_size_of = _subgroup_size
