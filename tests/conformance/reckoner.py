"""Writes random kernels with integers at the edges of 32 bits, where narrowing can be wrong."""

from conformance.indexer import Indexer

EDGES = 2**30, 2**31 - 1, 2**31, 2**32 - 1, 2**32, -(2**30), -(2**31), -(2**31) - 1, 2**16
KINDS = "int8", "uint8", "uint16", "int32", "int32", "uint32", "uint32", "uint64"


def wrapped(kind, text):
    return f"np.{kind}(np.uint64({text} & {2**64 - 1}))"


class Reckoner(Indexer):
    """It has the same arguments. Its `numbers` may be large, so they reach indices only reduced."""

    def __init__(self, random, groups):
        super().__init__(random, groups)
        self.numbers = []

    def block(self, count):
        numbers = self.numbers[:]
        for _ in range(count + 1):
            choices = [self.bind] * 2 + [self.show] * 2 + [self.rebind] * bool(self.numbers)
            if self.depth < 4:
                choices += [self.branch] + [self.far_for, self.far_while] * (self.loops < 2)
            self.pick(*choices, self.leave, self.read)()
        self.show()
        self.numbers = numbers

    def bind(self):
        name = self.fresh()
        self.emit(f"{name} = {self.number(2)}")
        self.numbers.append(name)

    def rebind(self):
        if names := [name for name in self.numbers if not name.endswith("counter")]:
            self.emit(f"{self.pick(*names)} = {self.number(2)}")

    def show(self):
        self.emit(f"out[i, {self.pick(1, 2, 3)}] ^= {self.number(2)}")

    def far_for(self):
        name, start, step = self.fresh(), self.number(1), self.pick(1, 2, -1, -3, "step", *EDGES)
        stop = self.pick(f"{name}_start + {step} * {self.pick(3, 9, 'len(a)')}", None)
        if not stop:  # a constant, which the start is kept near
            stop = self.edge()
            start = f"{stop} - {step} * ({start} % 11)"
        self.emit(f"{name}_start = {start}")
        self.emit(f"if {name}_start >> 40 not in (0, -1): return")
        self.far_loop(f"for {name} in range({name}_start, {stop}, {step}):", name)

    def far_while(self):
        name, edge, by = f"{self.fresh()}_counter", self.edge(), self.pick(1, 3, 2**28, 2**30)
        order, sign = self.pick(("<", "+"), ("<=", "+"), (">", "-"), (">=", "-"))
        self.emit(f"{name} = {edge} - ({sign}{by}) * ({self.number(0)} % 5)")
        self.far_loop(f"while {name} {order} {edge}:", name, f"{name} {sign}= {by}")

    def far_loop(self, heading, name, last=None):
        self.numbers += [name] * 2
        self.nested(heading, last=last, is_loop=True)
        del self.numbers[-2:]

    def condition(self):
        other = self.pick(self.edge(), self.number(0))
        return f"{self.number(1)} {self.pick('<', '<=', '>', '>=', '!=', '==')} {other}"

    def element(self):
        """No index may fold to a negative constant, which wraps even if `wraparound` is off."""
        x = self.number(1)
        return self.pick(f"a[{x} % len(a)]", f"b[{x} & 7]", f"a[({x} >> 29) + i]", f"a[{x} - far]")

    def edge(self):
        return f"({self.pick(*EDGES) + self.pick(0, 0, -1, 1)})"

    def leaf(self):
        seed = self.pick("far + i - 2", "far - i", "far * (i + 1)", "-i - 1", "int(at[i]) << 28")
        bounded = f"int(np.{self.pick(*KINDS)}(np.int64({seed})))"
        sizes = self.pick("i", "n", "step", "far", "len(a)", f"(i + {self.edge()})")
        return self.pick(bounded, bounded, sizes, *self.numbers[-4:])

    def number(self, depth):
        if not depth or self.random.random() < 0.15:
            return self.leaf()
        x, y, edge = self.number(depth - 1), self.number(depth - 1), self.edge()
        y, count = self.pick(y, y, edge, self.pick(1, 2, 7, -1)), self.pick(1, 8, 31, 32, "i")
        kind = self.pick(*KINDS)
        text = self.pick(
            *[f"{x} {symbol} {y}" for symbol in "+-+-*&|^"],
            *[f"{x} // ({y} | 1)", f"{x} % ({y} | 1)", f"{x} // {edge}", f"{x} % {edge}"],
            *[f"{x} << {count}", f"{x} >> {count}", f"-{x}", f"~{x}", f"abs({x})"],
            *[f"min({x}, {y})", f"max({x}, {y})", f"max(min({x}, {edge}), {self.edge()})"],
            *[f"{x} if {x} < {y} else {edge}", f"int({x} <= {y})", f"int(np.float32({x} >> 9))"],
            f"int({wrapped(kind, x)} {self.pick(*'+-*')} {wrapped(kind, 'far')})",
            f"int({wrapped('uint64', x)} {self.pick('//', '%', '>>', '&')} {self.pick(3, 31)})",
            f"{x} & {self.pick(2**32 - 1, 2**63 - 1, 2**64 - 1)}",
        )
        return f"({text})"
