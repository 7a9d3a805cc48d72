"""A function that a kernel can't call gets a hint that is true for it, or none."""

import builtins
import functools
import re

import numpy as np
import pytest

import lanewise as lw
from conformance.oracle import assert_same
from conformance.sources import define
from lanewise.compiler.frontend import builtins as handlers
from lanewise.compiler.frontend.core.hints import EQUIVALENTS


def hint_for(function):
    """The line after the source, in the error for calling it on an array. None with no error."""
    kernel = lw.kernel(define("def call(x):\n    function(x)", function=function).call)
    try:
        kernel.over(1, device="cpu").compile(np.zeros(3))
    except lw.CompileError as error:
        assert "could not be compiled" not in str(error)
        return str(error).partition("^\n")[2]


def public(module):
    things = (getattr(module, name) for name in dir(module) if not name.startswith("_"))
    return [thing for thing in things if callable(thing) and not is_exception(thing)]


def is_exception(thing):
    return isinstance(thing, type) and issubclass(thing, BaseException)


@pytest.mark.parametrize("module", [np, np.linalg, np.fft, np.random, lw, builtins])
def test_no_library_function_gets_the_hint_for_a_user_s(module):
    things = [thing for thing in public(module) if module is builtins or not handlers.find(thing)]
    hints = {thing: hint_for(thing) for thing in things if thing is not lw.Const}
    assert len(hints) > 10
    for thing, hint in hints.items():
        assert not re.search("decorator|lw.Const|lw.private|Define it", hint or ""), (thing, hint)
        assert hint or module is builtins, thing
        advice = "" if ", write " in (hint or "") else hint or ""  # equivalents are run below
        for name in re.findall(r"\b(?:np|lw)\.[\w.]*\w(?=\(|\.$)", advice):
            named = eval(name)
            assert handlers.find(named) or named is lw.random.uniform, (thing, hint)


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (sorted, "write np.sort(a)"),
        (np.ptp, "write a.max() - a.min()"),
        (np.unique, "depends on the elements"),
        (np.save, "only on the host"),
        (np.add.reduceat, "Write it as a loop"),
        (np.vectorize(abs), "function that it was made from"),
        (lw.zeros, "use np.zeros"),
        (lw.synchronized, "only on the host"),
        (functools.cache(lambda x: x), "leave out its decorator"),
    ],
)
def test_hints(function, advice):
    assert advice in hint_for(function)


def test_what_a_hint_says_to_write_gives_the_same(device):
    a, b, m = np.float32([3, -1, 4]), np.float32([1, 2, 5]), np.arange(9, dtype="f4").reshape(3, 3)
    names = {"numpy": np, "builtins": builtins, "a": a, "b": b, "m": m, "x": a[0]}
    known = {call: text for call, text in EQUIVALENTS.items() if is_in_this_numpy(call)}
    expected = tuple(np.array([eval(call, names)], np.float32) for call in known)
    lines = [f"out[{k}][0] = {text}" for k, text in enumerate(known.values())]
    source = "\n    ".join(["def all_of_them(a, b, m, out):", "x = a[0]", *lines])
    out = tuple(np.full_like(each, -99) for each in expected)
    lw.kernel(define(source).all_of_them).over(1)(a, b, m, out)
    for actual, wanted in zip(out, expected, strict=True):
        assert_same(actual, wanted, rtol=1e-6)


def is_in_this_numpy(call):
    module, _, name = call.partition("(")[0].rpartition(".")
    return module != "numpy" or hasattr(np, name)
