"""Fuses float multiplies with additions.

    p = mul a b; s = sub c p    ->    n = neg a; s = fma n b c

By default only the terms of sums fuse. `find_sums` picks those while loops still show what they
carry. Left to LLVM, fusing depends on the branches around, so two copies of one piece of code could
round differently.
"""

from __future__ import annotations

from collections import Counter
from functools import cache

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, Variable
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import same
from lanewise.compiler.passes.analysis import loops

_SEARCHED = 500
"""The most values that are looked at for the way from a total back to itself."""


def find_sums(kernel: ir.Kernel) -> None:
    """Mark each addition of a term as `FUSED`."""
    assigned = loops.assignments(kernel.body)

    @cache
    def changes(loop: Statement) -> tuple[set[Value], list[Op], list[Op]]:
        stores = list(ir.operations(loop.bodies[0], "store"))
        resets = [store for store in stores if not _adds(store)]
        return loops.varying(loop, False), list(filter(_adds, stores)), resets

    def stays_in_memory(total: Op, loop: Statement) -> bool:
        varying, sums, resets = changes(loop)
        is_stored = any(
            total in store.args[2].args for store in sums if isinstance(store.args[2], Op)
        )
        is_reset = any(loops.may_meet(total, store) for store in resets)
        return is_stored and not is_reset and varying.isdisjoint(total.args)

    for op, around in loops.with_loops(kernel.body):
        if op.name not in ("add", "sub") or not (term := _term(op)):
            continue
        total = op.args[op.args[0] is term]
        if isinstance(total, Op) and total.name == "load":
            is_carried = any(stays_in_memory(total, loop) for loop in around)
        else:
            is_carried = term.attr != ir.TERM and _comes_from(total, op, assigned)
        if is_carried or term.attr == ir.TERM:
            op.attr = ir.FUSED


def _term(op: Op) -> Op | None:
    products = (arg for arg in reversed(op.args) if isinstance(arg, Op) and arg.name == "mul")
    return next((arg for arg in products if arg.attr in (ir.TERM, ir.TERM_IF_CARRIED)), None)


def _adds(store: Op) -> bool:
    """Whether it adds to what the element holds."""
    value = store.args[2]
    terms = value.args if isinstance(value, Op) and value.name in ("add", "sub") else ()
    loads = [term for term in terms if isinstance(term, Op) and term.name == "load"]
    return any(all(map(same, load.args, store.args)) for load in loads)


def _comes_from(total: Value, op: Op, assigned: dict[Variable, list[Op]]) -> bool:
    """Whether a total is an earlier result of the operation, with nothing but terms added."""
    pending = [total]
    seen: set[Value] = set()
    while pending and len(seen) < _SEARCHED:
        if (value := pending.pop()) is op:
            return True
        if isinstance(value, Op) and value not in seen:
            seen.add(value)
            if value.name == "get":
                pending += [setter.args[0] for setter in assigned[value.attr]]
            elif value.name in ("add", "sub", "select"):
                pending += value.args[:1] if value.name == "sub" else value.args
    return False


def fuse_multiplies(kernel: ir.Kernel, everywhere: bool) -> None:
    """Fuse the marked additions, or else each that is the only use of a product beside it."""
    statements = list(ir.walk(kernel.body))
    uses = Counter(arg for statement in statements for arg in statement.args)
    for statement in (kernel.root, *statements):
        for body in statement.bodies:
            _fuse(body, uses, everywhere)


def _fuse(body: Body, uses: Counter[Value], everywhere: bool) -> None:
    b = Builder([])
    products: dict[Value, Op] = {}
    fused: set[Op] = set()
    for op in body:
        if isinstance(op, Op) and op.type.kind == "f" and op.attr != ir.EXACT:
            found = [products[arg] for arg in op.args if arg in products]
            product = _term(op) if op.attr == ir.FUSED else next(iter(found), None)
            if op.name == "mul" and uses[op] == 1 and everywhere:
                products[op] = op
            elif op.name in ("add", "sub") and product:
                fused.add(product)
                comes_first = op.args[0] is product
                (x, y), term = product.args, op.args[comes_first]
                if op.name == "sub" and comes_first:
                    term = b.unary("neg", term)
                elif op.name == "sub":
                    x = b.unary("neg", x)
                op.name, op.attr, op.args = "math", "fma", (x, y, term)
                uses[product] -= 1
        b.body.append(op)
    body[:] = [op for op in b.body if not (op in fused and isinstance(op, Op) and not uses[op])]
