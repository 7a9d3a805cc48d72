"""Objects whose fields a kernel and its helpers assign."""

import abc
import copy
import dataclasses
import functools
import random
import textwrap
from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel
from conformance.sources import define
from lanewise.compiler.frontend.syntax import generators, outlining

pytestmark = pytest.mark.usefixtures("device")

N = np.int32([0, 1, 2, 3, 5, 8, 13, 4])


class Stack:
    __slots__ = "__size", "items"

    def __init__(self, capacity):
        self.items = lw.private(capacity, np.int32)
        self.__size = 0

    def push(self, item):
        self.items[self.__size] = item
        self.__size += 1

    def pop(self):
        self.__size -= 1
        return self.items[self.__size]

    def __len__(self):
        return self.__size


def test_a_stack_walks_a_tree():
    @lw.kernel
    def subtree_sums(values, out):
        stack = Stack(8)
        stack.push(lw.index())
        while stack:
            node = stack.pop()
            out[lw.index()] += values[node]
            for child in (2 * node + 1, 2 * node + 2):
                if child < len(values):
                    stack.push(child)

    values, out = np.arange(20) ** 2, np.zeros(20, np.int64)
    subtree_sums.over(20)(values, out)
    expected = values.copy()
    for node in range(19, 0, -1):
        expected[(node - 1) // 2] += expected[node]
    assert out.tolist() == expected.tolist()


@dataclass
class Cell:
    value: int

    def bump(self, by=1):
        self.value += by
        return self.value


@dataclass
class Pair:
    left: Cell
    right: Cell


def test_every_reference_sees_a_change():
    def alias(n):
        a, b = Cell(1), Cell(10)
        pair, cells, bump = Pair(a, b), (a, b, Cell(100)), b.bump
        chosen = a if n % 2 else b
        chosen.bump(int(n))
        cells[n % 3].value *= 2
        pair.right = pair.left if n > 4 else pair.right
        pair.right.value += bump()
        early = (lambda cell, _: cell.value)(a, a.bump())
        same = chosen is a, pair.left is pair.right, cells[n % 3] is not chosen, a == Cell(a.value)
        return a.value, b.value, cells[2].value, chosen.value, pair.right.value, early, *same

    check_function(alias, N)


def test_objects_of_different_iterations_stay_apart():
    def history(n):
        first = best = last = Cell(0)
        for k in range(n):
            new = Cell(k)
            last.bump(10)
            if k % 3 == 1:
                best = new
            best.bump(100)
            last = new
        return first.value, best.value, last.value, best is last

    def swap(n):
        front, back = a, b = Cell(1), Cell(2)
        for _ in range(n):
            front.value += back.value
            front, back = back, front
        return a.value, b.value

    check_function(lambda n: (*history(n), *swap(n)), N)


def test_a_field_s_first_value_need_not_suit_code_that_runs_later():
    def lag(n):
        previous, total = Cell(-5), 0
        for k in range(n):
            if k:
                total += (1, 20)[previous.value]
            previous.value = k % 2
        return total

    check_function(lag, N)


class Shape(abc.ABC):
    sides = 0

    def __init__(self, size):
        super().__init__()
        self.size = size

    @property
    def size(self):
        return self._size

    @size.setter
    def size(self, new):
        self._size = abs(new)

    @abc.abstractmethod
    def area(self): ...

    @functools.cached_property
    def first_area(self):
        return self.area()


class Square(Shape):
    def __init__(self, size):
        super().__init__(size - 3)
        if size > 2:
            self.sides = 4

    def area(self):
        return self.size**2

    def __imul__(self, factor):
        self.size *= factor
        return self


@dataclass(frozen=True)
class Scaled:
    value: int
    double: int = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "double", 2 * self.value)


@dataclass
class Clamped:
    value: int

    def __setattr__(self, name, new):
        super().__setattr__(name, min(new, 6))


def test_classes_mean_what_they_do_in_python():
    def use(n):
        square = other = Square(int(n))
        before, twin = square.first_area, copy.copy(square)
        square *= -2
        clamped = Clamped(int(n))
        clamped.value += 1
        shapes = other.area(), other.first_area, before, twin.size, twin.sides, twin == square
        return *shapes, dataclasses.replace(Scaled(1), value=n).double, clamped.value

    check_function(use, N)


class Sparse:
    def __init__(self, n):
        if n % 2:
            self.odd = n

    def _replace(self):
        return 5


def test_an_attribute_may_exist_on_some_paths():
    def probe(n):
        sparse = Sparse(n)
        return hasattr(sparse, "odd"), getattr(sparse, "odd", -1), sparse != 3, sparse._replace()

    check_function(probe, N)
    with pytest.raises(AttributeError, match="no attribute 'odd'"):
        lw.kernel(lambda n: Sparse(n[0]).odd).over(1)(N)


def test_a_shuffle_gives_a_new_object():
    @lw.kernel
    def exchange(out):
        own = Cell(lw.local_id())
        own.bump(10)
        other = lw.subgroup.shuffle_xor(own, 1)
        other.bump(100)
        out[lw.local_id()] = own.value, other.value

    exchange[1, 2](out := np.zeros((2, 2), np.int64))
    assert out.tolist() == [[10, 111], [11, 110]]


def test_an_argument_is_changed_through_a_copy():
    def count(start, out):
        cell = copy.copy(start)
        cell.bump(lw.index())
        out[lw.index()] = (cell if lw.index() % 2 else start).value

    check_kernel(count, 4, Cell(5), np.zeros(4, np.int64))


def test_helpers_that_are_not_inlined_change_objects():
    level = """
def level{0}(a, b):
    made = level{1}(a, b)
    if a.value % 16 == {0}:
        return level{1}(b, made)
    made.value += 1
    return made
"""
    first = "def level0(a, b):\n    a.value = (a.value * 3 + b.bump()) % 101\n    return Cell(7)"
    levels = "".join(level.format(k + 1, k) for k in range(15))
    top = define(first + levels, Cell=Cell).level15

    def use(n):
        a, b = Cell(int(n)), Cell(2)
        first, second = top(a, b), top(a, a if n % 2 else b)
        first.bump()
        return a.value, b.value, first.value, second.value

    check_function(use, N)


SHARED = Cell(1)


@pytest.mark.parametrize(
    ("body", "pattern"),
    [
        ("given.bump()", "may come from outside"),
        ("SHARED.bump()", "may come from outside"),
        ("(Cell(1) if x[0] else given).bump()", "may come from outside"),
        ("c = Cell(1); c.value = (Pair(c, c),)", "refer back"),
        (
            "c = Cell(1)\nif x[0]: c.value = None\nx[0] = c.value",
            "`value` of Cell is None on one path",
        ),
        ("Stack(2).other = 1", "no attribute 'other'"),
        ("x[:1] = Sparse(1)", "can't hold a Sparse"),
        ("x[0] = np.sum(Sparse(1))", "not Sparse"),
        ("Shape(1)", "abstract"),
        ("Scaled(1).value = 2", "dataclasses.replace"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused(body, pattern):
    source = f"def bad(x, given):\n{textwrap.indent(body, '    ')}"
    with pytest.raises(lw.CompileError, match=pattern):
        lw.kernel(define(source, **globals()).bad).over(1)(np.arange(3), Cell(1))


HELPERS = """
def mix(p, q):
    p.value = (p.value * 3 + q.bump()) % 1009
    return p if p.value % 2 else q

def fresh(p):
    if p.bump() % 3:
        return Cell(p.value)
    return Cell(5)

def relink(pair, p):
    pair.left, pair.right = pair.right, p

def counts(p, n):
    yield p.bump()
    for k in range(n % 3):
        if p.value % 2:
            yield k
        p.bump(k)
    yield p.value

def cells(p, q):
    yield p
    mine = Cell(q.value)
    yield mine
    q.bump(mine.value % 7)
"""


def random_block(choose, depth, in_loop):
    def cell():
        return choose(["a", "b", "c", "pair.left", "pair.right", "(a, b, c)[total % 3]"])

    lines = []
    for _ in range(choose([2, 3, 4])):
        name, test = choose("abc"), f"({cell()}.value + total) % {choose('23')}"
        simple = [
            f"{name} = {cell()}",
            f"{name} = Cell(total % 7)",
            f"{name} = mix({cell()}, {cell()})",
            f"{name} = fresh({cell()})",
            f"{cell()}.value += {choose('1234')}",
            f"relink(pair, {cell()})",
            f"pair = Pair({cell()}, {cell()})",
            f"total = (total * 5 + {cell()}.value + ({cell()} is {cell()})) % 10007",
            *[f"if {test}: {choose(['break', 'continue'])}"] * in_loop,
        ]
        loops = "_ in range(total % 3)", f"total in counts({cell()}, n)", f"{name} in cells(b, c)"
        if depth and choose([True, False, False]):
            head = choose([f"if {test}:", *[f"for {loop}:" for loop in loops]])
            lines += [head, random_block(choose, depth - 1, in_loop or head.startswith("for"))]
            lines += choose([[], ["else:", random_block(choose, 0, in_loop)]])
        else:
            lines.append(choose(simple))
    return textwrap.indent("\n".join(lines), "    ")


@pytest.mark.parametrize("seed", range(12))
def test_random_aliasing(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(generators, "_REPEATED", -1)
    if seed % 3 == 0:
        monkeypatch.setattr(outlining, "_REPEATED", -1)
        monkeypatch.setattr(outlining, "_LARGE", 0)
    choose = random.Random(seed).choice
    source = f"""{HELPERS}
def program(n):
    total = n = int(n)
    a, b, c = Cell(n), Cell(2), Cell(3)
    pair = Pair(a, Cell(4))
{random_block(choose, 2, False)}
{random_block(choose, 1, False)}
    return total, a.value, b.value, c.value, pair.left.value, pair.right.value
"""
    print(source)
    check_function(define(source, Cell=Cell, Pair=Pair).program, N)


class Particle:
    def __init__(self, at):
        self.at, self.velocity = at, np.zeros(2, np.float32)

    def step(self, force):
        self.velocity += force
        self.at = self.at + self.velocity


def test_fields_hold_small_arrays():
    def fall(points, n, out):
        particle = other = Particle(points[lw.index()].copy())
        for k in range(n[lw.index()]):
            if k % 3:
                particle.step(np.array([k, -1], np.float32))
        out[lw.index()] = other.at - other.velocity

    check_kernel(fall, 8, np.arange(16, dtype="f4").reshape(8, 2), N, np.zeros((8, 2), "f4"))
