"""Runs the IR's structured control flow on a vector of work-items.

Where lanes part, each side runs under its own mask, and is skipped if that is empty. Lanes that
leave a block early wait in a mask of the block's. A uniform condition is an ordinary branch.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from lanewise.compiler import ir
from lanewise.compiler.ir import Body, Op
from lanewise.compiler.passes.variance import Step, Variance
from lanewise.compiler.targets.cpu import subgroups
from lanewise.compiler.targets.cpu.lines import Line
from lanewise.compiler.targets.cpu.memory import Access
from lanewise.compiler.targets.cpu.values import Values
from lanewise.compiler.targets.cpu.vectors import Vectors
from lanewise.compiler.targets.writer import FALSE, Operand, structure

_FEW_BRANCHES = 64
_DEEP = 12


class Launch(Protocol):
    """What the control flow needs of the code around it."""

    kernel: ir.Kernel

    def vectors(self) -> AbstractContextManager[None]:
        """Build a loop over the group's vectors, which sets the mask."""

    def home(self, variable: ir.Variable, size: int) -> Operand:
        """Where the current vector keeps a variable from one region to the next."""

    def fail(self, site: Operand, count: int) -> Operand:
        """Count the active lanes as failed. Gives the place for the first one's `count` values."""


def step_of(op: Op, operands: list[Step]) -> Step:
    """How the result of an impure operation differs between lanes."""
    if op.name == "load":
        is_uniform = operands == [0, 0] and op.args[0].type is not ir.PRIVATE
    else:
        is_uniform = op.name == "vote" or (op.name == "subgroup" and op.attr in subgroups.UNIFORM)
    return 0 if is_uniform else None


def _used_after_branches(statements: list[ir.Statement]) -> set[ir.Value]:
    """The numbers that are first used beyond a check or a load, in a kernel with many of those.

    Each branches, and LLVM moves such a value down past one after another, as a failure further on
    doesn't need it. For a chain of them that takes quadratic time, and crowds the registers.
    """
    unused: dict[ir.Value, int] = {}
    found: set[ir.Value] = set()
    branches = 0
    for statement in statements:
        found.update(arg for arg in statement.args if unused.pop(arg, branches) < branches)
        if isinstance(statement, Op):
            branches += statement.name in ("check", "load", "store")
            unused[statement] = branches
    return {v for v in found if v.type.kind in "iuf"} if branches > _FEW_BRANCHES else set()


class Control:
    def __init__(
        self, f: Vectors, kernel: ir.Kernel, variance: Variance, values: Values, launch: Launch
    ) -> None:
        self.f = f
        self.root = kernel.root
        self.variance = variance
        self.values = values
        self.launch = launch
        statements = list(ir.walk(kernel.body))
        self._used = {arg for statement in statements for arg in statement.args}
        self._pinned = _used_after_branches(statements)
        self._kept = {v for s in statements if isinstance(s, ir.Region) for v in s.kept}
        self._results: dict[ir.Value, list[Operand]] = {}
        self._slots: dict[ir.Variable, Operand] = {}
        self._ends: dict[ir.Block, str] = {}
        self._waiting: dict[ir.Block, Operand] = {}
        self._idle = ""
        """Where to go when no lane is left."""
        self._rejoins = 0
        self._loops = 0
        self._departures = 0

    def run(self) -> None:
        end = self._idle = self._ends[self.root] = self.f.label()
        self.body(self.root.bodies[0])
        self.f.start(end)

    def body(self, body: Body) -> None:
        f = self.f
        for statement in body:
            if isinstance(statement, Op):
                self._operation(statement)
            elif isinstance(statement, ir.If):
                self._branch(statement)
            elif isinstance(statement, ir.Block):
                self._block(statement)
            elif isinstance(statement, ir.Region):
                self._region(statement)
            else:
                f.start(top := f.label())
                self._loops += 1
                self.body(statement.bodies[0])
                self._loops -= 1
                f.jump(top)

    @contextmanager
    def _until_idle(self) -> Iterator[str]:
        """Build code after which the mask may be empty."""
        outer, self._idle = self._idle, self.f.label()
        self._rejoins += 1
        yield self._idle
        self._rejoins -= 1
        self.f.start(self._idle)
        self._idle = outer

    def _resume(self, mask: Operand) -> None:
        self.f.mask = mask
        self.f.jump_unless(self.f.op("ne", mask, 0), self._idle)

    def _branch(self, branch: ir.If) -> None:
        f, (condition,), (then, otherwise) = self.f, branch.args, branch.bodies
        if self.variance.step(condition) == 0:
            f.either(
                self.values.first(condition), lambda: self.body(then), lambda: self.body(otherwise)
            )
            return
        before, departures = f.mask, self._departures
        chosen = f.op("and", before, self.values.mask(condition))
        rest = f.op("xor", before, chosen)
        if self._rejoins > _DEEP:  # or in a chain of `elif`s, LLVM goes through all earlier tests
            rest = f.like(rest, f'call {rest.llvm_type} asm "", "=r,0"({rest})')
        masks = chosen, rest
        only = [] if then and otherwise else then or otherwise
        if only and ir.jumps(only[-1]):
            self._divert(*(masks if then else masks[::-1]), only)
            return
        left = []
        for body, mask in zip(branch.bodies, masks, strict=True):
            if body:
                with self._until_idle():
                    self._resume(mask)
                    self.body(body)
            left.append(f.mask if body else mask)
        if departures == self._departures:
            f.mask = before
        else:
            self._resume(f.op("or", *left))

    def _divert(self, leaving: Operand, staying: Operand, body: Body) -> None:
        """A branch whose only side doesn't come back, such as a loop's test."""
        f = self.f
        with f.when(f.op("ne", leaving, 0), likely=False):
            with self._until_idle():
                f.mask = leaving
                self.body(body)
            self._resume(staying)

    def _block(self, block: ir.Block) -> None:
        f = self.f
        if block not in self.variance.divergent:
            end = self._ends[block] = f.label()
            self.body(block.bodies[0])
            f.start(end)
            return
        waiting = self._waiting[block] = f.slot(f"i{f.lanes}")
        f.store(f.constant(f.mask_type, 0), waiting)
        with self._until_idle() as self._ends[block]:
            self.body(block.bodies[0])
        self._resume(f.op("or", f.mask, f.load(f.mask_type, waiting)))

    def _wait(self, block: ir.Block) -> None:
        """Let the active lanes wait at a block's end."""
        f = self.f
        self._departures += 1
        if waiting := self._waiting.get(block):
            f.store(f.op("or", f.load(f.mask_type, waiting), f.mask), waiting)

    def _region(self, region: ir.Region) -> None:
        f, body = self.f, region.bodies[0]
        uses = [op for op in ir.operations(body, "get", "set", "define") if op.attr in self._kept]
        outer = self._ends[self.root], self._loops
        with self.launch.vectors():
            homes = {op.attr: self._home(op.attr) for op in uses}
            for variable, home in homes.items():
                f.store(self._raw(variable, home), self._slot(variable))
            with self._until_idle() as self._ends[self.root]:
                self._loops = 0
                self.body(body)
            for variable in dict.fromkeys(op.attr for op in uses if op.name != "get"):
                f.store(self._raw(variable, self._slot(variable)), homes[variable], 1)
        self._ends[self.root], self._loops = outer

    def _vote(self, variable: ir.Variable) -> Operand:
        f = self.f
        found = f.slot("i1")
        f.store(FALSE, found)
        with self.launch.vectors():
            flags = self._raw(variable, self._home(variable))
            if flags.type is not ir.BOOL:
                flags = f.op("ne", f.op("and", flags, f.mask), 0)
            f.store(f.op("or", f.load(ir.BOOL, found), flags), found)
        return f.load(ir.BOOL, found)

    def _layout(self, variable: ir.Variable) -> tuple[ir.Type, int]:
        """A variable on a line is held as its first lane, and varying bools as a mask."""
        if self.variance.step(variable) is not None:
            return variable.type, 0
        return (self.f.mask_type, 0) if variable.type is ir.BOOL else (variable.type, self.f.lanes)

    def _home(self, variable: ir.Variable) -> Operand:
        type, lanes = self._layout(variable)
        return self.launch.home(variable, type.size * max(lanes, 1))

    def _slot(self, variable: ir.Variable) -> Operand:
        if variable not in self._slots:
            self._slots[variable] = self.f.slot(self.f.module.type(*self._layout(variable)))
        return self._slots[variable]

    def _raw(self, variable: ir.Variable, place: Operand) -> Operand:
        type, lanes = self._layout(variable)
        return self.f.load(type, place, lanes, 1)

    def _get(self, variable: ir.Variable) -> Line | Operand:
        raw, step = self._raw(variable, self._slot(variable)), self.variance.step(variable)
        if step is not None:
            return Line(raw, step)
        return self.f.unpacked(raw) if variable.type is ir.BOOL else raw

    def _set(self, op: Op) -> None:
        f, variable, (value,) = self.f, op.attr, op.args
        slot, is_partial = self._slot(variable), op in self.variance.partial
        if self.variance.step(variable) is not None:
            new = self.values.first(value)
        elif variable.type is ir.BOOL:
            new = self.values.mask(value)
            if is_partial:
                old = self._raw(variable, slot)
                new = f.op("xor", old, f.op("and", f.op("xor", old, new), f.mask))
        else:
            new = self.values.vector(value)
            new = f.blend(new, self._raw(variable, slot)) if is_partial else new
        f.store(new, slot)

    def _check(self, op: Op) -> None:
        f, values, (ok, *reported) = self.f, self.values, op.args
        line = values.line(ok)
        if line:
            fine = f.all(line.holds, line.first)
        else:
            fine = f.op("eq", f.op("and", f.mask, values.mask(ok)), f.mask)
        site = f.op(
            "add", f.constant(ir.I64, op.attr.site), 0
        )  # as a value, it tells no code apart

        def passing() -> Operand:
            before = f.mask
            lanes = f.op("and", before, f.packed(values.narrowest(ok)))
            with f.when(f.op("ne", lanes, before)):
                f.mask = f.op("xor", before, lanes)
                report, lane = self.launch.fail(site, len(reported)), f.first_lane(f.mask)
                for place, value in enumerate(reported):
                    f.store(f.word(values.in_lane(value, lane)), f.offset(report, 8 * place))
            return lanes

        f.branch(fine, onwards := f.label(), unusual := f.label(), likely=True)
        f.start(unusual)
        left = f.aside(passing)
        f.mask = f.op("xor", f.mask, left)
        self._wait(op.attr.block)
        self._resume(left)
        f.start(onwards)

    def _call(self, function: ir.Function, args: tuple[ir.Value, ...]) -> list[Operand]:
        """A function is emitted for each choice of its uniform and consecutive arguments."""
        f, values = self.f, self.values
        steps = [step if step in (0, 1) else None for step in map(self.variance.step, args)]
        given = [
            values.vector(a) if s is None else values.first(a)
            for a, s in zip(args, steps, strict=True)
        ]
        results = [f.module.operand(type, "", f.lanes) for type in function.results]
        letters = "".join("v" if step is None else str(step) for step in steps)
        name = f"helper.{self.launch.kernel.functions.index(function)}.{letters}"
        if name not in f.module.items:
            g = Vectors(f.module, f.instructions, f.lanes, f.fast_math)
            own = [g.like(arg) for arg in (*given, f.mask)]
            g.mask = own[-1]

            def step(value: Op | ir.Input, operands: list[Step]) -> Step:
                return (
                    steps[value.attr] if isinstance(value, ir.Input) else step_of(value, operands)
                )

            def held(value: ir.Input) -> tuple[Line | None, Operand | None]:
                step = steps[value.attr]
                return (
                    (None, own[value.attr]) if step is None else (Line(own[value.attr], step), None)
                )

            Control(g, function, Variance(function, step), Values(g, held), self.launch).run()
            signature = f"{structure(results)} @{name}({', '.join(map(str, own))})"
            g.finish(name, f"internal {signature} nounwind noinline")
        return f.call_for_several(name, results, *given, f.mask)

    def _operation(self, op: Op) -> None:
        f, values = self.f, self.values
        match op.name:
            case "declare":
                type, lanes = self._layout(op.attr)
                f.store(f.module.operand(type, "zeroinitializer", lanes), self._slot(op.attr))
            case "get":
                values.hold(op, self._get(op.attr))
            case "set" | "define":
                self._set(op)
            case "load":
                values.hold(
                    op, Access(f, values, op, self._rejoins > 1).load(is_hot=self._loops > 0)
                )
            case "store":
                Access(f, values, op, self._rejoins > 1).store()
            case "atomic":
                values.hold(op, Access(f, values, op, self._rejoins > 1).atomic(op in self._used))
            case "exit" if op in self.variance.partial:
                self._wait(op.attr)
                f.mask = f.constant(f.mask_type, 0)
                f.jump(self._idle)
            case "exit":
                f.jump(self._ends[op.attr])
            case "check":
                self._check(op)
            case "call":
                self._results[op] = self._call(op.attr, op.args)
            case "result":
                values.hold(op, self._results[op.args[0]][op.attr])
            case "return":
                f.return_several(list(map(values.vector, op.args)))
            case "vote":
                values.hold(op, self._vote(op.attr))
            case "subgroup":
                values.hold(op, subgroups.operation(f, values, op))
            case "fence":
                f.do("fence seq_cst")
            case "pause":
                f.pause(values.in_lane(op.args[0], f.first_lane(f.mask)))
            case "barrier":
                pass  # the regions before it have run for the whole group
            case _:
                values.compute(op)
                if op in self._pinned and not values.line(op):
                    f.module.items["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
                    f.do(f"call void (...) @llvm.fake.use({values.vector(op)})")
