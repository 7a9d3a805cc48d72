"""On AMD's runtime the programs load, and their launches reach the GPU's queue. None runs."""

import os
import struct

import pytest

import lanewise as lw
from lanewise.mlir import lowering
from vendors.hip import launches
from vendors.mlir.expected import EXPECTED, FOLDER, build, numbers, sample

ONE, ROW = (1, 1, 1), (8, 1, 1)

LAUNCHES = {
    "dynamic_shapes": [("powers_kernel", (5, 1, 1), ONE, 0)],
    "dynamic_shared": [("main_kernel", (2, 1, 1), (32, 1, 1), 128)],
    "elementwise": [
        (f"on_{kind}_kernel", ONE, ROW, 0)
        for kind in ("i8", "i16", "i32", "i64", "f16", "f32", "f64")
    ],
    "fills": [],
    "grid": [("main_kernel", (2, 3, 4), (4, 2, 1), 0)],
    "registered": [("main_kernel", ONE, ROW, 0)],
    "scalars": [("keep", ONE, ONE, 0)],
    "side_by_side": [("meet", ONE, ONE, 0)] * 2,
    "static_shared": [("main_kernel", (2, 1, 1), (32, 1, 1), 128)],
    "threads": [("add", ONE, ROW, 0)] * 2 + [("multiply", ONE, ROW, 0)],
    "tokens": [("add", ONE, ROW, 0)] * 2 + [("multiply", ONE, ROW, 0)],
    "two_modules": [("apply", ONE, ROW, 0)] * 2,
}


@pytest.mark.parametrize("name", sample(LAUNCHES, ["dynamic_shared", "registered", "scalars"]))
def test_a_program_loads_and_launches(name, tmp_path):
    program, log = build(name, lw.device("hip"), tmp_path), tmp_path / "launches"
    assert len(numbers(program, HIP_RIG_LOG=str(log))) == len(EXPECTED[name])
    ours = [each for each in launches.read(log) if not each.name.startswith("__amd")]
    found = [(each.name, each.groups, each.group, each.shared_bytes) for each in ours]
    assert sorted(found) == sorted(LAUNCHES[name])
    if name == "scalars":
        values = struct.unpack_from("@bqhf40x?dei", ours[0].arguments)
        assert list(values) == EXPECTED[name]
    if name == "two_modules":
        assert ours[0].code != ours[1].code


def test_math_comes_from_a_rocm_whose_llvm_is_newer_than_mlir_s(monkeypatch, tmp_path):
    monkeypatch.setenv("ROCM_PATH", f"{os.environ['HIP_RIG_WHEELS']}/rocm-10")
    text = (FOLDER / "dynamic_shapes.mlir").read_text()
    assert "math.exp2" in text
    (tmp_path / "sine.mlir").write_text(text.replace("math.exp2", "math.sin"))
    lowered = lowering.lower(tmp_path / "sine.mlir", "gfx942")
    assert b"amdhsa--gfx942" in lowered and b"__ocml_sin" not in lowered  # so it was inlined
