"""The kernels of the stress run."""

import numpy as np

import lanewise as lw
from runtime.delays import delay


class PlannedError(Exception):
    """A failure that the run causes on purpose."""


@lw.kernel
def increment(x, steps):
    i = lw.index()
    if delay(i, steps):
        x[i] += 1


@lw.kernel
def gather(x, source, step, shift):
    i = lw.index()
    x[i] = source[i * step + shift]


@lw.kernel
def fail_from(x, limit, tag):
    i = lw.index()
    if i >= limit:
        raise PlannedError(f"tag {tag}")
    x[i] += 1


@lw.kernel
def run_long(x):
    """For about ten seconds, unless it is cancelled."""
    if delay(lw.index(), 2_000_000_000):
        x[0] = 1


@lw.kernel
def reverse_groups(x):
    kept, me = lw.shared(32, np.int32), lw.local_id()
    kept[me] = x[lw.global_id()]
    lw.barrier()
    x[lw.global_id()] = kept[31 - me]


@lw.host_function
def triple(value: int) -> int:
    if value < 0:
        raise PlannedError(f"tag {-value}")
    return 3 * value


@lw.kernel
def ask_host(x):
    i = lw.index()
    x[i] = triple(x[i])


@lw.kernel
def sum_below(x):
    i = lw.index()
    numbers = lw.malloc(x[i], np.int32)
    for k in range(x[i]):
        numbers[k] = k
    x[i] = 0
    for number in numbers:
        x[i] += number
    if i % 2:  # the end of the launch frees the others
        lw.free(numbers)


class Lines:
    """A file that sorts the lines by their first word."""

    def __init__(self):
        self.by_tag = {}

    def write(self, text):
        for tag, value in map(str.split, text.splitlines()):
            self.by_tag.setdefault(int(tag), []).append(int(value))


LINES = Lines()


@lw.kernel
def tell(x, tag):
    print(tag, x[lw.index()], file=LINES)


def adder(constant):
    @lw.kernel
    def add(x):
        x[lw.index()] += constant

    return add


def refused(constant):
    @lw.kernel
    def add(x):
        x[lw.index()] += np.sort(constant)

    return add
