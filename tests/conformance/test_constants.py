"""Globals, closure values, attributes of modules, and tables."""

import enum
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import check_expressions

pytestmark = pytest.mark.usefixtures("device")

GAIN = 3


def amplified(x):
    return x * GAIN


def results(kernel):
    out = np.zeros(5)
    kernel.over(5)(out)
    return out.tolist()


def test_a_rebound_global_and_a_replaced_helper_take_effect(monkeypatch):
    @lw.kernel
    def fill(out):
        out[lw.index()] = amplified(lw.index())

    assert results(fill) == [0, 3, 6, 9, 12]
    monkeypatch.setattr(sys.modules[__name__], "GAIN", 0.5)
    assert results(fill) == [0, 0.5, 1, 1.5, 2]
    monkeypatch.setattr(sys.modules[__name__], "amplified", lambda x: -x)
    assert results(fill) == [0, -1, -2, -3, -4]
    monkeypatch.undo()
    assert results(fill) == [0, 3, 6, 9, 12]


def test_a_rebound_closure_value_or_attribute_of_a_module_takes_effect():
    settings, offset = ModuleType("settings"), 1
    settings.scale = 2

    @lw.kernel
    def fill(out):
        out[lw.index()] = lw.index() * settings.scale + offset

    assert results(fill) == [1, 3, 5, 7, 9]
    offset = 10
    assert results(fill) == [10, 12, 14, 16, 18]
    settings.scale = 0
    assert results(fill) == [10] * 5


def test_kernels_of_one_factory_keep_their_own_values():
    def filler(value):
        @lw.kernel
        def fill(out):
            out[lw.index()] = value

        return fill

    kernels = {value: filler(value) for value in (1, 2, 2.5)}
    for value, kernel in [*kernels.items()] * 2:
        assert results(kernel) == [value] * 5


def test_tables_take_run_time_indices():
    tables = {
        "PRIMES": (2, 3, 5, 7, 11),
        "WEIGHTS": [0.5, 0.25, 0.125],
        "STEPS": ((0, 1), (1, 0), (0, -1), (-1, 0)),
        "SQUARES": np.arange(300, dtype=np.uint16) ** 2,
        "GRID": np.arange(12, dtype=np.float32).reshape(3, 4).T,
    }
    expressions = [
        *("PRIMES[k]", "WEIGHTS[k]", "STEPS[k][1]", "STEPS[1][k % 2]", "SQUARES[k * 40]"),
        *("GRID[k, 2]", "GRID[1][k]", "len(PRIMES) + GRID.shape[1]", "k in PRIMES", "PRIMES[2]"),
        *("sum(w * k for w in WEIGHTS)", "sum(GRID[k % 4])", "SQUARES[10:][k]"),
    ]
    check_expressions(expressions, {"k": list(range(-9, 10)) * 3}, names=tables)


class Phase(enum.Enum):
    SOLID = "solid"
    LIQUID = "liquid"
    GAS = "gas"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 5


class Units(NamedTuple):
    metre: float
    steps: tuple[int, int]


class Physics:
    GRAVITY = 9.81


def test_enums_and_attributes():
    def phase(t):
        if t < 0:
            return Phase.SOLID
        return Phase.LIQUID if t < 4 else Phase.GAS

    names = {
        "phase": phase,
        "Phase": Phase,
        "Level": Level,
        "UNITS": Units(0.5, (3, 4)),
        "Physics": Physics,
        "SETTINGS": {"order": 2, "mode": "fast"},
    }
    expressions = [
        *("phase(k) is Phase.GAS", "phase(k) == Phase.SOLID", "phase(k) != phase(k + 1)"),
        *("phase(k) in (Phase.SOLID, Phase.GAS)", "k == Level.HIGH", "k * Level.HIGH"),
        *("Level.LOW.value + k", "(Level.LOW if k < 0 else Level.HIGH) + 1", "int(Level.HIGH)"),
        *("Level(k) is Level.HIGH", "Level(k).value"),
        *("k * UNITS.metre", "UNITS.steps[k % 2]", "k * Physics.GRAVITY"),
        *("k ** SETTINGS['order']", "k if SETTINGS['mode'] == 'fast' else -k"),
    ]
    check_expressions(expressions, {"k": list(range(-9, 10))}, names=names)
