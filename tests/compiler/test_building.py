"""IR from a builder takes the same stages, caches and launch path as IR from Python."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.api.launch.built import built_kernel
from lanewise.compiler import ir, pipeline, targets
from lanewise.compiler.building import Build
from lanewise.compiler.failures import Apply, Word
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import ArrayType, Options, Signature
from lanewise.compiler.source.locations import Location

TYPES = {np.float32: ir.F32, np.int64: ir.I64, np.float16: ir.F16, ml_dtypes.bfloat16: ir.BF16}


def write_squares(b, signature):
    """`out[i] = x[i] * x[i]`, for any number of axes."""
    b.location = Location("<expression>", "squares", 1, 0, 1, 0)
    indices = [b.index(axis) for axis in range(signature.rank)]
    arrays, dtype = [], signature.arguments[0].dtype
    for leaf, given in enumerate(signature.arguments):
        pointer, offset, shape, strides = b.array_argument(leaf, given)
        for index, size in zip(indices, shape, strict=True):
            error = Apply(IndexError, (Word(np.dtype("i8")),))
            b.check(b.binary(ops.BELOW, index, size), error, index)
        arrays.append(b.array(pointer, offset, shape, strides))
    reading, writing = (ir.Access(frozenset({leaf}), dtype.alignment) for leaf in range(2))
    x = b.op(ops.ARRAY_LOAD, TYPES[dtype.type], arrays[0], *indices, attr=reading)
    b.effect(ops.ARRAY_STORE, arrays[1], *indices, b.mul(x, x), attr=writing)


def squares(write=write_squares):
    return built_kernel(lambda x, out: None, write, Options("squares"))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(1 << 19,), (5, 37), (2, 3, 4, 5)])
def test_it_gives_numpy_s_answer(device, dtype, shape):
    host = (np.random.default_rng(0).random(shape[::-1]) * 100).astype(dtype).T
    out = lw.zeros(shape, dtype)
    squares().over(shape)(host, out=out)
    assert_array_equal(out.numpy(), host * host, strict=True)


def test_a_launch_is_cached_until_it_breaks_an_assumption_and_then_fails(device):
    signatures = []

    def write(b, signature):
        signatures.append(signature)
        write_squares(b, signature)

    kernel, x, out = squares(write), lw.asarray(np.arange(8)), lw.zeros(8, np.int64)
    for size in (8, 8, 5):
        kernel.over(size)(x, out)
    assert len(signatures) == 1
    with pytest.raises(IndexError, match=r"8\n.work-item 8 of squares"):
        kernel.over(9)(x, out)
        lw.synchronize()
    assert len(signatures) == 2
    assert_array_equal(out.numpy(), np.arange(8) ** 2)


@pytest.mark.parametrize("target", ["cpu", "sm_90", "spirv-nofp64"])
def test_its_binary_is_cached(target, monkeypatch):
    signature = Signature((ArrayType(np.dtype("f4"), 1, 0),) * 2, 1)
    request = Build(write_squares), signature, Options("squares"), target
    first = pipeline.compile_kernel(*request)
    monkeypatch.setattr(type(targets.find(target)), "generate", lambda *_: pytest.fail("a miss"))
    assert pipeline.compile_kernel(*request).binary == first.binary
    assert (first.reads, first.writes) == ({0}, {1})


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_an_atomic_on_a_half_is_an_error_and_no_wider_access(dtype):
    def write(b, signature):
        array = b.array(*b.array_argument(1, signature.arguments[1]))
        access, one = ir.Access(frozenset({1}), 2, ops.ADD), ir.Const(TYPES[dtype], 1.0)
        b.op(ops.ARRAY_ATOMIC, one.type, array, b.index(0), one, attr=access)

    with pytest.raises(lw.CompileError, match=r"there is no atomic on b?f16"):
        squares(write).over(4)(np.zeros(8, dtype), np.zeros(8, dtype))
