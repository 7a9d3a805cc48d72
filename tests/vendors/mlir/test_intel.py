"""Intel's own GPU driver, with no hardware, builds and launches the kernels. None runs."""

import pytest
from vendors.mlir.expected import EXPECTED, build, numbers, sample

import lanewise as lw


@pytest.mark.parametrize("name", sample(["grid", "static_shared", "tokens"], ["grid"]))
def test_its_compiler_works_beside_mlir_s_llvm(name, tmp_path):
    assert len(numbers(build(name, lw.device("level_zero"), tmp_path))) == len(EXPECTED[name])
