"""Writes random elementwise kernels, which a GPU coarsens, and their launches."""

import traceback
from unittest import mock

import numpy as np

import lanewise as lw
from conformance.oracle import quietly
from conformance.sources import define

FAILURES = AssertionError, IndexError, OverflowError
ROWS, MARGIN = 2, 16


class LightWriter:
    """A work-item writes only its own elements of `y` and `z`, so no order of them matters."""

    def __init__(self, random, columns):
        self.random, self.pick, self.columns = random, random.choice, columns
        own = [*["j"] * 4, "j + 1", "j + 2", "j + 7", "j + abs(n)", "j + n * n + 1", "2 * j + 1"]
        self.own = f"[i, {self.pick(own)}]"

    def lines(self):
        lines = [f"a = x[i, j]; b = np.int64({self.value(0, 'a')})"]
        lines += [line for _ in range(self.random.randint(1, 3)) for line in self.statement(2)]
        return [*lines, f"y{self.own} += (a + b).astype(y.dtype)"]

    def column(self):
        near = ["j", "j", "j - 1", "j + 1", "j + 4", "j + n", "j - n", "j + i * n", "j + 4 * i"]
        return self.pick([*near, "2 * j", "n - j", "len(w) - 1 - j", "j + int(w[i])", "0"])

    def value(self, depth, names="ab"):
        if depth and self.random.random() < 0.6:
            left, right = self.value(depth - 1), self.value(depth - 1)
            if self.random.random() < 0.3:
                return f"np.int64({left} if {self.condition()} else {right})"
            return f"({left} {self.pick('+-*^')} {right})"
        column = self.column()
        other = self.pick(["x[i, j]", f"x[{self.pick(['i', 'i - 1'])}, {column}]", f"w[{column}]"])
        rare = ["np.int64(j)", f"y{self.own}", f"w[x[i, j] * {self.columns // 8 + 2}]"]
        return f"np.int64({self.pick([*names, other, other, other, self.pick(rare)])})"

    def condition(self):
        edge = self.random.randrange(self.columns + 4)
        edges = [f"j < {edge}", f"j == {edge}", f"0 < j <= {edge}", f"j + n >= {self.columns}"]
        alike = ["i > 0", "n > 0", "w[i] > 0"]
        return self.pick([*edges, *alike, "a > 0", "b & 1", "j % 3 == 1", f"a < 9 or j > {edge}"])

    def statement(self, depth):
        kind = self.random.random()
        if depth and kind < 0.3:
            lines = [f"if {self.condition()}:", *self.block(depth)]
            return lines + ["else:", *self.block(depth)] * (kind < 0.18)
        if kind < 0.38:
            sides = self.store(), self.store()
            return [f"if {self.condition()}: y{sides[0]}", f"else: y{sides[1]}"]
        if kind < 0.42:
            return [f"for k in range(-1, 2): b += w[{self.column()} + k]"]
        if kind < 0.52:
            return [self.pick([f"assert {self.condition()}", f"if {self.condition()}: return"])]
        if kind < 0.75:
            return [f"b = {self.value(2)}"]
        return [f"{self.pick('yzz')}{self.store()}"]

    def store(self):
        return f"{self.own} = np.int8({self.value(self.pick([0, 2]))} & 63)"

    def block(self, depth):
        count = self.pick([1, 1, 2])
        return [f"    {line}" for _ in range(count) for line in self.statement(depth - 1)]


class Case:
    """A kernel for rows of about so many columns. Without `lines`, its body is random."""

    def __init__(self, random, columns, lines=None):
        self.random, self.columns = random, columns
        lines = lines or LightWriter(random, columns).lines()
        self.source = "\n    ".join(
            ["def elementwise(x, w, y, z, n):", "i, j = lw.index()", *lines]
        )
        self.function = define(self.source).elementwise

    def launches(self):
        """Each one's shape, its arguments, what they end as, and each failure's line."""
        random, size = self.random, self.columns + MARGIN
        rng = np.random.default_rng(random.randrange(1000))
        kinds = random.choice(["i1", "i2", "i4", "i4", "i8"]), "i4", random.choice(["i4", "i8"])
        shapes = (ROWS, size), size + MARGIN, (ROWS, size), (ROWS, size)
        for width, n in (
            (size, 0),
            (random.randrange(self.columns, size), random.choice([4, 8])),
            (random.randrange(self.columns, size + 8), random.choice([-4, -3, 1, 2])),
        ):
            pairs = zip(shapes, (*kinds, "i4"), strict=True)
            arrays = [rng.integers(-9, 10, shape).astype(kind) for shape, kind in pairs]
            expected = *(array.copy() for array in arrays), n
            yield (ROWS, width), (*arrays, n), expected, self.in_python((ROWS, width), expected)

    def in_python(self, shape, arguments):
        failures, at = {}, [(0, 0)]
        with mock.patch.object(lw, "index", lambda: at[0]), quietly():
            for at[0] in np.ndindex(shape):
                try:
                    self.function(*arguments)
                except FAILURES as error:
                    failures[at[0]] = next(traceback.walk_tb(error.__traceback__.tb_next))[1]
        return failures
