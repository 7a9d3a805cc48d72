"""Plain Python with the departures that docs/language.md lists, for operands that meet them.

`Departing` rewrites a syntax tree, so that its operators and calls come here.
"""

import ast
import math
import operator

import numpy as np
from ml_dtypes import bfloat16

from conformance.values import (
    FLOATS,
    INTEGERS,
    NARROWER,
    TYPES,
    WEAK,
    computed_as,
    has_float64,
    letter,
)

OPERATORS = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mult": operator.mul,
    "MatMult": operator.matmul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "LShift": operator.lshift,
    "RShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}
COMPARISONS = "Eq", "NotEq", "Lt", "LtE", "Gt", "GtE"


beyond_int64 = []
"""The Python ints that have left an int64. From then on, a kernel may raise `OverflowError`."""


def noticed(value):
    if type(value) is int and not -(2**63) <= value < 2**63:
        beyond_int64.append(value)
    return value


def rounded(value):
    """With no float64, a float has at most 32 bits."""
    kind = type(value)
    return value if computed_as(kind) is kind else kind(computed_as(kind)(value))


def binary(name, a, b):
    kinds = {type(a), type(b)}
    if np.ndarray in kinds:
        return OPERATORS[name](a, b)
    if has_float64() or not kinds <= {*TYPES} or all(letter(kind) in "biu" for kind in kinds):
        return rounded(with_float64(name, a, b))
    wide = type(with_float64("Add", a, b))
    if wide in NARROWER and not (kinds == {int, float} and name in COMPARISONS):
        a, b = cast(wide, a), cast(wide, b)
    return rounded(with_float64(name, rounded(a), rounded(b)))


def updated(name, a, b):
    if type(a) is not np.ndarray:
        return binary(name, a, b)
    return getattr(operator, f"i{OPERATORS[name].__name__.rstrip('_')}")(a, b)


def with_float64(name, a, b):
    if bfloat16 in (type(a), type(b)):
        a, b = promoted(a, b)
    if type(a) is complex and type(b) is np.float64:
        a = np.complex128(a)  # Python's complex would take it for a float, before NumPy is asked
    integers = letter(type(a)) in "biu" and letter(type(b)) in "biu"
    if integers and name in COMPARISONS and int in (type(a), type(b)):
        kind = bool if {type(a), type(b)} <= {*WEAK} else np.bool_
        return kind(OPERATORS[name](int(a), int(b)))  # NumPy's bool refuses a large int
    weak = type(a) in WEAK and type(b) in WEAK
    if weak and not integers and name in ("Div", "FloorDiv", "Mod", "Pow"):
        if name == "Div" and b:
            return a / b
        return OPERATORS[name](np.asarray(a)[()], b).item()
    if weak and name == "Pow" and b < 0:
        raise ValueError
    if weak and name in ("Pow", "LShift") and b > 10_000 and abs(a) > (name == "Pow"):
        raise OverflowError  # or Python would run out of memory
    result = OPERATORS[name](a, b)
    if integers and name in ("FloorDiv", "Mod") and b == 0:
        raise ZeroDivisionError
    return noticed(result)


def promoted(a, b):
    """bfloat16 promotes as float16 does, and the two together give float32."""
    kind = np.result_type(*[np.float16(0) if type(x) is bfloat16 else x for x in (a, b)]).type
    if kind is np.float16:
        kind = np.float32 if np.float16 in (type(a), type(b)) else bfloat16
    return cast(kind, a), cast(kind, b)


def cast(kind, value):
    """`astype`. Where NumPy's result is the machine's, a float saturates, and NaN gives 0."""
    if type(value) is bfloat16:
        value = np.float32(value)
    if kind not in INTEGERS:
        return kind(value) if kind in WEAK else np.asarray(value).astype(kind)[()]
    info = np.iinfo(kind)
    limit = 2**31 if info.bits < 32 or kind is np.int32 else 2**63
    if letter(type(value)) != "f" or abs(float(value)) < limit:
        return kind((int(value) - info.min) % 2**info.bits + info.min)
    return kind(0 if math.isnan(value) else int(min(max(float(value), info.min), info.max)))


def call(function, *arguments):
    if function in INTEGERS and type(arguments[0]) not in WEAK:
        return cast(function, *arguments)
    if getattr(function, "__name__", "") == "astype" and np.dtype(arguments[0]).kind in "iu":
        return cast(np.dtype(arguments[0]).type, function.__self__)
    is_whole = function in (int, math.trunc, round) and len(arguments) == 1
    if is_whole and type(arguments[0]) in FLOATS:  # the narrower ones lack these, or get them wrong
        return noticed(function(float(*arguments)))
    if isinstance(function, np.ufunc) and any(type(x) is float for x in arguments):
        kind = type(result := function(*arguments))
        if computed_as(kind) is not kind:
            return kind(function(*map(np.float32, arguments)))
        return result
    return rounded(noticed(function(*arguments)))


NAMES = {"binary": binary, "updated": updated, "call": call, "noticed": noticed}
"""What the rewritten code needs among its globals."""


class Departing(ast.NodeTransformer):
    def visit_BinOp(self, node):
        return self.through("binary", operator_name(node.op), node.left, node.right)

    def visit_Compare(self, node):
        if len(node.ops) > 1 or type(node.ops[0]).__name__ not in OPERATORS:
            return self.generic_visit(node)
        return self.through("binary", operator_name(node.ops[0]), node.left, *node.comparators)

    def visit_AugAssign(self, node):
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        value = self.through("updated", operator_name(node.op), old, node.value)
        return ast.Assign([self.visit(node.target)], value)

    def visit_UnaryOp(self, node):
        return ast.Call(ast.Name("noticed", ast.Load()), [self.generic_visit(node)], [])

    def visit_Call(self, node):
        if node.keywords:
            return self.generic_visit(node)
        return self.through("call", node.func, *node.args)

    def through(self, function, *arguments):
        return ast.Call(ast.Name(function, ast.Load()), list(map(self.visit, arguments)), [])


def operator_name(node):
    return ast.Constant(type(node).__name__)


def departing(source, mode="eval"):
    tree = Departing().visit(ast.parse(source, mode=mode))
    return compile(ast.fix_missing_locations(tree), "<plain Python>", mode)
