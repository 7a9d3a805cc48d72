"""A round: new threads take random actions for a while, and then all is brought to rest."""

import contextvars
import gc
import os
import random
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Coroutine, Generator
from contextlib import suppress

import lanewise as lw
from stress.actions import WEIGHTS, Chance, Common
from stress.kernels import LINES, PlannedError


class Round:
    """With `interrupts`, the main thread gets Ctrl-C at random moments of its actions."""

    def __init__(self, seed, interrupts):
        self.seed, self.interrupts = seed, interrupts
        self.counts = Counter()
        self.errors = []
        self._armed = False

    def run(self, seconds, threads):
        common, end = Common(self.interrupts), time.monotonic() + seconds
        workers = [
            threading.Thread(target=self._work, args=[Chance(f"{self.seed} {n}", common), end])
            for n in range(1, threads)
        ]
        sys.unraisablehook = self._unraisable
        signal.signal(signal.SIGALRM, self._interrupt)
        for worker in workers:
            worker.start()
        self._work(Chance(f"{self.seed} 0", common), end, self.interrupts)
        for worker in workers:
            worker.join()
        self._finish()
        with suppress(*[lw.CancelledError] * self.interrupts):
            common.check()
        del common, workers
        self._rest()

    def _work(self, chance, end, interrupts=False):
        actions, weights = list(WEIGHTS), list(WEIGHTS.values())
        while time.monotonic() < end and not self.errors:
            (action,) = chance.choices(actions, weights)
            try:  # Ctrl-C may leave a `with` block half entered
                contextvars.copy_context().run(self._act, action, chance, interrupts)
                self.counts[action.__name__] += 1
                continue
            except KeyboardInterrupt:
                self.counts["interrupted"] += 1
            except BaseException as error:
                if self.interrupts and isinstance(error, lw.CancelledError):  # on a shared stream
                    self.counts["cancelled by Ctrl-C"] += 1
                else:
                    self.errors.append(traceback.format_exc())
            self._finish()

    def _act(self, action, chance, interrupts):
        if not interrupts:
            return action(chance)
        try:
            self._armed = True
            signal.setitimer(signal.ITIMER_REAL, 10 ** random.uniform(-5, -1.5))
            action(chance)
        finally:
            self._armed = False

    def _interrupt(self, number, frame):
        if self._armed and frame.f_code is not Round._unraisable.__code__:
            self._armed = False
            raise KeyboardInterrupt

    def _unraisable(self, event):
        """Ctrl-C is lost in any finaliser that runs bytecode, as some of Python's own do.

        So it is in a generator that an earlier Ctrl-C left, as the collector closes that.
        """
        self._armed = False  # another Ctrl-C would lose this report
        is_generator = isinstance(event.object, Coroutine | Generator)
        is_generator |= "closing generator" in (event.err_msg or "")  # newer Pythons give no object
        if is_generator and event.exc_type is KeyboardInterrupt:
            return
        text = "".join(traceback.format_exception(event.exc_value, chain=False))
        ours = os.path.dirname(lw.__file__) in text
        if ours or not self.interrupts:
            self.errors.append(f"in {event.object!r}:\n{text}")

    def _finish(self):
        """An action that was interrupted may have left a failure, and a suspended stream."""
        gc.collect()
        for device in {lw.device(), lw.device("cpu")}:
            while True:
                try:
                    device.synchronize()
                    break
                except lw.CancelledError:
                    pass
                except PlannedError:
                    if not self.interrupts:
                        raise

    def _rest(self):
        for _ in range(3):  # one release lets go of what the next one needs gone
            self._finish()
            lw.synchronize()
        assert self.interrupts or not LINES.by_tag, f"lines came late or twice: {LINES.by_tag}"
        LINES.by_tag.clear()
