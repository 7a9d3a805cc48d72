"""Objects whose classes say how they behave, and constants that change between launches."""

import dataclasses
import enum
import functools
import itertools
import sys
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_function, check_kernel
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")

X = np.float32([3, -1, 4, 1.5, -5, 9, 2, 6.25])

OBJECTS = """
import dataclasses, functools

class Model:
    rate = 1.0
    def __init__(self): self.__hidden = 1.0
    def method(self): return self.__hidden
    @classmethod
    def of_class(cls): return 1.0

class Computed:
    base = 1.0
    def __getattr__(self, name): return self.base * 0.5

@dataclasses.dataclass
class Settings:
    steps: int = 1
    dt = 0.1

def shifted(a, *, by=1.0): return a + by

model, computed, settings, table = Model(), Computed(), Settings(), {}
bound = functools.partial(shifted, by=1.0)
"""


@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("model.method()", "Model.method = lambda self: 2.0"),
        ("model.method()", "model.method = lambda: 2.0"),
        ("model.method()", "model._Model__hidden = 2.0"),
        ("Model.of_class()", "Model.of_class = classmethod(lambda cls: 2.0)"),
        ("model.rate", "model.rate = 2.0"),
        ("getattr(model, 'later', 1.0)", "Model.later = 2.0"),
        ("hasattr(model, 'later')", "model.later = 2.0"),
        ("computed.anything", "computed.base = 2.0"),
        ("settings.dt", "settings.dt = 2.0"),
        ("shifted(1.0)", "shifted.__kwdefaults__['by'] = 2.0"),
        ("bound(1.0)", "bound.keywords['by'] = 2.0"),
        ("table.get('key', 1.0) + ('key' in table)", "table['key'] = 2.0"),
    ],
)
def test_a_change_takes_effect_at_the_next_launch(expression, change):
    module = define(f"{OBJECTS}\ndef put(out): out[0] = {expression}\ndef change(): {change}\n")
    kernel, seen = lw.kernel(module.put), []
    for _ in range(2):
        ours, python = np.zeros(1), np.zeros(1)
        kernel.over(1)(ours)
        module.put(python)
        assert ours == python
        seen.append(ours[0])
        module.change()
    assert seen[0] != seen[1]


@dataclasses.dataclass(order=True)
class Hit:
    distance: float
    label: float = dataclasses.field(default=0.0, compare=False)

    def __iter__(self):
        return iter((self.label, self.distance))


class Turned(NamedTuple):
    x: float
    y: float

    def __iter__(self):
        return iter((self.y, self.x))


class Side(enum.Enum):
    LEFT, RIGHT = 0, 1

    def weight(self):
        return 2.0 if self is Side.LEFT else 3.0


class Access(enum.IntFlag):
    READ, WRITE, RUN = 1, 2, 4


def test_classes_compare_and_iterate_as_they_say():
    def probe(x):
        label, distance = Hit(x, 7.0)
        first, _ = Turned(x, x * 2)
        side = Side.LEFT if x > 0 else Side.RIGHT
        same, less = Hit(x, 1.0) == Hit(x, 2.0), Hit(x, 1.0) < Hit(x, 2.0)
        flags = ~Access.READ, Access.READ in Access.READ | Access.RUN
        return label, distance, first, side.weight(), same, less, *flags, sys.float_info.dig

    check_function(probe, X)


def test_a_dataclass_made_in_each_iteration_can_be_changed_and_kept():
    def nearest(x, out):
        best = Hit(100.0)
        for place, value in enumerate(x):
            hit = Hit(abs(value - lw.index()))
            hit.label = place
            if hit < best:
                best = hit
        out[lw.index()] = best.distance, best.label

    check_kernel(nearest, 8, X, np.zeros((8, 2)))


def test_a_decorator_passes_keywords_on():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return 2 * function(*args, **kwargs)

        return wrapper

    @doubled
    def line(x, slope=1, *, offset=0):
        return slope * x + offset

    check_function(lambda x: (line(x), line(x, offset=3, slope=x)), X)


def test_a_conversion_or_a_loop_starts_a_new_variable():
    def scramble(seed, x):
        seed = np.uint32(seed)
        seed *= np.uint32(0x27D4EB2D)
        cell = x * 2
        cell = int(cell)
        total = 0
        for k in (x, x):
            total += int(k)
        for k in range(3):
            total += (1, 2, 3)[k] * 2**30
        return seed ^ seed >> 15, cell & 3, total

    check_function(scramble, np.arange(8) * 2**31 + 5, X)


def test_products_of_ranges():
    def neighbours(x):
        offsets = sum(a * x + b * b for a, b in itertools.product((-1, 0, 2), repeat=2))
        return offsets, sum(a * 10 + b for a, b in np.ndindex(2, abs(int(x))))

    check_function(neighbours, X)


def test_records_swap_through_a_copy():
    def swap(pairs):
        pair = pairs[lw.index()]
        kept = pair[0].copy()
        pair[0] = pair[1]
        pair[1] = kept

    pairs = np.zeros((5, 2), [("id", "i2"), ("at", "f4", (2, 2))])
    pairs["id"], pairs["at"] = np.arange(10).reshape(5, 2), np.arange(40).reshape(5, 2, 2, 2)
    check_kernel(swap, 5, pairs)


def test_each_call_of_a_helper_has_its_own_types_when_a_path_is_settled_late():
    def third(value):
        share = value / 3
        return share

    def late(x, wide, out):
        i = lw.index()
        for iteration in range(2):
            if iteration:
                out[i, 0] = third(earlier)  # noqa: F821
            out[i, 1] = third(wide[i])
            earlier = x[i]  # noqa: F841

    check_kernel(late, 8, X, np.float64(X), np.zeros((8, 2)))


def test_a_module_named_like_a_library_is_the_user_s(device):
    made = define(
        """
        scale = 2

        class Settings:
            @property
            def factor(self):
                return scale

        settings = Settings()

        def fill(x):
            x[0] = settings.factor
        """,
        __name__="numpy_settings",
    )
    kernel, x = lw.kernel(made.fill), np.zeros(1)
    kernel.over(1)(x)
    made.fill.__globals__["scale"] = 3
    kernel.over(1)(x)
    assert x[0] == 3
