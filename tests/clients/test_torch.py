"""What PyTorch knows of a tensor beside its memory: lazy views, and autograd's version counter."""

import gc
import operator
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from wrappers import Adapted, Fields


@lw.kernel
def move(out, values):
    out[lw.index()] = values[lw.index()]


@lw.kernel
def move_nested(outs, holders):
    outs[0].values[lw.index()] = holders[0].values[lw.index()]


LAUNCHES = {
    "launch": lambda out, x: move.over(2)(out, x),
    "keywords": lambda out, x: move.over(2)(values=x, out=out),
    "nested": lambda out, x: move_nested.over(2)((Fields(out),), (Fields(x),)),
    "adapter": lambda out, x: move.over(2)(Adapted(out), Adapted(x)),
}
READS = LAUNCHES | {
    "assignment": lambda out, x: operator.setitem(out, ..., x),
    "update": operator.iadd,
    "asarray": lambda out, x: operator.setitem(out, ..., lw.asarray(x)),
    "full": lambda out, x: operator.setitem(out, ..., lw.full(2, x)),
    "buffer": lambda out, x: move.over(2)(out, lw.Buffer(x)),
    "sum": lambda out, x: operator.setitem(out, ..., lw.sum(x[None], 0)),
}
LAZY = {
    "conjugate": lambda z: z.conj(),
    "negative": lambda z: z.conj().imag,
    "both": lambda z: z.conj()._neg_view(),
}


@pytest.fixture
def z(torch, where):
    return torch.tensor([1 + 2j, 3 - 4j], device=where)


@pytest.mark.parametrize("way", READS)
@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_view_is_read_with_its_value(z, name, way):
    lazy = LAZY[name](z)
    for values in (z.imag if name == "negative" else z, lazy, lazy):  # C++ knows the first by then
        out = lw.zeros(2, "c8")
        READS[way](out, values)
        assert out.numpy().tolist() == values.tolist()


@pytest.mark.parametrize("way", LAUNCHES)
@pytest.mark.parametrize("name", LAZY)
def test_a_launch_can_t_write_a_lazy_view(z, name, way):
    with pytest.raises(lw.LaunchError, match=r"writes .* lazy .*resolve_conj"):
        LAUNCHES[way](LAZY[name](z), lw.ones(2, "f4"))
    assert z.tolist() == [1 + 2j, 3 - 4j]


@pytest.mark.parametrize("name", LAZY)
def test_a_lazy_view_is_refused_where_a_copy_would_go_stale(z, name):
    lazy, out = LAZY[name](z), lw.zeros(2, "c8")
    with pytest.raises(BufferError, match="resolve_conj"):
        lw.from_dlpack(lazy)
    with pytest.raises(lw.LaunchError, match="values, on the same storage"):
        move.over(2)(z, lazy)
    for way in ("launch", "assignment"):
        with pytest.raises(lw.Error, match=r"lw.capture\(\) .*resolve_conj"), lw.capture():
            READS[way](out, lazy)


def test_asarray_of_a_lazy_view_takes_no_write_where_it_would_share_memory(z, where):
    assert lw.asarray(z.conj()).flags.writeable == (where == "cpu")


WRITES = {
    "launch": lambda array, ones: move.over(2)(array, ones),
    "fill": lambda array, ones: array.fill(5),
    "element": lambda array, ones: operator.setitem(array, 1, 5),
    "reversed": lambda array, ones: operator.setitem(array, np.s_[::-1], ones),
    "copy": lambda array, ones: lw.copy(array, ones),
    "update": operator.iadd,
    "upload": lambda array, ones: lw.copy(array, np.float32([5, 6])),
}


def require_stale_gradient(torch, x, write):
    """After `write`, as after `x.fill_()`, a gradient that needs `x` is an error."""
    w = torch.ones_like(x, requires_grad=True)
    for _ in range(3):  # C++ knows the later launches
        loss = (w * x).sum()
        write()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("way", LAUNCHES)
@pytest.mark.parametrize("kind", ["plain", "parameter", "result", "view"])
def test_a_tensor_that_a_kernel_writes_counts_as_modified(torch, where, way, kind):
    x, ones = torch.ones(2, device=where), lw.ones(2, "f4")
    if kind == "parameter":
        x = torch.nn.Parameter(x)
    elif kind == "result":
        x = x.requires_grad_() + 1
    target = x[:] if kind == "view" else x
    require_stale_gradient(torch, x, lambda: LAUNCHES[way](target, ones))


@pytest.mark.parametrize("way", WRITES)
def test_so_does_one_that_is_written_as_an_array(torch, where, way):
    x = torch.ones(2, device=where, requires_grad=True)
    array = lw.from_dlpack(x) if where == "cpu" else lw.asarray(x)
    ones = lw.ones_like(array)
    require_stale_gradient(torch, x, lambda: WRITES[way](array, ones))


@pytest.mark.parametrize("way", sorted(WRITES.keys() - {"upload"}))
def test_a_graph_modifies_it_at_each_launch_and_not_at_its_capture(torch, where, way):
    x = torch.ones(2, device=where)
    array = lw.from_dlpack(x)
    ones, version = lw.ones_like(array), x._version
    with lw.capture() as graph:
        WRITES[way](array, ones)
    assert x._version == version
    require_stale_gradient(torch, x, graph.launch)


def test_a_write_through_the_host_s_view_of_it_counts(torch, device):
    x, ones = torch.ones(2), lw.ones(2, "f4")
    values = lw.from_dlpack(x).host_view()
    for write in (move.over(2), lw.copy, lambda out, ones: lw.copy(out, ones.numpy())):
        require_stale_gradient(torch, x, lambda write=write: write(values[:], ones))


def test_a_traced_write_counts(torch, where, tmp_path):
    x = torch.ones(2, device=where)
    array = lw.from_dlpack(x)
    with lw.trace(tmp_path / "trace.json"):
        require_stale_gradient(torch, x, lambda: array.fill(1))


def test_a_write_in_inference_mode_counts(torch, where):
    x, ones = torch.nn.Parameter(torch.ones(2, device=where)), lw.ones(2, "f4")
    require_stale_gradient(torch, x, torch.inference_mode()(lambda: move.over(2)(x, ones)))
    with torch.inference_mode():
        move.over(2)(untracked := torch.zeros(2, device=where), ones)
        assert untracked.tolist() == [1, 1]


@pytest.mark.parametrize("way", READS)
def test_a_tensor_that_is_only_read_keeps_its_gradient(torch, where, way):
    x = torch.tensor([2.0, 3.0], device=where)
    w = torch.ones_like(x, requires_grad=True)
    loss = (w * x).sum()
    for _ in range(2):
        READS[way](lw.zeros(2, "f4"), x)
    loss.backward()
    assert w.grad.tolist() == [2, 3]


def test_so_does_one_that_an_array_or_a_graph_reads(torch, where):
    x = torch.tensor([2.0, 3.0], device=where)
    version, out = x._version, lw.zeros_like(lw.from_dlpack(x))
    with lw.capture() as graph:
        move.over(2)(out, lw.from_dlpack(x))
    graph.launch()
    assert_array_equal(out.numpy(), lw.from_dlpack(x).numpy())
    assert x._version == version


def test_a_tensor_that_was_written_is_let_go(torch, where):
    x = torch.ones(2, device=where)
    alive = weakref.ref(x)
    move.over(2)(x, lw.ones(2, "f4"))
    lw.from_dlpack(x).fill(2)
    del x
    for each in lw.devices():
        each.synchronize()
    gc.collect()
    assert alive() is None


def test_a_tensor_with_no_memory_is_refused(torch, where):
    x = torch.ones(2, device=where)
    x.untyped_storage().resize_(0)  # as FSDP does between uses
    with pytest.raises(BufferError, match="can't be shared"):
        move.over(2)(lw.zeros(2, "f4"), x)
