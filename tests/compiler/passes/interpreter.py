"""Runs the IR of a kernel with integer arrays, one thread at a time.

Unlike a device, it notices an access that is misaligned or outside its array, even a load whose
result is never used, and a value that isn't in the interval that the analysis gave it.
"""

import itertools
import operator

import numpy as np

from lanewise.compiler import ir
from lanewise.compiler.code import HIDDEN, Source
from lanewise.compiler.ir import ops
from lanewise.compiler.ir.folding import constant, fold


class Leave(Exception):
    pass


class Memory:
    """An array, by its elements' offsets in bytes."""

    def __init__(self, array):
        self.array, self.address = array, array.ctypes.data
        offsets = np.tensordot(array.strides, np.indices(array.shape), 1).ravel().tolist()
        self.places = dict(zip(offsets, np.ndindex(array.shape), strict=True))

    def place(self, offset, alignment):
        assert offset in self.places, "an access is outside its array"
        assert (self.address + offset) % alignment == 0, "an access is misaligned"
        return self.places[offset]


class Launch:
    """One over `shape`, or in so many groups of one. Each argument is an array or an int."""

    def __init__(self, arguments, shape):
        self.arguments, self.shape = arguments, shape
        self.memories = [Memory(x) if isinstance(x, np.ndarray) else None for x in arguments]
        self.failures = {}
        """The site and the values of each check that failed, by its work-item's index."""
        self.coarsened_threads = 0

    def word(self, parameter):
        source, leaf, axis = parameter
        match source:
            case Source.POINTER:
                return self.memories[leaf].address
            case Source.SHAPE:
                return self.arguments[leaf].shape[axis]
            case Source.STRIDE:
                return self.arguments[leaf].strides[axis]
            case Source.EXTENT:
                return self.shape[axis]
            case Source.GROUPS:
                return 1 if axis else self.shape[0]
            case Source.GROUP_SIZE:
                return 1
        return self.arguments[leaf]

    def run(self, kernel, intervals=None):
        """`intervals` holds what is claimed of the operations' results."""
        coarsened = kernel.coarsened
        if coarsened and any(self.word(word) % n for word, n in coarsened.coarsening.multiples):
            coarsened = None
        *rows, size = self.shape
        width, lead = (coarsened.coarsening.width, coarsened.skew) if coarsened else (1, 0)
        for row, first in itertools.product(np.ndindex(*rows), range(-lead, size, width)):
            indices = [(*row, j) for j in range(first, first + width) if 0 <= j < size]
            if (
                coarsened
                and len(indices) == width
                and Thread(self, indices[0]).takes_all(coarsened)
            ):
                self.coarsened_threads += 1
                continue
            for index in indices:
                Thread(self, index, intervals).body([kernel.root])


class Thread:
    def __init__(self, launch, index, intervals=None):
        self.launch, self.index, self.intervals = launch, index, intervals or {}
        self.values = {}
        self.has_stored = False

    def takes_all(self, coarsened):
        try:
            self.body([coarsened.root])
        except Leave as leave:
            assert leave.args[0] is coarsened.done
            return True
        assert not self.has_stored, "a thread has handed its indices over after a store"
        return False

    def value(self, value):
        if isinstance(value, ir.Const):
            return value.value
        if not isinstance(value, ir.Input):
            return self.values[value]
        if value.code is not ops.PARAMETER:
            sizes = {ops.LOCAL_ID: 0, ops.GROUP_SIZE: 1, ops.NUM_GROUPS: self.launch.shape[0]}
            if value.code is ops.GROUP_ID and value.axis:
                return 0
            return sizes.get(value.code, self.index[-1 - value.axis])
        if value.parameter.source in HIDDEN:
            return None
        if value.type is ir.GLOBAL:
            return self.launch.memories[value.parameter.leaf]
        return self.launch.word(value.attr)

    def body(self, body):
        for statement in body:
            args = [self.value(arg) for arg in statement.args]
            if isinstance(statement, ir.Op):
                result = self.values[statement] = self.operation(statement, args)
                if claimed := self.intervals.get(statement):
                    assert claimed[0] <= result <= claimed[1], (statement.code, args, claimed)
            elif isinstance(statement, ir.If):
                self.body(statement.bodies[not args[0]])
            elif isinstance(statement, ir.Block):
                try:
                    self.body(statement.bodies[0])
                except Leave as leave:
                    if leave.args[0] is not statement:
                        raise
            elif isinstance(statement, ir.For):
                for self.values[statement.index] in range(*args):
                    self.body(statement.bodies[0])
                self.body(statement.bodies[1])
            else:
                while True:
                    self.body(statement.bodies[0])

    def operation(self, op, args):
        match op.code:
            case ops.CHECK if not args[0]:
                self.launch.failures[self.index] = op.failure.site, args[1:]
                raise Leave(op.failure.block)
            case ops.EXIT:
                raise Leave(op.attr)
            case ops.DECLARE:  # which may hold anything
                self.values[op.attr] = op.variable.type.wrap(0x5555_5555_5555_5555)
            case ops.SET:
                assert op.args[0].type is op.variable.type
                self.values[op.attr] = args[0]
            case ops.GET:
                return self.values[op.attr]
            case ops.LOAD:
                memory, offset = args
                return int(memory.array[memory.place(offset, op.access.alignment)])
            case ops.STORE:
                memory, offset, value = args
                memory.array[memory.place(offset, op.access.alignment)] = value
                self.has_stored = True
            case ops.IS_CANCELLED | ops.POLL:
                return False
            case ops.ATOMIC:
                return self.atomic(op, *args)
        return compute(op, args) if op.code.is_pure else None

    def atomic(self, op, memory, offset, *given):
        place, name = memory.place(offset, op.access.alignment), op.access.operation
        old = op.type.wrap(int(memory.array[place]))
        if name is ops.COMPARE_EXCHANGE:
            new = given[1] if old == given[0] else old
        else:
            new = getattr(operator, f"__{name}__")(old, *given) if given else old
        memory.array[place] = np.uint64(new % 2**64).astype(memory.array.dtype)
        return old


def compute(op, args):
    if op.code in (ops.QUOT, ops.REM):
        quotient = abs(args[0]) // abs(args[1]) * (-1 if args[0] * args[1] < 0 else 1)
        return op.type.wrap(quotient if op.code is ops.QUOT else args[0] - quotient * args[1])
    if op.code is ops.LEADING_ZEROS:
        return op.type.bits - (args[0] % 2**op.type.bits).bit_length()
    if op.code is ops.CAST:
        return constant(op.type, args[0]).value
    assert op.attr is not ir.Flag.NON_NEGATIVE or min(args) >= 0
    assert op.code is not ops.ABS or op.type.kind != "u", "the targets take the operand as signed"
    assert op.code is not ops.BELOW or args[1] >= 0, "the targets take the size as unsigned"
    assert op.args[-1].type is op.args[-min(len(args), 2)].type
    operands = (ir.Const(arg.type, value) for arg, value in zip(op.args, args, strict=True))
    return fold(op.code, op.type, tuple(operands)).value
