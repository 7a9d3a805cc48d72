"""Assigns to a field of a dataclass, where one variable is the only way to reach the object.

Dataclasses are held by value, so the assignment rebinds that variable. With a second reference to
the object, Python would show the change through both, and so that is refused.
"""

from __future__ import annotations

import dataclasses

from lanewise.compiler.frontend.core.errors import SourceError
from lanewise.compiler.frontend.core.values import Tuple, Value, within
from lanewise.compiler.frontend.syntax.frame import Frame


def assign_field(frame: Frame, name: str, field: str, value: Value) -> None:
    owner = frame.read(name)
    assert isinstance(owner, Tuple) and owner.names is not None
    if field not in owner.names:
        raise SourceError(AttributeError, f"{owner.describe()} has no field '{field}'")
    others = [held for other, held in frame.variables.items() if other != name]
    tuples = [item for held in others for item in within(held) if isinstance(item, Tuple)]
    is_own = name in frame.variables and frame.liveness.may_own(name)
    is_new = set(map(abs, owner.allocation_sites)).isdisjoint(
        (0, *frame.cx.allocation_sites[: frame.made_before])
    )
    if not (is_own and is_new) or any(
        owner.allocation_sites & other.allocation_sites for other in tuples
    ):
        raise SourceError(
            AttributeError,
            f"a kernel can't assign '{field}' of a {owner.describe()} that others may refer to",
            f"Make a changed copy, with dataclasses.replace({name}, {field}=...).",
        )
    items = [value if n == field else old for n, old in zip(owner.names, owner.items, strict=True)]
    frame.write(name, dataclasses.replace(owner, items=tuple(items)))
