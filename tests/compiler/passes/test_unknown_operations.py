"""An operation of the table that nothing implements, is an error. It never vanishes."""

import pytest

import lanewise as lw
from lanewise.compiler import ir, pipeline
from lanewise.compiler.building import Build
from lanewise.compiler.code import Source
from lanewise.compiler.ir import ops
from lanewise.compiler.signature import Options, Signature

pytestmark = pytest.mark.parametrize("target", ["cpu", "sm_90", "gfx942", "spirv"])


@pytest.fixture(autouse=True)
def own_table(monkeypatch):
    monkeypatch.setattr(ops, "TABLE", dict(ops.TABLE))


def compile_with(opcode, target, is_used=True, type=ir.I64):
    def write(b, signature):
        offset = b.mul(b.index(0), 8)
        value = b.op(opcode, type, b.cast(offset, type))
        if is_used:
            pointer = b.parameter(Source.POINTER, type=ir.GLOBAL)
            b.effect(ops.STORE, pointer, offset, value, attr=ir.Access(frozenset({0}), 8))

    return pipeline.draft_kernel(Build(write), Signature((), 1), Options("novel"), target)


def test_the_kernel_compiles_with_a_known_operation(target):
    assert compile_with(ops.NEG, target).writes == {0}


@pytest.mark.parametrize(("effect", "is_used"), [(ops.READS, True), (ops.WRITES, False)])
def test_an_impure_one_that_the_passes_do_not_know(target, effect, is_used):
    with pytest.raises(lw.CompileError, match="the passes don't know `mystery`"):
        compile_with(ops.Opcode("mystery", "int -> int", effect), target, is_used)


@pytest.mark.parametrize("type", [ir.I64, ir.F64], ids=str)
def test_a_pure_one_that_the_target_does_not_know(target, type):
    with pytest.raises(lw.CompileError, match=r"NotImplementedError.*mystery"):
        compile_with(ops.Opcode("mystery", "number -> number", ops.PURE), target, type=type)
