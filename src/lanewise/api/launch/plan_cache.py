"""A kernel's launch plans. The cache is bounded, and keeps no constant alive.

Dropping a plan is always safe: a launch, a stream or a graph that uses one holds it. What follows
the freeing of a constant runs no bytecode, as it happens on any thread and at any point.
"""

from __future__ import annotations

import gc
from collections.abc import Hashable, Iterable
from functools import partial
from weakref import ref

import numpy as np

from lanewise import _native
from lanewise.api.launch.constant_guards import constant_guards
from lanewise.api.launch.plans import Bound, LaunchPlan
from lanewise.compiler.constant_keys import identities
from lanewise.compiler.identity import Identity, boxes
from lanewise.compiler.prologue import History
from lanewise.compiler.signature import ArgumentType, CompoundType, ConstantType, Signature, flatten
from lanewise.runtime.base.finalisers import Finaliser
from lanewise.runtime.contexts.device_context import DeviceContext

MAX_PLANS = 1024
"""The most that one kernel keeps, not counting their variants. The oldest go first."""

MAX_VERSIONS = 64
"""The most for one signature, each for other values of the globals."""

_empty_boxes = partial(_native.empty_boxes, boxes)
gc.callbacks.append(_empty_boxes)


class Entry:
    """The plans for one signature and one device context."""

    def __init__(self, kernel: ref[_native.Kernel], devctx: DeviceContext) -> None:
        self.devctx = devctx
        self.versions: list[LaunchPlan] = []
        """The newest first. C++ tries them if the guards of a key's own plan fail."""
        self.history = History()
        self.watchers: list[object] = []
        self._finaliser = Finaliser(_native.evict, kernel, self.versions)

    def current(self) -> Bound | None:
        return next(filter(None, map(LaunchPlan.bound, self.versions.copy())), None)


class PlanCache:
    def __init__(self, kernel: _native.Kernel) -> None:
        self._kernel = ref(kernel)
        self._entries: dict[Hashable, Entry] = {}
        self._finaliser = Finaliser(self._entries.clear)  # the watchers make a cycle

    def find(self, signature: Signature, devctx: DeviceContext) -> Entry | None:
        return self._entries.get(_key(signature, devctx))

    def entry(self, signature: Signature, devctx: DeviceContext) -> Entry:
        """The entry to compile for. It is dropped when one of the signature's objects is freed."""
        _empty_boxes("start", {"generation": 2})
        key = _key(signature, devctx)
        if (entry := self._entries.get(key)) is None:
            entry, drop = Entry(self._kernel, devctx), partial(self._entries.pop, key)
            constants = flatten(signature.arguments)
            objects = identities(tuple(c.value for c in constants if isinstance(c, ConstantType)))
            entry.watchers += [Identity(each).watch(drop) for each in objects]
            self._entries[key] = entry
            self._trim()
        return entry

    def add(self, entry: Entry, plan: LaunchPlan) -> None:
        useful = [old for old in entry.versions if not any(g.is_lost() for g in old.code.guards)]
        entry.versions[:] = [plan, *useful][:MAX_VERSIONS]
        _native.evict(self._kernel, entry.versions)
        self._trim()

    def add_key(
        self,
        key: bytes,
        objects: list[object],
        plan: LaunchPlan,
        entry: Entry,
        signature: Signature,
    ) -> None:
        """Let C++ find the plan by a key, until an object whose address is in that is freed."""
        evict = partial(_native.evict, self._kernel, key)
        kept: list[object] = []
        for each in objects:
            if isinstance(each, type | str | np.dtype):  # these describe types, and are small
                kept.append(each)
            else:
                kept += [identity := Identity(each), identity.watch(evict)]
        kernel = self._kernel()
        assert kernel is not None
        guards = constant_guards(signature.arguments)
        kernel._add_to_cache(key, kept, plan, entry.versions, guards)

    def plans(self) -> list[LaunchPlan]:
        return [plan for entry in self._entries.copy().values() for plan in entry.versions]

    def leave(self, devctx: DeviceContext) -> None:
        for key, entry in self._entries.copy().items():
            if entry.devctx is devctx:
                self._entries.pop(key, None)

    def _trim(self) -> None:
        room = MAX_PLANS
        for key, entry in reversed(self._entries.copy().items()):
            if (room := room - (len(entry.versions) or 1)) < 0:
                self._entries.pop(key, None)


def _key(signature: Signature, devctx: DeviceContext) -> Hashable:
    """A frozenset remembers its hash, so dropping the entry runs no bytecode."""
    types = _without_values(signature.arguments)
    return frozenset([(types, signature.rank, signature.passes_tables, devctx)])


def _without_values(types: Iterable[ArgumentType]) -> tuple[object, ...]:
    return tuple(
        (each.kind, each.names, each.unpassed, _without_values(each.items))
        if isinstance(each, CompoundType)
        else getattr(each, "key", each)
        for each in types
    )
