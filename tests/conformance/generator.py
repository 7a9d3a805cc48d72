"""Writes random kernels: mixed types, divergent loops, helpers, exits, barriers and subgroups.

They reuse names, convert at the edges of types, and collide in updates. Each Python int is masked
or passes through `np.int64`, so that plain Python says exactly where they must overflow.
"""

import numpy as np

from conformance import departures
from conformance.departures import departing
from conformance.oracle import quietly
from conformance.sources import MODULES
from conformance.values import INTEGERS, SIGNED, WEAK, has_float64, letter

KINDS = np.bool_, *INTEGERS, np.float16, np.float32, np.float64, int, int, float
SLOTS = 6
"""The columns of each output."""
COLLIDING = "+", "^", "*"
"""The operator for each of the last rows of `integers`, which all work-items update."""
MASKS = 0xFF, 2**32 - 1, 2**63 - 1, 2**64 - 1


def spelled(kind):
    return kind.__name__ if kind in WEAK else f"np.{np.dtype(kind).name}"


def wrapped(text, kind, target):
    """The text of a conversion that doesn't raise."""
    if kind is int and target in INTEGERS:
        text = f"np.uint64({text} & {MASKS[-1]})"
    elif letter(kind) == "f" and letter(target) in "iu":
        text = f"np.float32({text})" if kind is float else text
        text = f"np.int64({text})" if target is int else text
    return f"{spelled(target)}({text})"


def exact(text, kind):
    """If it is a Python int, it must be an int64."""
    return f"int(np.int64({text}))" if kind is int else f"({text})"


class Writer:
    """Writes `generated(inputs, iterations, integers, reals)`, for `over` or for groups.

    `inputs` holds an array of each of `kinds`. `iterations` is small and uniform. The
    outputs have a row for each work-item, and some more to collide in. `shape` is that of a group.
    """

    def __init__(self, random, groups):
        self.random = random
        self.groups = groups
        self.usable = [kind for kind in KINDS if kind is not np.float64 or has_float64()]
        self.kinds = [int, *random.choices(self.usable, k=4)]
        self.shape = random.choice([(19, 1), (32, 1), (45, 1), (70, 1), (16, 3), (21, 2), (5, 7)])
        self.helpers = []
        self.lines = []
        self.serial = 0

    def source(self):
        for _ in range(self.random.randint(0, 2)):
            self.helper()
        self.begin({f"v{k}": kind for k, kind in enumerate(self.kinds)}, result=None)
        self.lines.append("def generated(inputs, iterations, integers, reals):")
        self.position()
        self.emit("own = lw.private(4, np.int32)")
        self.emit("own[:] = i")
        if self.groups:
            self.emit("tile = lw.shared(128, np.int64)")
            self.emit("tile[me] = 0")
        for k, kind in enumerate(self.kinds):
            start = self.random.choice([f"inputs[{k}][i]"] * 4 + [f"inputs[{k}][iterations]", "i"])
            source = int if start == "i" else np.dtype(kind).type
            self.emit(
                f"v{k} = {spelled(kind)}({start})"
                if source is kind or kind in WEAK
                else f"v{k} = {wrapped(start, source, kind)}"
            )
        self.body()
        for slot, (variable, kind) in enumerate(self.variables.items()):
            self.store(slot, variable, kind)
        return "\n".join(self.lines) + "\n"

    def body(self):
        self.block(self.random.randint(4, 8), together=self.groups)

    def position(self):
        width, height = self.shape
        if self.groups:
            self.emit("me = lw.local_id()" + f" + lw.local_id(1) * {width}" * (height > 1))
            self.emit(f"i = lw.group_id() * {width * height} + me")
        elif height > 1:
            self.emit(f"i = lw.index()[0] * {width} + lw.index()[1]")
        else:
            self.emit("i = lw.index()")

    def helper(self):
        name, result = f"helper{len(self.helpers)}", self.random.choice(self.kinds)
        kinds = [int, *self.random.choices(self.kinds, k=2)]
        self.begin({f"p{k}": kind for k, kind in enumerate(kinds)}, result)
        self.lines.append(f"def {name}(p0, p1, p2):")
        self.block(self.random.randint(1, 3), together=False)
        self.emit(f"return {self.of_type(result)}")
        self.helpers.append((name, kinds, result))

    def begin(self, variables, result):
        self.variables, self.result = variables, result
        self.counters = [] if result else ["i", "iterations"]
        self.depth, self.loops = 1, []

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    # Statements. Where `together` holds, all that remain of the group run the same iterations.

    def block(self, count, together):
        choices = self.statements(together)
        for _ in range(count):
            self.random.choice(choices)(together)

    def statements(self, together):
        choices = [self.assign] * 4 + [self.update] * 2 + [self.leave]
        if self.depth < 4:
            choices += [self.branch, self.branch, self.for_loop, self.for_loop, self.while_loop]
        if not self.result:
            choices += [self.output, self.output, self.private, self.atomic, self.collide]
            choices += [self.reuse, self.join, self.narrow_store, self.unproved_update]
            choices += [self.collective] * (2 * self.groups) + [self.exchange] * (3 * together)
        return choices

    def nested(self, heading, together):
        self.emit(heading)
        self.depth += 1
        self.block(self.random.randint(1, 3), together)
        self.depth -= 1

    def assign(self, _):
        targets = self.random.sample(sorted(self.variables), self.random.choice([1, 1, 2]))
        values = [self.of_type(self.variables[target]) for target in targets]
        self.emit(f"{', '.join(targets)} = {', '.join(values)}")

    def update(self, _):
        target, kind = self.random.choice([*self.variables.items()])
        symbols = {"b": "&|^", "f": "+-"}.get(letter(kind), "+-*^")
        self.emit(f"{target} {self.random.choice(symbols)}= {self.of_type(kind)}")
        if kind is int:
            self.emit(f"{target} &= {self.mask()}")

    def mask(self):
        return self.random.choice(MASKS)

    def output(self, _):
        self.store(SLOTS - 1, *self.expression(2))

    def store(self, slot, text, kind):
        if letter(kind) == "f":
            self.emit(f"reals[i, {slot}] = {text}")
        else:
            self.emit(f"integers[i, {slot}] ^= {wrapped(text, kind, np.int64)}")

    def reuse(self, _):
        for _ in range(2):
            text, kind = self.expression(2)
            self.emit(f"scratch = {text}")
            self.store(SLOTS - 1, "scratch", kind)

    def join(self, _):
        """A small Python int or one of NumPy's, in arithmetic that fits on the first path."""
        kind = self.random.choice(SIGNED)
        self.emit(f"scratch = {self.small(9)} if {self.condition()} else {self.of_type(kind)}")
        other = self.random.choice(["7", self.small(9), self.of_type(np.int8), "scratch"])
        self.store(SLOTS - 1, f"(scratch {self.random.choice('+-*')} ({other}))", kind)

    def narrow_store(self, _):
        text, kind = self.expression(1)
        if self.random.random() < 0.7 or letter(kind) == "f":
            self.emit(f"if {self.small(7)} == 1: own[{self.small(4)}] = {text}")
        else:
            self.emit(f"own[{self.small(4)}] = {text} % 100")

    def unproved_update(self, _):
        """A loop's atomic sums are combined, which rounds otherwise."""
        symbol = self.random.choice("*/" if self.loops else "+-*/")
        value = self.of_type(self.random.choice(self.usable))
        self.emit(f"reals[int(np.float32(i)), {self.small(SLOTS)}] {symbol}= {value}")

    def collide(self, _):
        row = self.random.randrange(len(COLLIDING))
        value = self.of_type(np.int64) + " | 1" * (COLLIDING[row] == "*")
        update = f"integers[{-1 - row}, {self.small(SLOTS)}] {COLLIDING[row]}= {value}"
        self.emit(self.random.choice([update, f"for _ in range({self.small(4)}): {update}"]))

    def private(self, _):
        self.emit(f"own[{self.small(4)}] += {self.of_type(np.int32)}")
        self.emit(f"v0 = v0 % 2**63 ^ int(own[{self.small(4)} - 4])")

    def atomic(self, _):
        self.emit(f"lw.atomic.add(integers, (-1, {self.small(SLOTS)}), {self.of_type(np.int64)})")

    def branch(self, together):
        uniform = together and self.random.random() < 0.4
        condition = f"iterations > {self.random.randint(1, 3)}" if uniform else self.condition()
        self.nested(f"if {condition}:", uniform)
        if self.random.random() < 0.5:
            self.nested("else:", uniform)

    def for_loop(self, together):
        uniform = not self.result and self.random.random() < 0.4
        stop = self.random.choice(["iterations", "3"]) if uniform else self.small(5)
        forms = ["{}", "1, {}", "{}, -1, -1", "-2, {}, 2", "8, {}, -3"]
        bounds = self.random.choice(forms).format(stop)
        counter = self.fresh("k")
        self.loop(f"for {counter} in range({bounds}):", counter, together and uniform)

    def while_loop(self, _):
        counter = self.fresh("w")
        self.emit(f"{counter} = 0")
        self.loop(f"while ({counter} := {counter} + 1) < 4 and {self.condition()}:", None, False)

    def loop(self, heading, counter, together):
        self.loops.append(together)
        outer, self.counters = self.counters, [*self.counters, *([counter] if counter else [])]
        self.nested(heading, together)
        self.counters = outer
        self.loops.pop()
        if self.random.random() < 0.2:
            self.nested("else:", False)

    def leave(self, _):
        ways = ["return" + (f" {self.of_type(self.result)}" if self.result else "")]
        if self.loops and not self.loops[-1]:
            ways += ["break", "continue"] * 2
        condition = self.condition()
        if (way := self.random.choice([*ways, *ways, "raise KeyError"])) not in (
            "break",
            "continue",
        ):
            condition += f" and {self.small(3)} == 1"
        self.emit(f"if {condition}: {way}")

    def exchange(self, _):
        self.emit(f"tile[me] = {self.of_type(np.int64)}")
        self.emit("lw.barrier()")
        if self.random.random() < 0.5:
            self.emit(
                f"tile[{self.random.choice(['me', self.small(4)])}] += {self.of_type(np.int64)}"
            )
            self.emit("lw.barrier()")
        other = f"(me + {self.small(40)}) % {self.shape[0] * self.shape[1]}"
        self.emit(f"v0 = v0 % 2**63 ^ int(tile[{other}])")
        self.emit("lw.barrier()")

    def collective(self, _):
        name = self.random.choice(["sum", "cumsum", "min", "max", "ballot", "any", "shuffle_xor"])
        value = self.condition() if name in ("ballot", "any") else self.of_type(np.int32)
        mask = f", {self.small(8)}" if name == "shuffle_xor" else ""
        self.emit(f"v0 = v0 % 2**63 ^ int(lw.subgroup.{name}({value}{mask}))")

    def fresh(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    # Expressions, as their text and their type. None is a constant.

    def expression(self, depth):
        if depth == 0:
            return self.random.choice([*self.variables.items(), *((k, int) for k in self.counters)])
        choices = [self.binary] * 5 + [self.unary, self.cast, self.choice, self.comparison]
        choices += [self.call] * bool(self.helpers) + [self.load] * (not self.result)
        text, kind = self.random.choice(choices)(self.random.randint(0, depth - 1))
        return (text, kind) if kind in self.usable else (f"float({text})", float)

    def of_type(self, kind, depth=2):
        text, found = self.expression(depth)
        if found is kind:
            return text
        if self.random.random() < 0.95:
            return wrapped(text, found, kind)
        return exact(f"{spelled(kind)}({text})", kind)

    def small(self, limit):
        return f"{self.of_type(int, self.random.randint(0, 1))} % {limit}"

    def condition(self):
        form = self.random.choice(["{}", "{}", "not {}", "({} and {})", "({} or {})"])
        return form.format(*(self.comparison(1)[0] for _ in range(form.count("{}"))))

    def comparison(self, depth):
        if self.random.random() < 0.4:
            return f"({self.small(3)} != 1)", bool
        (a, left), (b, right) = self.expression(depth), self.operand(0)
        symbol = self.random.choice(["<", "<=", ">", ">=", "!=", "=="])
        return f"({a} {symbol} {b})", type_of(f"a {symbol} b", left, right)

    def operand(self, depth):
        if self.random.random() < 0.3:
            constant = self.random.choice([1, 2, 3, 7, 8, 31, 100, 0.5, 0.1])
            return repr(constant), type(constant)
        return self.expression(depth)

    def binary(self, depth):
        (a, left), (b, right) = self.expression(depth), self.operand(depth)
        if letter(left) == "b":
            a, left = f"np.int8({a})", np.int8
        if "f" in (letter(left), letter(right)):
            form = self.random.choice(["+", "-", "*", "*", "/", "//", "%"])
        else:
            # Most Python ints don't fit a narrow integer, and a failed work-item shows little.
            mixed = {left, right}
            risky = int in mixed and not b.isdigit() and self.random.random() < 0.9
            if risky or (np.uint64 in mixed and mixed & {np.bool_, *SIGNED}):
                b, right = wrapped(b, right, left), left
            form = self.random.choice([*"+-*&|^%", "//", "{} << ({} & 63)", "{} >> ({} & 63)"])
            if form in ("//", "%") and self.random.random() < 0.7:
                form = f"{{}} {form} ({{}} | 1)"
        form = form if "{}" in form else f"{{}} {form} {{}}"
        kind = type_of(form.format("a", "b"), left, right)
        if kind is np.float64 and "f" not in (letter(left), letter(right)):
            return a, left
        text = form.format(a, b)
        if kind is int and self.random.random() < 0.7:
            for _ in range(self.random.randint(0, 2)):
                text = f"({text}) {self.random.choice('+-*^|')} {self.of_type(int, 0)}"
            return f"(({text}) & {self.mask()})", kind
        return exact(text, kind), kind

    def unary(self, depth):
        a, kind = self.expression(depth)
        forms = {"b": ["not {}"], "f": ["-{}", "abs({})", "math.floor({})", "np.sqrt({})"]}
        form = self.random.choice(forms.get(letter(kind), ["-{}", "~{}", "abs({})"]))
        result = type_of(form.format("a"), kind, kind)
        return exact(form.format(a), result), result

    def cast(self, depth):
        kind = self.random.choice(self.usable)
        return self.of_type(kind, depth), kind

    def choice(self, depth):
        a, kind = self.expression(depth)
        b = self.of_type(kind, depth)
        forms = [f"min({a}, {b})", f"max({a}, {b})", f"({a} or {b})", f"({a} and {b})"]
        return self.random.choice([*forms, *[f"({a} if {self.small(2)} else {b})"] * 3]), kind

    def call(self, depth):
        name, kinds, result = self.random.choice(self.helpers)
        return f"{name}({', '.join(self.of_type(kind, depth) for kind in kinds)})", result

    def load(self, _):
        number = self.random.randrange(len(self.kinds))
        counter = self.random.choice(self.counters)
        sums = [
            f"i + {counter}",
            f"{counter} * 3 - i",
            f"iterations * {counter} - 9",
            f"{counter} - 2",
        ]
        forms = [
            *sums,
            "i - 3",
            "-1 - i",
            "i + 1",
            "iterations",
            f"{counter} // 2",
            f"{self.small(9)} - 4",
        ]
        return f"inputs[{number}][{self.random.choice(forms)}]", np.dtype(self.kinds[number]).type


def type_of(text, left, right):
    with quietly():
        return type(
            eval(departing(text), MODULES | departures.NAMES, {"a": left(1), "b": right(1)})
        )
