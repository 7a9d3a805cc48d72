"""A new kind of value is one class. This file adds one, and runs kernels with it.

`Vector` is what plain Python computes with, and `VectorValue` stands for it in a kernel.
"""

import operator
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define
from lanewise.compiler import ir
from lanewise.compiler.frontend.core import messages
from lanewise.compiler.frontend.core.numbers import boolean, integer
from lanewise.compiler.frontend.core.registry import builtin, method
from lanewise.compiler.frontend.core.values import Tuple, Value
from lanewise.compiler.frontend.operations import operators


class Vector:
    def __init__(self, *items):
        self.items = items

    def __repr__(self):
        return f"<{', '.join(map(str, self.items))}>"

    def __add__(self, other):
        return Vector(*map(operator.add, self, other))

    def __rmul__(self, factor):
        return Vector(*[factor * item for item in self])

    def __neg__(self):
        return Vector(*map(operator.neg, self))

    def __abs__(self):
        return Vector(*map(abs, self))

    def __eq__(self, other):
        return self.items == other.items

    def __getitem__(self, index):
        return self.items[index]

    def __len__(self):
        return len(self.items)

    x = property(lambda self: self.items[0])

    def dot(self, other):
        return sum(map(operator.mul, self, other))


@dataclass(eq=False)
class VectorValue(Value):
    items: tuple[Value, ...]

    def describe(self):
        return f"vector of {len(self.items)}"

    def python_type(self):
        return Vector

    def unary(self, cx, name):
        return self.map_children(partial(operators.unary, cx, name))

    def binary(self, cx, name, x, y):
        rows = [v.items if isinstance(v, VectorValue) else [v] * len(self.items) for v in (x, y)]
        return VectorValue(tuple(map(partial(operators.binary, cx, name), *rows)))

    def compare(self, cx, name, x, y):
        return operators.compare(cx, name, Tuple(x.items), Tuple(y.items))

    def get_attribute(self, cx, name):
        return self.items[0] if name == "x" else None

    def get_item(self, cx, key):
        return Tuple(self.items).get_item(cx, key)

    def iterate(self, cx):
        return Tuple(self.items).iterate(cx)

    def override(self, cx, function, args, kwargs):
        return self.map_children(partial(cx.call, abs)) if function is abs else None

    def to_host(self):
        return messages.applied(Vector, *self.items)


@builtin(Vector)
def _make(cx, *items):
    return VectorValue(items)


@method(VectorValue, "dot")
def _dot(cx, x, y):
    products = operators.binary(cx, "mul", x, y).items
    return reduce(partial(operators.binary, cx, "add"), products)


def agrees(function):
    """Run `function(a, b)` on pairs of ints, in a kernel and in Python."""

    @lw.kernel
    def kernel(pairs, out):
        i = lw.index()
        out[i] = function(int(pairs[i, 0]), int(pairs[i, 1]))

    pairs = np.array([(a, b) for a in range(-2, 5) for b in range(-1, 3)])
    kernel.over(len(pairs))(pairs, out := np.zeros(len(pairs)))
    assert out.tolist() == [function(a, b) for a, b in pairs.tolist()]


def operations(a, b):
    v = -Vector(a, b) + 3 * abs(Vector(b, a))
    first, second = v
    flags = (v == Vector(a, b)) + 2 * (3 in v) + 4 * isinstance(v, Vector)
    return v.x + 10 * v[b % 2] + v.dot(v) + first * second + len(v) + max(v) + 100 * flags


def branches(a, b):
    v = Vector(a, 1)
    if a > b:
        v = Vector(0.5, b)  # its items join as numbers do
        w = v
    elif a == 0:
        return 7
    return (v if b else -v).dot(Vector(1, 10)) + (w.x if a > b else 0)


def loops(a, b):
    v = Vector(0, 1)
    for k in range(a):
        v += Vector(k * 0.5, v.x)  # each attempt widens one more item
        if k == b:
            break
    while v.x < 3:
        v = 2 * v + Vector(1, 0)
    return sum(item * 3 for item in v)


def larger(v, w):
    if v.dot(v) > w.dot(w):
        return v
    return w


def helpers_and_tuples(a, b):
    options = (Vector(a, 1), 0), (larger(Vector(b, 2), Vector(a, a)), 5)
    v, offset = options[a % 2]
    return v.dot(Vector(1, 10)) + offset


@pytest.mark.parametrize("function", [operations, branches, loops, helpers_and_tuples])
def test_it_computes_as_in_python(device, function):
    agrees(function)


def test_it_passes_through_outlined_helpers(device):
    source = "def level0(v, n):\n    return v + Vector(len(n), v.x)\n"
    for k in range(1, 25):  # inlined, these would make 2**24 copies
        source += (
            f"def level{k}(v, n):\n"
            f"    if int(v.x) >> {k % 3} & 1:\n"
            f"        return level{k - 1}(-v, n)\n"
            f"    return level{k - 1}(v + Vector({k}.0, 1.0), n)\n"
        )
    source += "def top(a, b):\n    return level24(Vector(a / 1, b / 1), range(a))[1]"
    agrees(define(source, Vector=Vector).top)


def test_it_is_printed_and_shown_in_errors(device, capsys):
    @lw.kernel
    def show(x):
        v = Vector(x[0], 2.5)
        print(v, (v, 1), f"{-v}!")
        raise ValueError(v)

    with pytest.raises(ValueError, match=r"<7, 2\.5>"):
        show.over(1)(np.array([7]))
    lw.synchronize()
    assert capsys.readouterr().out == "<7, 2.5> (<7, 2.5>, 1) <-7, -2.5>!\n"


@dataclass(eq=False)
class Bare(Value):
    """It overrides nothing. `bit` is a part, and `tag` belongs to its type."""

    bit: ir.Value
    tag: str


def bare(condition, tag="a"):
    raise NotImplementedError


@builtin(bare)
def _bare(cx, condition, tag=None):
    return Bare(operators.truth(cx, condition), tag.object if tag else "a")


@method(Bare, "get")
def _get(cx, value):
    return operators.binary(cx, "add", boolean(value.bit), integer(0))


def launch(body):
    module = define(f"def kernel(x):\n    v = bare(x[0])\n    {body}\n", bare=bare, Vector=Vector)
    lw.kernel(module.kernel).over(1)(x := np.array([0, 5]))
    return x


def test_the_defaults_carry_a_kind_through_control_flow(device):
    assert launch("for k in range(x[1]): v = bare(k == 4) if k else v\n    x[0] = v.get()")[0] == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x[0] = (bare(1, 'b') if x[1] else v).get()", "bare on one path and a different one"),
        ("w = Vector(1) if x[1] else Vector(1, 2)", "vector of 1 on one path and vector of 2"),
        ("x[0] = (1 if x[1] else v)", "int on one path and bare on another"),
        ("x[0] = bool(v)", "truth of a bare"),
        ("x[0] = v == bare(1)", "== doesn't work on bare and bare"),
        ("v + 1", r"\+ doesn't work on bare and int"),
        ("-v", "- doesn't work on bare"),
        ("v.y", "bare has no attribute 'y'"),
        ("v.y = 1", "can't assign 'y' of bare"),
        ("v[0]", "bare can't be indexed"),
        ("v[0] = 1", "can't assign the items of bare"),
        ("v()", "bare is not callable"),
        ("len(v)", "bare has no len"),
        ("1 in v", "can't iterate over bare"),
        ("print(v)", "can't show a bare"),
        ("x[0] = v", "must be a number, not bare"),
    ],
)
def test_what_a_kind_leaves_out_is_a_compile_error(body, message):
    with pytest.raises(lw.CompileError, match=message):
        launch(body)


def test_a_kind_with_slots_is_refused_as_its_parts_would_be_lost():
    with pytest.raises(TypeError, match="Slotted can't have slots"):

        @dataclass(eq=False, slots=True)
        class Slotted(Value):
            item: Value
