"""A GPU's accesses to the stream's cancel words, and the mark that a stopped launch leaves."""

from __future__ import annotations

from collections.abc import Callable

from lanewise._contract import CANCEL_HOST, CANCEL_LOCK, CANCELLED_UP_TO, STATE_REPORT, STOPPED
from lanewise.compiler import ir
from lanewise.compiler.ir import I64, ops
from lanewise.compiler.targets.emitters.instructions import InstructionWriter
from lanewise.compiler.targets.emitters.writer import FALSE, TRUE, Operand


class StoppingWriter(InstructionWriter):
    global_scope: str
    shared_scope: str
    """The synchronisation scopes of atomics in global and in shared memory."""
    _marking = ""
    """The label of the code that marks the launch as stopped."""
    _has_stopped: Operand | None = None
    _cached_up_to: Operand | None = None

    def load_cached(self, word: Operand) -> Operand:
        """Read a word that all threads read, from the nearest cache. It may be out of date."""
        return self.atomic(ops.LOAD, I64, word, [], self.shared_scope)

    def load_fresh(self, word: Operand) -> Operand:
        return self.atomic(ops.LOAD, I64, word, [], self.global_scope)

    def raise_to(self, word: Operand, value: Operand) -> None:
        self.atomic(ops.MAX, I64, word, [value], self.global_scope)

    def end_stopped_thread(self) -> None:
        """A target that can should end it in another way than by a return.

        LLVM merges the like stores on a kernel's ways out only if all ways to a return have one.
        """
        self.terminate("ret void")

    def is_cancelled(self, words: Operand, number: Operand) -> Operand:
        if not self._cached_up_to:
            with self.in_prologue():  # once for all of a thread's indices, and as early as can be
                self._cached_up_to = self.load_cached(self.offset(words, 8 * CANCELLED_UP_TO))
        return self.op(ops.LE, number, self._cached_up_to)

    def poll(self, words: Operand, number: Operand, may_ask_host: Operand) -> Operand:
        """Read past the caches. The host's copy to the device may be held up behind this kernel.

        Reads of one word in the host's memory go one at a time, a microsecond each. So a thread
        asks only if no other is asking.
        """
        lock, done = self.offset(words, 8 * CANCEL_LOCK), self.label()
        zero, one = (self.constant(ir.U32, n) for n in (0, 1))
        self.jump_unless(may_ask_host, done, likely=False)
        for attempt, values in (ops.LOAD, []), (ops.EXCHANGE, [one]):
            is_held = self.atomic(attempt, ir.U32, lock, values, self.global_scope)
            self.jump_unless(self.op(ops.EQ, is_held, 0), done)
        self._from_host(words, number)
        self.atomic(ops.STORE, ir.U32, lock, [zero], self.global_scope)
        self.start(done)
        up_to = self.load_fresh(self.offset(words, 8 * CANCELLED_UP_TO))
        return self._pass_on(words, number, up_to)

    def ask_host(self, words: Operand, number: Operand) -> Operand:
        """The host's own answer, unless the device has it already."""
        is_known = self.op(ops.LE, number, self.load_fresh(self.offset(words, 8 * CANCELLED_UP_TO)))
        return self.if_else(is_known, lambda: TRUE, lambda: self._from_host(words, number))

    def _from_host(self, words: Operand, number: Operand) -> Operand:
        address = self.load(ir.GLOBAL, self.offset(words, 8 * CANCEL_HOST))
        return self._pass_on(words, number, self.atomic(ops.LOAD, I64, address, []))

    def _pass_on(self, words: Operand, number: Operand, up_to: Operand) -> Operand:
        """Whether the launch is cancelled. If so, tell other groups, and drop the cached line."""
        with self.if_then(is_cancelled := self.op(ops.LE, number, up_to), likely=False):
            self.raise_to(self.offset(words, 8 * CANCELLED_UP_TO), up_to)
        return is_cancelled

    def hold(self, words: Operand, number: Operand, *values: Operand) -> None:
        """Pretend to use the values on the way out of a cancelled launch. No launch has number 0.

        Or LLVM and ptxas would sink their loads below the test, whose own load they then wait for.
        """
        with self.if_then(self.op(ops.EQ, number, 0)):
            for value in values:
                if value.type.kind in "iuf":
                    self.append(f"store volatile {value}, {words}, align {value.type.size}")

    def note_stop(self, ends_now: bool) -> None:
        """A thread that others may wait for goes on, inactive, and marks the launch as it ends."""
        self._marking = self._marking or self.label()
        if ends_now:
            self.jump(self._marking)
            return
        if not self._has_stopped:
            self._has_stopped = self.alloca("i1")
            with self.in_prologue():
                self.store(FALSE, self._has_stopped)
        self.store(TRUE, self._has_stopped)

    def end_kernel(self, state_of: Callable[[], Operand]) -> None:
        """Return. The first thread to stop tells the host that the launch didn't finish."""
        if self._has_stopped:
            goes_on = self.op(ops.XOR, self.load(ir.BOOL, self._has_stopped), TRUE)
            self.jump_unless(goes_on, self._marking, likely=True)
        self.terminate("ret void")
        if not self._marking:
            return
        self.start(self._marking)
        state, done = state_of(), self.label()
        self.jump_unless(self.op(ops.EQ, self.load_cached(state), 0), done)
        # On the count's low half, as any device can. An addition would be several times the code.
        change = [self.constant(ir.U32, count) for count in (0, 1)]
        earlier = self.atomic(ops.COMPARE_EXCHANGE, ir.U32, state, change, self.global_scope)
        self.jump_unless(self.op(ops.EQ, earlier, 0), done)
        report = self.load(ir.GLOBAL, self.offset(state, 8 * STATE_REPORT))
        self.atomic(ops.STORE, I64, report, [self.constant(I64, STOPPED)])
        self.start(done)
        self.end_stopped_thread()
