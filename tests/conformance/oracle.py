"""Runs the same code on the current device and in plain Python, and compares the two."""

import copy
import dataclasses
import math
import re
import warnings
from contextlib import contextmanager, suppress
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import finfo

import lanewise as lw
from conformance import departures
from conformance.sources import MODULES, define
from conformance.values import TYPES, WEAK, computed_as, has_float64, letter, name


@contextmanager
def quietly():
    """NumPy warns where scalars overflow."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def check_kernel(function, shape, *arguments, rtol=0, atol=0, **options):
    """Launch `function` over `shape`. Every array among the arguments must end as in Python."""
    before, expected = copy.deepcopy(arguments), copy.deepcopy(arguments)
    for at in np.ndindex(shape):
        index = at[0] if len(at) == 1 else at
        with mock.patch.object(lw, "index", lambda index=index: index), quietly():
            function(*expected)
    changes = zip(arrays_in(before), arrays_in(expected), strict=True)
    assert any(old.tobytes() != new.tobytes() for old, new in changes), "the kernel does nothing"

    lw.kernel(function, **options).over(shape)(*arguments)
    for actual, wanted in zip(arrays_in(arguments), arrays_in(expected), strict=True):
        assert_same(actual, wanted, rtol, atol)


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from arrays_in(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from arrays_in(tuple(vars(value).values()))


def assert_same(actual, expected, rtol=0, atol=0):
    if actual.dtype.names:
        for field in actual.dtype.names:
            assert_same(actual[field], expected[field], rtol, atol)
    elif actual.dtype.kind not in "mMS" and letter(actual.dtype.type) in "fc":
        wide = np.complex128 if actual.dtype.kind == "c" else np.float64
        expected = np.asarray(expected).astype(wide)
        np.testing.assert_allclose(actual.astype(wide), expected, rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def type_number(value):
    for number, kind in enumerate(TYPES):
        if isinstance(value, kind):
            return number
    return -1


def record(results, slot, i, value):
    """Store a number of any type exactly, and that type beside it."""
    types, integers, reals, imaginaries = results
    types[slot, i] = type_number(value)
    if isinstance(value, int):
        integers[slot, i], reals[slot, i] = np.uint64(value & 2**64 - 1).view(np.int64), value < 0
    elif isinstance(value, (np.integer, np.bool_)):
        integers[slot, i] = value.astype(np.int64)
    elif isinstance(value, (complex, np.complexfloating)):
        reals[slot, i], imaginaries[slot, i] = value.real, value.imag
    else:
        reals[slot, i] = value


def recorded(results, slot, i):
    types, integers, reals, imaginaries = results
    kind = TYPES[types[slot, i]]
    if kind is int:
        return int(integers[slot, i]) % 2**64 - int(reals[slot, i]) * 2**64
    if letter(kind) in "biu":
        return departures.cast(kind, integers[slot, i])
    return kind(
        complex(reals[slot, i], imaginaries[slot, i]) if letter(kind) == "c" else reals[slot, i]
    )


def check_expressions(expressions, operands, *, ulps=0, options=None, names=None):
    """Evaluate each expression for each row of `operands`: its value, its type or its exception.

    `operands` maps each name to a list of scalars of one type, which reach the kernel through an
    array. `expressions` is a list, or a dict from what the kernel runs to what Python runs.
    `ulps` allows for rounding, and with it the sign of a zero isn't compared.
    """
    if not isinstance(expressions, dict):
        expressions = {text: text for text in expressions}
    if not has_float64():
        expressions, operands = without_float64(expressions, operands)
    rows = [dict(zip(operands, row, strict=True)) for row in zip(*operands.values(), strict=True)]
    expected = [evaluate(text, rows, names or {}) for text in expressions.values()]
    raises = np.array(
        [[isinstance(value, type | Large) for value in values] for values in expected]
    )

    kernel = expression_kernel(list(expressions), operands, raises.any(axis=1), names or {})
    launch = lw.kernel(**options or {})(kernel).over(len(rows))
    arrays = tuple(np.array(values, stored_as(type(values[0]))) for values in operands.values())
    real = computed_as(float)
    results = tuple(np.zeros(raises.shape, dtype) for dtype in ("i1", "i8", real, real))
    launch(arrays, ~raises, results)

    faults = []
    for slot, text in enumerate(expressions):
        wrong = [
            f"{text} with {rows[i]} gave {shown(actual)}, not {shown(expected[slot][i])}"
            for i in np.flatnonzero(~raises[slot])
            if not agree(actual := recorded(results, slot, i), expected[slot][i], ulps)
        ]
        faults += wrong[:2]
    assert not faults, "\n".join(faults)

    for slot, text in enumerate(expressions):
        for error in {value for value in expected[slot] if isinstance(value, type)}:
            wanted = np.zeros_like(raises)
            wanted[slot] = [value is error for value in expected[slot]]
            with pytest.raises(error) as caught:
                launch(arrays, wanted, results)
                pytest.fail(f"{text} raised no {error.__name__}")
            assert failure_count(caught.value) == wanted.sum(), text
        wanted = np.zeros_like(raises)
        wanted[slot] = [isinstance(value, Large) for value in expected[slot]]
        if wanted.any():
            results[0][:] = -1
            with suppress(OverflowError):
                launch(arrays, wanted, results)
            for i in np.flatnonzero(wanted[slot] & (results[0][slot] >= 0)):
                actual = recorded(results, slot, i)
                assert agree(actual, expected[slot][i].value, ulps), f"{text} with {rows[i]}"


@dataclasses.dataclass
class Large:
    """A value that took a Python int beyond an int64. A kernel gives that, or `OverflowError`."""

    value: object


def without_float64(expressions, operands):
    """Those that ask for none, with Python's floats rounded. If all do, the kernel is refused."""
    wide = [
        key for key, values in operands.items() if type(values[0]) in (np.float64, np.complex128)
    ]
    asks = re.compile(rf"\b({'|'.join(['float64', 'complex128', *wide])})\b")
    if not (kept := {ours: its for ours, its in expressions.items() if not asks.search(ours)}):
        return expressions, operands
    with quietly():
        return kept, {
            key: list(map(departures.rounded, values))
            for key, values in operands.items()
            if key not in wide
        }


def stored_as(kind):
    return computed_as(kind) if kind in WEAK else kind


def shown(value):
    return f"{value} ({name(type(value))})"


def evaluate(text, rows, names):
    """Each row's value, or the type of its exception."""
    code, scope = departures.departing(text), MODULES | departures.NAMES | names
    values = []
    with quietly():
        for row in rows:
            try:
                departures.beyond_int64.clear()
                value = eval(code, scope | row)
                values.append(Large(value) if departures.beyond_int64 else value)
            except (ArithmeticError, IndexError, ValueError) as error:
                values.append(type(error))
    assert not all(isinstance(value, type) for value in values), f"{text} always raises"
    return values


def expression_kernel(expressions, operands, may_raise, names):
    lines = ["def expressions(arrays, wanted, results):", "i = lw.index()"]
    for number, (operand, values) in enumerate(operands.items()):
        kind, load = type(values[0]), f"arrays[{number}][i]"
        lines.append(f"{operand} = " + (f"{kind.__name__}({load})" if kind in WEAK else load))
    for slot, text in enumerate(expressions):
        guard = f"if wanted[{slot}, i]: " if may_raise[slot] else ""
        lines.append(f"{guard}record(results, {slot}, i, {text})")
    return define("\n    ".join(lines), record=record, **names).expressions


def agree(actual, expected, ulps):
    kind = type(expected)
    if type(actual) is not kind:
        return False
    if letter(kind) in "biu":
        return actual == expected
    actual, expected = complex(actual), complex(expected)
    if repr(actual) == repr(expected):
        return True
    if not ulps or not np.isfinite(expected):
        return bool(ulps) and actual == expected
    info = finfo(computed_as(kind))
    if actual in (math.inf, -math.inf):  # it is the next float after the largest
        actual, ulps = math.copysign(float(info.max), actual.real), ulps - 1
    step = max(abs(expected) * float(info.eps), float(info.smallest_subnormal))
    return abs(actual - expected) <= ulps * step


def check_function(function, *columns, rtol=0):
    """Call a helper with an element of each column. It returns a number or a tuple of numbers."""

    def each(columns, out):
        i = lw.index()
        result = function(*tuple(column[i] for column in columns))
        for slot, value in enumerate(result if isinstance(result, tuple) else (result,)):
            out[i, slot] = value

    with quietly():
        width = np.size(function(*(column[0] for column in columns)))
    size = len(columns[0])
    check_kernel(each, size, columns, np.full((size, width), -12345, computed_as(float)), rtol=rtol)


def failure_count(error):
    """How many work-items failed, by the exception's text."""
    text = " ".join([str(error), *getattr(error, "__notes__", ())])
    assert "work-item" in text
    found = re.search(r"(\d+) in all", text)
    return int(found[1]) if found else 1


def check_refused(call, error, message):
    """Calling `call` on a 2 x 3 array in a kernel raises `error` while compiling."""

    @lw.kernel
    def calls(a):
        call(a[0])

    with pytest.raises(error, match=message) as caught:
        calls.over(1)(np.ones((1, 2, 3), np.float32))
    assert isinstance(caught.value, lw.CompileError)
