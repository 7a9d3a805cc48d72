"""Parses AMD's target ids, such as `gfx90a:sramecc+:xnack-`. LLVM aborts on a wrong one."""

from __future__ import annotations

from typing import NamedTuple

from lanewise._rocm import CHIPS
from lanewise.compiler.source.locations import compile_error
from lanewise.errors import CompileError


class Chip(NamedTuple):
    name: str
    settings: frozenset[str]
    """Such as `xnack-`. Code that sets a feature neither way runs with it on or off."""

    def __str__(self) -> str:
        return ":".join((self.name, *sorted(self.settings)))

    @property
    def version(self) -> tuple[int, int, int]:
        return int(self.name[3:-2]), int(self.name[-2], 16), int(self.name[-1], 16)

    @property
    def lanes(self) -> int:
        return 64 if self.version[0] == 9 else 32


def read_chip(target: str) -> Chip:
    name, *settings = target.split(":")
    if name not in CHIPS:
        raise _no_such_target(target, f"the AMD chips are {', '.join(sorted(CHIPS, key=len))}")
    features = CHIPS[name]
    allowed = [feature + sign for feature in features for sign in "+-"]
    for setting in settings:
        if setting not in allowed:
            listed = ", ".join(f":{choice}" for choice in allowed) or "no features"
            raise _no_such_target(target, f"{name} takes {listed}")
    if len({setting[:-1] for setting in settings}) < len(settings):
        raise _no_such_target(target, "it sets a feature twice")
    return Chip(name, frozenset(settings))


def _no_such_target(target: str, reason: str) -> CompileError:
    return compile_error(ValueError, f"there is no target {target!r}; {reason}")
