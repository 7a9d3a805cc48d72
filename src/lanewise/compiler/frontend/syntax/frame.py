"""The variables of one call, and the scopes around them."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Hashable
from dataclasses import dataclass
from types import FunctionType

from lanewise.compiler import guards
from lanewise.compiler.frontend.core import Context, SourceError, Value
from lanewise.compiler.frontend.core.numbers import Number
from lanewise.compiler.frontend.core.values import UNASSIGNED, Opaque, note_kept
from lanewise.compiler.frontend.flow.joins import JoinPoint, Variables
from lanewise.compiler.frontend.flow.merging import Conflict, MaybeUnbound
from lanewise.compiler.frontend.operations.iteration import Consume
from lanewise.compiler.frontend.scalars.constants import lift, varying
from lanewise.compiler.frontend.scalars.guarding import guarded_lookup
from lanewise.compiler.frontend.syntax.liveness import Liveness
from lanewise.compiler.ir import ops
from lanewise.compiler.source.locations import Location, locate
from lanewise.compiler.source.trees import filename_of

_OURS = "lanewise.compiler."

RESULT = "<result>"
"""The variable for what a generator returns, which must have one type only if it is read."""


@dataclass(eq=False)
class Closure(Opaque):
    """A function or a lambda that is defined inside a kernel."""

    node: ast.FunctionDef | ast.Lambda
    parent: Frame
    defaults: dict[str, Value]

    def describe(self) -> str:
        return "function"

    def python_type(self) -> type:
        return FunctionType

    def type_key(self) -> Hashable:
        return self.node, self.parent.key, self.serial if self.defaults else 0


@dataclass(eq=False)
class Frame:
    """`function` supplies the globals and the closure. `parent` is an enclosing kernel scope."""

    cx: Context
    key: int
    name: str
    function: FunctionType
    liveness: Liveness
    parent: Frame | None = None

    def __post_init__(self) -> None:
        self.caller = self.cx.b.location
        self.variables: dict[str, Value] = {}
        self.result: JoinPoint | None = None
        """Where `return` goes. In the kernel itself it ends the work-item."""
        self.loops: list[tuple[JoinPoint, JoinPoint]] = []
        """Where `break` and `continue` go."""
        self.consumer: tuple[Variables, Consume] | None = None
        """In a generator, what takes its items, and the variables that this assigns."""
        self.term: ast.expr | None = None
        """The product that the current statement adds to its own target."""
        self.ignored: ast.expr | None = None
        """The expression that is the whole of the current statement."""
        self._filename = filename_of(self.function)
        self._is_hidden = str(self.function.__globals__.get("__name__")).startswith(_OURS)

    def locate(self, node: ast.stmt | ast.expr | ast.pattern) -> Location | None:
        if self._is_hidden:
            return self.caller
        return locate(node, self._filename, self.name, self.caller)

    def variables_of(self, node: ast.AST) -> Variables:
        liveness = self.liveness
        own = Variables(self.variables, liveness.assigned(node), liveness.live_after(node))
        return own.yielding_to(self.consumer[0]) if self.consumer and liveness.yields(node) else own

    def mangled(self, name: str) -> str:
        """An attribute's name as Python spells it inside a class."""
        owner = self.function.__code__.co_qualname.split(".")[-2:-1]
        if name.startswith("__") and not name.endswith("__") and owner and owner[0] != "<locals>":
            return f"_{owner[0].lstrip('_')}{name}"
        return name

    def owner_of(self, name: str) -> Frame | None:
        """The frame that has the variable: this one, or an enclosing one."""
        frame: Frame | None = self
        while frame and name not in frame.variables:
            frame = frame.parent
        return frame

    def read(self, name: str) -> Value:
        if (frame := self.owner_of(name)) is None:
            return self._outer(name)
        value = frame.variables[name]
        if frame is not self:
            self.cx.note_read((frame.variables, name))
        problem = f"cannot access local variable '{name}' where it is not associated with a value"
        if value is UNASSIGNED:
            self.cx.defer(SourceError(UnboundLocalError, problem))
        if isinstance(value, Conflict):
            raise value.error_for(f"`{name}`")
        if isinstance(value, MaybeUnbound):
            self.cx.check(value.assigned, UnboundLocalError, problem)
            return value.value
        return value

    def write(self, name: str, value: Value) -> None:
        note_kept(value, self.cx.loop_depth)
        if isinstance(value, Number) and self.loops:
            self._warn_if_narrowed(name, value)
        self.variables[name] = value

    def _warn_if_narrowed(self, name: str, new: Number) -> None:
        """A total that starts as one of Python's numbers takes the type of its terms."""
        old, warnings = self.variables.get(name), self.cx.inferred.warnings
        if new.dtype.itemsize > 2 and not new.type.weak:
            warnings.pop((self.key, name), None)
        elif isinstance(old, Number) and old.type.weak and new.dtype.itemsize <= 2:
            is_carried = old.value.code is ops.GET
            if is_carried and new.kind != "b":
                wider = "int32" if new.kind in "iu" else "float32"
                advice = (
                    f"`{name}` starts as a Python {old.describe()} but becomes {new.describe()} "
                    f"here, which overflows early. Start it as np.{wider}(...) if that isn't meant"
                )
                warnings[self.key, name] = self.cx.b.location, advice

    def _outer(self, name: str) -> Value:
        function, cx = self.function, self.cx
        free = function.__code__.co_freevars
        if function.__closure__ and name in free:
            cell = function.__closure__[index := free.index(name)]
            if number := varying(cx, getattr, cell, "cell_contents", name):
                return number
            try:
                found = cell.cell_contents
            except ValueError:
                problem = f"the captured variable '{name}' has no value"
                raise SourceError(NameError, problem) from None
            cx.guard((id(function), "cell", index), guards.Cell(function, index, found))
            return lift(cx, found)
        if self._is_hidden and name in function.__globals__:
            return lift(cx, function.__globals__[name])
        if number := varying(cx, dict.get, function.__globals__, name):
            return number
        for namespace in (function.__globals__, vars(builtins)):
            if (found := guarded_lookup(cx, namespace, name)) is not guards.MISSING:
                return lift(cx, found)
        raise SourceError(NameError, f"name '{name}' is not defined")
