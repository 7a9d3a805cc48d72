"""Writes random kernels that are all loops, conditions and indices, and arguments for them.

Most indices are affine, and many are in range by a hair or out of it by one, which is where a proof
that drops a check can be wrong. A work-item's row of `out` shows all that it did before it failed.
"""

import traceback
from typing import NamedTuple

import numpy as np

from conformance import departures
from conformance.oracle import quietly
from conformance.sources import MODULES

SIZES = "len(a)", "len(b)", "n", "m.shape[0]", "m.shape[1]"
HUGE = 2**30, 2**31 - 1, 2**31, 2**32, 2**32 + 3, 2**62, 2**63 - 1, -(2**31), -(2**63)


class Indexer:
    """Writes `indexing`, whose `at` holds indices, and whose `far` may be huge."""

    def __init__(self, random, groups):
        self.random = random
        self.groups = groups
        self.lines = ["def indexing(a, b, m, at, n, step, far, out):"]
        self.names = ["i"]
        self.depth, self.loops, self.serial = 1, 0, 0

    def source(self):
        self.emit(f"i, total = lw.{'global_id' if self.groups else 'index'}(), 0")
        self.block(self.random.randint(1, 3))
        self.emit("out[i, 0] = total")
        return "\n".join(self.lines) + "\n"

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def pick(self, *options):
        return self.random.choice(options)

    def fresh(self):
        self.serial += 1
        return f"k{self.serial}"

    def block(self, count):
        names = self.names[:]
        for _ in range(count):
            choices = [self.read] * 4 + [self.write, self.name]
            if self.depth < 4:
                choices += [self.branch] * 2
            if self.loops < 2 and self.depth < 4:
                choices += [self.for_loop] * (7 - 5 * self.loops)
                choices += [self.while_loop, self.search, self.carry, self.carry]
            if self.random.random() < 0.4:
                choices.append(self.leave)
            self.pick(*choices)()
        self.names = names

    def nested(self, heading, name=None, last=None, is_loop=False):
        self.emit(heading)
        self.depth, self.loops = self.depth + 1, self.loops + is_loop
        if last:
            self.emit(last)
        self.names += [name] * (3 if name else 0)
        self.block(self.random.randint(1, 3))
        self.names = [each for each in self.names if each != name]
        self.depth, self.loops = self.depth - 1, self.loops - is_loop

    def read(self):
        self.emit(f"total = total * 3 + int({self.element()})")

    def write(self):
        self.emit(f"out[i, 1 + {self.term()} % 3] ^= total + 1")

    def name(self):
        name = self.fresh()
        self.emit(f"{name} = {self.pick(self.index, lambda: f'int(at[{self.index()}])')()}")
        self.names.append(name)

    def carry(self):
        """A variable that a loop changes, perhaps only in some iterations."""
        name, start = self.fresh(), self.pick(self.low, self.high, self.term)()
        self.emit(f"{name} = {start}")
        self.names += [name] * 2
        change = self.pick("+= 1", "-= 1", "+= step", f"= ({name} + i) // 2", f"= {self.index()}")
        when = self.pick("", f"if {self.condition()}: ")
        self.nested(f"for _ in range({self.high()}):", None, f"{when}{name} {change}", True)

    def leave(self):
        ways = ["return", "raise KeyError"] + ["break", "continue"] * 2 * bool(self.loops)
        self.emit(f"if {self.condition()}: {self.pick(*ways)}")

    def branch(self):
        self.nested(f"if {self.condition()}:")
        if self.random.random() < 0.3:
            self.nested("else:")

    def for_loop(self):
        name, low, high = self.fresh(), self.low(), self.high()
        bounds = self.pick(
            *[f"{high}", f"{low}, {high}"] * 3,
            f"{low}, {high}, {self.pick(2, 3, 'step')}",
            f"{high} - 1, {low} - 1, {self.pick(-1, -1, -2, '-step')}",
            "at[i], at[i + 1]",
            f"{self.pick(2, 9, 12)}",
            None,
        )
        if bounds:
            self.nested(f"for {name} in range({bounds}):", name, is_loop=True)
        else:
            heading = f"for {name}_far in range(far - 9, far - 9 + {self.pick(9, 'len(a) % 10')}):"
            self.nested(heading, name, f"{name} = {name}_far - far + 9", is_loop=True)

    def while_loop(self):
        """The counter moves first, so that `continue` is safe."""
        name, by = self.fresh(), self.pick(1, 1, 2)
        if self.random.random() < 0.5:
            self.emit(f"{name} = {self.low()} - 1")
            self.nested(f"while {name} + {by} < {self.high()}:", name, f"{name} += {by}", True)
        else:
            self.emit(f"{name} = {self.high()}")
            self.nested(f"while {name} > {self.low()}:", name, f"{name} -= {by}", True)

    def search(self):
        low, high, middle = self.fresh(), self.fresh(), self.fresh()
        self.emit(f"{low}, {high} = {self.low()}, {self.high()}")
        closed = self.random.random() < 0.3
        self.emit(f"while {low} {'<=' if closed else '<'} {high}:")
        self.emit(f"    {middle} = ({low} + {high}) {self.pick('// 2', '>> 1')}")
        self.emit(f"    if {self.pick('a', 'b')}[{middle}] % 2: {low} = {middle} + 1")
        self.emit(f"    else: {high} = {middle} - {int(closed)}")
        self.names.append(self.pick(low, high))

    def low(self):
        return self.pick("0", "0", "1", "i", "-2", "int(at[i]) % 9", f"{self.term()} % 4")

    def high(self):
        size = self.pick(*SIZES)
        return self.pick(
            size, size, f"{size} - 1", f"{size} + 1", f"{size} // 2", f"min({size}, n)"
        )

    def condition(self):
        x, size = self.index(), self.high()
        return self.pick(
            *[f"{x} < {size}", f"0 <= {x} < {size}"] * 2,
            f"{x} <= {size}",
            f"{x} > {self.low()}",
            f"{x} >= {size}",
            f"{x} {self.pick('==', '!=')} {self.low()}",
            f"{x} < 0 or {x} >= {size}",
        )

    def element(self):
        x, y, array = self.index(), self.index(), self.pick("a", "a", "b")
        return self.pick(
            *[f"{array}[{x}]"] * 5,
            f"m[{x}, {y}]",
            f"m[i % len(m), {x}]",
            f"{array}[at[{x}]]",
            f"{array}[at[at[{x}]] - 1]",
            f"{array}[{self.low()} :: {self.pick(1, 2, -1)}][{x}]",
            f"{array}[at[i] + {self.term()}]",
        )

    def term(self):
        return self.pick(*self.names)

    def index(self, depth=1):
        x, y = self.index(0) if depth and self.random.random() < 0.3 else self.term(), self.term()
        size, small = self.pick(*SIZES), self.pick(1, 1, 2, 3)
        if self.random.random() < 0.35:
            return x
        text = self.pick(
            *[f"{x} + {small}", f"{x} - {small}", f"{x} + {y}", f"{x} - {y}"] * 2,
            *[f"{size} - 1 - {x}", f"-{x}", f"{x} * {small} + 1", f"{x} * step"],
            *[f"{y} * m.shape[1] + {x}", f"{x} + far", f"{x} * far", f"({x} + far) - far"],
            *[f"{x} % {size}", f"{x} // {size}", f"{x} // {small}", f"{x} >> 1", f"{x} << 1"],
            *[f"{x} & ({size} - 1)", f"{x} & 7", f"{x} ^ 1", f"abs({x} - {small})"],
            *[f"min({x}, {size} - {small - 1})", f"max({x} - {small}, 0)", f"min({x}, {y})"],
            *[f"{x} + 1 if {x} + {small - 1} < {size} else 0", f"int(np.int8(np.int64({x} * 50)))"],
            *[f"int(np.uint32(np.int64({x})))", f"int(np.int32({x}) + np.int32(np.int64(far)))"],
        )
        return f"({text})"


class Case:
    """A kernel with its options, and its launches."""

    def __init__(self, random, writer):
        self.random = random
        self.in_groups = random.random() < 0.3
        self.checks, self.wraparound = random.random() < 0.9, random.random() < 0.8
        self.index_type = random.choice([np.int32, np.int64])
        self.spacing = random.choice([[1], [1], [2, -1, -2, 0]])
        self.source = writer(random, self.in_groups).source()

    def launches(self, most, items):
        """Each one's arguments, and each work-item's outcome."""
        code = departures.departing(self.source, "exec")
        for _ in range(most):
            given = self.arguments(items)
            outcomes = [self.in_python(code, items, given, i) for i in range(items)]
            if self.checks or all(each.is_correct for each in outcomes):
                yield given, outcomes

    def arguments(self, items):
        """Half of the time, the sizes agree as a careful caller's would."""
        random = self.random
        size = random.randint(items + 1, 14)
        is_neat = random.random() < 0.5

        def length():
            return size if is_neat else max(size + random.choice([0, 0, 1, -1, -3, 20, -size]), 0)

        def array(*shape):
            values = np.arange(2 * np.prod(shape), dtype=np.int64) * 7 % 23
            values = values[:: random.choice([2, 2, -2])].copy().reshape(shape)
            if spacing := random.choice(self.spacing):
                return values.repeat(abs(spacing), -1)[..., ::spacing]
            return np.broadcast_to(values[..., :1], shape)

        rng = np.random.default_rng(random.randrange(1000))
        at = rng.integers(0, size, size + 3 * is_neat).astype(self.index_type)
        at = np.sort(at) if random.random() < 0.5 else at
        if not is_neat:
            at[random.randrange(size)] = random.choice([-1, -size, -size - 1, size, size + 9])
        far = random.choice([0, 1, -1] if random.random() < 0.5 else HUGE)
        step = random.choice([1, 1, 2, 3] if is_neat else [1, 2, 0, -1])
        grid = array(length(), length())
        return array(length()), array(length()), grid, at, length(), step, far

    def in_python(self, code, items, given, i):
        if not self.wraparound:
            given = [x.view(Unwrapped) if isinstance(x, np.ndarray) else x for x in given]
        out, cut_short, line, is_correct = np.zeros((items, 4), np.int64), [], None, True

        class Watched(np.ndarray):
            def __setitem__(self, key, value):
                cut_short.extend([out[i].tolist()] * bool(departures.beyond_int64))
                out[key] = value

        position = type("Position", (), dict.fromkeys(("index", "global_id"), lambda: i))
        names = MODULES | departures.NAMES | {"lw": position}
        exec(code, names)
        departures.beyond_int64.clear()
        try:
            with quietly():
                names["indexing"](*given, out.view(Watched))
        except (ArithmeticError, LookupError, ValueError) as error:
            line = traceback.extract_tb(error.__traceback__)[1].lineno
            is_correct = type(error) is KeyError
        cut_short += [out[i].tolist()] * bool(departures.beyond_int64)
        return Outcome(out[i].tolist(), line, cut_short, is_correct and not cut_short)


class Outcome(NamedTuple):
    row: list
    """What the work-item's row of `out` ends as."""
    line: int | None
    """Where it fails."""
    cut_short: list
    """The rows that it may leave instead, by an `OverflowError` once an int has left an int64."""
    is_correct: bool
    """Whether it needs no check."""


class Unwrapped(np.ndarray):
    """An array as `wraparound=False` has it."""

    def __getitem__(self, key):
        for index in key if isinstance(key, tuple) else (key,):
            if not isinstance(index, slice) and index < 0:
                raise IndexError(index)
        return super().__getitem__(key)
