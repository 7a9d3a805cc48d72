"""A new row of the table, with its LLVM form, is all that a pure operation needs."""

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.compiler.frontend.core import registry
from lanewise.compiler.frontend.core.numbers import Number, boolean
from lanewise.compiler.ir import ops
from lanewise.compiler.targets.emitters.instructions import FORMS


@pytest.fixture
def add(monkeypatch):
    monkeypatch.setattr(ops, "TABLE", dict(ops.TABLE))

    def add(function, signature, form, result):
        opcode = ops.Opcode(function.__name__, signature, ops.PURE)
        monkeypatch.setitem(FORMS, opcode, form)

        def handler(cx, x):
            return result(x, cx.b.unary(opcode, x.value))

        monkeypatch.setitem(registry.HANDLERS, id(function), handler)

        @lw.kernel
        def apply(x, out):
            out[lw.index()] = function(x[lw.index()])

        return apply

    return add


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_its_result_is_rounded_to_a_half(device, add, half):
    def square(x): ...

    kernel = add(
        square,
        "float -> float",
        lambda f, a: f.op(ops.MUL, a, a),
        lambda x, y: Number(x.type, (y,)),
    )
    x, out = np.linspace(0, 9, 100).astype(half), np.zeros(100, np.float32)
    kernel.over(100)(x, out)
    np.testing.assert_array_equal(out, (x * x).astype(np.float32))


def test_it_may_give_a_bool(device, add):
    def is_five(x): ...

    kernel = add(is_five, "int -> bool", lambda f, a: f.op(ops.EQ, a, 5), lambda _, y: boolean(y))
    kernel.over(40)(x := np.arange(40), out := np.zeros(40, np.int32))
    np.testing.assert_array_equal(out, x == 5)


def test_a_name_can_t_be_taken_twice():
    with pytest.raises(ValueError, match="already has an operation called 'popcount'"):
        ops.Opcode("popcount", "int -> int", ops.PURE)
    assert ops.TABLE["popcount"] is ops.POPCOUNT
