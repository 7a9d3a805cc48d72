"""Runs a generated kernel in plain Python, with barriers and subgroups.

Each work-item is a Python generator, which yields at a collective operation. It says where it is by
the lines and iterations of the loops around it, so the least such place comes first.
Those who are there run next, which is how lanes meet again after they have diverged.
"""

import ast
import inspect
from types import SimpleNamespace

import numpy as np

from conformance import departures
from conformance.oracle import quietly
from conformance.sources import MODULES
from lanewise import atomic

FAILURES = ArithmeticError, LookupError, ValueError


class Yielding(ast.NodeTransformer):
    def __init__(self):
        self.place = []

    def visit_For(self, node):
        iteration = f"iteration{node.lineno}"
        self.place += [str(node.lineno), iteration]
        body = [*ast.parse(f"{iteration} += 1").body, *self.statements(node.body)]
        del self.place[-2:]
        node.body, node.orelse = body, self.statements(node.orelse)
        return [*ast.parse(f"{iteration} = 0").body, node]

    visit_While = visit_For

    def statements(self, body):
        return self.generic_visit(ast.Module(body, [])).body

    def visit_Call(self, node):
        name = ast.unparse(node.func)
        if name != "lw.barrier" and not name.startswith("lw.subgroup."):
            return self.generic_visit(node)
        place = ", ".join([*self.place, str(node.lineno)])
        arguments = "".join(f"{ast.unparse(argument)}, " for argument in node.args)
        text = f"(yield ({place},), {name.rpartition('.')[2]!r}, ({arguments}))"
        return ast.parse(text, mode="eval").body


def run(source, groups, shape, lanes, arguments):
    """Run `generated` for each work-item, and return the exceptions of those that failed."""
    code = departures.departing(ast.unparse(Yielding().visit(ast.parse(source))), "exec")
    failures = []
    with quietly():
        for group in range(groups):
            tile = np.zeros(128, np.int64)
            items = [
                work_item(code, language(group, shape, me, tile), arguments, failures)
                for me in range(shape[0] * shape[1])
            ]
            run_group(items, lanes)
    return failures


def language(group, shape, me, tile):
    width, height = shape
    i = group * width * height + me
    return SimpleNamespace(
        index=lambda: divmod(i, width) if height > 1 else i,
        group_id=lambda: group,
        local_id=lambda axis=0: (me % width, me // width)[axis],
        atomic=atomic,
        shared=lambda *_: tile,
        private=np.zeros,
    )


def work_item(code, lw, arguments, failures):
    names = MODULES | departures.NAMES | {"lw": lw}
    exec(code, names)
    try:
        if inspect.isgenerator(steps := names["generated"](*arguments)):
            yield from steps
    except FAILURES as error:
        failures.append(error)


def run_group(items, lanes):
    waiting, answers = {}, dict.fromkeys(range(len(items)))
    while True:
        for me, answer in answers.items():
            try:
                waiting[me] = items[me].send(answer)
            except StopIteration:
                waiting.pop(me, None)
        if not waiting:
            return
        place, name, _ = min(waiting.values(), key=lambda request: request[0])
        here = {me: request[2] for me, request in sorted(waiting.items()) if request[0] == place}
        answers = {me: collective(name, me, here, lanes) for me in here}


def collective(name, me, here, lanes):
    if name == "barrier":
        return None
    values = {k % lanes: operands[0] for k, operands in here.items() if k // lanes == me // lanes}
    lane = me % lanes
    match name:
        case "sum":
            return sum(values.values())
        case "cumsum":
            return sum(value for k, value in values.items() if k <= lane)
        case "ballot":
            return np.uint64(sum(1 << k for k, value in values.items() if value))
        case "shuffle_xor":
            return values.get(lane ^ here[me][1], values[lane])
    return {"min": min, "max": max, "any": any}[name](values.values())
