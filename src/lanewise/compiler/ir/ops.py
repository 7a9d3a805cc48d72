"""The table of operations: each one's types, effect, convergence and cost.

A signature lists the operands' types, and the result's after `->`. A type is one of the IR's by
name, or a class: `int`, `float`, `number` (either), `bits` (an int or a bool), `scalar` (a number
or a bool), `pointer` or `any`. Within a signature a class stands for one type; `scalar'` may be
another than `scalar`. `x...` is any number of operands, each of any type in that class.

Pure operations are total, so they may run where they weren't asked for. Integers wrap around.
"""

from __future__ import annotations

from enum import Enum, auto


class Effect(Enum):
    NONE = auto()
    """It may be folded, shared with an equal operation, moved and run speculatively."""
    READS = auto()
    """Its result depends on where it runs, so it stays there. It is dropped if it is unused."""
    ASSIGNS = auto()
    """It declares or sets a variable, and is dropped if nothing reads that."""
    WRITES = auto()
    """It changes or orders memory, or transfers control. It is never dropped."""


TABLE: dict[str, Opcode] = {}


class Opcode:
    """One row of the table.

    `attribute` is the name under which a `Node` gives its `attr`. A convergent operation is one
    that all work-items of a group or subgroup must reach together. `cost` is the time that it
    takes, in additions.
    """

    def __init__(
        self,
        name: str,
        signature: str,
        effect: Effect,
        attribute: str = "flag",
        *,
        is_convergent: bool = False,
        cost: int = 1,
    ) -> None:
        self.signature = signature
        operands, _, result = signature.partition("->")
        self.name, self.operands, self.result = name, operands.split(), result.strip() or "void"
        self.effect, self.is_pure = effect, effect is Effect.NONE
        self.attribute, self.is_convergent, self.cost = attribute, is_convergent, cost
        if TABLE.setdefault(name, self) is not self:
            raise ValueError(f"the table already has an operation called {name!r}")

    def __repr__(self) -> str:
        return self.name


PURE, READS, ASSIGNS, WRITES = Effect

# Constants and inputs.
CONST = Opcode("const", "-> any", PURE)
PARAMETER = Opcode("parameter", "-> any", PURE, "parameter")  # a word of the launch's arguments
ARGUMENT = Opcode("argument", "-> any", PURE, "number")  # of a function
INDEX = Opcode("index", "-> i64", PURE, "axis")  # under `over`; the last axis is 0
LOCAL_ID = Opcode("local_id", "-> i64", PURE, "axis")
GROUP_ID = Opcode("group_id", "-> i64", PURE, "axis")
GROUP_SIZE = Opcode("group_size", "-> i64", PURE, "axis")
NUM_GROUPS = Opcode("num_groups", "-> i64", PURE, "axis")
GLOBAL_SIZE = Opcode("global_size", "-> i64", PURE, "axis")  # only a key of `assumed_ranges`
LANE = Opcode("lane", "-> i64", PURE, "number")  # in subgroups of that size
SUBGROUP_ID = Opcode("subgroup_id", "-> i64", PURE, "number")
SHARED = Opcode("shared", "-> shared", PURE, "allocation")
DYNAMIC_SHARED = Opcode("dynamic_shared", "-> shared", PURE)
PRIVATE = Opcode("private", "-> private", PURE, "allocation")
CONSTANT_TABLE = Opcode("table", "-> global", PURE, "contents")
LOCKS = Opcode("locks", "-> global", PURE, "number")  # so many words of 32 bits, all 0

# Arithmetic.
ADD = Opcode("add", "number number -> number", PURE)
SUB = Opcode("sub", "number number -> number", PURE)
MUL = Opcode("mul", "number number -> number", PURE)
DIV = Opcode("div", "float float -> float", PURE, cost=8)
NEG = Opcode("neg", "number -> number", PURE)
ABS = Opcode("abs", "number -> number", PURE)
MIN = Opcode("min", "int int -> int", PURE)
MAX = Opcode("max", "int int -> int", PURE)
FLOORDIV = Opcode("floordiv", "int int -> int", PURE, cost=20)  # Python's; by 0, any result
MOD = Opcode("mod", "int int -> int", PURE, cost=20)
QUOT = Opcode("quot", "int int -> int", PURE, cost=20)  # C's; the divisor is neither 0 nor -1
REM = Opcode("rem", "int int -> int", PURE, cost=20)
AND = Opcode("and", "bits bits -> bits", PURE)
OR = Opcode("or", "bits bits -> bits", PURE)
XOR = Opcode("xor", "bits bits -> bits", PURE)
SHL = Opcode("shl", "int int -> int", PURE)  # the count is taken modulo the width
SHR = Opcode("shr", "int int -> int", PURE)
POPCOUNT = Opcode("popcount", "int -> int", PURE)
LEADING_ZEROS = Opcode("leading_zeros", "int -> int", PURE)
TRAILING_ZEROS = Opcode("trailing_zeros", "int -> int", PURE)
REVERSE_BITS = Opcode("reverse_bits", "int -> int", PURE)
WRAP = Opcode("wrap", "int int -> int", PURE)  # i + n if i < 0 else i; below -n, it may also be i

# Comparisons.
EQ = Opcode("eq", "scalar scalar -> bool", PURE)
NE = Opcode("ne", "scalar scalar -> bool", PURE)
LT = Opcode("lt", "scalar scalar -> bool", PURE)
LE = Opcode("le", "scalar scalar -> bool", PURE)
BELOW = Opcode("below", "int int -> bool", PURE)  # 0 <= i < n, where n is not negative
ADD_FITS = Opcode("add_fits", "int int -> bool", PURE)  # the operation on 64 bits doesn't wrap
SUB_FITS = Opcode("sub_fits", "int int -> bool", PURE)
MUL_FITS = Opcode("mul_fits", "int int -> bool", PURE)
SHL_FITS = Opcode("shl_fits", "int int -> bool", PURE)
FITS = {ADD_FITS: ADD, SUB_FITS: SUB, MUL_FITS: MUL, SHL_FITS: SHL}
SELECT = Opcode("select", "bool any any -> any", PURE)

# Conversions.
CAST = Opcode("cast", "scalar -> scalar'", PURE)  # a float that becomes an integer saturates
BITCAST = Opcode("bitcast", "number -> number'", PURE)
TO_HALF = Opcode("to_half", "f32 -> u16", PURE)  # to the bits of a float16
FROM_HALF = Opcode("from_half", "u16 -> f32", PURE)
ADDRESS = Opcode("address", "pointer -> i64", PURE)


def _math(names: str, signature: str) -> list[Opcode]:
    return [Opcode(name, signature, PURE, cost=20) for name in names.split()]


# The math library, by C's names. `minimum` and `maximum` propagate a NaN, as NumPy's do.
MATH = frozenset(
    _math("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", "float -> float")
    + _math("exp exp2 expm1 log log2 log10 log1p logb erf erfc", "float -> float")
    + _math("tgamma lgamma sqrt cbrt floor ceil trunc rint", "float -> float")
    + _math("atan2 hypot pow fmod remainder copysign nextafter", "float float -> float")
    + _math("minimum maximum fmin fmax", "float float -> float")
    + _math("fma", "float float float -> float")
    + _math("ldexp", "float i32 -> float")
)
SQRT, POW, FMA, LOGB, LDEXP = (TABLE[name] for name in ("sqrt", "pow", "fma", "logb", "ldexp"))
MINIMUM, MAXIMUM, FMIN, FMAX = (TABLE[name] for name in ("minimum", "maximum", "fmin", "fmax"))

# Variables.
DECLARE = Opcode("declare", "", ASSIGNS, "variable")
GET = Opcode("get", "-> any", READS, "variable")
SET = Opcode("set", "any", ASSIGNS, "variable")
DEFINE = Opcode("define", "any", ASSIGNS, "variable")  # a `set` that may clobber idle lanes

# Arrays, as the front end and builders make them. An array has an index for each axis.
ARRAY = Opcode("array", "pointer i64 i64... -> array", PURE)  # offset, shape, strides; in bytes
OFFSET = Opcode("offset", "array i64... -> i64", PURE)  # an element's, from the array's pointer
ARRAY_LOAD = Opcode("array_load", "array i64... -> number", READS, "access")
ARRAY_STORE = Opcode("array_store", "array number...", WRITES, "access")  # indices, then the value
ARRAY_ATOMIC = Opcode("array_atomic", "array number... -> number", WRITES, "access")
ARRAY_IS_EXCLUSIVE = Opcode("array_is_exclusive", "array i64... -> bool", READS, "access")

# Memory at a pointer plus an offset in bytes, which is what arrays are lowered to.
LOAD = Opcode("load", "pointer i64 -> number", READS, "access")
STORE = Opcode("store", "pointer i64 number", WRITES, "access")
ATOMIC = Opcode("atomic", "pointer i64 number... -> number", WRITES, "access")
# Whether no other work-item writes these bytes meanwhile, so that an update needn't be atomic.
IS_EXCLUSIVE = Opcode("is_exclusive", "pointer i64 i64 -> bool", READS, "access")
FENCE = Opcode("fence", "", WRITES)
ACCESSES = LOAD, STORE, ATOMIC
LOWERED = {
    ARRAY_LOAD: LOAD,
    ARRAY_STORE: STORE,
    ARRAY_ATOMIC: ATOMIC,
    ARRAY_IS_EXCLUSIVE: IS_EXCLUSIVE,
}
EXCHANGE = Opcode("exchange", "int -> int", WRITES)  # these two are only kinds of `atomic`
COMPARE_EXCHANGE = Opcode("compare_exchange", "int int -> int", WRITES)
ATOMIC_KINDS = LOAD, STORE, EXCHANGE, COMPARE_EXCHANGE, ADD, MIN, MAX, AND, OR, XOR

# Control. The first five have bodies, and classes of their own.
IF = Opcode("if", "bool", WRITES)
BLOCK = Opcode("block", "", WRITES)
LOOP = Opcode("loop", "", WRITES)
FOR = Opcode("for", "int int int", WRITES)
REGION = Opcode("region", "", WRITES)
COUNTER = Opcode("counter", "-> int", PURE)  # a `for`'s index, which is in no body
EXIT = Opcode("exit", "", WRITES, "block")  # go to the block's end
CHECK = Opcode("check", "bool scalar...", WRITES, "failure")  # if false, report the values and exit
CALL = Opcode("call", "any... -> u8", WRITES, "callee")
RESULT = Opcode("result", "u8 -> any", PURE, "number")  # one of a call's results
RETURN = Opcode("return", "any...", WRITES)
PAUSE = Opcode("pause", "i64", WRITES)  # a hint: a loop has polled the host so many times
BACK_OFF = Opcode("back_off", "i64", WRITES)  # a hint: a loop has lost a race so many times

# Stopping a launch that is cancelled. The first two operands are its `CANCEL` and `NUMBER` words.
SAFEPOINT = Opcode("safepoint", "", WRITES)  # stop here if the host has cancelled the launch
IS_CANCELLED = Opcode("is_cancelled", "global i64 -> bool", READS)  # as far as a cache knows
POLL = Opcode("poll", "global i64 bool -> bool", WRITES)  # afresh; if true, it may ask the host
ASK_HOST = Opcode("ask_host", "global i64 -> bool", WRITES)
HOLD = Opcode("hold", "global i64 any...", WRITES)  # a use that keeps loads from sinking past it
MARK_STOPPED = Opcode("mark_stopped", "", WRITES)  # tell the host, as the thread ends
RETURN_IF_CANCELLED = Opcode("return_if_cancelled", "global i64", WRITES)  # the CPU's, in all lanes

# Collectives. Any lanes may take part in a `subgroup_` operation, and all must in the hardware's.
BARRIER = Opcode("barrier", "", WRITES, is_convergent=True)
# A vote is a barrier that says whether a variable is true in any work-item, active or not.
VOTE = Opcode("vote", "-> bool", READS, "variable", is_convergent=True)
STOPPING_BARRIER = Opcode("stopping_barrier", "", WRITES, "variable", is_convergent=True)  # if so
SUBGROUP_VOTE = Opcode("subgroup_vote", "-> bool", READS, "variable", is_convergent=True)
SUBGROUP_BALLOT = Opcode("subgroup_ballot", "bool -> u64", READS, is_convergent=True)
SUBGROUP_SHUFFLE = Opcode("subgroup_shuffle", "number i64 -> number", READS, is_convergent=True)
SUBGROUP_SUM = Opcode("subgroup_sum", "number -> number", READS, is_convergent=True)
SUBGROUP_MIN = Opcode("subgroup_min", "number -> number", READS, is_convergent=True)
SUBGROUP_MAX = Opcode("subgroup_max", "number -> number", READS, is_convergent=True)
SUBGROUP_CUMSUM = Opcode("subgroup_cumsum", "number -> number", READS, is_convergent=True)
BALLOT = Opcode("ballot", "bool -> u64", READS, is_convergent=True)
SHUFFLE = Opcode("shuffle", "u32 i32 -> u32", READS, is_convergent=True)

COLLECTIVES = frozenset(code for code in TABLE.values() if code.is_convergent)
SUBGROUP = COLLECTIVES - {BARRIER, VOTE, STOPPING_BARRIER, BALLOT, SHUFFLE}
