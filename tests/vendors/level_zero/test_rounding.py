"""How a GPU would round, read from the instructions that Intel's GPU driver makes of a kernel."""

import re

import pytest

KEEPS_FLOAT32_SUBNORMALS = 0x80
"""A bit of the control register, `cr0`."""


@pytest.mark.parametrize("chip", ["tgllp", "dg2"])
def test_division_and_square_roots_are_refined_and_keep_subnormals(
    on_rig, chip, tmp_path, monkeypatch
):
    """The chip's own reciprocal and root are estimates. Only fused multiply-adds finish them."""
    program = """
    def quotient(x): x[0] = x[1] / x[2]
    def third(x): x[0] = x[1] / 3
    def root(x): x[0] = np.sqrt(x[1])

    with lw.device("level_zero"):
        for function in (quotient, third, root):
            lw.kernel(function).over(1)(lw.empty(3, np.float32))
        lw.synchronize()
    """
    monkeypatch.setenv("IGC_ShaderDumpEnable", "1")
    monkeypatch.setenv("IGC_DumpToCustomDir", str(tmp_path / "dump"))
    monkeypatch.setenv("NEO_CACHE_PERSISTENT", "0")
    on_rig(program, gpu=chip)
    listings = [path.read_text() for path in (tmp_path / "dump").glob("*.asm")]
    for name in ("quotient", "third", "root"):
        text = next(text for text in listings if re.search(rf"\.kernel \w*{name}", text))
        assert re.search(r"\bmad \(.*:f\b", text), name
        modes = re.search(r"\bor \(.*cr0\.0\S* +(0x\w+)", text)
        assert int(modes[1], 16) & KEEPS_FLOAT32_SUBNORMALS, name
