"""The calls into the compiler. It is imported at the first of them, as that takes long."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lanewise.compiler.code import Code
from lanewise.compiler.signature import ConstantType, Options, Signature
from lanewise.runtime.base import scope
from lanewise.runtime.base.process import exclusive
from lanewise.runtime.contexts.device import Device, DeviceImpl
from lanewise.runtime.trace import recording


class _Locked:
    """A proxy for a module of the compiler, which imports it and calls it under the lock."""

    def __init__(self, module: str) -> None:
        self._module = f"lanewise.compiler.{module}"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: object) -> Any:
            with _lock():
                return getattr(import_module(self._module), name)(*args)

        return call


if TYPE_CHECKING:
    from lanewise.compiler import pipeline as pipeline
    from lanewise.compiler import targets as targets
else:
    pipeline, targets = _Locked("pipeline"), _Locked("targets")


def _lock() -> AbstractContextManager[None]:
    scope.forbid_in_host_function("compiling")
    return exclusive


def compile_kernel(
    program: pipeline.Program, signature: Signature, options: Options, target: str
) -> Code:
    with _lock(), recording.span("compile", f"compile {options.name}", target=target):
        return pipeline.compile_kernel(program, signature, options, target)


@cache
def epilogue_kernel(target: str, *uses: bool) -> Code:
    """The kernel that follows each launch that prints, calls the host or allocates."""
    with _lock():
        from lanewise.compiler.frontend.services.epilogue import end_of_launch

    signature = Signature(tuple(map(ConstantType, uses)), None)
    options = Options("end_of_launch", checks=False, wraparound=False)
    return compile_kernel(end_of_launch, signature, options, target)  # type: ignore[arg-type]


def runs_on(target: str, device: Device) -> bool:
    return targets.runs_on(target, device._impl.driver.target)


def _subgroup_size(target: str) -> int:
    from lanewise.compiler.targets import find  # with no lock, so a host function may ask

    return find(target).subgroup_size


DeviceImpl.subgroup_size_of = _subgroup_size
