"""What the language rejects. Each error is a `CompileError` that shows the user's line."""

import functools
import re
import textwrap
from dataclasses import dataclass

import numpy as np
import pytest

import lanewise as lw
from conformance.sources import define

pytestmark = pytest.mark.usefixtures("device")

# Each case is a kernel's body and a pattern for the message. The last line is the one at fault,
# unless another ends in "# here".
SYNTAX = [
    ("try:  # here\n    x[i] = 1\nexcept IndexError:\n    pass", "try"),
    ("with open('file'): pass", "with"),
    ("def count():\n    nonlocal i  # here\ncount()", "nonlocal"),
    ("x[i] = helper(**Settings(1.0))", r"\*\*"),
    ("match i:\n    case (a, b): pass", "pattern"),
    ("class Local: pass", "class"),
    ("del x[i]", "statement"),
    ("global TABLE; TABLE = 1", "global"),
    ("x[i] = {1: x[0]}[n[i]]", "dict"),
    ("values = []; values.append(x[i])", "list|append"),
    ("yield 1", "yield|generator"),
    ("return x[i]", "return"),
    ("x[i] = x @ 2", "two arrays"),
    ("raise", "raise"),
]

NAMES = [
    ("x[i] = missing", "missing"),
    ("x[i] = math.sine(1.0)", "sine"),
    ("x[i] = x.length", "length"),
    ("x[i] = x[i].length", "length"),
    ("x[i] = records[i]['weight']", "weight"),
    ("x[i] = later; later = 1", "later"),
    ("x[i] = np.linalg.matrix_rank(x)", "matrix_rank"),
    ("x[i] = np.zeros(i)[0]", "known while compiling"),
    ("x[i] = open('file')", "open"),
    ("x[i] = THING", "object"),
    ("x[i] = np.random.rand()", "lw.random.uniform"),
    ("import random; x[i] = random.random()", "lw.random.uniform"),
    ("import random; x[i] = random.gauss(0, 1)", "lw.random.uniform"),
    ("x[i] = lw.sum(x)", r"can't call sum\(\).* an array's \.sum\(\)"),
    ("row, column = lw.index()", "several axes"),
    ("x[i] = cached(x[i])", "leave out its decorator"),
]

TYPES = [
    ("x[x[i]] = 1", "float32"),
    ("x[i, 0] = 1", "2|axis|axes|indices"),
    ("x[i] = 'text'", "str"),
    ("x[i] = None", "None"),
    ("x[i] = 1j * x[i]", "complex"),
    ("x[i] = (1, 2)", "tuple"),
    ("x[i] = x + 1", "array"),
    ("x[i] = x[i] & 1", "float32"),
    ("x[i] = x[i][0]", "float32"),
    ("x[i] = x[i](1)", "float32"),
    ("x[i] = len(i)", "int"),
    ("x[i] = complex(i) < 1j", "complex"),
    ("x[i] = math.sin(1j * i)", "complex"),
    ("x[i] = n[i] + np.uint64(i)", "uint64"),
    ("x[i] = (x[i] > 0) + (n[i] > 0)", "bool"),
    ("x[i] = lw.bitcast(x[i], np.int64)", "float32.*int64|int64.*float32"),
    ("if x: pass", "array"),
    ("for k in range(x[i]): pass", "float32"),
    ("for k in i: pass", "int"),
    ("a, b = 1, 2, i", "3|many"),
    ("a, b = i", "int"),
    ("pair = i, i; pair[0] = 1", "tuple"),
    ("x[i] = (i, i)[2]", "2"),
    ("value = x if i else 1", "array"),
    ("value = x if i else n", "float32.*int64|int64.*float32"),
    ("function = abs if i else helper", "abs|function"),
    ("x.shape = 1", "shape"),
    ("Settings(1.0).scale = 2", "scale"),
    ("TABLES[0][i] = 1", "constant table"),
    ("raise 5", "xception"),
    ("lw.atomic.or_(x, i, 1)", "float32"),
    ("lw.atomic.add(x[i], 0, 1)", "array"),
]

CALLS = [
    ("x[i] = helper()", "argument"),
    ("x[i] = helper(1, 2)", "argument"),
    ("x[i] = helper(1, scale=2)", "scale"),
    ("x[i] = math.sin()", "sin"),
    ("x[i] = min()", "min"),
    ("x[i] = factorial(i)", "(?i)recurs"),
    ("x[i] = even(i)", "(?i)recurs"),
    ("lw.private(i, np.float32)", "constant"),
    ("lw.private(-1, np.float32)", "-1"),
    ("lw.private(4, object)", "object"),
    ("lw.private(10**6, np.float32)", "65536|65,536|64 KiB"),
    ("lw.barrier()", "groups"),
    ("x[i] = lw.global_id()", "groups"),
    ("x[i] = lw.subgroup.sum(i)", "groups"),
    ("lw.shared(4, np.float32)", "groups"),
]

IN_GROUPS = [
    ("x[lw.index()] = 1", "global_id"),
    ("x[lw.local_id(3)] = 1", "3"),
    ("lw.shared(len(x), np.float32)", "constant"),
    ("lw.shared((1000, 1000), np.float32)", "49152|49,152|48 KiB"),
    ("lw.subgroup.sum(x)", "array"),
]


@dataclass(frozen=True)
class Settings:
    scale: float


def helper(value):
    return value


def factorial(k):
    return k * factorial(k - 1) if k else 1


def even(k):
    return k == 0 or odd(k - 1)


def odd(k):
    return k != 0 and even(k - 1)


def compile_error_of(body, groups=False, **more):
    source = f"def bad(x, n, records):\n    i = lw.{'global_id' if groups else 'index'}()\n"
    source += textwrap.indent(body, "    ")
    names = {
        "TABLE": np.arange(4),
        "TABLES": (np.arange(4),),
        "THING": object(),
        "Settings": Settings,
        **more,
    }
    names["cached"] = functools.cache(helper)
    names |= {thing.__name__: thing for thing in (helper, factorial, even)}
    bad = define(source, **names).bad
    kernel = lw.kernel(bad)
    launch = kernel[1, 4] if groups else kernel.over(4)
    with pytest.raises(lw.CompileError) as caught:
        launch(np.zeros(4, np.float32), np.zeros(4, np.int64), np.zeros(4, [("mass", "f4")]))

    lines = source.splitlines()
    number = next((k for k, line in enumerate(lines, 1) if line.endswith("# here")), len(lines))
    assert f'"{bad.__code__.co_filename}", line {number}, in ' in str(caught.value)
    assert lines[number - 1].strip() in str(caught.value)
    return caught.value


def explanation(error):
    """The message without the source that it quotes."""
    return " ".join(line for line in str(error).splitlines() if line[:1] != " ")


OTHERWISE_WRONG = [
    ("if x[i]:\n    text = f'{x[i] * 2}'\nraise ValueError(text)", "can't leave"),
    ("for j in range(i):\n    part = slice(j, j + 2)\n    break\nx[part] = 0", "can't leave"),
    ("if x[i]:\n    f = lambda v=x[i] + 1: v\nx[i] = f()", "can't leave"),
    ("items = (v for v in x)\nx[0] = sum(items)\nx[1] = sum(items)", "more than once"),
    ("items = zip(x, n)\nfor _ in x:\n    for _ in items: pass", "more than once"),
    ("a = b = [1]\na += [2]", "change to a list"),
    ("x[i] = i % (2**64 + 1)", "64 bits"),
    (
        "old = lw.private(1, float)\nfor _ in x:\n    new = lw.private(1, float)\n"
        "    new[0] = old[0]  # here\n    old = new",
        "earlier iteration",
    ),
]


@pytest.mark.parametrize(("body", "pattern"), [*SYNTAX, *NAMES, *TYPES, *CALLS, *OTHERWISE_WRONG])
def test_refused(body, pattern):
    assert re.search(pattern, explanation(compile_error_of(body)))


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("i = cuda.grid(1)", "Use lw.global_id(axis)"),
        ("i = cuda.threadIdx.x", "Use lw.local_id(axis)"),
        ("cuda.syncthreads()", "Use lw.barrier()"),
        ("lw.private(4, numba.float32)", "such as np.float32"),
        ("x[i] = on_cpu(x[i])", "leave out Numba's decorator"),
        ("x[i] = on_gpu(x[i])", "leave out Numba's decorator"),
    ],
)
def test_what_is_left_of_numba_is_refused_with_its_equivalent(body, advice):
    numba, cuda = pytest.importorskip("numba"), pytest.importorskip("numba.cuda")
    helpers = {"on_cpu": numba.njit(helper), "on_gpu": cuda.jit(device=True)(helper)}
    assert advice in explanation(compile_error_of(body, numba=numba, cuda=cuda, **helpers))


@pytest.mark.parametrize(("body", "pattern"), IN_GROUPS)
def test_refused_in_groups(body, pattern):
    assert re.search(pattern, explanation(compile_error_of(body, groups=True)))


@pytest.mark.parametrize(
    ("body", "builtin"),
    [
        ("x[i] = missing", NameError),
        ("x[i] = x.length", AttributeError),
        ("x[i] = helper()", TypeError),
        ("x[i] = np.int8(i) + 300", OverflowError),
        ("x[i] = np.uint8(i) * -1", OverflowError),
        ("x[i] = n[i] ** -1", ValueError),
        ("x[i] = factorial(i)", RecursionError),
    ],
)
def test_a_compile_error_is_also_python_s_own_error(body, builtin):
    assert isinstance(compile_error_of(body), builtin)


def test_an_error_in_a_helper_shows_the_calls_and_spoils_nothing():
    def lowest_bit(value):
        return value & 1

    @lw.kernel
    def parity(x):
        x[lw.index()] = lowest_bit(x[lw.index()])

    with pytest.raises(lw.CompileError, match=r"(?s)in parity.*in lowest_bit\n +return value & 1"):
        parity.over(3)(np.zeros(3))
    x = np.arange(3)
    parity.over(3)(x)
    assert x.tolist() == [0, 1, 0]


def test_the_traceback_has_one_frame_of_ours():
    @lw.kernel
    def wrong(x):
        x[0] = "text"

    with pytest.raises(lw.CompileError) as caught:
        wrong.over(1)(np.zeros(1))
    assert len(caught.traceback) <= 2


def test_a_signature_and_a_second_decorator_are_explained():
    with pytest.raises(lw.CompileError, match="needs no signature"):
        lw.kernel("void(float32[:])")
    with pytest.raises(lw.CompileError, match="other decorator"):
        lw.kernel(functools.cache(helper))
