"""Random Python, of which some is a valid kernel and much is not.

A program picks each part from the forms that its place calls for, or, as often as its `wildness`
says, from all that Python has. The forms are in `grammar.txt`.
"""

import cmath
import math
import operator
import random
import re
import textwrap
from pathlib import Path

import numpy as np

import lanewise as lw

PRELUDE = """
import collections, dataclasses, enum, functools, itertools, operator

Pair = collections.namedtuple("Pair", "p q")
Colour = enum.IntEnum("Colour", "RED GREEN")
TABLE, GRID, NAMES, BY_KEY = (3, 1, 4), np.arange(6.0).reshape(2, 3), ["a", "b"], {"k": 2, 1: 0.5}

@dataclasses.dataclass
class Point:
    p: float
    q: int = 1

    def __add__(self, other):
        return Point(self.p + other.p, self.q)

    @property
    def both(self):
        return self.p, self.q

@lw.host_function
def ask(v: int, w: float = 1.0) -> float:
    return v * w
"""

_RECORD = np.dtype([("p", np.float32), ("q", np.int16), ("r", np.uint8, 3)])
ARGUMENTS = {
    "x": np.zeros(8, np.float32),
    "n": np.zeros(8, np.int32),
    "m": np.zeros((4, 4)),
    "z": np.zeros(8, np.complex64),
    "rec": np.zeros(8, _RECORD),
    "k": 3,
    "h": np.float16(2),
    "u": np.uint64(5),
}


def _grammar():
    _, *paragraphs = Path(__file__).with_name("grammar.txt").read_text().split("\n\n")
    for kind, forms in (paragraph.split(maxsplit=1) for paragraph in paragraphs):
        yield kind, [form.strip().replace("\\n", "\n") for form in forms.split(";")[:-1]]


def _members():
    for module in (math, cmath, operator):
        yield from (f"{module.__name__}.{name}" for name in dir(module) if name[0] != "_")
    for name in ("atomic", "subgroup", "random") * 3:
        yield from (f"lw.{name}.{each}" for each in getattr(lw, name).__all__)


FORMS = dict(_grammar())
FORMS["ufunc"] = sorted(name for name, each in vars(np).items() if isinstance(each, np.ufunc))
FORMS["member"] = list(_members())

_WILD = dict.fromkeys(("int", "number", "test", "array", "items"), "any")
_WILD["statement"] = "any_statement"
_PART = re.compile(r"\$([a-z_]+)")


class Program:
    def __init__(self, seed):
        self._chance = chance = random.Random(seed)
        self._wildness = chance.choice([0, 0.02, 0.05, 0.2])
        self._depth = chance.randrange(2, 6)
        self.in_groups = chance.random() < 0.4
        self.options = {name: chance.random() < 0.7 for name in ("checks", "wraparound")}
        self.target = chance.choice(["cpu", "cpu", "x86-64", "sm_90", "sm_90", "spirv-nofp64"])
        while True:
            self.source = self._source()
            try:
                compile(self.source, "<generated>", "exec")
                return
            except SyntaxError:
                continue

    def _source(self):
        chance = self._chance
        position = "lw.global_id()" if self.in_groups else "lw.index()"
        result = self._part("any", 2) if chance.random() < self._wildness else "a * 2"
        if chance.random() < 0.7:  # so that no earlier error hides it
            first = self._part(chance.choice(["operand", "call", "call"]), 4)
            last = self._block(4, [chance.choice(["use", "use", "any_statement"])])
            body = f"\n    a = b = c = d = {first}{last}"
        else:
            body = self._block(self._depth, ["statement"] * chance.randrange(1, 6))
        return (
            f"def helper(a):\n    return {result}\n\n"
            f"def kernel({', '.join(ARGUMENTS)}):\n"
            f"    i = j = {position}\n    s, t, v = x[i], 0.0, x[1:]{body}\n"
            "    x[j] = s + t + v[0]\n"
        )

    def _block(self, depth, kinds):
        lines = "\n".join(self._part(kind, depth) for kind in kinds)
        return "\n" + textwrap.indent(lines, "    ")

    def _part(self, kind, depth):
        chance = self._chance
        if kind in ("block", "loop"):
            kinds = ["statement"] * chance.randrange(1, 3)
            kinds += ["jump"] * (kind == "loop" and chance.random() < 0.4)
            return self._block(depth, chance.sample(kinds, len(kinds)))
        if kind == "in_groups" and not self.in_groups:
            kind = "statement"
        if chance.random() < self._wildness:
            kind = _WILD.get(kind, kind)
        forms = FORMS[kind]
        if depth <= 0:
            forms = [min(chance.choices(forms, k=6), key=lambda form: form.count("$"))]
        return _PART.sub(lambda part: self._part(part[1], depth - 1), chance.choice(forms))
