"""Objects whose fields a kernel assigns. They take no memory: each field is a `Value`.

Like a tuple, an object is copied where paths join and at the top of a loop. Each copy has the
object's run-time `identity`, and the allocation `sites` that may have made it. An assignment goes
to every copy that shares a site, under a test of identities unless the sites decide it. Dead-code
elimination then drops the copies, and the identities, that nothing reads.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from lanewise.compiler import ir
from lanewise.compiler.frontend.core.protocol import Value
from lanewise.compiler.frontend.core.values import UNASSIGNED, Tuple, within
from lanewise.compiler.ir.builder import Builder, integer

OUTSIDE = 0
"""The site of the arguments and the globals."""

SITES = 2**32
"""Allocation sites are below this."""


@dataclass(eq=False, kw_only=True)
class Object(Tuple):
    """The one kind of value that changes. `kinds/objects.py` has its operations."""

    heap: Heap
    identity: ir.Value
    sites: frozenset[int]
    """The stable ids of the calls that may have made it, negated for an earlier iteration."""
    key: int | None = None
    """Its stable id. A snapshot has none, and doesn't follow later assignments."""

    @property
    def is_exact(self) -> bool:
        """Whether its site tells which object it is."""
        return len(self.sites) == 1 and min(self.sites) > OUTSIDE

    def get(self, name: str, default: Value = UNASSIGNED) -> Value:
        return field_of(self, name, default)

    def __setitem__(self, name: str, value: Value) -> None:
        """Assign a field of this copy alone."""
        self.heap.log.append(_Entry(self, name, self.names, self.items))
        fields = dict(zip(self.names or (), self.items, strict=True)) | {name: value}
        self.names, self.items = tuple(fields), tuple(fields.values())


Slot: TypeAlias = tuple[dict[str, Value] | Object, str]
"""A variable or a field: what has it, and its name."""


class _Entry(NamedTuple):
    """An assignment with the fields before it, or with no `name`, the birth of a copy."""

    owner: Object
    name: str | None = None
    names: tuple[str, ...] | None = None
    items: tuple[Value, ...] = ()


class Changes(NamedTuple):
    born: dict[Object, None]
    written: dict[tuple[Object, str], Value]

    def earlier_fields(self) -> list[tuple[Object, str]]:
        """The assigned fields of the objects that were there before."""
        return [field for field in self.written if field[0] not in self.born]


NO_CHANGES = Changes({}, {})


class Heap:
    """The copies that are valid on the current path, and an undo log, for going down another."""

    def __init__(self) -> None:
        self.reset()

    def reset(
        self, stable_id: Callable[[Hashable], int] = id, entry: ir.Body | None = None
    ) -> None:
        """Start an attempt. `entry` is the start of the kernel."""
        self.log: list[_Entry] = []
        self.sites: list[int] = []
        """The sites that have made an object so far."""
        self.by_key: dict[int | None, Object] = {}
        self._by_site: dict[int, list[Object]] = {}
        self._originals: set[Object] = set()
        self._stable_id = stable_id
        self._entry = [] if entry is None else entry
        self._counter: ir.Variable | None = None

    @contextmanager
    def in_function(self, entry: ir.Body) -> Iterator[None]:
        """Hide the caller's objects."""
        outer = dict(vars(self))
        self.reset(self._stable_id, entry)
        try:
            yield
        finally:
            vars(self).update(outer)

    def new_site(self) -> int:
        self.sites.append(self._stable_id(Heap))
        return self.sites[-1]

    def new_identity(self, b: Builder, site: int, may_repeat: bool) -> ir.Value:
        if not may_repeat:
            return integer(site)
        self._counter = self._counter or Builder(self._entry).variable(integer(0))
        b.set(self._counter, count := b.add(b.get(self._counter), SITES))
        return b.add(count, site)

    def allocate(self, b: Builder, kind: type, may_repeat: bool) -> Object:
        site = self.new_site()
        identity = self.new_identity(b, site, may_repeat)
        made = Object((), kind, (), heap=self, identity=identity, sites=frozenset([site]))
        self._originals.add(made := self.adopt(made))
        return made

    def adopt(self, copy: Object) -> Object:
        """Have a new copy follow assignments. Where the original is known, that serves instead."""
        known = self._by_site.get(min(copy.sites)) if copy.is_exact else None
        if known and known[0] in self._originals:
            return known[0]
        copy.key = self._stable_id(Object)
        self._enter(copy)
        return copy

    def aliases(self, of: Object) -> list[Object]:
        """The copies that may be of the same object."""
        return list(dict.fromkeys(x for site in sorted(of.sites) for x in self._by_site[site]))

    def changes_since(self, mark: int) -> Changes:
        """`mark` is an earlier length of the log."""
        if not (entries := self.log[mark:]):
            return NO_CHANGES
        born = dict.fromkeys(entry.owner for entry in entries if entry.name is None)
        return Changes(born, {(x, name): x.get(name) for x, name, _, _ in entries if name})

    def undo(self, mark: int) -> None:
        while len(self.log) > mark:
            owner, name, names, items = self.log.pop()
            if name:
                owner.names, owner.items = names, items
                continue
            self.by_key.pop(owner.key, None)
            for site in owner.sites:
                self._by_site[site].pop()

    def redo(self, changes: Changes) -> None:
        for copy in changes.born:
            self._enter(copy)
        for (owner, name), value in changes.written.items():
            owner[name] = value

    def _enter(self, copy: Object) -> None:
        self.log.append(_Entry(copy))
        self.by_key[copy.key] = copy
        for site in copy.sites:
            self._by_site.setdefault(site, []).append(copy)


def field_of(owner: Tuple, name: str, default: Value = UNASSIGNED) -> Value:
    names = owner.names or ()
    return owner.items[names.index(name)] if name in names else default


def objects_in(value: Value) -> list[Object]:
    return [item for item in within(value) if isinstance(item, Object)]


def frozen(
    value: Value,
    site: Callable[[int], int] = lambda same: same,
    identity: Callable[[ir.Value], ir.Value] = lambda same: same,
) -> Value:
    """The value with snapshots in place of its objects, whose sites and identities are mapped."""

    def copy(inner: Value) -> Value:
        if not isinstance(inner, Object):
            return inner.map_children(copy) if objects_in(inner) else inner
        sites = frozenset(map(site, sorted(inner.sites)))
        own, items = identity(inner.identity), tuple(map(copy, inner.items))
        return replace(inner, items=items, sites=sites, identity=own, key=None)

    return copy(value)
