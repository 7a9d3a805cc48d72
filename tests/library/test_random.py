"""`lw.random`: the published vectors, the distributions, and the same bits everywhere."""

import math
from statistics import NormalDist

import numpy as np
import pytest

import lanewise as lw

# The known answers of Random123 for Philox4x32-10: the counter, the key and the result.
VECTORS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, (0xFFFFFFFF,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def joined(words):
    return np.array(words, np.uint32).view(np.uint64)


@pytest.mark.parametrize(("counter", "key", "expected"), VECTORS)
def test_the_published_vectors(device, counter, key, expected):
    @lw.kernel
    def encrypt(key, counter, out):
        out[:] = lw.random.philox(key[0], (counter[0], counter[1]))

    out = np.zeros(4, np.uint32)
    encrypt.over(1)(joined(key), joined(counter), out)
    assert tuple(out) == expected
    assert lw.random.philox(joined(key).item(), tuple(joined(counter).tolist())) == expected


def draws(seed, i):
    return (
        lw.random.bits(seed, i),
        lw.random.bits(seed, (i, 1), np.uint64),
        lw.random.uniform(seed, (i, 2)),
        lw.random.uniform(seed, (i, 3, -i), np.float64),
        lw.random.normal(seed, (np.int32(i), 4)),
        lw.random.normal(seed, (i, 5), dtype=np.float64),
        lw.random.integers(seed, (i, 6), 10),
        lw.random.integers(seed, (i, 7), -(2**63), 2**63 - 1),
    )


@lw.kernel
def draw(seed, outputs):
    for out, value in zip(outputs, draws(seed, lw.index()), strict=True):
        out[lw.index()] = value


def drawn(seed, count):
    outputs = tuple(np.zeros(count, type(value)) for value in draws(seed, 0))
    draw.over(count)(seed, outputs)
    return outputs


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", [7, -1])
def test_a_kernel_and_plain_python_give_the_same_bits(device, seed):
    outputs = drawn(seed, 500)
    assert [out.dtype.name for out in outputs[:3]] == ["uint32", "uint64", "float32"]
    expected = zip(*(draws(seed, i) for i in range(500)), strict=True)
    for out, values in zip(outputs, expected, strict=True):
        assert out.tobytes() == np.array(values, out.dtype).tobytes()


def test_the_distributions(device):
    count = 400_000
    bits, wide_bits, single, double, normal, wide_normal, digits, integers = drawn(1, count)
    assert 0 <= single.min() <= single.max() < 1
    assert 0 <= double.min() <= double.max() < 1

    # Kolmogorov's bound, which a true sample passes 999 times in 1,000.
    bound, levels = 1.95 / math.sqrt(count), np.linspace(0.001, 0.999, 999)
    uniforms = bits / 2**32, wide_bits / 2**64, single, double, integers / 2**64 + 0.5
    samples = [(sample, levels) for sample in uniforms]
    samples += [(x, [NormalDist().inv_cdf(p) for p in levels]) for x in (normal, wide_normal)]
    for sample, quantiles in samples:
        assert abs(np.searchsorted(np.sort(sample), quantiles) / count - levels).max() < bound
    assert abs(np.bincount(digits) / count - [0.1] * 10).max() < bound
    assert 4 < abs(normal).max() < 6

    series = np.array([single[1:], single[:-1], double[1:], normal[1:], drawn(2, count)[2][1:]])
    assert abs(np.corrcoef(series) - np.eye(5)).max() < 4 / math.sqrt(count)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 4e-15)])
def test_normal_is_the_box_muller_transform(dtype, tolerance):
    for counter in range(300):
        words = np.array(lw.random.philox(3, counter))
        first, second = (words[:2] if dtype is np.float32 else joined(words)) | 1
        step = 2.0 ** (-8 * first.itemsize)
        radius = math.sqrt(-2 * math.log(dtype(first) * step))
        expected = radius * math.sin(float(second.view(f"i{second.itemsize}")) * step * math.pi)
        assert lw.random.normal(3, counter, dtype) == pytest.approx(expected, abs=tolerance)


def array_draws(seed, i):
    return (
        lw.random.bits(seed, i, size=6),
        lw.random.bits(seed, i, np.uint64, size=(1, 3)),
        lw.random.uniform(seed, i, size=(3, 7)),
        lw.random.uniform(seed, i, np.float64, size=2),
        lw.random.normal(seed, i, size=5),
        lw.random.normal(seed, i, np.float64, size=2),
        lw.random.integers(seed, i, -3, 4, size=2),
    )


@lw.kernel
def draw_arrays(seed, outputs):
    for out, values in zip(outputs, array_draws(seed, lw.index()), strict=True):
        out[lw.index()] = values


def arrays_drawn(count):
    outputs = tuple(np.zeros((count, *x.shape), x.dtype) for x in array_draws(5, 0))
    draw_arrays.over(count)(5, outputs)
    return outputs


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_array_has_the_same_bits_in_a_kernel_and_in_plain_python(device):
    expected = zip(*(array_draws(5, i) for i in range(100)), strict=True)
    for out, values in zip(arrays_drawn(100), expected, strict=True):
        assert out.tobytes() == np.array(values).tobytes()


def test_an_array_starts_with_the_scalar_and_uses_the_whole_draw():
    assert tuple(lw.random.bits(5, 9, size=4)) == lw.random.philox(5, 9)
    for function in (lw.random.uniform, lw.random.normal):
        longer = function(5, 9, size=(5, 5)).ravel()
        assert longer[0] == function(5, 9) and (longer[:3] == function(5, 9, size=3)).all()
    assert lw.random.integers(5, 9, 10**9, size=2)[0] == lw.random.integers(5, 9, 10**9)
    neighbours = [lw.random.bits(5, c, size=12) for c in (9, 10, (9, 1), (9, 0, 1), (9, 0, 2))]
    assert len(np.unique(neighbours)) == 60


def test_the_elements_of_an_array_are_independent(device):
    count = 200_000
    _, _, single, double, normal, wide_normal, integers = arrays_drawn(count)
    for sample in (single.reshape(count, -1), double, normal, wide_normal, integers):
        series = np.hstack([sample, (sample - sample.mean()) ** 2])
        others = ~np.tile(np.eye(sample.shape[1], dtype=bool), (2, 2))
        assert abs(np.corrcoef(series.T)[others]).max() < 4.5 / math.sqrt(count)
    levels = np.linspace(0.001, 0.999, 999)
    quantiles = [NormalDist().inv_cdf(p) for p in levels]
    for column in (*normal.T, *wide_normal.T):
        errors = np.searchsorted(np.sort(column), quantiles) / count - levels
        assert abs(errors).max() < 1.95 / math.sqrt(count)


def test_every_part_of_a_long_counter_counts():
    counters = [tuple(int(k == place) for k in range(5)) for place in range(6)]
    assert len({lw.random.bits(0, counter, np.uint64) for counter in counters}) == 6


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: lw.random.uniform(0.5, i), TypeError, "seed must be an integer"),
        (lambda i: lw.random.uniform(0, (i, 0.5)), TypeError, "counter must be an integer"),
        (lambda i: lw.random.uniform(i, ()), ValueError, "empty tuple"),
        (lambda i: lw.random.uniform(0, i, np.int32), TypeError, "float32 or float64"),
        (lambda i: lw.random.bits(0, i, np.float32), TypeError, "uint32 or uint64"),
        (lambda i: lw.random.integers(0, 0, 5, i), ValueError, "at least 5 and below 0"),
    ],
)
def test_bad_arguments_are_refused_in_python_and_in_a_kernel(device, call, error, message):
    @lw.kernel
    def run(out):
        out[0] = call(lw.index())

    for attempt in (lambda: call(0), lambda: run.over(1)(np.zeros(1))):
        with pytest.raises(error, match=message) as caught:
            attempt()
        assert isinstance(caught.value, lw.Error)


def test_a_seed_of_more_than_64_bits_is_refused():
    with pytest.raises(OverflowError, match="64 bits"):
        lw.random.bits(2**64, 0)
