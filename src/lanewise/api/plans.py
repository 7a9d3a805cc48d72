"""A plan: compiled code that is loaded on a device, and the launches that it must refuse."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise import _native
from lanewise.api.arguments import Arguments
from lanewise.compiler import guards
from lanewise.compiler.code import Code
from lanewise.errors import LaunchError, refusal
from lanewise.runtime.device import Device

_GUARD_TESTS = guards.Lookup, guards.Attribute, guards.Items, guards.Contents
"""In the order in which C++ numbers them."""


class Plan(_native.Plan):
    def __init__(self, name: str, code: Code, device: Device) -> None:
        limits = device._driver.limits
        for what, needed, most in (
            ("arguments", 8 * len(code.parameters), limits.argument_bytes),
            ("shared memory", code.shared_bytes, limits.shared_bytes),
        ):
            if needed > most:
                message = f"{name} has {needed} bytes of {what}, and {device}'s limit is {most}"
                raise refusal(LaunchError, ValueError, message)
        self.name = name
        self.code = code
        self.device = device
        self._module = device._modules.load(code.binary, code.entry)
        super().__init__(
            handle=self._module.handle,
            parameters=[(int(source), leaf, axis) for source, leaf, axis in code.parameters],
            reads=sorted(code.reads - code.writes),
            writes=sorted(code.writes),
            scratch=code.scratch,
            max_groups=limits.max_groups,
            max_group=limits.max_group_shape,
            max_group_size=self._module.max_group_size,
            max_shared_bytes=limits.shared_bytes - code.shared_bytes,
            reaches_host="host_memory" in device.features,
        )
        for guard in code.guards:
            self.add_guard(_GUARD_TESTS.index(type(guard)), guard, guards.MISSING)

    def is_current(self) -> bool:
        return all(guard.holds() for guard in self.code.guards)

    def explain(self, report: Sequence[int], count: int) -> BaseException:
        return self.code.sites.exception(report, count)

    def check(self, launch: _native.Launch, arguments: Arguments) -> None:
        for number in sorted(self.code.writes):
            leaf = arguments.leaves[number]
            if isinstance(leaf, np.ndarray) and not leaf.flags.writeable:
                path = arguments.paths[number]
                message = f"{self.name} writes to its argument {path}, but that array is read-only"
                raise refusal(LaunchError, ValueError, message)
        if launch._rank < 0 and (problem := self._excess(*launch._sizes)):
            raise refusal(LaunchError, ValueError, f"{self.name} was launched with {problem}")

    def _excess(self, groups: list[int], group: list[int], shared_bytes: int) -> str | None:
        limits, size = self.device._driver.limits, math.prod(group)
        limit = f"and {self.device}'s limit is"
        shape = " x ".join(map(str, group)).removesuffix(" x 1").removesuffix(" x 1")
        work_items = f"groups of {shape if shape == str(size) else f'{shape} = {size}'} work-items"
        if size > limits.max_group_size:
            return f"{work_items}, {limit} {limits.max_group_size}"
        if size > (most := self._module.max_group_size):
            return f"{work_items}, but needs so many registers that {self.device} can run {most}"
        for axis in range(3):
            if group[axis] > limits.max_group_shape[axis]:
                return f"{work_items}, {limit} {limits.max_group_shape[axis]} along axis {axis}"
            if groups[axis] > limits.max_groups[axis]:
                return f"{groups[axis]} groups along axis {axis}, {limit} {limits.max_groups[axis]}"
        if self.code.shared_bytes + shared_bytes > limits.shared_bytes:
            return (
                f"{shared_bytes} bytes of dynamic shared memory beside {self.code.shared_bytes} of "
                f"static, {limit} {limits.shared_bytes} in all"
            )
        return None
