"""The functions that GCC and Clang call for atomics on aarch64, as LLVM IR.

They are in the compilers' static libraries only, so a C kernel that uses one can't find it in the
process. Each takes its operands and then the address, and returns the old value.
"""

from __future__ import annotations

import re

_NAME = re.compile(
    r"__aarch64_(cas|swp|ldadd|ldclr|ldeor|ldset)(1|2|4|8|16)_(relax|acq|rel|acq_rel|sync)"
)
_UPDATES = {
    "swp": "xchg ptr %at, {0} %x",
    "ldadd": "add ptr %at, {0} %x",
    "ldclr": "and ptr %at, {0} %not_x",
    "ldeor": "xor ptr %at, {0} %x",
    "ldset": "or ptr %at, {0} %x",
}


def definition(symbol: str) -> str | None:
    """The function of this name, if it is one of them. The strongest ordering serves for all."""
    if not (match := _NAME.fullmatch(symbol)):
        return None
    operation, size, order = match.groups()
    type = f"i{8 * int(size)}"
    if operation == "cas":
        operands = f"{type} %expected, {type} %x"
        body = [
            f"%pair = cmpxchg ptr %at, {operands} seq_cst seq_cst",
            f"%old = extractvalue {{{type}, i1}} %pair, 0",
        ]
    else:
        operands = f"{type} %x"
        body = [
            f"%not_x = xor {operands}, -1",
            f"%old = atomicrmw {_UPDATES[operation].format(type)} seq_cst",
        ]
    if order == "sync":  # the `__sync` built-ins order plain accesses too
        body.append("fence seq_cst")
    header = f"define zeroext {type} @{symbol}({operands}, ptr %at) nounwind {{"
    return "\n".join([header, *body, f"ret {type} %old", "}"])
