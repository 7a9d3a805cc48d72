"""What a user of NumPy or CUDA may try is refused with what to write instead."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw

NAMES = "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor"
BINARY = [*(getattr(operator, name) for name in NAMES.split()), divmod]


def refused(words, act, *args, **kwargs):
    with pytest.raises(TypeError, match=words) as caught:
        act(*args, **kwargs)
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (lw.Array, "lw.asarray"),
        (lw.Compiled, "kernel.compile"),
        (lw.Device, "lw.device"),
        (lw.Event, "stream.record"),
        (lw.Graph, "lw.capture"),
        (lw.Kernel, "@lw.kernel"),
        (lw.Module, "lw.load_module"),
        (lw.ScheduledStream, "Scheduler.stream"),
    ],
)
def test_a_class_that_users_don_t_call_says_where_its_objects_come_from(kind, words):
    refused(words, kind)
    refused(words, kind, [1, 2])
    refused(words, kind, 0, name="mine")


def test_arithmetic_is_refused():
    x = lw.asarray([1, 2])
    for operation in (*BINARY, operator.matmul):
        for operands in ((x, 1), (2.5, x), (x, x), (x, None)):
            refused("no arithmetic.* Write a kernel", operation, *operands)
    for operation in (operator.neg, operator.pos, operator.invert, abs):
        refused("no arithmetic", operation, x)
    refused(r"such as \+", operator.add, x, [1, 2])
    refused(r"such as \*\*", pow, x, 2, 3)


@pytest.mark.parametrize("other", [np.array([3, 4]), np.int32(3), np.float64(3)], ids=repr)
def test_an_operand_of_numpy_s_computes_on_the_host(other):
    values = np.array([1, 2])
    x = lw.asarray(values)
    for operation in BINARY if other.dtype.kind == "i" else BINARY[:7]:
        assert_array_equal(operation(x, other), operation(values, other), strict=True)
        assert_array_equal(operation(other, x), operation(other, values), strict=True)


def test_any_other_operand_has_its_turn():
    class Lazy:
        def __radd__(self, other):
            return "later"

    x, items, total = lw.asarray([1, 2]), [0], np.ones(2, int)
    items += x
    total += x
    assert (x + Lazy(), items, total.tolist(), total @ x) == ("later", [0, 1, 2], [2, 3], 8)


@pytest.mark.filterwarnings("ignore:the matrix subclass")
def test_a_matrix_multiplies_it():
    assert (np.matrix([[1, 2], [3, 4]]) * lw.asarray([1, 2])).tolist() == [[5, 11]]
