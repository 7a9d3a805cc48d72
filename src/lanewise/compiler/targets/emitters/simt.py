"""The SIMT emitter: each work-item is a hardware thread, so the kernel is plain scalar code.

Each GPU target subclasses it, with its intrinsics for thread ids, collectives and math.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from functools import cached_property
from typing import Generic, TypeVar

from lanewise._contract import STATE_REPORT
from lanewise.compiler import failures, ir
from lanewise.compiler.code import POINTERS, Parameter, Source
from lanewise.compiler.ir import I64, Body, Op, ops
from lanewise.compiler.ir.ops import Opcode
from lanewise.compiler.signature import Options
from lanewise.compiler.targets.emitters.stopping import StoppingWriter
from lanewise.compiler.targets.emitters.writer import Module, Operand

Chip = TypeVar("Chip")

POINTER_TYPES = {ir.GLOBAL: "ptr addrspace(1)", ir.SHARED: "ptr addrspace(3)", ir.PRIVATE: "ptr"}

_USES = 32
"""After this many uses, an input gets a new opaque copy: LLVM is quadratic in a value's uses."""

_NO_UNROLL = '!90 = distinct !{!90, !91}\n!91 = !{!"llvm.loop.unroll.disable"}'


class SimtEmitter(StoppingWriter, ABC, Generic[Chip]):
    """`chip` is whatever the subclass needs to know of the hardware."""

    shared_linkage = "internal"
    carried_as_integers: tuple[ir.Type, ...] = ()
    """The pointer types that a variable holds as integers, so that no phi has them."""

    def __init__(self, module: Module, kernel: ir.Kernel, options: Options, chip: Chip) -> None:
        super().__init__(module, options.fast_math, options.fuses_all)
        self.kernel, self.options, self.chip = kernel, options, chip
        self.parameters: dict[Parameter, Operand] = {}
        self._values: dict[ir.Value, Operand] = {}
        self._uses: Counter[ir.Value] = Counter()
        self._results: dict[ir.Value, list[Operand]] = {}
        self._slots: dict[ir.Variable | int, Operand] = {}
        self._ends: dict[ir.Block, str] = {}
        self._failures: dict[ir.Block, tuple[str, int]] = {}
        """For each block, the label that reports its failures, and the most values of one."""
        self._index: Operand | None = None
        """In a coarsened kernel, the thread's current index along axis 0."""
        self._copies_inputs = True

    @abstractmethod
    def position(self, opcode: Opcode, axis: int) -> Operand:
        """Read `local_id`, `group_id`, `group_size` or `num_groups`."""

    @abstractmethod
    def dynamic_shared(self) -> Operand: ...

    @abstractmethod
    def collective(self, opcode: Opcode, *args: Operand) -> Operand:
        """Emit a `barrier`, `vote`, `ballot` or `shuffle`."""

    @abstractmethod
    def opaque(self, word: Operand, number: int) -> Operand:
        """A copy that LLVM can't see through, nor merge with a copy of another `number`."""

    def pause(self, polls: Operand) -> None:
        """Sleep in a loop that polls the host, if the hardware can."""

    def back_off(self, attempts: Operand) -> None:
        """Back off after a failed compare-and-swap or lock, to reduce contention."""
        self.pause(attempts)

    def store_for_host(self, value: Operand, pointer: Operand) -> None:
        """A store that the host must see once a system-scope fence has followed it."""
        self.store(value, pointer)

    def vote_to_stop(self, condition: Operand) -> Operand:
        """A vote that may ruin the shared memory if it is true, so it can borrow a byte of that.

        With no instruction for votes, one would else take shared memory of its own. Beside an array
        whose size is a power of 2, that could halve the groups that run at once.
        """
        used = (arg for statement in ir.walk(self.kernel.body) for arg in statement.args)
        if not (array := next(filter(self.can_lend, used), None)):
            return self.collective(ops.VOTE, condition)
        byte = self.value(array)

        def read_between_barriers() -> Operand:
            self.collective(ops.BARRIER)
            found = self.emit(ir.U8, 0, f"load volatile i8, {byte}, align 1")
            self.collective(ops.BARRIER)
            return found

        before = read_between_barriers()
        with self.if_then(condition, likely=False):
            self.store(self.op(ops.ADD, before, 1), byte)
        return self.op(ops.NE, read_between_barriers(), before)

    def can_lend(self, value: ir.Value) -> bool:
        """Whether it is a shared array whose first byte `vote_to_stop` may use."""
        return value.code is ops.SHARED and value.allocation.size > 0

    @cached_property
    def _has_collectives(self) -> bool:
        return any(ir.operations(self.kernel.body, *ops.COLLECTIVES))

    def shared(self, allocation: ir.Allocation) -> Operand:
        name = f"@shared.{allocation.offset}"
        array = f"addrspace(3) global [{allocation.size} x i8] undef, align 16"
        self.module.items[name] = f"{name} = {self.shared_linkage} {array}"
        return self.module.operand(ir.SHARED, name)

    def run(self) -> None:
        done = self.label()
        coarsened = self.kernel.coarsened
        for axis in range(1 if coarsened else 0, min(self.kernel.rank or 0, 3)):
            stop = self._in_range_of(axis, self.parameter(Parameter(Source.STOP, axis=axis)))
            self.jump_unless(self.op(ops.LT, self.index(axis), stop), done)
        if coarsened:
            self._run_coarsened(coarsened, done)
        else:
            self.statement(self.kernel.root)
        self.start(done)
        self.end_kernel(lambda: self.parameter(Parameter(Source.STATE)))

    def _run_coarsened(self, coarsened: ir.Coarsened, done: str) -> None:
        """Run the coarsened body where it applies, and else loop over the thread's indices."""
        width, skew = coarsened.coarsening.width, coarsened.skew
        start, stop = (self.parameter(Parameter(end)) for end in (Source.START, Source.STOP))
        is_coarsened = self.op(ops.NE, self.parameter(Parameter(Source.IS_COARSENED)), 0)
        thread = self._global_id(0)
        own = self.op(ops.ADD, start, self.op(ops.MUL, thread, width))
        first, after = self.op(ops.SUB, own, skew), self.op(ops.ADD, own, width)
        # With a skew, the row's first thread has fewer indices, and its last takes the rest.
        tests = [is_coarsened, self.op(ops.LT if skew else ops.LE, after, stop)]
        if skew:
            tests.append(self.op(ops.NE, thread, 0))
        with self.if_then(self.all(*tests), likely=True):
            self._index, self._ends[coarsened.done] = first, done
            self._copies_inputs = False  # LLVM must see that the addresses are consecutive
            self.statement(coarsened.root)
            self._copies_inputs = True

        single = self.op(ops.ADD, start, thread)
        self.jump_unless(self.op(ops.LT, self.select(is_coarsened, own, single), stop), done)
        end = self.select(self.op(ops.LT, after, stop), self.op(ops.SUB, after, skew), stop)
        end = self.select(is_coarsened, end, self.op(ops.ADD, single, 1))
        counter, top = self.alloca("i64"), self.label()
        self.store(self.select(is_coarsened, self.op(ops.MAX, first, start), single), counter)
        self.start(top)
        self._index = self.load(I64, counter)
        self.statement(self.kernel.root)
        following = self.op(ops.ADD, self._index, 1)
        self.store(following, counter)
        more = self.op(ops.LT, following, end)
        self._latch_without_unrolling(f"br {more}, label %{top}, label %{done}")

    def declared_parameters(self) -> list[str]:
        """The entry's parameter list, with the aliasing attributes of array pointers."""
        declared = []
        for parameter, word in self.parameters.items():
            attributes = ""
            if parameter.source is Source.POINTER and parameter.leaf in self.kernel.no_alias:
                is_written = self.kernel.no_alias[parameter.leaf]
                attributes = " noalias" if is_written else " noalias readonly"
            declared.append(f"{word.llvm_type}{attributes} {word.text}")
        return declared

    def parameter(self, parameter: Parameter) -> Operand:
        type = ir.GLOBAL if parameter.source in POINTERS else I64
        word = self.module.operand(type, f"%word{len(self.parameters)}")
        return self.parameters.setdefault(parameter, word)

    def _global_id(self, axis: int) -> Operand:
        group, size = self.position(ops.GROUP_ID, axis), self.position(ops.GROUP_SIZE, axis)
        first = self.op(ops.MUL, group, size)
        return self.op(ops.ADD, first, self.position(ops.LOCAL_ID, axis))

    def index(self, axis: int) -> Operand:
        if self._index and axis == 0:
            return self._index
        global_id = self._global_id(axis)
        if self.kernel.rank is None:
            return global_id
        start = self.parameter(Parameter(Source.START, axis=axis))
        return self._in_range_of(axis, self.op(ops.ADD, global_id, start))

    def _in_range_of(self, axis: int, index: Operand) -> Operand:
        """Where an axis is assumed to be small, let LLVM compute its indices in 32 bits."""
        is_small = (ops.INDEX, axis) in self.kernel.assumed_ranges
        return self.cast(self.cast(index, ir.U32), I64) if is_small else index

    def value(self, value: ir.Value) -> Operand:
        if isinstance(value, ir.Const):
            return self.constant(value.type, value.value)
        if not isinstance(value, ir.Input):
            return self._values[value]
        if self._index and value.code is ops.INDEX and value.axis == 0:
            return self._index
        if value not in self._values:
            with self.in_prologue():
                self._values[value] = self.input(value)
        may_copy = self._copies_inputs and value.type.kind != "f" and value.type.bits == 64
        if may_copy and value.code in (ops.PARAMETER, ops.INDEX):
            self._uses[value] += 1
            if copy := self._uses[value] // _USES:
                return self.opaque(self._values[value], copy)
        return self._values[value]

    def input(self, value: ir.Input) -> Operand:
        opcode = value.code
        match opcode:
            case ops.ARGUMENT:
                return self.module.operand(value.type, f"%argument{value.number}")
            case ops.PARAMETER:
                word = self.parameter(value.parameter)
                return word if word.type is value.type else self.from_word(word, value.type)
            case ops.INDEX:
                return self.index(value.axis)
            case ops.CONSTANT_TABLE:
                return self.module.table(value.contents)
            case ops.LOCKS:
                return self.module.locks(value.number)
            case ops.PRIVATE:
                return self.alloca(f"[{value.allocation.size} x i8]", 16)
            case ops.SHARED:
                return self.shared(value.allocation)
            case ops.DYNAMIC_SHARED:
                return self.dynamic_shared()
            case ops.LANE | ops.SUBGROUP_ID:
                flat = self.cast(self.linear_local_id(), ir.U32)
                division = ops.REM if opcode is ops.LANE else ops.QUOT
                return self.cast(self.op(division, flat, value.number), I64)
        return self.position(opcode, value.axis)

    def linear_local_id(self) -> Operand:
        flat = self.position(ops.LOCAL_ID, 2)
        for axis in (1, 0):
            rows = self.op(ops.MUL, flat, self.position(ops.GROUP_SIZE, axis))
            flat = self.op(ops.ADD, rows, self.position(ops.LOCAL_ID, axis))
        return flat

    def body(self, body: Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, Op):
            if result := self._operation(statement, list(map(self.value, statement.args))):
                self._values[statement] = result
        elif isinstance(statement, ir.If):
            then, otherwise = statement.bodies
            condition = self.value(statement.args[0])
            likely = False if any(s.code is ops.MARK_STOPPED for s in then) else None
            self.if_else(condition, lambda: self.body(then), lambda: self.body(otherwise), likely)
        elif isinstance(statement, ir.Block):
            end = self._ends[statement] = self.label()
            self.body(statement.bodies[0])
            if statement in self._failures:
                self.jump(end)
                self._report(*self._failures[statement])
            self.start(end)
        else:
            top = self.label()
            self.start(top)
            self.body(statement.bodies[0])
            if isinstance(statement, ir.Loop) and statement.is_cold:
                self._latch_without_unrolling(f"br label %{top}")
            self.jump(top)

    def _latch_without_unrolling(self, branch: str) -> None:
        """End a loop with a branch that forbids unrolling."""
        self.module.items["no unroll"] = _NO_UNROLL
        self.terminate(f"{branch}, !llvm.loop !90")

    def _slot(self, key: ir.Variable | int) -> Operand:
        """The alloca of a variable, or of a failure report's word."""
        if key not in self._slots:
            type = I64 if isinstance(key, int) or key.type in self.carried_as_integers else key.type
            self._slots[key] = self.alloca(self.module.type(type))
        return self._slots[key]

    def _operation(self, op: Op, args: list[Operand]) -> Operand | None:
        match op.code:
            case ops.GET if op.type in self.carried_as_integers:
                return self.convert("inttoptr", self.load(I64, self._slot(op.variable)), op.type)
            case ops.DECLARE | ops.SET | ops.DEFINE if op.variable.type in self.carried_as_integers:
                word = self.convert("ptrtoint", args[0], I64) if args else self.constant(I64, 0)
                self.store(word, self._slot(op.variable))
            case ops.DECLARE:
                self.store(self.module.operand(op.variable.type, "undef"), self._slot(op.variable))
            case ops.GET:
                return self.load(op.type, self._slot(op.variable))
            case ops.SET | ops.DEFINE:
                self.store(args[0], self._slot(op.variable))
            case ops.LOAD:
                loaded = self.load(op.type, self.offset(*args), alignment=op.access.alignment)
                is_local = args[0].type is not ir.GLOBAL  # LLVM may see that it is uninitialised
                return self.emit(op.type, 0, f"freeze {loaded}") if is_local else loaded
            case ops.STORE:
                self.store(args[2], self.offset(*args[:2]), op.access.alignment)
            case ops.ATOMIC:
                pointer, operation = self.offset(*args[:2]), op.access.operation
                assert operation
                if pointer.type is ir.PRIVATE:
                    return self.non_atomic(operation, op.type, pointer, args[2:])
                scope = self.shared_scope if pointer.type is ir.SHARED else self.global_scope
                scope = "" if op.access.is_system else scope
                return self.atomic(operation, op.type, pointer, args[2:], scope)
            case ops.FENCE if op.flag is ir.Flag.SYSTEM:
                self.fence(order="acq_rel")
            case ops.FENCE:
                self.fence(self.global_scope)
            case ops.PAUSE:
                self.pause(args[0])
            case ops.BACK_OFF:
                self.back_off(args[0])
            case ops.EXIT:
                self.jump(self._ends[op.block])
            case ops.IS_CANCELLED:
                return self.is_cancelled(*args)
            case ops.POLL:
                return self.poll(*args)
            case ops.ASK_HOST:
                return self.ask_host(*args)
            case ops.HOLD:
                self.hold(*args)
            case ops.MARK_STOPPED:
                self.note_stop(ends_now=not self._has_collectives)
            case ops.CHECK if ir.is_stop(op):
                self.jump_unless(args[0], self._ends[op.failure.block])
            case ops.CHECK:
                self._check(op.failure, args[0], args[1:])
            case ops.CALL:
                self._results[op] = self._call(op.callee, args)
                return self.constant(op.type, 0)
            case ops.RESULT:
                return self._results[op.args[0]][op.number]
            case ops.RETURN:
                self.return_struct(args)
            case ops.VOTE:
                flag = self.load(ir.BOOL, self._slot(op.variable))
                if op.variable is self.kernel.stop_flag:
                    return self.vote_to_stop(flag)
                return self.collective(ops.VOTE, flag)
            case opcode if opcode.is_convergent:
                return self.collective(opcode, *args)
            case _:
                return self.operation(op, args)
        return None

    def _call(self, function: ir.Function, args: list[Operand]) -> list[Operand]:
        name = f"helper.{self.kernel.functions.index(function)}"
        results = [self.module.operand(type, "") for type in function.results]
        if name not in self.module.items:
            inner = type(self)(self.module, self.kernel, self.options, self.chip)
            inner.body(function.body)
            arguments = ", ".join(str(inner.value(argument)) for argument in function.arguments)
            # LLVM may inline leaf functions, as that can't grow the code exponentially.
            is_leaf = not any(ir.operations(function.body, ops.CALL))
            attributes = "nounwind" if is_leaf else "nounwind noinline"
            inner.finish(
                name,
                f"internal {self.module.struct_type(results)} @{name}({arguments}) {attributes}",
            )
        return self.call_struct(name, results, *args)

    def _check(self, failure: ir.Failure, ok: Operand, values: list[Operand]) -> None:
        label, most = self._failures.get(failure.block) or (self.label(), 0)
        self._failures[failure.block] = label, max(most, len(values))
        passed, failed = self.label(), self.label()
        self.branch(ok, passed, failed, likely=True)
        self.start(failed)
        self.store(self.constant(I64, failure.site), self._slot(failures.SITE_WORD))
        for k, value in enumerate(values, failures.VALUES_WORD):
            self.store(self.to_word(value), self._slot(k))
        self.jump(label)
        self.start(passed)

    def _report(self, label: str, count: int) -> None:
        """Count a failure and, if it is the launch's first, fill in the report."""
        self.start(label)
        indices = [failures.SITE_WORD, *range(failures.VALUES_WORD, failures.VALUES_WORD + count)]
        words = {k: self.load(I64, self._slot(k)) for k in indices}
        for k in indices:  # or each would stay live in a register, for the next failure
            self.store(self.module.operand(I64, "undef"), self._slot(k))
        state = self.parameter(Parameter(Source.STATE))
        earlier = self.atomic(ops.ADD, I64, state, [self.constant(I64, 1)], self.global_scope)
        with self.if_then(self.op(ops.EQ, earlier, 0)):
            report = self.load(ir.GLOBAL, self.offset(state, 8 * STATE_REPORT))
            with self.if_then(self.op(ops.EQ, self.atomic(ops.LOAD, I64, report, []), 0)):
                for axis in range(3):
                    has_axis = self.kernel.rank is None or axis < self.kernel.rank
                    index = self.index(axis) if has_axis else self.constant(I64, 0)
                    words[failures.POSITION_WORD + axis] = index
                for k, word in words.items():
                    self.store_for_host(word, self.offset(report, 8 * k))
                self.fence()
                self.atomic(ops.STORE, I64, report, [self.convert("ptrtoint", state, I64)])
