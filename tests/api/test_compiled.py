"""What `.compile` gives."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw


@lw.kernel
def scale(x, factor):
    x[lw.index()] *= factor


@lw.kernel
def scale_in_groups(x, factor):
    x[lw.global_id()] *= factor


def test_a_gpu_s_code_needs_no_gpu():
    compiled = scale.over(4).compile(np.ones(4, np.float32), factor=2.0, target="sm_80")
    assert compiled.target == "sm_80"
    assert "fmul" in compiled.llvm
    assert ".target sm_80" in compiled.assembly
    assert compiled.binary.decode() == compiled.assembly


def test_the_cpu_s_code_is_an_elf_object():
    compiled = scale_in_groups.compile(lw.ones(4, device="cpu"), 2.0)
    assert compiled.target == "cpu"
    assert compiled.binary.startswith(b"\x7fELF")
    assert "mul" in compiled.assembly


def test_compiling_runs_nothing_and_the_result_launches(any_device):
    x = lw.ones(4)
    over, in_groups = scale.over(4).compile(x, 2.0), scale_in_groups.compile(x, 2.0)
    assert_array_equal(x.numpy(), [1, 1, 1, 1])
    for _ in range(2):
        over(x, 2.0)
        over.over(2)(x[::2], 3.0)
        in_groups[1, 3](x, factor=5.0)
    assert_array_equal(x.numpy(), [900, 100, 900, 4])


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda k, x: k.over(4)(x, 2), "factor: a Python float, but got a Python int"),
        (lambda k, x: k.over(4)(x.view("i8"), 2.0), "array of float64, but .* array of int64"),
        (lambda k, x: k[1, 4](x, 2.0), "1-dimensional shape, but this is a launch in groups"),
    ],
)
def test_it_refuses_what_it_was_not_compiled_for(device, act, words):
    x = lw.ones(4)
    with pytest.raises(lw.LaunchError, match=words):
        act(scale.over(4).compile(x, 2.0), x)


def test_it_refuses_a_device_of_another_kind():
    x = lw.ones(4, device="cpu")
    with pytest.raises(lw.LaunchError, match="compiled for sm_90, but cpu:0 can't run that"):
        scale.over(4).compile(x, 2.0, target="sm_90")(x, 2.0)


@pytest.mark.parametrize("target", ["abacus", 90])
def test_an_unknown_target_is_refused(target):
    with pytest.raises(lw.CompileError, match=str(target)):
        scale_in_groups.compile(np.ones(4), 2.0, target=target)


def test_a_kernel_with_an_index_is_told_how_to_compile():
    with pytest.raises(lw.CompileError, match=r"scale\.over\(shape\)\.compile"):
        scale.compile(np.ones(4), 2.0)


def test_a_kernel_may_have_its_own_parameter_named_target(device):
    @lw.kernel
    def aim(x, target=1):
        x[lw.global_id()] = target

    x = lw.zeros(1)
    for compiled in (aim.compile(x, target=3.0), aim[1, 1].compile(x, target=3.0)):
        compiled[1, 1](x, 4.0)
    assert x[0] == 4
    assert aim.compile(x, target="sm_80").target == "sm_80"
    assert aim.compile(x, 3.0, target="sm_80").target == "sm_80"
