"""A plan: compiled code that is loaded on a device, and the launches that it must refuse."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise import _native
from lanewise.api.launch import variants
from lanewise.api.launch.geometry import excess
from lanewise.api.launch.native_guards import install
from lanewise.compiler.code import Code
from lanewise.compiler.signature import Variant
from lanewise.errors import DriverError, LaunchError, error_of
from lanewise.runtime.contexts.device_context import DeviceContext


class Plan(_native.Plan):
    variant = Variant.USUAL
    misses = 0
    """How many plans, on the way to this one, had premises that a launch broke."""

    def __init__(self, name: str, code: Code, devctx: DeviceContext) -> None:
        limits = devctx.driver.limits
        for what, needed, most in (
            ("arguments", 8 * len(code.parameters), limits.argument_bytes),
            ("shared memory", code.shared_bytes, limits.shared_bytes),
        ):
            if needed > most:
                message = f"{name} has {needed} bytes of {what}, and {devctx}'s limit is {most}"
                raise error_of(LaunchError, ValueError, message)
        self.name = name
        self.code = code
        self.devctx = devctx
        self.variants: dict[int, Plan] = {}
        self._linking: list[Plan] = []
        self._module = devctx.kernels.shared(code.binary)
        if (loaded := self._module.library.find(code.entry)) is None:
            raise DriverError(f"the driver of {devctx} doesn't find {name} in its own binary")
        self.loaded = loaded._replace(shared_bytes=code.shared_bytes)
        super().__init__(
            handle=loaded.handle,
            parameters=[(int(source), leaf, axis) for source, leaf, axis in code.parameters],
            reads=sorted(code.reads - code.writes),
            writes=sorted(code.writes),
            device_only=[] if "host_atomics" in devctx.device.features else sorted(code.atomics),
            scratch=code.scratch,
            flat_groups=code.flat_groups,
            max_groups=limits.max_groups,
            max_group=limits.max_group_shape,
            max_group_size=loaded.max_group_size,
            max_global_size=limits.max_global_size,
            max_shared_bytes=limits.shared_bytes - code.shared_bytes,
            reaches_host=devctx.on_host,
        )
        install(self, code.guards)
        for premise in code.premises:
            self._add_premise(premise)
        self._apart = code.apart
        if code.widening:
            width, least_row, multiples = code.widening
            self._set_widening(width, least_row, width * variants.WIDE_THREADS, multiples)

    def link(self, lacking: int, variant: Plan) -> None:
        """Hand `variant` the launches for which this plan lacks just that."""
        self._linking.append(variant)  # C++ doesn't keep it alive, and Ctrl-C may come next
        self._link(lacking, variant)
        self.variants[lacking] = variant
        self._linking.pop()

    def is_current(self) -> bool:
        return self._hold() or all(guard.holds() for guard in self.code.guards)

    def has_code_of(self, other: Plan) -> bool:
        return self.code.binary == other.code.binary

    def explain(self, report: Sequence[int], count: int) -> BaseException:
        return self.code.sites.exception(report, count)

    def fits(self, launch: _native.Launch) -> bool:
        """Whether it has few enough registers for the launch's groups."""
        return math.prod(launch._sizes[1]) <= self.loaded.max_group_size

    def check(self, launch: _native.Launch) -> None:
        if launch._rank < 0 and (problem := excess(self.devctx, self.loaded, *launch._sizes)):
            raise error_of(LaunchError, ValueError, f"{self.name} was launched with {problem}")
