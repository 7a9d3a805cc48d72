"""The IR's text reads back as it was written."""

import runpy

import pytest

from compiler import kernels
from compiler.ir.parser import parse
from compiler.passes.cases import FILES, cases_in
from lanewise.compiler.ir.printer import text_of
from lanewise.compiler.ir.verifier import verify


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_cases_are_written_as_the_printer_would(path):
    for case in cases_in(path):
        assert text_of(*parse(case.before)) == case.before
        if case.after.startswith("kernel"):
            lines = case.after.replace("lane.SIZE", "lane.32").splitlines(keepends=True)
            units = " ", "kernel ", "function ", "coarsened "
            text = "".join(line for line in lines if line.startswith(units))
            assert text_of(*parse(text)) == text


@pytest.mark.parametrize("target", ["x86-64", "sm_90", "spirv"])
def test_what_each_stage_dumps_reads_back_as_valid_ir(target, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_DUMP", str(tmp_path))
    runpy.run_path(kernels.__file__)["compile_all"](target)  # afresh, so nothing is cached
    texts = [path.read_text() for path in tmp_path.rglob("*.ir")]
    assert len(texts) > 30
    for text in texts:
        kernel, _ = parse(text)
        verify(kernel, set(), "when read back")
        assert text_of(kernel) == text
