"""Tensor maps, through the ABI and from a program that MLIR has lowered.

The program is kept lowered, so that it runs where there is a GPU and no MLIR. To renew it:

    lanewise mlir run tests/mgpu/tensor_map.mlir --emit --target sm_90 -o tests/mgpu/tensor_map.o
"""

import ctypes
import platform
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise.mlir import check, library_path
from mgpu.abi import i64, mgpu

FLOAT32, INT32, PACKED = 7, 3, 13


@pytest.fixture
def capable(gpu):
    if not gpu._impl.driver.has_tensor_maps:
        pytest.skip("it has no tensor maps")
    return gpu


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the program was lowered for x86-64")
    code, path = Path(__file__).with_name("tensor_map.o"), tmp_path_factory.mktemp("map") / "map.so"
    subprocess.run(["cc", "-shared", code, library_path(), "-o", path], check=True)
    return ctypes.CDLL(path)


def fields(address, shape, strides, offset=0):
    return [i64(each) for each in (address, address, offset, *shape, *strides)]


def memref_map(address, shape=(40, 72), strides=(72, 1), box=(16, 32), offset=0, **options):
    descriptor = (i64 * 16)(*fields(address, shape, strides, offset))
    chosen = {"dtype": FLOAT32, "interleave": 0, "swizzle": 0, "l2": 0, "fill": 0} | options
    boxes = None if box is None else (i64 * 8)(*box)
    return mgpu.TensorMapEncodeTiledMemref(len(shape), descriptor, *chosen.values(), boxes)


def transposed(program, address, shape, strides, offset=0):
    out = lw.full((96, 48), -1, np.float32)
    program.transpose(*fields(address, shape, strides, offset), *fields(out.ptr, (96, 48), (48, 1)))
    check()
    return out.numpy()


def padded(x):
    return np.pad(x, [(0, 48 - x.shape[0]), (0, 96 - x.shape[1])]).T


def test_the_program_finds_its_own_result_right(capable, program):
    assert program.main() == 0


def test_a_map_of_a_view_of_lanewise_s_array_is_ordered_as_the_array_is(capable, program):
    values = np.arange(50 * 80, dtype=np.float32).reshape(50, 80)
    x, other = lw.zeros((50, 80), np.float32), lw.Stream()
    for turn in range(3):
        other.call(lambda: time.sleep(0.05))
        with other:
            lw.copy(x, values + turn)
        found = transposed(program, x.ptr, (37, 70), (80, 1), offset=2 * 80 + 4)
        assert_array_equal(found, padded(values[2:39, 4:74] + turn))


def test_a_map_of_registered_memory(capable, program):
    values = np.arange(40 * 72, dtype=np.float32).reshape(40, 72)
    mgpu.MemHostRegister(values.ctypes.data, values.nbytes)
    try:
        found = transposed(program, values.ctypes.data, (40, 72), (72, 1))
    finally:
        mgpu.MemHostUnregister(values.ctypes.data)
    assert_array_equal(found, padded(values))


def test_equal_maps_are_one_and_both_functions_agree(capable):
    x = mgpu.MemAlloc(40 * 72 * 4, None, 0)
    first = memref_map(x)
    assert memref_map(x) == first != memref_map(x, shape=(39, 72))
    from_memref, direct = np.zeros(128, "u1"), np.ones(128, "u1")
    mgpu.Memcpy(from_memref.ctypes.data, first, 128, None)
    lists = np.uint64([72, 40]), np.uint64([288]), np.uint32([32, 16]), np.uint32([1, 1])
    pointers = [each.ctypes.data for each in lists]
    mgpu.TensorMapEncodeTiled(direct.ctypes.data, FLOAT32, 2, x, *pointers, 0, 0, 0, 0)
    check()
    assert from_memref.any() and direct.tolist() == from_memref.tolist()

    lists[3][1] = 9
    mgpu.TensorMapEncodeTiled(direct.ctypes.data, FLOAT32, 2, x, *pointers, 0, 0, 0, 0)
    with pytest.raises(ValueError, match=r"Tiled: the element strides must be .* \(1, 9\)"):
        check()
    mgpu.TensorMapEncodeTiled(None, FLOAT32, 2, x, *pointers, 0, 0, 0, 0)
    with pytest.raises(ValueError, match="the tensor map, 128 bytes at 0x0, isn't memory"):
        check()
    mgpu.MemFree(x, None)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": (), "strides": ()}, "the rank must be from 1 to 5, and is 0"),
        ({"shape": (4,) * 6, "strides": (1,) * 6}, "the rank must be from 1 to 5, and is 6"),
        ({"dtype": 16}, "there is no data type 16"),
        ({"dtype": PACKED}, "a memref has no packed elements"),
        ({"swizzle": 7}, "there is no swizzle 7"),
        ({"l2": -1}, "there is no L2 promotion -1"),
        ({"strides": (1, 40)}, r"last stride must be 1, and its strides are \(1, 40\)"),
        ({"shape": (0, 72)}, r"tensor's sizes must be from 1 to .* are \(72, 0\)"),
        ({"box": (257, 32)}, r"box's sizes must be from 1 to 256, .* are \(32, 257\)"),
        ({"box": None}, "the box, 16 bytes at 0x0, isn't memory"),
        ({"offset": 1}, "isn't aligned to 16 bytes"),
        ({"strides": (70, 1)}, "a stride of 280 bytes isn't a multiple of 16"),
        ({"strides": (-72, 1)}, "a stride of -288 bytes"),
        ({"interleave": 1}, "an interleaved tensor needs a rank of 3 or more"),
        ({"box": (16, 6)}, "has 24 bytes, which isn't a multiple of 16"),
        ({"swizzle": 2}, "has 128 bytes, above the swizzle's 64"),
        ({"dtype": INT32, "fill": 1}, "only a tensor of floats"),
    ],
)
def test_a_bad_map_is_an_error_that_names_the_cause(capable, changes, cause):
    x = lw.empty((40, 72), np.float32)
    assert memref_map(x.ptr, **changes) is None
    with pytest.raises(ValueError, match=f"mgpuTensorMapEncodeTiledMemref: .*{cause}"):
        check()


def test_memory_that_the_gpu_can_t_reach_is_an_error(capable):
    values = np.zeros((40, 72), np.float32)
    assert memref_map(values.ctypes.data) is None
    with pytest.raises(ValueError, match=r"can't reach the memref .* gpu\.host_register"):
        check()


def test_a_device_with_no_tensor_maps_says_so():
    with lw.device("cpu"):
        assert memref_map(lw.empty((40, 72), np.float32).ptr) is None
    with pytest.raises(ValueError, match="need an NVIDIA GPU from sm_90, and cpu:0 is"):
        check()
