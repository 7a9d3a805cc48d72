"""A subclass of NumPy's array gives NumPy's answer or an error, on every way in."""

import operator
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from wrappers import Adapted, Fields

pytestmark = [
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:the matrix subclass"),
]


@lw.kernel
def double(out, values):
    out[lw.index()] = 2 * values[lw.index()]


@lw.kernel
def double_nested(out, holders):
    out[lw.index()] = 2 * holders[0].values[lw.index()]


def launched(kernel, argument):
    kernel.over((2, 2))(out := lw.zeros((2, 2), "f4"), argument)
    return out


def assigned(values):
    out = lw.zeros((2, 2), "f4")
    out[...] = values
    return out


def copied(values):
    lw.copy(out := lw.zeros((2, 2), "f4"), values)
    return out


COMPUTING = {
    "launch": lambda x: launched(double, x),
    "nested": lambda x: launched(double_nested, (Fields(x),)),
    "adapter": lambda x: launched(double, Adapted(x)),
    "update": lambda x: operator.imul(lw.ones((2, 2), "f4"), x),
    "sum": lambda x: lw.sum(x, 0),
    "min": lambda x: lw.min(x, 0),
    "max": lambda x: lw.max(x, 0),
    "cumsum": lw.cumsum,
}
CONVERTING = {
    "asarray": lw.asarray,
    "assignment": assigned,
    "full": lambda x: lw.full((2, 2), x),
    "full_like": lambda x: lw.full_like(np.zeros((2, 2), "f4"), x),
    "buffer": lw.Buffer,
}
COPYING = CONVERTING | {"from_dlpack": lw.from_dlpack, "copy": copied}
EVERY_WAY = COMPUTING | COPYING


def plain():
    return np.float32([[1, 2], [3, 4]])


def masked():
    return np.ma.array(plain(), mask=[[0, 1], [0, 0]])


class Variable:
    """As netCDF's."""

    def __array__(self, dtype=None, copy=None):
        return masked()


@pytest.mark.parametrize("way", EVERY_WAY)
def test_a_masked_array_is_refused(way):
    EVERY_WAY[way](plain())  # so that C++ knows the launch
    with pytest.raises(TypeError, match=r"no mask.*\.filled") as caught:
        EVERY_WAY[way](masked())
    assert isinstance(caught.value, lw.Error)


@pytest.mark.parametrize("way", [*CONVERTING, "update", "sum"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: list(masked()),
        lambda: ([1.0, np.ma.masked], [3.0, 4.0]),
        lambda: np.ma.masked,
        Variable,
    ],
    ids=["rows", "element", "constant", "__array__"],
)
def test_a_mask_inside_other_values_is_refused(way, make):
    with pytest.raises(lw.Error, match="no mask"):
        EVERY_WAY[way](make())


def test_the_other_ways_refuse_a_mask_too():
    array = lw.zeros((2, 2), "f4")
    for act in (
        lambda: array.fill(np.ma.masked),
        lambda: operator.setitem(array, (0, 0), np.ma.masked),
        lambda: lw.copy(masked(), array),
        lambda: lw.copy(plain(), masked()),
        lambda: double.over((2, 2))(masked(), array),
        lambda: double.over((2, 2)).compile(array, masked()),
    ):
        with pytest.raises(lw.Error, match="no mask"):
            act()


@pytest.mark.parametrize("way", sorted(EVERY_WAY.keys() - {"copy"}))
def test_the_mask_of_cuda_s_interface_is_refused(way):
    interface = plain().__array_interface__ | {"mask": object()}
    with pytest.raises(lw.Error, match="no mask"):
        EVERY_WAY[way](SimpleNamespace(__cuda_array_interface__=interface))


def test_a_host_function_can_t_return_a_masked_element():
    @lw.host_function
    def look_up(i: int) -> float:
        return masked()[0, i]

    @lw.kernel
    def fetch(out):
        out[lw.index()] = look_up(lw.index())

    with pytest.raises(TypeError, match="returned masked"):
        fetch.over(2)(np.zeros(2, "f4"))


def test_a_masked_array_may_lend_its_shape_and_dtype():
    assert_array_equal(lw.zeros_like(masked()).numpy(), np.zeros((2, 2), "f4"), strict=True)


class Quantity(np.ndarray):
    """As an array with units, it decides what arithmetic gives."""

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        return NotImplemented


class Kilometres(Quantity):
    pass


@pytest.mark.parametrize("kind", [np.matrix, Kilometres])
@pytest.mark.parametrize("way", EVERY_WAY)
def test_a_subclass_with_its_own_rules_is_copied_but_not_computed_with(way, kind):
    values = plain().view(kind)
    if way in COPYING:
        assert_array_equal(COPYING[way](values).numpy(), np.asarray(values), strict=True)
    else:
        with pytest.raises(lw.Error, match=f"is a {kind.__name__}, whose own __.* np.asarray"):
            COMPUTING[way](values)


class Labelled(np.ndarray):
    def __array_finalize__(self, source):
        self.label = getattr(source, "label", None)

    def __repr__(self):
        return f"<{self.label}>"


@pytest.mark.parametrize("kind", [np.memmap, np.recarray, Labelled])
@pytest.mark.parametrize("way", EVERY_WAY)
def test_a_subclass_with_numpy_s_rules_passes(way, kind):
    found, expected = (EVERY_WAY[way](each).numpy() for each in (plain().view(kind), plain()))
    assert_array_equal(found, expected, strict=True)
