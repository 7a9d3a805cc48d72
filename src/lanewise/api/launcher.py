"""What a launch does. C++ repeats the launches that this has seen, and hands all others here."""

from __future__ import annotations

import math
from abc import abstractmethod
from types import FunctionType
from typing import Any

import numpy as np

from lanewise import _native
from lanewise._native import Launch
from lanewise.api import adapters, recompiles
from lanewise.api.arguments import Arguments
from lanewise.api.parameters import Parameters
from lanewise.api.placement import named_device, named_stream, place
from lanewise.api.plans import Plan
from lanewise.api.sizes import sizes
from lanewise.api.staging import run_staged
from lanewise.compiler.code import MAX_EXTENT, Code
from lanewise.compiler.signature import Options, Signature
from lanewise.errors import LaunchError, refusal
from lanewise.runtime.device import Device
from lanewise.runtime.process import exclusive
from lanewise.runtime.warning import warn

MAX_PLANS = 1024
"""A kernel forgets its plans at this many, as each new closure that it is passed makes one."""


class Launcher(_native.Kernel):
    """What `Kernel` and `Compiled` have in common. They differ in how they get their code."""

    def __init__(self, function: FunctionType, options: Options, parameters: Parameters) -> None:
        self._function = function
        self._options = options
        self._parameters = parameters
        self._plans: dict[tuple[Signature, Device], Plan] = {}
        self._dataclasses: dict[type, tuple[str, ...]] = {}
        self._pins: dict[object, object] = {}
        self._warned = False
        super().__init__(
            function, self._dataclasses, self._pins, parameters.constant, parameters.positional
        )
        adapters.kernels.add(self)

    @abstractmethod
    def _code(self, signature: Signature, device: Device) -> Code:
        """The code to launch, as of the globals' present values."""

    def _over(self, shape: Any, stream: Any, device: Any) -> Launch:
        extent = sizes(shape, f"the shape in {self._options.name}.over()", LaunchError)
        stream = named_stream(stream, LaunchError)
        return Launch(self, extent, None, 0, stream, named_device(stream, device))

    def _in_groups(self, key: Any) -> Launch:
        name = self._options.name
        if not isinstance(key, tuple) or not 2 <= len(key) <= 4:
            message = (
                f"a launch is {name}[groups, group_size], then a stream and the bytes of dynamic "
                f"shared memory if there are any, not {name}[{key!r}]"
            )
            raise refusal(LaunchError, TypeError, message)
        groups = sizes(key[0], f"the number of groups of {name}", LaunchError, max_rank=3)
        group = sizes(key[1], f"the group size of {name}", LaunchError, max_rank=3)
        stream = named_stream(key[2] if len(key) > 2 else None, LaunchError)
        shared = sizes(key[3:] or 0, f"the dynamic shared memory of {name}", LaunchError)[0]
        if not groups or not group or 0 in group:
            problem = "but needs an axis in each, and a work-item in a group"
        elif math.prod(groups) * math.prod(group) > MAX_EXTENT:
            problem = f"which is more than the limit of 2**{MAX_EXTENT.bit_length() - 1} work-items"
        else:
            return Launch(self, groups, group, shared, stream, named_device(stream, None))
        message = f"{name} was launched with {key[0]!r} groups of size {key[1]!r}, {problem}"
        raise refusal(LaunchError, ValueError, message)

    def _launch(self, launch: Launch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        values = self._parameters.bind(args, kwargs)
        if values is not args and launch._again(values):
            return
        arguments = Arguments(self._options.name, self._parameters, values)
        device = place(launch._device, arguments)
        staged = "host_memory" not in device.features and any(
            isinstance(leaf, np.ndarray) for leaf in arguments.leaves
        )
        self._dataclasses.update(arguments.dataclasses)
        key = launch._key(values, len(arguments.leaves)) if arguments.plain and not staged else None

        plan = self._plan(signature_of(launch, arguments), device)
        plan.check(launch, arguments)
        stream = launch._stream or device._default_stream()
        if key is not None:
            self._remember(*key, plan)
        if staged:
            run_staged(launch, plan, stream, arguments.leaves)
        else:
            launch._run(plan, stream, tuple(arguments.leaves))

    def _plan(self, signature: Signature, device: Device) -> Plan:
        plan = self._plans.get((signature, device))
        if plan is not None and plan.is_current():
            return plan
        with exclusive:
            plan = self._plans.get((signature, device))  # another thread may have made it by now
            if plan is None or not plan.is_current():
                plan = Plan(self._options.name, self._code(signature, device), device)
                if len(self._plans) >= MAX_PLANS:
                    self._plans.clear()
                    self._forget()
                self._plans[signature, device] = plan
                self._warn_of_recompiles(signature)
            return plan

    def _warn_of_recompiles(self, latest: Signature) -> None:
        if self._warned:
            return
        compiled = [signature for signature, _ in self._plans]
        if name := recompiles.churning_parameter(self._parameters.names, latest, compiled):
            self._warned = True
            warn(
                f"{self._options.name} has been compiled {len(compiled)} times, as its argument "
                f"{name} keeps being a new object. Make that object once and reuse it, or pass "
                "what varies as numbers, tuples or arrays."
            )


def signature_of(launch: Launch | None, arguments: Arguments) -> Signature:
    return Signature(arguments.types, None if launch is None or launch._rank < 0 else launch._rank)
