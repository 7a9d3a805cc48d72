"""What a launch does. C++ repeats the launches that this has seen, and hands all others here."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from lanewise import _native
from lanewise._native import Launch, View
from lanewise.api.base.sizes import sizes
from lanewise.api.launch import adapters, recompiles, variants
from lanewise.api.launch.arguments import Arguments, with_loans
from lanewise.api.launch.dispatch import check_writable, dispatch, repeat
from lanewise.api.launch.geometry import read_groups
from lanewise.api.launch.native_guards import constant_guards
from lanewise.api.launch.parameters import Parameters
from lanewise.api.launch.placement import named_device, named_stream, place
from lanewise.api.launch.plans import Plan
from lanewise.compiler.code import Code, Source
from lanewise.compiler.signature import ANY_LAUNCH, Options, Signature, Variant, Words
from lanewise.errors import CompileError, LaunchError, error_of
from lanewise.runtime.base.process import exclusive
from lanewise.runtime.base.warning import warn
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles import graph
from lanewise.runtime.memory import host_access
from lanewise.runtime.streams.timeline import StreamImpl

MAX_PLANS = 1024
"""A kernel forgets its plans at this many, as each new closure that it is passed makes one."""

TWINS = "<twins>"
"""The key of a `pickling.twins.Twins` in the globals of a function that a pickle has brought."""


class Launcher(_native.Kernel):
    """What `Kernel` and `Compiled` have in common. They differ in how they get their code."""

    def __init__(self, function: FunctionType, options: Options, parameters: Parameters) -> None:
        self._function = function
        self._options = options
        self._parameters = parameters
        self._plans: dict[tuple[Signature, DeviceContext], Plan] = {}
        self._dataclasses: dict[type, tuple[str, ...]] = {}
        self._pins: dict[object, object] = {}
        self._warned = False
        super().__init__(
            function, self._dataclasses, self._pins, parameters.constant, parameters.positional
        )
        adapters.kernels.add(self)

    @abstractmethod
    def _code(self, signature: Signature, devctx: DeviceContext) -> Code:
        """The code to launch, as of the globals' present values."""

    def _over(self, shape: Any, stream: Any, device: Any) -> Launch:
        extent = sizes(shape, f"the shape in {self._options.name}.over()", LaunchError)
        stream = named_stream(stream, LaunchError)
        return Launch(self, extent, None, 0, stream, named_device(stream, device))

    def _in_groups(self, key: Any) -> Launch:
        groups, group, shared_bytes, stream = read_groups(self._options.name, key)
        return Launch(self, groups, group, shared_bytes, stream, named_device(stream, None))

    def _arguments(self, values: tuple[Any, ...]) -> Arguments:
        parameters = self._parameters
        arguments = Arguments(self._options.name, parameters.names, parameters.constant, values)
        if twins := self._function.__globals__.get(TWINS):
            twins.adopt(arguments)
        return arguments

    def _launch(self, launch: Launch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        values = with_loans(self._parameters.bind(args, kwargs), self._parameters.constant)
        if values is not args and repeat(launch, values):
            return
        arguments = self._arguments(values)
        devctx = place(launch._stream, launch._device, arguments)
        devctx.require_open()
        staged = not devctx.on_host and any(
            isinstance(leaf, np.ndarray) for leaf in arguments.leaves
        )
        self._dataclasses.update(arguments.dataclasses)
        key = launch._key(values, len(arguments.leaves)) if arguments.plain and not staged else None

        signature = signature_of(launch, arguments)
        try:
            plan = self._plan(signature, devctx, launch, arguments.leaves)
        except CompileError as error:  # the frames on the way there would bury the user's line
            error.__traceback__ = None
            raise
        check_writable(arguments, plan.code.writes)
        plan = self._fitting(plan, signature, launch)
        if key is not None and not devctx.context.closed:
            self._remember(*key, plan, constant_guards(signature.arguments))
        run = partial(self._run, plan, signature, launch, arguments)
        if recording := graph.recording():
            run = partial(recording.take_launch, partial(self._rerun, signature, launch, arguments))
        dispatch(run, devctx, launch._stream, arguments, plan.code.reads, plan.code.writes)

    def _run(
        self,
        plan: Plan,
        signature: Signature,
        launch: Launch,
        arguments: Arguments,
        stream: StreamImpl,
        leaves: tuple[Any, ...],
    ) -> None:
        """Only now are the leaves where the kernel will find them, so the variant is known."""
        while lacking := launch._run(plan, stream, leaves):
            if lacking < 0:
                raise self._no_host_atomics(
                    arguments.paths[~lacking], leaves[~lacking], plan.devctx
                )
            plan = self._variant(plan, signature, lacking, variants.words_of(launch, leaves))
            plan = self._fitting(plan, signature, launch)

    def _rerun(
        self,
        signature: Signature,
        launch: Launch,
        arguments: Arguments,
        stream: StreamImpl,
        leaves: tuple[Any, ...],
    ) -> None:
        """A graph's launch, with its recorded arguments and the globals' present values."""
        plan = self._plan(signature, stream.devctx, launch, leaves)
        check_writable(arguments, plan.code.writes)
        plan = self._fitting(plan, signature, launch)
        self._run(plan, signature, launch, arguments, stream, leaves)

    def _no_host_atomics(self, path: str, array: View, devctx: DeviceContext) -> LaunchError:
        is_shared = host_access.memory_of(array) == "shared"
        memory = "shared memory that stays with the host" if is_shared else "pinned host memory"
        message = (
            f"{self._options.name} updates its argument {path} atomically, but that array is in "
            f"{memory}, where {devctx} has no atomics and could lose updates. Pass an array in "
            'device memory, as from lw.asarray(array, memory="device").'
        )
        if self._options.atomic_updates:
            message += (
                " If the atomic comes from `a[k] += v` or its like, and work-items never update "
                "the same element, @lw.kernel(atomic_updates=False) makes it a plain update."
            )
        return error_of(LaunchError, ValueError, message)

    def _fitting(self, plan: Plan, signature: Signature, launch: Launch) -> Plan:
        """Code that presumes more may need more registers, but no launch is refused for that."""
        if plan.code.has_assumptions and not plan.fits(launch):
            plan = self._variant(plan, signature, ANY_LAUNCH, None)
        plan.check(launch)
        return plan

    def _variant(self, plan: Plan, signature: Signature, lacking: int, words: Words | None) -> Plan:
        """The plan for what this one lacks. Without `words`, it has no premises."""
        key = lacking if words else 0  # C++ asks for no variant by that
        found = plan.variants.get(key)
        if found is not None and found.is_current():
            return found
        with exclusive:
            if plan.variants.get(key) is found:
                misses = plan.misses + bool(lacking & Variant.GENERAL)
                tries_other_premises = words and misses <= variants.MISSES
                added = lacking & ~Variant.GENERAL.value if tries_other_premises else lacking
                is_last = lacking & plan.variant & Variant.GENERAL
                variant = plan.variant | added | (ANY_LAUNCH if is_last else 0)
                other = self._load(replace(signature, variant=variant, words=words), plan.devctx)
                other.misses = misses
                plan.link(key, other)
            return plan.variants[key]

    def _load(self, signature: Signature, devctx: DeviceContext) -> Plan:
        code = self._code(signature, devctx)
        plan = _kind_of_plan(code)(self._options.name, code, devctx)
        plan.variant = signature.variant
        if code.may_widen and Variant.WIDE not in signature.variant:
            plan._widens_from = variants.large_size()
        return plan

    def _plan(
        self,
        signature: Signature,
        devctx: DeviceContext,
        launch: Launch | None = None,
        leaves: Sequence[Any] = (),
    ) -> Plan:
        """The first plan for these types, which leads to their other variants."""
        plan = self._plans.get((signature, devctx))
        if plan is not None and plan.is_current():
            return plan
        with exclusive:
            plan = self._plans.get((signature, devctx))  # another thread may have made it by now
            if plan is None or not plan.is_current():
                plan = self._load(variants.first(signature, launch, leaves), devctx)
                if len(self._plans) >= MAX_PLANS:
                    self._plans.clear()
                    self._forget()
                self._plans[signature, devctx] = plan
                devctx.launchers.add(self)
                self._warn_of_recompiles(signature)
            return plan

    def _leave(self, devctx: DeviceContext) -> None:
        """Forget the plans for a device context whose context has been closed."""
        self._forget()
        for key in list(self._plans):
            if key[1] is devctx:
                self._plans.pop(key, None)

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


def _kind_of_plan(code: Code) -> type[Plan]:
    if all(parameter.source is not Source.AREA for parameter in code.parameters):
        return Plan
    from lanewise.api.launch.hostcall_plan import ServedPlan  # which imports the compiler

    return ServedPlan


def signature_of(launch: Launch | None, arguments: Arguments) -> Signature:
    return Signature(arguments.types, None if launch is None or launch._rank < 0 else launch._rank)
