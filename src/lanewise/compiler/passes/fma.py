"""Floating-point contraction: fuses multiplies with additions.

    p = mul a b; s = sub c p    ->    n = neg a; s = fma n b c

By default only the terms of sums fuse. `mark_sums` picks those while loops still show what they
carry. Left to LLVM, fusing depends on the branches around, so two copies of one piece of code could
round differently.
"""

from __future__ import annotations

from collections import Counter
from functools import cache

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op, Statement, Value, Variable, ops
from lanewise.compiler.ir.builder import Builder
from lanewise.compiler.ir.folding import same
from lanewise.compiler.passes.analysis import loops

_SEARCHED = 500
"""The most values that are searched for a cycle from an accumulator back to itself."""


def mark_sums(kernel: ir.Kernel) -> None:
    """Mark each addition of a term as `FUSED`."""
    assigned = loops.assignments(kernel.body)

    @cache
    def changes(loop: Statement) -> tuple[set[Value], list[Op], list[Op]]:
        stores = list(ir.operations(loop.bodies[0], ops.STORE))
        resets = [store for store in stores if not _adds(store)]
        return loops.varying(loop, False), list(filter(_adds, stores)), resets

    def stays_in_memory(accumulator: Value, loop: Statement) -> bool:
        varying, sums, resets = changes(loop)
        is_stored = any(accumulator in store.args[2].args for store in sums)
        is_reset = any(loops.may_alias(accumulator, store) for store in resets)
        return is_stored and not is_reset and varying.isdisjoint(accumulator.args)

    for op, around in loops.with_loops(kernel.body):
        if op.code not in (ops.ADD, ops.SUB) or not (term := _term(op)):
            continue
        accumulator = op.args[op.args[0] is term]
        if accumulator.code is ops.LOAD:
            is_carried = any(stays_in_memory(accumulator, loop) for loop in around)
        else:
            is_carried = term.flag is not ir.Flag.TERM and _comes_from(accumulator, op, assigned)
        if is_carried or term.flag is ir.Flag.TERM:
            op.attr = ir.Flag.FUSED


def _term(op: Op) -> Value | None:
    flags = ir.Flag.TERM, ir.Flag.TERM_IF_CARRIED
    return next((x for x in reversed(op.args) if x.code is ops.MUL and x.flag in flags), None)


def _adds(store: Op) -> bool:
    """Whether the store adds to what the element holds."""
    value = store.args[2]
    terms = value.args if value.code in (ops.ADD, ops.SUB) else ()
    loads = [term for term in terms if term.code is ops.LOAD]
    return any(all(map(same, load.args, store.args)) for load in loads)


def _comes_from(accumulator: Value, op: Op, assigned: dict[Variable, list[Op]]) -> bool:
    """Whether the accumulator is an earlier result of `op`, with nothing but terms added."""
    pending = [accumulator]
    seen: set[Value] = set()
    while pending and len(seen) < _SEARCHED:
        if (value := pending.pop()) is op:
            return True
        if isinstance(value, Op) and value not in seen:
            seen.add(value)
            if value.code is ops.GET:
                pending += [setter.args[0] for setter in assigned[value.variable]]
            elif value.code in (ops.ADD, ops.SUB, ops.SELECT):
                pending += value.args[:1] if value.code is ops.SUB else value.args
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
    fused: set[ir.Node] = set()
    for op in body:
        if isinstance(op, Op) and op.type.kind == "f" and op.flag is not ir.Flag.EXACT:
            found = [products[arg] for arg in op.args if arg in products]
            product = _term(op) if op.flag is ir.Flag.FUSED else next(iter(found), None)
            if op.code is ops.MUL and uses[op] == 1 and everywhere:
                products[op] = op
            elif op.code in (ops.ADD, ops.SUB) and product:
                fused.add(product)
                comes_first = op.args[0] is product
                (x, y), term = product.args, op.args[comes_first]
                if op.code is ops.SUB and comes_first:
                    term = b.unary(ops.NEG, term)
                elif op.code is ops.SUB:
                    x = b.unary(ops.NEG, x)
                op.code, op.attr, op.args = ops.FMA, None, (x, y, term)
                uses[product] -= 1
        b.body.append(op)
    body[:] = [op for op in b.body if not (isinstance(op, Op) and op in fused and not uses[op])]
