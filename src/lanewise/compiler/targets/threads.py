"""Emits a kernel for hardware that runs work-items as threads. A GPU's target does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter

from lanewise.compiler import failures, ir
from lanewise.compiler.code import POINTERS, Parameter, Source
from lanewise.compiler.ir import I64, Body, Op
from lanewise.compiler.signature import Options
from lanewise.compiler.targets.instructions import Instructions
from lanewise.compiler.targets.writer import Module, Operand, structure

_USES = 32
"""After so many uses of an input, the next get a copy: LLVM compares each with all others."""

_ROLLED = '!90 = distinct !{!90, !91}\n!91 = !{!"llvm.loop.unroll.disable"}'


class Threads(Instructions, ABC):
    scopes: dict[ir.Type, str]
    """The synchronisation scope of an atomic in each address space."""

    def __init__(self, module: Module, kernel: ir.Kernel, options: Options) -> None:
        super().__init__(module, options.fast_math, options.fuses_all)
        self.options = options
        self.kernel = kernel
        self.parameters: dict[Parameter, Operand] = {}
        self._values: dict[ir.Value, Operand] = {}
        self._uses: Counter[ir.Value] = Counter()
        self._results: dict[ir.Value, list[Operand]] = {}
        self._slots: dict[ir.Variable | int, Operand] = {}
        self._ends: dict[ir.Block, str] = {}
        self._failures: dict[ir.Block, tuple[str, int]] = {}
        """For each block, the label where its failures are reported, and the most words of one."""
        self._index: Operand | None = None
        """In wide code, the index along axis 0 that the thread is at."""
        self._copies_inputs = True

    @abstractmethod
    def position(self, name: str, axis: int) -> Operand:
        """`local_id`, `group_id`, `group_size` or `num_groups`."""

    @abstractmethod
    def shared(self, allocation: ir.Allocation | None) -> Operand:
        """The address of a shared array, or of the dynamic shared memory."""

    @abstractmethod
    def collective(self, name: str, *args: Operand) -> Operand:
        """`barrier`, `vote`, `ballot` or `shuffle`."""

    @abstractmethod
    def opaque(self, word: Operand, number: int) -> Operand:
        """A copy that LLVM can't see through, nor take for one of another number."""

    def pause(self, turns: Operand) -> None:
        """Rest in a loop that waits for the host, where the hardware can."""

    def back_off(self, turns: Operand) -> None:
        """Let others have their turn at an element, or each would spoil all the others' tries."""
        self.pause(turns)

    def run(self) -> None:
        done = self.label()
        wide = self.kernel.wide
        for axis in range(1 if wide else 0, min(self.kernel.rank or 0, 3)):
            stop = self.parameter(Parameter(Source.STOP, axis=axis))
            self.jump_unless(self.op("lt", self.index(axis), stop), done)
        if wide:
            self._run_wide(wide, done)
        else:
            self.statement(self.kernel.root)
        self.start(done)
        self.terminate("ret void")

    def _run_wide(self, wide: ir.Wide, done: str) -> None:
        """Take the thread's indices together if that is possible, and else one by one."""
        width, lead = wide.widening.width, wide.lead
        start, stop = (self.parameter(Parameter(end)) for end in (Source.START, Source.STOP))
        is_wide = self.op("ne", self.parameter(Parameter(Source.IS_WIDE)), 0)
        thread = self._global_id(0)
        own = self.op("add", start, self.op("mul", thread, width))
        first, after = self.op("sub", own, lead), self.op("add", own, width)
        # With a lead, the row's first thread has fewer indices, and its last takes the rest.
        tests = [is_wide, self.op("lt" if lead else "le", after, stop)]
        if lead:
            tests.append(self.op("ne", thread, 0))
        with self.when(self.all(*tests), likely=True):
            self._index, self._ends[wide.done] = first, done
            self._copies_inputs = False  # LLVM must see that the addresses are neighbours
            self.statement(wide.root)
            self._copies_inputs = True

        single = self.op("add", start, thread)
        self.jump_unless(self.op("lt", self.select(is_wide, own, single), stop), done)
        end = self.select(self.op("lt", after, stop), self.op("sub", after, lead), stop)
        end = self.select(is_wide, end, self.op("add", single, 1))
        counter, top = self.slot("i64"), self.label()
        self.store(self.select(is_wide, self.op("max", first, start), single), counter)
        self.start(top)
        self._index = self.load(I64, counter)
        self.statement(self.kernel.root)
        following = self.op("add", self._index, 1)
        self.store(following, counter)
        more = self.op("lt", following, end)
        self._repeat_rolled(f"br {more}, label %{top}, label %{done}")

    def declared_words(self) -> list[str]:
        """The entry's parameters, with what is known of the arrays that they point to."""
        declared = []
        for parameter, word in self.parameters.items():
            facts = ""
            if parameter.source is Source.POINTER and parameter.leaf in self.kernel.unshared:
                facts = " noalias" if self.kernel.unshared[parameter.leaf] else " noalias readonly"
            declared.append(f"{word.llvm_type}{facts} {word.text}")
        return declared

    def parameter(self, parameter: Parameter) -> Operand:
        type = ir.GLOBAL if parameter.source in POINTERS else I64
        word = self.module.operand(type, f"%word{len(self.parameters)}")
        return self.parameters.setdefault(parameter, word)

    def _global_id(self, axis: int) -> Operand:
        first = self.op("mul", self.position("group_id", axis), self.position("group_size", axis))
        return self.op("add", first, self.position("local_id", axis))

    def index(self, axis: int) -> Operand:
        if self._index and axis == 0:
            return self._index
        place = self._global_id(axis)
        if self.kernel.rank is None:
            return place
        return self.op("add", place, self.parameter(Parameter(Source.START, axis=axis)))

    def value(self, value: ir.Value) -> Operand:
        if isinstance(value, ir.Const):
            return self.constant(value.type, value.value)
        if self._index and isinstance(value, ir.Input) and (value.name, value.attr) == ("index", 0):
            return self._index
        if isinstance(value, ir.Input) and value not in self._values:
            with self.in_prologue():
                self._values[value] = self._input(value)
        if (
            self._copies_inputs
            and isinstance(value, ir.Input)
            and value.name in ("parameter", "index")
            and value.type.kind != "f"
        ):
            self._uses[value] += 1
            if (copy := self._uses[value] // _USES) and value.type.bits == 64:
                return self.opaque(self._values[value], copy)
        return self._values[value]

    def _input(self, value: ir.Input) -> Operand:
        name, attr = value.name, value.attr
        match name:
            case "argument":
                return self.module.operand(value.type, f"%argument{attr}")
            case "parameter":
                word = self.parameter(attr)
                return word if word.type is value.type else self.from_word(word, value.type)
            case "index":
                return self.index(attr)
            case "table":
                return self.module.table(attr)
            case "locks":
                return self.module.locks(attr)
            case "private":
                return self.slot(f"[{attr.size} x i8]", 16)
            case "shared" | "dynamic_shared":
                return self.shared(attr)
            case "lane" | "subgroup_id":
                flat = self.cast(self.place_in_group(), ir.U32)
                return self.cast(self.op("rem" if name == "lane" else "quot", flat, attr), I64)
        return self.position(name, attr)

    def place_in_group(self) -> Operand:
        flat = self.position("local_id", 2)
        for axis in (1, 0):
            rows = self.op("mul", flat, self.position("group_size", axis))
            flat = self.op("add", rows, self.position("local_id", axis))
        return flat

    def body(self, body: Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, Op):
            result = self._operation(statement, list(map(self.value, statement.args)))
            if result:
                self._values[statement] = result
        elif isinstance(statement, ir.If):
            then, otherwise = statement.bodies
            condition = self.value(statement.args[0])
            self.either(condition, lambda: self.body(then), lambda: self.body(otherwise))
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
            if isinstance(statement, ir.Loop) and statement.is_rare:
                self._repeat_rolled(f"br label %{top}")
            self.jump(top)

    def _repeat_rolled(self, branch: str) -> None:
        """End a loop that no compiler after us should unroll."""
        self.module.items["rolled loop"] = _ROLLED
        self.terminate(f"{branch}, !llvm.loop !90")

    def _slot(self, key: ir.Variable | int) -> Operand:
        """A variable's slot, or that of a report's word."""
        if key not in self._slots:
            self._slots[key] = self.slot(
                self.module.type(I64 if isinstance(key, int) else key.type)
            )
        return self._slots[key]

    def _operation(self, op: Op, args: list[Operand]) -> Operand | None:
        match op.name:
            case "declare":
                self.store(self.module.operand(op.attr.type, "undef"), self._slot(op.attr))
            case "get":
                return self.load(op.type, self._slot(op.attr))
            case "set" | "define":
                self.store(args[0], self._slot(op.attr))
            case "load":
                loaded = self.load(op.type, self.offset(*args), alignment=op.attr.alignment)
                is_ours = args[0].type is not ir.GLOBAL  # so LLVM may see that it is uninitialised
                return self.emit(op.type, 0, f"freeze {loaded}") if is_ours else loaded
            case "store":
                self.store(args[2], self.offset(*args[:2]), op.attr.alignment)
            case "atomic":
                pointer = self.offset(*args[:2])
                if pointer.type is ir.PRIVATE:
                    return self.unshared_atomic(op.attr.operation, op.type, pointer, args[2:])
                scope = "" if op.attr.is_system else self.scopes[pointer.type]
                return self.atomic(op.attr.operation, op.type, pointer, args[2:], scope)
            case "fence" if op.attr == ir.SYSTEM:
                self.fence(order="acq_rel")
            case "fence":
                self.fence(self.scopes[ir.GLOBAL])
            case "pause":
                self.pause(args[0])
            case "back_off":
                self.back_off(args[0])
            case "exit":
                self.jump(self._ends[op.attr])
            case "check":
                self._check(op.attr, args[0], args[1:])
            case "call":
                self._results[op] = self._call(op.attr, args)
                return self.constant(op.type, 0)
            case "result":
                return self._results[op.args[0]][int(op.attr)]
            case "return":
                self.return_several(args)
            case "vote":
                return self.collective("vote", self.load(ir.BOOL, self._slot(op.attr)))
            case name if name in ir.COLLECTIVES:
                return self.collective(name, *args)
            case _:
                return self.operation(op, args)
        return None

    def _call(self, function: ir.Function, args: list[Operand]) -> list[Operand]:
        name = f"helper.{self.kernel.functions.index(function)}"
        results = [self.module.operand(type, "") for type in function.results]
        if name not in self.module.items:
            inner = type(self)(self.module, self.kernel, self.options)
            inner.body(function.body)
            arguments = ", ".join(str(inner.value(argument)) for argument in function.arguments)
            # LLVM may inline those that call no other: that can't multiply the code.
            attributes = (
                "nounwind noinline" if any(ir.operations(function.body, "call")) else "nounwind"
            )
            inner.finish(name, f"internal {structure(results)} @{name}({arguments}) {attributes}")
        return self.call_for_several(name, results, *args)

    def _check(self, failure: ir.Failure, ok: Operand, values: list[Operand]) -> None:
        label, most = self._failures.get(failure.block) or (self.label(), 0)
        self._failures[failure.block] = label, max(most, len(values))
        fine, failed = self.label(), self.label()
        self.branch(ok, fine, failed, likely=True)
        self.start(failed)
        self.store(self.constant(I64, failure.site), self._slot(failures.SITE_WORD))
        for place, value in enumerate(values, failures.VALUES_WORD):
            self.store(self.word(value), self._slot(place))
        self.jump(label)
        self.start(fine)

    def _report(self, label: str, count: int) -> None:
        """Count a failure and, for the launch's first, fill the report."""
        self.start(label)
        places = [failures.SITE_WORD, *range(failures.VALUES_WORD, failures.VALUES_WORD + count)]
        words = {place: self.load(I64, self._slot(place)) for place in places}
        for place in places:  # or each would be kept in a register for the next failure
            self.store(self.module.operand(I64, "undef"), self._slot(place))
        state = self.parameter(Parameter(Source.STATE))
        earlier = self.atomic("add", I64, state, [self.constant(I64, 1)], self.scopes[ir.GLOBAL])
        with self.when(self.op("eq", earlier, 0)):
            report = self.load(ir.GLOBAL, self.offset(state, 8))
            with self.when(self.op("eq", self.atomic("load", I64, report, []), 0)):
                for axis in range(3):
                    has_axis = self.kernel.rank is None or axis < self.kernel.rank
                    index = self.index(axis) if has_axis else self.constant(I64, 0)
                    words[failures.POSITION_WORD + axis] = index
                for place, word in words.items():
                    self.store(word, self.offset(report, 8 * place))
                self.fence()
                self.atomic("store", I64, report, [self.convert("ptrtoint", state, I64)])
