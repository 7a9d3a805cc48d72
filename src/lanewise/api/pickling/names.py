"""Decides what is pickled by name, as its receiver can import it."""

from __future__ import annotations

import hashlib
import importlib
import sys
from contextlib import suppress
from functools import cache, reduce
from types import FunctionType, ModuleType
from typing import Any

from lanewise.api.kernels import Kernel
from lanewise.compiler.source import trees


def has_importable_home(module: str) -> bool:
    """A script and a notebook are `__main__`, which is another module in the receiver."""
    if module in ("__main__", "__mp_main__"):
        return False
    if cloudpickle := sys.modules.get("cloudpickle"):
        chosen = cloudpickle.list_registry_pickle_by_value()
        if any(f"{module}.".startswith(f"{name}.") for name in chosen):
            return False
    found = sys.modules.get(module)
    # An extension's submodules have no `__spec__`, and come with their package.
    homes = found, sys.modules.get(module.partition(".")[0])
    return found is not None and any(getattr(each, "__spec__", None) for each in homes)


def lookup(module: str, qualname: str) -> Any:
    """What this process has under that name, if it has the module already."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, part, None)
    return found


def is_importable(thing: Any) -> bool:
    module = str(thing.__module__)
    return has_importable_home(module) and lookup(module, thing.__qualname__) is thing


def script_digest(function: FunctionType) -> str:
    """A hash of the text of the function's whole file or cell."""
    text, _ = trees.located(function)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def own_kernel(module: str, qualname: str, digest: str) -> Kernel | None:
    """This process's kernel of that name, if the same script has defined it here."""
    own = lookup(module, qualname)
    with suppress(trees.NoSourceError):
        if isinstance(own, Kernel) and script_digest(own._function) == digest:
            return own
    return None


def public(name: str) -> Any:
    """What Lanewise has under a name such as `atomic.add`."""
    return reduce(getattr, name.split("."), importlib.import_module("lanewise"))


@cache
def public_names() -> dict[int, str]:
    """Each public object's name, such as `atomic.add`, by the object's identity."""
    names = {}
    for name in public("__all__"):
        names[id(thing := public(name))] = name
        for inner in thing.__all__ if isinstance(thing, ModuleType) else ():
            names[id(getattr(thing, inner))] = f"{name}.{inner}"
    return names
