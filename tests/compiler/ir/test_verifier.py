"""The verifier rejects each kind of invalid IR, and a compile under test runs it."""

import re

import pytest

import lanewise as lw
from compiler.ir.parser import parse
from lanewise.compiler import ir, pipeline
from lanewise.compiler.building import Build
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.verifier import InvalidIr, verify
from lanewise.compiler.signature import Options, Signature

TYPES, SCOPE = "` doesn't allow", "outside its scope"
LOAD = "load {leaves=0 alignment=4} pointer.0.0:global 0"
ATOMIC = "%x: i32 = atomic {leaves=0 alignment=4 operation=add} pointer.0.0:global 0 1:i32"
ARRAY = (
    "%a: array = array pointer.0.0:global 0 8 4|%x: f32 = array_load {leaves=0 alignment=4} %a 0"
)
CALL = "%c: u8 = call {@f} 1|<function ^f @f i64 -> f32|return 1.0:f32"
RESULT = CALL.replace("|<", "|%r: f32 = result {0} %c|<")

# The valid lines, the text to replace in them and its replacement, and the complaint.
MISTAKES = {
    "operands of two types": ("%x: i64 = add 1 2", "2", "2:i32", TYPES),
    "an operand of the wrong class": ("%x: f32 = div 1.0:f32 2.0:f32", ".0:f32", ":i32", TYPES),
    "too few operands": ("%x: i64 = add 1 2", " 2", "", TYPES),
    "too many operands": ("%x: i64 = add 1 2", "2", "2 3", TYPES),
    "the wrong result": ("%x: bool = lt 1 2", "bool", "i64", TYPES),
    "a condition that is no bool": ("if True", "True", "1", TYPES),
    "no attribute": (f"%x: f32 = {LOAD}", " {leaves=0 alignment=4}", "", "has None as a access"),
    "another leaf": (f"%x: f32 = {LOAD}", "leaves=0", "leaves=1", "doesn't name the leaf"),
    "an input with no axis": ("%x: i64 = neg index.0", ".0", "", "has None as a axis"),
    "a value from a branch": ("if True|  %x: i64 = neg 1|  %y: i64 = neg %x", "  %y", "%y", SCOPE),
    "a variable from a block": ("block ^b|  declare {$v:i64}|  set {$v} 1", "  set", "set", SCOPE),
    "an exit from a block that has ended": ("block ^b|  exit {^b}", "  exit", "exit", SCOPE),
    "a check that leaves one": ("block ^b|  check {site=0 ^b} True", "  check", "check", SCOPE),
    "a loop's index in its else": ("%k: i64 = for 0 4 1|else|  %x: i64 = neg 7", "7", "%k", SCOPE),
    "a function that is not the kernel's": (CALL, "{@f}", "{@other}", SCOPE),
    "a set of another type": ("declare {$v:i64}|set {$v} 1", " 1", " 1:i32", "its variable's i64"),
    "a get of another type": ("declare {$v:u8}|%v: u8 = get {$v}", "u8 =", "i8 =", "variable's u8"),
    "a call with other arguments": (CALL, "} 1", "} 1:i32", "its function doesn't take"),
    "a return of other results": (CALL, "1.0:f32", "1", "aren't its function's results"),
    "a return from the kernel": ("fence", "fence", "return", "aren't its function's results"),
    "too few indices": (ARRAY, "8 4", "8 8 32 4", "lacks an i64 index"),
    "a result of another type": (RESULT, "%r: f32", "%r: i32", "its function's result"),
    "an atomic with a value of another type": (ATOMIC, "1:i32", "1", "don't suit a add of i32"),
    "an atomic with too few values": (ATOMIC, "add", "compare_exchange", "don't suit"),
    "an atomic of no known kind": (ATOMIC, "add", "mul", "can't be a mul"),
    "a load with a kind": (f"%x: f32 = {LOAD}", "4}", "4 operation=add}", "can't be a add"),
}


def kernel_of(lines):
    """A bar ends a line, and a line that starts with < is a heading."""
    return parse(f"kernel ^kernel|{lines}".replace("|<", "\n").replace("|", "\n  "))[0]


@pytest.mark.parametrize(("lines", "old", "new", "complaint"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_rejected(lines, old, new, complaint):
    verify(kernel_of(lines), set(), "")
    with pytest.raises(InvalidIr, match=re.escape(complaint)):
        verify(kernel_of(lines.replace(old, new)), set(), "")


def test_a_statement_may_not_stand_in_two_places():
    kernel = kernel_of("fence")
    kernel.body.extend(kernel.body[:])
    with pytest.raises(InvalidIr, match="`fence` from line 2 stands in two places"):
        verify(kernel, set(), "")


def test_a_value_may_not_be_used_before_it_is_defined():
    kernel = kernel_of("%x: i64 = neg 1|%y: i64 = neg %x")
    kernel.body.reverse()
    with pytest.raises(InvalidIr, match=SCOPE):
        verify(kernel, set(), "")


@pytest.mark.parametrize("lowered", [ops.CAST, ir.F16, ir.F64], ids=str)
def test_a_lowered_operation_or_type_may_not_come_back(lowered):
    with pytest.raises(InvalidIr, match="should have been lowered"):
        verify(kernel_of("%x: f16 = cast 1.0:f64"), {lowered}, "")


def test_a_compile_names_the_stage_after_which_the_ir_is_invalid(monkeypatch):
    def write(b, signature):
        b.op(ops.ADD, ir.F32, b.index(0), b.index(0))

    monkeypatch.setenv("LANEWISE_VERIFY", "1")
    with pytest.raises(lw.CompileError, match="after the stage `input`, `add` has the types"):
        pipeline.draft_kernel(Build(write), Signature((), 1), Options("invalid"), "sm_90")
