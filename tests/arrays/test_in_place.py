"""An in-place operator changes the `Array`, as it changes NumPy's array."""

import operator

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import lanewise as lw

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

NAMES = "iadd isub imul itruediv ifloordiv imod ipow ilshift irshift iand ior ixor"
OPERATORS = [getattr(operator, name) for name in NAMES.split()]
every_operator = pytest.mark.parametrize("update", OPERATORS, ids=NAMES.split())


def check(update, values, other, on_device=False):
    """The same elements as NumPy's, or the same kind of error and no change."""
    array, expected = lw.asarray(values), values.copy()
    given = lw.asarray(other) if on_device else other
    try:
        update(expected, other)
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(k for k in (TypeError, ValueError, OverflowError) if isinstance(error, k))
        with pytest.raises(kind) as caught:
            update(array, given)
        assert isinstance(caught.value, lw.Error)
        expected = values
    else:
        assert update(array, given) is array
    is_rounded = values.dtype.kind == "c" or (update is operator.ipow and values.dtype.kind == "f")
    if is_rounded:
        assert_allclose(array.numpy(), expected, rtol=8 * np.finfo(values.dtype).eps, strict=True)
    else:
        assert_array_equal(array.numpy(), expected, strict=True)


@every_operator
@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "f2", "f4", "c8"])
def test_each_operator_with_each_kind_of_operand(device, update, dtype):
    values, row = np.array([[1, 2, 7], [100, -5, 3]]).astype(dtype), np.array([3, 1, 2], dtype)
    for other in (True, 3, 300, 0.3, 2j, row[0], np.int16(3), np.float32(0.3), row, [3, 1, 2]):
        check(update, values, other)
    check(update, values, row, on_device=True)


@pytest.mark.parametrize("update", [operator.iadd, operator.imul, operator.ifloordiv])
def test_a_wider_operand_is_narrowed_only_after_the_operation(device, update):
    check(update, np.int8([100, -100, 7]), np.int64([300, 2**40 + 1, -257]), on_device=True)
    check(update, np.float32([1, 3, 1e-9]), np.float64([2**-24 + 2**-50, 0.1, 1e40]), True)
    check(update, np.int64([1, 2, 3]), np.uint64([1, 2, 3]), on_device=True)


@pytest.mark.parametrize("name", ["ifloordiv", "imod", "ilshift", "irshift", "imul"])
@pytest.mark.parametrize("dtype", ["i1", "i8", "u4"])
def test_the_edges_of_integers(device, name, dtype):
    limits = np.iinfo(dtype)
    edges = np.array([0, 1, -1, 7, -7, 64, 100]).astype(dtype)
    edges = np.append(edges, np.array([limits.min, limits.max], dtype))
    check(getattr(operator, name), np.repeat(edges[:, None], len(edges), 1), edges, on_device=True)


@pytest.mark.parametrize("update", [operator.itruediv, operator.ifloordiv, operator.imod])
def test_the_edges_of_floats(device, update):
    edges = np.float32([0, 1.5, -7, np.inf, -np.inf, np.nan])
    check(update, np.repeat(edges[:, None], len(edges), 1), edges, on_device=True)


@pytest.mark.parametrize("exponent", [2, 0.5, -1])
def test_the_powers_that_numpy_rounds_correctly(device, exponent):
    values = np.append(np.random.default_rng(0).random(500, np.float32), np.float32(-np.inf))
    array = lw.asarray(values)
    array **= exponent
    values **= exponent
    assert_array_equal(array.numpy(), values)


def test_an_integer_has_no_negative_power(device):
    check(operator.ipow, np.int32([2, 3]), -1)
    check(operator.ipow, np.int32([2, 3]), np.int32([2, -1]))
    array = lw.asarray(np.int32([2, 3]))
    with pytest.raises(ValueError, match="a negative power"):
        array **= lw.asarray(np.int32([2, -1]))
        array.numpy()


def test_bfloat16(device):
    values = np.array([1, 2.5, 300], bfloat16)
    for other in (3, 0.1, values, np.float32(0.1)):
        check(operator.imul, values, other)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (0, 3), (2, 3), (2, 1, 3)], ids=str)
@pytest.mark.parametrize("on_device", [False, True])
def test_broadcasting(any_device, shape, on_device):
    for other in ((), (1,), (3,), (2,), (1, 1), (1, 3), (2, 1), (2, 3), (0, 3)):
        operand = np.arange(1, 1 + np.prod(other), dtype=np.int32).reshape(other)
        check(operator.iadd, np.ones(shape, np.int32), operand, on_device)


@pytest.mark.parametrize(
    ("key", "take"),
    [
        (np.s_[...], lambda a: a),
        (np.s_[...], lambda a: a.T),
        (np.s_[...], lambda a: a[0]),
        (np.s_[...], lambda a: a[:1, :1]),
        (np.s_[1:], lambda a: a[:-1]),
        (np.s_[::-1, ::2], lambda a: a[:, 1::2]),
        (np.s_[3, 4], lambda a: a[0, 1]),
    ],
)
def test_the_operand_may_overlap_a_view_that_is_updated(any_device, key, take):
    values = np.arange(1, 90_001, dtype=np.int32).reshape(300, 300)
    array = lw.asarray(values)
    for each in (array, values):
        each[key] += take(each)
    assert_array_equal(array.numpy(), values)


def test_elements_that_overlap_are_updated_once():
    values = np.zeros(1)
    array = lw.from_dlpack(np.lib.stride_tricks.as_strided(values, (1000,), (0,)))
    array += 1
    assert array[0] == values[0] == 1


def test_parts_and_fields(device):
    numbers, records = lw.ones(2, "c8"), lw.ones(2, "i1,f4")
    numbers.real *= 2
    numbers.imag -= 1
    records["f1"] /= 4
    assert (numbers.numpy().tolist(), records.numpy().tolist()) == ([2 - 1j] * 2, [(1, 0.25)] * 2)
    with pytest.raises(TypeError, match=r"can't take this \+="):
        records += 1


@pytest.mark.parametrize("shape", [(), (3,), (2, 3), (2, 4, 3), (0, 3)], ids=str)
def test_the_shapes_of_a_matrix_product(any_device, shape):
    rng = np.random.default_rng(0)
    for other in ((), (3,), (3, 3), (3, 2), (2, 2), (1, 3, 3), (2, 3, 3), (5, 3, 3)):
        values, matrix = (np.array(rng.integers(-9, 9, each), "f4") for each in (shape, other))
        check(operator.imatmul, values, matrix, on_device=len(other) % 2)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "c8"])
def test_the_dtypes_of_a_matrix_product(device, dtype):
    values = np.array([[11, 0, 9], [0, 0, 12], [7, 5, 0]]).astype(dtype)
    for other in (values, values.real.astype("f4"), 2):
        check(operator.imatmul, values, other)
    array = lw.asarray(values)
    array @= array
    assert_array_equal(array.numpy(), values @ values)


def test_an_update_waits_for_nothing_and_can_be_captured(any_device, hold):
    array, other = lw.ones(3, "f4"), lw.ones(3, "f4")
    with lw.capture() as graph:
        array *= np.float32(2)
        array += other
    with lw.Stream() as stream:
        go_on = hold(stream)
        graph.launch()
        array -= 1
        graph.launch()
        assert not stream.done
    go_on()
    assert array.numpy().tolist() == [5] * 3


def test_the_operand_may_be_anywhere(device, other_device):
    array, host = lw.zeros(3, "f4"), np.float32([1, 2, 3])
    array += lw.asarray(host, device=other_device)
    array += lw.asarray(host, memory="host")
    array += lw.Buffer(host)
    array += host.astype(">f4")
    array += host
    host[:] = 0
    assert array.device is device and array.numpy().tolist() == [5, 10, 15]


def test_bad_input_is_refused(device):
    array = lw.ones(2, "f4")
    for other in (None, "text", object(), [None, 1]):
        with pytest.raises(lw.Error, match=r"can't be made|can't take this \+="):
            array += other
    with pytest.raises(ValueError, match="read-only"):
        array.imag.__iadd__(1)
    assert array.numpy().tolist() == [1, 1]


@pytest.mark.parametrize("other", [2, np.float64(2), np.ones((2, 2))], ids=repr)
def test_a_buffer_refuses_and_its_name_stays_its_own(other):
    for update in (*OPERATORS, operator.imatmul):
        with pytest.raises(lw.Error, match="no in-place operators"):
            update(lw.Buffer(np.ones((2, 2))), other)


@pytest.mark.parametrize(
    "write",
    [
        lambda a: np.add(a, 1, out=a),
        lambda a: np.add.at(a, [0], 1),
        lambda a: np.clip(a, 5, 6, out=a),
        lambda a: np.cumsum(a, out=a),
        lambda a: np.sum(np.ones((2, 3)), 0, out=a),
        lambda a: np.median(np.zeros((2, 3)), 0, out=a),
        lambda a: np.dot(np.ones((3, 3)), a, out=a),
        lambda a: np.einsum("i,i->i", a, a, out=a),
        lambda a: np.take(a, [2, 1, 0], out=a),
        lambda a: np.concatenate([np.zeros(3)], out=a),
        lambda a: np.copyto(a, 0),
        lambda a: np.put(a, 0, 9),
        lambda a: np.putmask(a, [True] * 3, 9),
        lambda a: np.place(a, [True] * 3, 9),
        lambda a: np.random.default_rng(0).random(out=a),
    ],
)
def test_numpy_s_functions_write_the_array_or_raise(device, write):
    values = np.array([1.0, 2.0, 3.0])
    array = lw.asarray(values)
    write(values)
    try:
        write(array)
    except (TypeError, ValueError):
        values = [1, 2, 3]
    assert_array_equal(array.numpy(), values)
