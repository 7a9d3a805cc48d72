"""An `Array` behaves as NumPy's does."""

import copy
import operator
import pickle

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_array_equal

import lanewise as lw

PACKED = np.dtype([("flag", "?"), ("position", "f4", 3), ("inner", [("id", "i8"), ("w", "f2")])])
ALIGNED = np.dtype([("flag", "i1"), ("mass", "f8"), ("z", "c8")], align=True)
NUMBERS = [*map(np.dtype, "?bBhHiIlLefdFD"), np.dtype(ml_dtypes.bfloat16)]

generated = settings(
    max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)


def counting(*shape, dtype=np.int32):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def check(array, expected):
    found = array.numpy()
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    assert np.array_equal(found, expected), (found, expected)


@pytest.mark.parametrize("dtype", [*NUMBERS, PACKED, ALIGNED], ids=str)
def test_every_dtype_is_stored_filled_and_copied(any_device, dtype):
    host = counting(6, 5, dtype=dtype)
    array = lw.asarray(host)
    assert array.device is any_device
    check(array, host)
    check(lw.zeros((6, 5), dtype), np.zeros((6, 5), dtype))
    check(lw.ones((6, 5), dtype), np.ones((6, 5), dtype))
    check(array.T.copy(), host.T)
    for each in (array, host):
        each[1::2, ::-2] = host[0, 2]
        each[4, 3] = host[0, 0]
    check(array, host)


def test_attributes(any_device):
    host = counting(4, 3, 2)[::-1, 1:].T
    array = lw.asarray(counting(4, 3, 2))[::-1, 1:].T
    for name in ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes"):
        assert getattr(array, name) == getattr(host, name), name
    assert len(array) == len(host)
    assert array[1].ptr - array.ptr == host.strides[0]
    assert repr(array) == f"<lanewise.Array of int32, shape (2, 2, 4), on {any_device}>"


@pytest.mark.parametrize(
    "values",
    [3, 2.5, [[1, 2], [3, 4]], range(4), [], counting(4, 6).T, counting(9)[::-3]],
    ids=repr,
)
def test_asarray_takes_what_numpy_takes(any_device, values):
    check(lw.asarray(values), np.asarray(values))
    check(lw.asarray(values, np.float32), np.asarray(values, np.float32))


def test_asarray_swaps_foreign_bytes(any_device):
    check(lw.asarray(counting(5, dtype=">i4")), counting(5))


def test_the_host_and_the_device_share_nothing(any_device):
    host = counting(5)
    array = lw.asarray(host)
    host[:] = 0
    array.numpy()[:] = 0
    check(array, counting(5))


def test_an_array_is_copied_only_where_something_changes(any_device):
    array = lw.asarray(counting(5, dtype=np.float32) / 2)
    assert lw.asarray(array) is lw.asarray(array, "f4") is array.to(any_device) is array
    check(lw.asarray(array, np.int16), (counting(5) // 2).astype(np.int16))


def test_arrays_move_between_devices(device, other_device):
    moved = lw.asarray(counting(4, 5)).T[1:].to(other_device)
    assert moved.device is lw.zeros_like(moved).device is lw.asarray(moved).device is other_device
    home = lw.empty_like(moved, device=device)
    home[...] = moved
    assert home.device is device
    check(home, counting(4, 5).T[1:])


def test_full_and_the_like_forms(any_device):
    model = counting(2, 3, dtype=np.uint8)
    check(lw.zeros(3), np.zeros(3))
    check(lw.full((2, 3), 7), np.full((2, 3), 7))
    check(lw.full((2, 3), -0.1), np.full((2, 3), -0.1))
    check(lw.full((2, 3), [1, 2, 3], "f4"), np.full((2, 3), [1, 2, 3], "f4"))
    check(lw.full((), 1 + 2j), np.full((), 1 + 2j))
    check(lw.ones_like(model), np.ones_like(model))
    check(lw.zeros_like(lw.asarray(model), "f2"), np.zeros_like(model, "f2"))
    check(lw.full_like(model, 9.7), np.full_like(model, 9.7))
    assert np.signbit(lw.full(3, -0.0).numpy()).all()


def test_an_array_may_have_no_elements(any_device):
    array = lw.ones((3, 0, 2))
    array[1] = 5
    array.fill(2)
    check(array.T.copy().reshape(0, 7), np.ones((0, 7)))


@generated
@given(st.data())
def test_indexing_and_assignment(any_device, data):
    host = counting(*data.draw(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=5)))
    array = lw.asarray(host)
    key = data.draw(basic_indices(host.shape, allow_newaxis=True))
    if isinstance(host[key], np.ndarray):
        check(array[key], host[key])
    else:
        assert type(array[key]) is np.int32 and array[key] == host[key]

    shape = host[key].shape
    values = -counting(*shape[data.draw(st.integers(0, len(shape))) :])
    array[key] = lw.asarray(values) if data.draw(st.booleans()) else values
    host[key] = values
    check(array, host)


@generated
@given(st.data())
def test_reshape_is_a_view_exactly_where_numpy_s_is(data):
    host = counting(4, 6, 2)
    array = lw.asarray(host, device="cpu")
    key = tuple(data.draw(st.sampled_from([np.s_[:], np.s_[::2], np.s_[::-1]])) for _ in range(3))
    order = data.draw(st.permutations(range(3)))
    first = data.draw(st.sampled_from([(), (1,), (2,), (3,), (2, 1, 3), (6,)]))
    ours, theirs = (each[key].transpose(order).reshape(*first, -1) for each in (array, host))
    check(ours, theirs)
    ours.fill(0)
    theirs.fill(0)
    check(array, host)


@pytest.mark.parametrize(("to", "source"), [(np.s_[1:], np.s_[:-1]), (np.s_[:], np.s_[::-1])])
def test_an_assignment_may_overlap_its_source(any_device, to, source):
    host = counting(300_000)
    array = lw.asarray(host)
    array[to] = array[source]
    host[to] = host[source]
    check(array, host)


def test_a_column_of_a_large_array_is_read(any_device):
    host = counting(1000, 1000)
    check(lw.asarray(host)[::-1, 7], host[::-1, 7])


def test_views_as_other_dtypes_and_of_fields(any_device):
    host = counting(3, 4, dtype=np.float32)
    for dtype in ("u4", "u1", "c8"):
        check(lw.asarray(host)[::2].view(dtype), host[::2].view(dtype))
    records = counting(5, dtype=PACKED)
    array = lw.asarray(records)
    for each in (array, records):
        each["position"][:, 1] = 0.25
        each["inner"]["id"] = -3
        each[2] = (False, [7, 8, 9], (4, 0.5))
    check(array, records)
    assert array[2] == records[2]


def test_scalars_come_to_the_host(any_device):
    array = lw.asarray([[2.5]], np.float32)
    assert type(array.item()) is float and array.item() == float(array) == complex(array) == 2.5
    assert str(array) == "[[2.5]]"
    assert int(array) == 2 and array and not lw.zeros(())
    assert list(lw.asarray([1, 2])) == [1, 2]
    assert [row.numpy().tolist() for row in lw.asarray([[1], [2]])] == [[1], [2]]
    assert_array_equal(np.asarray(array), [[2.5]])


def test_arrays_pickle_and_copy(any_device):
    array = lw.asarray(counting(3, 2)).T
    twins = [pickle.loads(pickle.dumps(array)), copy.copy(array), copy.deepcopy(array)]
    array.fill(0)
    for twin in twins:
        check(twin, counting(3, 2).T)


def test_copy_goes_every_way(any_device):
    first, second, result = lw.zeros((4, 3), "i4"), lw.zeros((3, 8), "i4"), np.zeros((3, 8), "i4")
    lw.copy(first.T, counting(3, 4))
    lw.copy(second[:, ::2], first.T, stream=lw.default_stream())
    lw.copy(result[:, 1::2], second[:, ::2])
    assert_array_equal(result[:, 1::2], counting(3, 4))
    assert not result[:, ::2].any()


@pytest.mark.parametrize(
    ("act", "kind", "words"),
    [
        (lambda a: lw.zeros(-3), ValueError, "-3"),
        (lambda a: lw.zeros((2, 2.5)), TypeError, "2.5"),
        (lambda a: lw.zeros((2**40, 2**40)), ValueError, "limit"),
        (lambda a: lw.zeros(2**59), MemoryError, "bytes"),
        (lambda a: lw.zeros(2**45, "u1"), lw.OutOfMemoryError, f"{2**45:,} bytes"),
        (lambda a: lw.zeros(3, "float33"), TypeError, "float33"),
        (lambda a: lw.zeros(3, object), TypeError, "object"),
        (lambda a: lw.asarray(["text"]), TypeError, "U4"),
        (lambda a: lw.asarray([[1], [2, 3]]), ValueError, "list"),
        (lambda a: lw.full(3, 300, np.uint8), OverflowError, "300"),
        (lambda a: a[2], IndexError, r"index 2 .* \(2, 3\)"),
        (lambda a: a[0, -4], IndexError, "index -4 .* axis 1"),
        (lambda a: a[0, 0, 0], IndexError, "too many"),
        (lambda a: a[..., ...], IndexError, "more than one"),
        (lambda a: a[[0, 1]], IndexError, "list"),
        (lambda a: a[True], IndexError, "bool"),
        (lambda a: a[::0], ValueError, "zero"),
        (lambda a: a.reshape(4, -1), ValueError, r"\(2, 3\).*\(4, -1\)"),
        (lambda a: a.reshape(-1, -1, 6), ValueError, "reshaped"),
        (lambda a: a.transpose(0, 0), ValueError, "once"),
        (lambda a: a.transpose(0, 2), IndexError, "axes"),
        (lambda a: a.view("f8"), ValueError, "12 bytes"),
        (lambda a: a.T.view("u1"), ValueError, "contiguous"),
        (lambda a: a.item(), ValueError, "6 elements"),
        (lambda a: bool(a), ValueError, "6 elements"),
        (lambda a: len(a[0, 0, ...]), TypeError, "no axes"),
        (lambda a: a.fill([1, 2, 3]), ValueError, "scalar"),
        (lambda a: a.fill("text"), ValueError, "text"),
        (lambda a: a.fill(None), TypeError, "None"),
        (lambda a: a.__setitem__(0, [1, 2]), ValueError, r"\(2,\).*\(3,\)"),
        (lambda a: a.__setitem__(..., a.T), ValueError, r"\(3, 2\).*\(2, 3\)"),
        (lambda a: lw.copy(a, counting(3)), ValueError, r"\(2, 3\).*\(3,\)"),
        (lambda a: lw.copy(a, np.zeros((2, 3))), TypeError, "int32.*float64"),
        (lambda a: lw.copy(np.broadcast_to(counting(3), (2, 3)), a), ValueError, "read-only"),
        (lambda a: a.to("cpu:99"), ValueError, "cpu:0"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(device, act, kind, words):
    array = lw.asarray(counting(2, 3))
    with pytest.raises(kind, match=words) as caught:
        act(array)
    assert isinstance(caught.value, lw.Error)
    check(array, counting(2, 3))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_give_numpy_s_answer(device, name):
    compare, values, row = getattr(operator, name), counting(2, 3), np.array([1, 5, 0])
    array = lw.asarray(values)
    for other, on_host in ((2, 2), (row, row), (lw.asarray(row), row)):
        assert_array_equal(compare(array, other), compare(values, on_host), strict=True)
        assert_array_equal(compare(other, array), compare(on_host, values), strict=True)


def test_in_looks_at_the_elements(device):
    array = lw.asarray(counting(2, 3))
    assert 5 in array
    assert 7 not in array


def test_one_element_formats_as_a_number(device):
    assert f"{lw.full((), 0.126):.2f} {lw.full(1, 7):03d} {lw.ones(2)}" == "0.13 007 [1. 1.]"
    with pytest.raises(TypeError, match="2 elements"):
        format(lw.ones(2), ".2f")


def _assigned(xp, key, value):
    array = xp.zeros(2, np.int32)
    array[key] = value
    return array


def _filled(xp, value):
    array = xp.zeros(2, np.int32)
    array.fill(value)
    return array


STORES = {
    "all": lambda xp, value: _assigned(xp, ..., value),
    "one": lambda xp, value: _assigned(xp, 0, value),
    "fill": _filled,
    "asarray": lambda xp, value: xp.asarray(value, np.int32),
    "full": lambda xp, value: xp.full(2, value, np.int32),
    "full_like": lambda xp, value: xp.full_like(np.zeros(2, np.int32), value),
}


@pytest.mark.parametrize("name", STORES)
@pytest.mark.parametrize(
    "value",
    [-2.7, 2**31 + 5, np.int64(2**31 + 5), np.array(2**31 + 5), np.uint64(2**63), 3e12, np.nan],
    ids=repr,
)
def test_a_store_raises_where_numpy_s_does_and_else_has_its_value(device, name, value):
    try:
        with np.errstate(invalid="raise"):  # where NumPy warns that its result means nothing
            expected = STORES[name](np, value)
    except (OverflowError, ValueError, FloatingPointError):
        with pytest.raises(ValueError if value != value else OverflowError):
            STORES[name](lw, value)
    else:
        check(STORES[name](lw, value), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "c8"])
def test_a_copy_between_dtypes_wraps_as_astype_does(any_device, dtype):
    values = np.array([0, -1, 300, 40_000, -40_000])
    array = lw.zeros(5, dtype)
    array[...] = lw.asarray(values)
    check(array, values.astype(dtype))


def test_a_record_that_was_read_refuses_an_update_that_would_be_lost(device):
    array = lw.zeros(2, ALIGNED)
    for record in (array[0], *array):
        with pytest.raises(ValueError, match="read-only"):
            record["mass"] += 1
    record = array[0].copy()
    record["mass"] = 2
    array[0] = record
    array["mass"][1] += 3
    assert array["mass"].numpy().tolist() == [2, 3]


@pytest.mark.parametrize(
    "take",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[1:][:1],
        lambda a: a[:, ::2],
        lambda a: a[::-1],
        lambda a: a[:0],
        lambda a: a.real,
        lambda a: a.imag,
        lambda a: a.view("u1")[0, 1:9].view("f4"),
    ],
)
@pytest.mark.parametrize("dtype", ["c8", "f8"])
def test_flags_bases_and_parts_are_numpy_s(device, take, dtype):
    values = (np.arange(12).reshape(3, 4) * (1 + 2j if dtype == "c8" else 1)).astype(dtype)
    array = lw.asarray(values)
    ours, theirs = take(array), take(values)
    assert_array_equal(ours.numpy(), theirs, strict=True)
    assert (ours.base is array, ours.base is None) == (theirs.base is values, theirs.base is None)
    for name in ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ALIGNED"):
        assert ours.flags[name] == getattr(ours.flags, name.lower()) == theirs.flags[name], name


def test_the_parts_of_complex_numbers_are_assigned(device):
    array = lw.zeros(2, "c16")
    array.real, array.imag = 1, [2, 3]
    assert array.numpy().tolist() == [1 + 2j, 1 + 3j]
    with pytest.raises(TypeError, match="no imaginary part"):
        array.real.imag = 1


@pytest.mark.parametrize("make", [lw.asarray, lw.zeros, lw.ones, lw.empty_like, lw.ones_like])
def test_an_unknown_keyword_is_named_and_no_internals_are(make):
    with pytest.raises(lw.Error, match="a new array takes no order=, only dtype=, device="):
        make((2, 2), order="F")
