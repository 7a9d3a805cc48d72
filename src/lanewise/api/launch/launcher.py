"""The slow path of a launch, which defines its behaviour. C++ replays what this has cached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from lanewise import _native
from lanewise._native import Launch, View
from lanewise.api.base.sizes import sizes
from lanewise.api.launch import adapters, variants
from lanewise.api.launch.arguments import Arguments, with_imports
from lanewise.api.launch.dispatch import check_writable, dispatch, launch_cached
from lanewise.api.launch.geometry import read_groups
from lanewise.api.launch.global_arrays import with_globals
from lanewise.api.launch.parameters import Parameters
from lanewise.api.launch.placement import named_device, named_stream, place
from lanewise.api.launch.plan_cache import MAX_PLANS, PlanCache
from lanewise.api.launch.plans import Bound, LaunchPlan
from lanewise.api.launch.recompiles import Recompiles
from lanewise.compiler.code import Code, Source
from lanewise.compiler.signature import ANY_LAUNCH, Options, Signature, Variant, Words
from lanewise.errors import CompileError, LaunchError, error_of
from lanewise.runtime.base.process import exclusive
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.handles import graph
from lanewise.runtime.memory import host_access
from lanewise.runtime.streams.stream_impl import StreamImpl


class Program(NamedTuple):
    """All that a launcher needs of a kernel, however its code is made."""

    options: Options
    parameters: Parameters
    compile: Callable[[Signature, str], Code]
    """Gives the code for a signature and a target, as of the globals' present values."""


class Launcher(_native.Kernel):
    """Launches a program, as `launcher.over(shape)(...)` or `launcher[groups, group_size](...)`."""

    def __init__(self, program: Program) -> None:
        self._program, self._name, parameters = program, program.options.name, program.parameters
        self._plans = PlanCache(self)
        self._dataclasses: dict[type, tuple[str, ...]] = {}
        self._cache_refs: dict[object, object] = {}
        self._recompiles = Recompiles(self._name, parameters.names)
        super().__init__(parameters, self._dataclasses, self._cache_refs)
        adapters.kernels.add(self)

    def _code(self, signature: Signature, devctx: DeviceContext) -> Code:
        return self._program.compile(signature, devctx.driver.target)

    def _mismatch(self, builtin: type[Exception], problem: str) -> LaunchError:
        return error_of(LaunchError, builtin, f"{self._name} was compiled for {problem}")

    def _over(self, shape: Any, stream: Any, device: Any) -> Launch:
        extent = sizes(shape, f"the shape in {self._name}.over()", LaunchError)
        stream = named_stream(stream, LaunchError)
        return Launch(self, extent, None, 0, stream, named_device(stream, device))

    def _in_groups(self, key: Any) -> Launch:
        groups, group, shared_bytes, stream = read_groups(self._name, key)
        return Launch(self, groups, group, shared_bytes, stream, named_device(stream, None))

    def _launch(self, launch: Launch, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parameters = self._program.parameters
        values = with_imports(parameters.bind(args, kwargs), parameters.constant)
        if values is not args and launch_cached(launch, values):
            return
        arguments = parameters.describe(values)
        devctx = place(launch._stream, launch._device, arguments)
        devctx.require_open()
        is_cached = arguments.cacheable and (devctx.on_host or not arguments.has_numpy)
        if len(self._dataclasses) > MAX_PLANS:  # as when a loop makes classes
            self._dataclasses.clear()
        self._dataclasses.update(arguments.dataclasses)
        key = launch._key(values, len(arguments.leaves)) if is_cached else None

        signature = signature_of(launch, arguments)
        try:
            bound = self._plan(signature, devctx, launch, arguments.leaves)
            if arguments.has_numpy and bound.plan.writes_own_table(arguments.leaves):
                key, signature = None, replace(signature, passes_tables=True)
                bound = self._plan(signature, devctx, launch, arguments.leaves)
        except CompileError as error:  # the compiler's frames would bury the user's line
            if parameters.view_records(arguments):
                return self._launch(launch, args, kwargs)
            error.__traceback__ = None
            raise
        if signature.passes_tables and bound.plan.writes_own_table(arguments.leaves):
            message = (
                f"{arguments.kernel} writes an array that it also reads as a constant, in a tuple "
                "or a default. Pass a copy, or read it through the argument"
            )
            raise error_of(LaunchError, ValueError, message)
        check_writable(arguments, bound.plan.code.writes)
        plan, _ = bound = self._checked(bound, signature, launch)
        if key and not devctx.context.closed and (entry := self._plans.find(signature, devctx)):
            self._plans.add_key(*key, plan, entry, signature)
        everything = with_globals(arguments, bound)
        run = partial(self._run, bound, signature, launch, everything)
        if recording := graph.recording():
            run = partial(self._record, recording, signature, launch, arguments)
        dispatch(run, devctx, launch._stream, everything, plan.code.reads, plan.code.writes)

    def _run(
        self,
        bound: Bound,
        signature: Signature,
        launch: Launch,
        arguments: Arguments,
        stream: StreamImpl,
        leaves: tuple[Any, ...],
    ) -> None:
        """Pick the variant and submit. That needs the leaves' addresses after any staging."""
        arrays = bound.plan.code.prologue.arrays
        while True:
            if bound.plan.code.prologue.arrays != arrays:
                raise self._globals_changed()
            plan = bound.recorded() if graph.recording() else bound.plan
            if not (needed := launch._run(plan, stream, leaves + bound.numbers)):
                return
            if needed < 0:
                raise self._no_host_atomics(arguments.paths[~needed], leaves[~needed], plan)
            bound = self._variant(bound.plan, signature, needed, variants.words_of(launch, leaves))
            bound = self._checked(bound, signature, launch)

    def _record(
        self,
        recording: graph.Recording,
        signature: Signature,
        launch: Launch,
        arguments: Arguments,
        stream: StreamImpl,
        leaves: tuple[Any, ...],
    ) -> None:
        relaunch = partial(self._rerun, signature, launch, arguments)
        recording.take_launch(relaunch, stream, leaves[: len(arguments.leaves)])

    def _rerun(
        self,
        signature: Signature,
        launch: Launch,
        arguments: Arguments,
        stream: StreamImpl,
        leaves: tuple[Any, ...],
    ) -> None:
        """A graph's launch, with its recorded arguments and the globals' present values."""
        bound = self._plan(signature, stream.devctx, launch, leaves)
        check_writable(arguments, bound.plan.code.writes)
        bound = self._checked(bound, signature, launch)
        everything = with_globals(arguments, bound)
        self._run(bound, signature, launch, everything, stream, leaves + bound.arrays)

    def _globals_changed(self) -> LaunchError:
        message = f"a global array of {self._name} changed its type during the launch"
        return error_of(LaunchError, RuntimeError, message)

    def _no_host_atomics(self, path: str, array: View, plan: LaunchPlan) -> LaunchError:
        is_shared = host_access.memory_of(array) == "shared"
        memory = "shared memory that stays with the host" if is_shared else "pinned host memory"
        message = (
            f"{self._name} updates its argument {path} atomically, but that array is in "
            f"{memory}, where {plan.devctx} has no atomics and could lose updates. Pass an array "
            'in device memory, as from lw.asarray(array, memory="device").'
        )
        if self._program.options.atomic_updates:
            message += (
                " If the atomic comes from `a[k] += v` or its like, and work-items never update "
                "the same element, @lw.kernel(atomic_updates=False) makes it a plain update."
            )
        return error_of(LaunchError, ValueError, message)

    def _checked(self, bound: Bound, signature: Signature, launch: Launch) -> Bound:
        """Falls back to general code if this needs too many registers for the group size."""
        if bound.plan.code.has_assumptions and not bound.plan.fits(launch):
            bound = self._variant(bound.plan, signature, ANY_LAUNCH, None)
        bound.plan.check(launch)
        return bound

    def _variant(
        self, plan: LaunchPlan, signature: Signature, needed: int, words: Words | None
    ) -> Bound:
        """The plan with the `needed` flags added. Without `words`, it has no assumptions."""
        key = needed if words else 0  # a key that C++ never looks up
        if (found := plan.variants.get(key)) and (bound := found.bound()):
            return bound
        with exclusive:  # another thread may have made it by now
            if (found := plan.variants.get(key)) and (bound := found.bound()):
                return bound
            misses = plan.misses + bool(needed & Variant.GENERAL)
            retries = words and misses <= variants.MISSES
            added = needed & ~Variant.GENERAL.value if retries else needed
            is_last = needed & plan.variant & Variant.GENERAL
            variant = (
                plan.variant | (added & ~Variant.RESIZED.value) | (ANY_LAUNCH if is_last else 0)
            )
            entry = self._plans.find(signature, plan.devctx)
            history = entry.history if entry else None
            words = words or dict(plan.code.sizes).get
            signature = replace(signature, variant=variant, words=words, history=history)
            bound = self._load(signature, plan.devctx)
            bound.plan.misses = misses
            plan.variants[key] = bound.plan
            return bound

    def _load(self, signature: Signature, devctx: DeviceContext) -> Bound:
        code = self._code(signature, devctx)
        kind: type[LaunchPlan] = LaunchPlan
        if any(parameter.source is Source.AREA for parameter in code.parameters):
            from lanewise.api.launch.hostcall_plan import HostcallPlan  # few programs need it

            kind = HostcallPlan
        plan = kind(self._name, code, devctx, signature.variant)
        if (outputs := plan.outputs() if code.prologue.arrays else code.prologue.values) is None:
            raise self._globals_changed()
        return Bound(plan, outputs)

    def _plan(
        self,
        signature: Signature,
        devctx: DeviceContext,
        launch: Launch | None = None,
        leaves: Sequence[Any] = (),
    ) -> Bound:
        """The first plan for these types. Their other variants hang from it."""
        entry = self._plans.find(signature, devctx)
        if entry and (bound := entry.current()):
            return bound
        with exclusive:
            entry = self._plans.entry(signature, devctx)
            if not (bound := entry.current()):  # another thread may have made it by now
                first = variants.first(signature, launch, leaves)
                bound = self._load(replace(first, history=entry.history), devctx)
                is_new = not entry.versions
                self._plans.add(entry, bound.plan)
                devctx.launchers.add(self)
                if is_new:
                    self._recompiles.note(signature)
            return bound

    def _leave(self, devctx: DeviceContext) -> None:
        """Drop the plans for a device context that is being closed."""
        self._clear_cache()
        self._plans.leave(devctx)


def signature_of(launch: Launch | None, arguments: Arguments) -> Signature:
    return Signature(arguments.types, None if launch is None or launch._rank < 0 else launch._rank)
