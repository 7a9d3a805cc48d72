"""Reads the text that `ir/printer.py` writes. Any word may follow the sigil of a name."""

import ast
import re

from lanewise.compiler import ir
from lanewise.compiler.code import Coarsening, Parameter, Source
from lanewise.compiler.ir import ops
from lanewise.compiler.source.locations import Location

TYPES = {type.name: type for type in vars(ir).values() if isinstance(type, ir.Type)}
STATEMENT = re.compile(r"(?:(%\w+): (\w+) = )?(\w+)(?: \{(.*)\})?(.*)")


def parse(text):
    """The kernel, and the name that the text gives to each thing in it."""
    parser = Parser()
    kernel, *others = map(parser.unit, nested(text))
    kernel.functions = [unit for unit in others if isinstance(unit, ir.Function)]
    kernel.coarsened = next((unit for unit in others if isinstance(unit, ir.Coarsened)), None)
    return kernel, {thing: name for name, thing in parser.named.items() if name[0] in "%$^@"}


def nested(text):
    """Each line as its number, its text and its bodies, which are lists of such lines."""
    stack = [[]]
    for number, line in enumerate(text.splitlines(), 1):
        depth, odd = divmod(len(line) - len(line.lstrip()), 2)
        assert not odd and depth < len(stack), f"line {number} is badly indented"
        del stack[depth + 1 :]
        if line.strip() != "else":
            stack[-1].append((number, line.strip(), []))
        stack[-1][-1][2].append(body := [])
        stack.append(body)
    return stack[0]


def facts_of(words):
    pairs = (word.partition("=") for word in words)
    return {name: fact(text) if equals else True for name, equals, text in pairs}


def fact(text):
    if text.startswith("range"):
        return range(*ast.literal_eval(text.removeprefix("range")))
    return ops.TABLE.get(text) or ast.literal_eval(text)


def indexed(facts, kind):
    """Take out the facts that are written `kind[input]=...`."""
    names = [name for name in facts if name.startswith(f"{kind}[")]
    return {input_key(name[len(kind) + 1 : -1]): facts.pop(name) for name in names}


def input_key(text):
    name, *numbers = text.split(".")
    numbers = [int(number) for number in numbers]
    if len(numbers) == 2 and name.upper() in Source.__members__:
        return ops.PARAMETER, Parameter(Source[name.upper()], *numbers)
    if len(numbers) == 2:
        return ops.TABLE[name], ir.Allocation(*numbers)
    if name == "table":  # only its size is printed
        return ops.CONSTANT_TABLE, bytes(*numbers)
    return ops.TABLE.get(name, name), numbers[0] if numbers else None


class Parser:
    def __init__(self):
        self.named = {}
        self.function = None

    def thing(self, name):
        """A variable, a block or a function. It is made at its first mention."""
        name, _, type = name.partition(":")
        if name not in self.named:
            makers = {"$": lambda: ir.Variable(TYPES[type]), "^": lambda: ir.Block([])}
            self.named[name] = makers.get(name[0], ir.Function)()
        return self.named[name]

    def value(self, word):
        text, _, type = word.partition(":")
        if text.startswith("argument."):
            return self.function.arguments[input_key(text)[1]]
        if word in self.named or word.startswith("%"):
            return self.named[word]
        if text in ("True", "False"):
            value = ir.Const(ir.BOOL, text == "True")
        elif re.fullmatch(r"-?(\d.*|inf|nan)", text):
            type = TYPES[type or "i64"]
            value = ir.Const(type, float(text) if type.kind == "f" else int(text))
        else:
            code, attr = input_key(text)
            value = ir.Input(code, TYPES[type or "i64"], attr)
        return self.named.setdefault(word, value)

    def unit(self, line):
        _, heading, (body,) = line
        kind, root, *words = heading.split()
        if kind == "function":
            unit = self.function = self.thing(words[0])
            unit.root, arrow = self.thing(root), words.index("->")
            for type in words[1:arrow]:
                unit.argument(TYPES[type])
            unit.results = [TYPES[type] for type in words[arrow + 1 :]]
        elif kind == "coarsened":
            facts = facts_of(words[1:])
            multiples = tuple((word, n) for (_, word), n in indexed(facts, "multiple").items())
            sizes = Coarsening(facts["width"], facts["least_row"], multiples)
            unit = ir.Coarsened(self.thing(root), self.thing(words[0]), sizes, facts.get("skew", 0))
        else:
            facts = {"rank": None} | facts_of(words)
            unit = ir.Kernel(self.thing(root), assumed_ranges=indexed(facts, "range"), **facts)
        unit.body.extend(map(self.statement, body))
        return unit

    def statement(self, line):
        number, text, bodies = line
        name, type, opcode, attr, rest = STATEMENT.fullmatch(text).groups()
        code, attr, words = ops.TABLE[opcode], (attr or "").split(), rest.split()
        if code is ops.BLOCK:
            new = self.thing(*words)
        elif code is ops.REGION:
            new = ir.Region([])
            new.live_out = list(map(self.thing, words))
        elif code is ops.LOOP:
            new = ir.Loop([])
            vars(new).update(facts_of(attr))
        elif code is ops.IF:
            new = ir.If(*map(self.value, words), [], [])
        elif code is ops.FOR:
            new = ir.For(*map(self.value, words), [], [])
            vars(new).update({"may_overflow": False} | facts_of(attr))
            new.index.type, self.named[name] = TYPES[type], new.index
        else:
            args, place = tuple(map(self.value, words)), Location("", "", number, 0, number, 0)
            new = ir.Op(code, TYPES[type or "void"], args, self.attribute(code, attr), place)
            self.named.update({name: new} if name else {})
        for body, lines in zip(new.bodies, bodies, strict=False):
            body.extend(map(self.statement, lines))
        return new

    def attribute(self, code, words):
        match code.attribute if words else None:
            case "flag":
                return ir.Flag[words[0].upper()]
            case "number":
                return int(*words)
            case "failure":
                return ir.Failure(facts_of(words[:1])["site"], self.thing(words[1]))
            case "access":
                leaves = words.pop(0).removeprefix("leaves=") if "leaves" in words[0] else ""
                return ir.Access(frozenset(ast.literal_eval(f"[{leaves}]")), **facts_of(words))
        return self.thing(*words) if words else None
