"""Functions that `exec`, `eval` and `compile` make have source too."""

import ast
import dataclasses
import gc
import pickle
import subprocess
import sys
import traceback
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw

TEXT = """def put(x):
    x[0] = helper(x[0]) + {}

def helper(value):
    return 100 // int(value)
"""


def made(source):
    exec(source, names := {})
    return names


def result(function, start=5):
    kernel = function if isinstance(function, lw.Kernel) else lw.kernel(function)
    kernel.over(1, device="cpu")(x := np.array([start], float))
    return x[0]


def from_tree(text):
    return made(compile(ast.parse(text), __file__, "exec"))


def test_functions_of_one_name_are_told_apart_however_many_follow():
    functions = [made(TEXT.format(k))["put"] for k in range(300)]
    assert [result(functions[k]) for k in (0, 7, -1)] == [20, 27, 19 + len(functions)]


def test_code_may_run_long_after_it_was_compiled_and_on_any_thread():
    codes = [compile(TEXT.format(k), "formula", "exec") for k in (1, 2)]
    with ThreadPoolExecutor(1) as pool:
        functions = [
            pool.submit(made, source).result()["put"] for source in (*codes, TEXT.format(3))
        ]
    assert list(map(result, functions)) == [21, 22, 23]


@pytest.mark.parametrize(
    "source",
    [
        "  lambda é: é * 2",
        "(lambda v:\r\n v * 2)",
        "# coding: latin-1\nlambda v: v * (ord('é') - 231)",
        "# coding: latin-1\nlambda v: v * (ord('é') - 231)".encode("latin-1"),
        "(lambda v: v * 3, lambda v: v * 2)[1]",
    ],
)
def test_eval_makes_a_helper(source):
    double = eval(source)

    def put(x):
        x[0] = double(x[0])

    assert result(put) == 10


def test_a_tree_may_be_changed_and_compiled_again():
    tree = ast.parse("def put(x):\n    if x[0]:\n        pass\n    x[0] = 0 ** 2 + (lambda: 1)()")
    base = tree.body[0].body[1].value.left
    functions = []
    for value in (-3, 4):
        base.left = ast.Constant(value)
        for node in ast.walk(tree):  # as in a tree that was built from nothing
            vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
        functions.append(made(compile(tree, "<tree>", "exec"))["put"])
    assert list(map(result, functions)) == [10, 17]


def test_an_expression_s_tree_makes_a_helper():
    tree = ast.parse("(lambda v: v + 1, lambda v: v * 10)", mode="eval")
    first, second = eval(compile(tree, "<tree>", "eval"))

    def put(x):
        x[0] = second(first(x[0]))

    assert result(put) == 60


@pytest.mark.parametrize("make", [made, from_tree])
def test_errors_show_the_generated_lines(make):
    first, second = make(TEXT.format(1))["put"], make(TEXT.format("'one'"))["put"]
    with pytest.raises(lw.CompileError, match=r"line 2, in put\n +x\[0\] = helper.* \+ 'one'"):
        result(second)
    with pytest.raises(ZeroDivisionError) as caught:
        result(first, 0)
    lines = [entry.line for entry in traceback.extract_tb(caught.tb)[-2:]]
    assert lines == ["x[0] = helper(x[0]) + 1", "return 100 // int(value)"]


def test_pickles_hold_the_source():
    kernels = [lw.kernel(make(TEXT.format(k))["put"]) for k, make in enumerate([made, from_tree])]
    receiver = (
        "import pickle, sys, numpy as np\n"
        "for kernel in pickle.load(sys.stdin.buffer):\n"
        "    kernel.over(1, device='cpu')(x := np.array([5]))\n"
        "    print(x)"
    )
    output = subprocess.check_output([sys.executable, "-c", receiver], input=pickle.dumps(kernels))
    assert output.split() == [b"[20]", b"[21]"]


def test_sources_go_with_their_functions():
    padding = "#" * 100_000
    tracemalloc.start()
    try:
        for k in range(300):
            made(TEXT.format(k) + padding)
            compile(TEXT.format(-k) + padding, "", "exec")
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 30 * len(padding)


def test_the_methods_that_dataclasses_write_are_helpers():
    @dataclasses.dataclass(frozen=True)
    class Scaled:
        value: float
        factor: dataclasses.InitVar[float] = 2

        def __post_init__(self, factor):
            object.__setattr__(self, "value", self.value * factor)

    @dataclasses.dataclass(order=True)
    class Point:
        x: float
        extra: tuple = dataclasses.field(default_factory=tuple)

    class Shifted(Point):
        def __init__(self, x):
            super().__init__(x + 1)

    def put(x):
        x[0] = (
            Scaled(x[0], 3).value
            + Scaled(x[0]).value
            + Shifted(x[0]).x
            + Point(1).__lt__(Point(x[0]))
        )

    assert result(put) == 15 + 10 + 6 + 1


@pytest.mark.parametrize("modules", ["math", "numpy"])
def test_sympy_s_functions_are_helpers(modules):
    sympy = pytest.importorskip("sympy")
    t = sympy.Symbol("t")
    formula = sympy.diff(sympy.sin(t) ** 2 / sympy.sqrt(1 + t**2), t)
    slope = sympy.lambdify(t, formula, modules, cse=True)

    def put(x):
        x[0] = slope(x[0])

    kernel = lw.kernel(put)
    assert result(kernel) == pytest.approx(slope(5.0), rel=1e-12)
    assert result(pickle.loads(pickle.dumps(kernel))) == result(kernel)
