"""A launch plan: compiled code that is loaded on a device, with the limits of its launches."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lanewise import _native
from lanewise.api.launch import variants
from lanewise.api.launch.arguments import register_scalar_class
from lanewise.api.launch.geometry import exceeded_limit
from lanewise.compiler.code import MAX_EXTENT, Code
from lanewise.compiler.constant_keys import constant_key
from lanewise.compiler.failures import VALUES_WORD
from lanewise.compiler.guards import MISSING, Contents
from lanewise.compiler.signature import Variant
from lanewise.errors import DriverError, LaunchError, error_of
from lanewise.runtime.contexts.device_context import DeviceContext


class Bound(NamedTuple):
    """A plan, and its prologue's outputs for one launch. Another thread may change the globals."""

    plan: LaunchPlan
    outputs: tuple[object, ...]

    @property
    def arrays(self) -> tuple[object, ...]:
        return self.outputs[: len(self.plan.code.prologue.arrays)]

    @property
    def numbers(self) -> tuple[object, ...]:
        return self.outputs[len(self.plan.code.prologue.arrays) :]

    def recorded(self) -> LaunchPlan:
        """The plan for a graph's command, which is out of date once the outputs change."""
        plan, code = self.plan, self.plan.code
        if not self.outputs:
            return plan
        code = replace(code, prologue=code.prologue.pinned_to(self.outputs))
        return type(plan)(plan.name, code, plan.devctx, plan.variant)


class LaunchPlan(_native.LaunchPlan):
    """C++ reads these attributes by name, and then packs and checks each cached launch."""

    misses = 0
    """How many plans, on the way to this one, had assumptions that a launch broke."""

    def __init__(
        self, name: str, code: Code, devctx: DeviceContext, variant: Variant = Variant.USUAL
    ) -> None:
        self.name, self.code, self.devctx, self.variant = name, code, devctx, variant
        self.limits = limits = devctx.driver.limits
        for what, needed, most in (
            ("arguments", 8 * len(code.parameters), limits.argument_bytes),
            ("shared memory", code.shared_bytes, limits.shared_bytes),
        ):
            if needed > most:
                message = f"{name} has {needed} bytes of {what}, and {devctx}'s limit is {most}"
                raise error_of(LaunchError, ValueError, message)
        self.variants: dict[int, LaunchPlan] = {}
        """The plans for the launches that need more `Variant` flags, by those flags."""
        self._module = devctx.kernels.shared(code.binary)
        if (loaded := self._module.find(code.entry)) is None:
            raise DriverError(f"the driver of {devctx} doesn't find {name} in its own binary")
        self.loaded = loaded._replace(shared_bytes=code.shared_bytes)
        self.reads, self.writes = sorted(code.reads - code.writes), sorted(code.writes)
        self.device_only = [] if "host_atomics" in devctx.device.features else sorted(code.atomics)
        self.max_shared_bytes = limits.shared_bytes - code.shared_bytes
        self.report_words, self.is_stoppable = code.report_words, code.is_stoppable
        self.reaches_host = devctx.on_host
        may_coarsen = code.may_coarsen and Variant.COARSENED not in variant
        self.coarsens_from = variants.large_size() if may_coarsen else 2 * MAX_EXTENT
        width = code.coarsening.width if code.coarsening else 0
        self.least_coarsened_size = width * variants.COARSENED_THREADS
        expected = {type(each) for guard in code.guards for each in guard.expected}
        for kind in expected | {step.type for step in code.prologue.steps}:
            register_scalar_class(kind)
        super().__init__(code, MISSING)

    def is_current(self) -> bool:
        return self.bound() is not None

    def bound(self) -> Bound | None:
        """With the globals' present values, or `None` if it is out of date."""
        holds = _native.Guards.hold(self) or all(guard.holds() for guard in self.code.guards)
        outputs = self.outputs() if holds else None
        return None if outputs is None else Bound(self, outputs)

    def computes_as(self, other: LaunchPlan) -> bool:
        """For a graph's plans: whether they have the same code and the same outputs."""
        values = {constant_key(plan.code.prologue.values) for plan in (self, other)}
        return self.code.binary == other.code.binary and len(values) == 1

    def explain(self, report: Sequence[int], count: int) -> BaseException:
        return self.code.sites.exception(report, count)

    def identify(self, report: Sequence[int]) -> tuple[Hashable, Hashable]:
        """Where in the kernel a failure was, and with which values."""
        return self.code.sites.place_of(report), tuple(report[VALUES_WORD:])

    def writes_own_table(self, leaves: Sequence[object]) -> bool:
        """Whether a NumPy argument that it writes overlaps a global that is compiled into it."""
        tables = [each.subject.get() for each in self.code.guards if isinstance(each, Contents)]
        written = (leaves[number] for number in self.writes if number < len(leaves))
        arrays = [each for each in written if isinstance(each, np.ndarray)]
        return any(np.may_share_memory(x, table) for x in arrays for table in tables)

    def fits(self, launch: _native.Launch) -> bool:
        """Whether its use of registers allows the launch's group size."""
        return math.prod(launch._sizes[1]) <= self.loaded.max_group_size

    def check(self, launch: _native.Launch) -> None:
        if launch._rank < 0 and (
            problem := exceeded_limit(self.devctx, self.loaded, *launch._sizes)
        ):
            raise error_of(LaunchError, ValueError, f"{self.name} was launched with {problem}")
