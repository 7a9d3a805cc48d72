"""What `.binary` gave in an earlier release opens and runs. `stored/make*.py` has the kernels."""

import platform
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from api.binaries.stored.make import first
from lanewise.api.binaries import manifests

STORED = Path(__file__).with_name("stored")
FORMATS = {"first": 1, "number": 2, "saxpy": 2, "scratch": 2, "steps": 3}


def stored(name):
    targets = {"cpu": platform.machine().replace("_", "-"), "cuda": "sm_75", "level_zero": "spirv"}
    if not (path := STORED / f"{name}.{targets.get(lw.device().backend)}").exists():
        pytest.skip("none is stored for this device")
    return lw.load_module(path).kernel(name)


@pytest.mark.parametrize(
    "path",
    sorted(each for name in FORMATS for each in STORED.glob(f"{name}.*")),
    ids=lambda p: p.name,
)
def test_each_target_s_manifest_is_read(path):
    binary = path.read_bytes()
    assert f"// lanewise manifest {FORMATS[path.stem]}: ".encode() in binary
    manifest = manifests.read(binary)
    assert (manifest.name, manifest.code.target) == (path.stem, path.suffix[1:])
    assert manifest.code.has_assumptions == (FORMATS[path.stem] >= 2)
    for code in manifest.code, manifest.general:
        assert code.is_stoppable == (FORMATS[path.stem] >= 3)
        assert (code.report_words <= 8) if code.is_stoppable else (code.report_words == 256)
    assert not manifest.general.has_assumptions


def test_format_1_runs(device):
    stored("first")[1, 1](out := lw.zeros(2, np.int64), np.int16(-7))
    assert_array_equal(out.numpy(), [-7, 0])


def test_format_2_runs_in_groups(device):
    stored("number")[2, 4, None, 32](out := lw.zeros(8, np.int64), 100)
    assert_array_equal(out.numpy(), 108 + np.array([3, 2, 1, 0, 7, 6, 5, 4]))


@pytest.mark.parametrize("shape", [(512, 512), (3, 5)])
def test_format_2_runs_whether_its_assumptions_hold_or_not(device, shape):
    values, saxpy = np.arange(np.prod(shape), dtype=np.float32).reshape(shape), stored("saxpy")
    x, y = lw.asarray(values), lw.ones(shape, np.float32)
    saxpy.over(shape)(2.0, x, y)
    saxpy.over(shape)(3.0, x, x)
    assert_array_equal(y.numpy(), 2 * values + 1)
    assert_array_equal(x.numpy(), 4 * values)
    with pytest.raises(RuntimeError, match=f"{shape[1]} work-items"), lw.synchronized():
        saxpy.over(shape)(2.0, x[1:], y)


def test_a_stored_kernel_allocates_from_today_s_heap(device):
    scratch, out = stored("scratch"), lw.zeros(8, np.int64)
    scratch.over(8)(out)
    assert_array_equal(out.numpy(), np.arange(1, 9))


def test_format_3_runs(device):
    steps, out = stored("steps"), lw.zeros(3, np.int64)
    steps.over(3)(out, 10_000)
    assert_array_equal(out.numpy(), [sum(k ^ i for k in range(10_000)) for i in range(3)])
    with pytest.raises(RuntimeError, match="2 work-items"), lw.synchronized():
        steps.over(5)(out, 1)


def test_only_format_3_is_written():
    for target in "x86-64", "sm_75", "spirv":
        binary = first.compile(np.zeros(8, np.int64), np.int16(1), target=target).binary
        assert re.findall(rb"manifest (\d): ", binary) == [b"3"]
