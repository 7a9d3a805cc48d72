"""Parses AMD's target ids, such as `gfx90a:sramecc+:xnack-`. LLVM aborts on a wrong one."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.compiler.source.locations import compile_error
from lanewise.errors import CompileError

FEATURES: dict[str, tuple[str, ...]] = {
    f"gfx{number}": features
    for numbers, features in (
        ("900 902 904 909 90c", ("xnack",)),
        ("906 908 90a 942 950", ("sramecc", "xnack")),
        ("1010 1011 1012 1013", ("xnack",)),
        ("1030 1031 1032 1033 1034 1035 1036", ()),
        ("1100 1101 1102 1103 1150 1151 1152 1153 1200 1201", ()),
    )
    for number in numbers.split()
}
"""Each chip, with the features that a device may have on or off."""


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
    if name not in FEATURES:
        raise _no_such_target(target, f"the AMD chips are {', '.join(sorted(FEATURES, key=len))}")
    features = FEATURES[name]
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
