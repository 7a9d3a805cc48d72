"""The types of numbers, and the values of each at which arithmetic goes wrong."""

import math
import random

import numpy as np
from ml_dtypes import bfloat16, finfo

import lanewise as lw

SIGNED = np.int8, np.int16, np.int32, np.int64
UNSIGNED = np.uint8, np.uint16, np.uint32, np.uint64
INTEGERS = *SIGNED, *UNSIGNED
HALVES = np.float16, bfloat16
FLOATS = *HALVES, np.float32, np.float64
COMPLEXES = np.complex64, np.complex128
STRONG = np.bool_, *INTEGERS, *FLOATS, *COMPLEXES
WEAK = bool, int, float, complex
TYPES = *STRONG, *WEAK

NARROWER = {
    np.float64: np.float32,
    float: np.float32,
    np.complex128: np.complex64,
    complex: np.complex64,
}


def has_float64():
    return "float64" in lw.device().features


def computed_as(kind):
    """The type with the precision that the current device gives to this one."""
    return kind if kind not in NARROWER or has_float64() else NARROWER[kind]


def name(kind):
    return f"python-{kind.__name__}" if kind in WEAK else np.dtype(kind).name


def letter(kind):
    """NumPy's letter for the kind of number."""
    return "f" if kind is bfloat16 else np.dtype(kind).kind


def edges(kind):
    if letter(kind) == "b":
        return [kind(False), kind(True)]
    if letter(kind) in "iu":
        info = np.iinfo(kind)
        small = 0, 1, -1, 2, -2, 3, 7, -7, 100, info.bits - 1, info.bits
        large = 255, -129, 2**16, 2**24 + 1, 2**31, 2**53 + 1, info.min, info.max - 1, info.max
        return [kind(n) for n in dict.fromkeys((*small, *large)) if info.min <= n <= info.max]
    if letter(kind) == "f":
        info = finfo(computed_as(kind))
        ordinary = 0.0, -0.0, 1.0, -1.0, 0.1, 0.5, 2.5, -1.5, 2.0, -7.5, 3.0, 300.25, -4e4
        ends = info.max, info.min, info.smallest_subnormal, math.inf, -math.inf, math.nan
        return [kind(x) for x in (*ordinary, *ends)]
    return [kind(z) for z in (0, 1, -2, 1j, 0.5 - 1.5j, -3 + 4j, 0.1 + 0.2j, -7.5 - 0.25j, 3 + 4j)]


def pairs(left, right):
    """Every edge value of one type beside every one of the other, as the operands `a` and `b`."""
    rows = [(a, b) for a in edges(left) for b in edges(right)]
    return {"a": [a for a, _ in rows], "b": [b for _, b in rows]}


def drawn(kind, count, seed=0):
    """Edge values in a shuffled order."""
    return random.Random(seed).choices(edges(kind), k=count)


def spread(kind, low, high, count=67, seed=0):
    """Ordinary values. No vector's width divides their default number."""
    rng = np.random.default_rng(seed)
    values = rng.uniform(low, high, count)
    if letter(kind) == "c":
        values = values + 1j * rng.uniform(low, high, count)
    return [kind(value) for value in values.tolist()]
