"""Matches a call's arguments to a kernel's parameters."""

from __future__ import annotations

import inspect
from functools import cached_property
from types import FunctionType
from typing import Any

from lanewise.api.base.dtypes import DType
from lanewise.api.launch.arguments import Arguments
from lanewise.compiler.source.annotations import constant_parameters
from lanewise.errors import CompileError, LaunchError, error_of

PICKLED_CLASSES = "<pickled classes>"
"""The key of a `PickledClasses` in the globals of a function that was unpickled by value."""


class Parameters:
    """The parameters of `function`, which is only a prototype: its body is never read here."""

    def __init__(self, function: FunctionType, kernel: str) -> None:
        self.function = function
        self._kernel = kernel
        declared = inspect.signature(function, follow_wrapped=False).parameters.values()
        self._bare = inspect.Signature([inspect.Parameter(p.name, p.kind) for p in declared])
        for parameter in declared:
            if parameter.kind is parameter.VAR_KEYWORD:
                message = f"{kernel} has **{parameter.name}, but a kernel's parameters need names"
                raise error_of(CompileError, TypeError, message)
        self.names = tuple(self._bare.parameters)
        self.positional = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in declared)
        constants = constant_parameters(function)
        self.constant = tuple(name in constants for name in self.names)
        self._viewed_records: set[DType] = set()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """One value for each parameter. The value of `*rest` is a tuple."""
        if self.positional and not kwargs and len(args) == len(self.names):
            return args
        binder: Any = self._binder
        binder.__defaults__ = self.function.__defaults__
        binder.__kwdefaults__ = self.function.__kwdefaults__
        try:
            values: tuple[Any, ...] = binder(*args, **kwargs)
        except TypeError as error:
            count = len(args) + len(kwargs)
            message = (
                f"{error}. {self._kernel}{self._bare} takes {len(self.names)}, "
                f"and the call has {count} argument{'s' * (count != 1)}"
            )
            raise error_of(LaunchError, TypeError, message) from None
        return values

    def describe(self, values: tuple[Any, ...]) -> Arguments:
        arguments = Arguments(self._kernel, self.names, self.constant, values, self._viewed_records)
        if classes := self.function.__globals__.get(PICKLED_CLASSES):
            classes.substitute(arguments)
        return arguments

    def view_records(self, arguments: Arguments) -> bool:
        """Pass its record scalars as views from now on, or return False if none were by value.

        By value, a launch needn't wait or copy. So that is tried first, until it doesn't compile.
        """
        self._viewed_records |= arguments.records
        return bool(arguments.records)

    def takes_keyword(self, name: str, value: object, args: tuple[Any, ...]) -> bool:
        """Whether a call with `args` could go on to pass `name=value`."""
        parameter = self._bare.parameters.get(name)
        if parameter is None:
            return False
        position = self.names.index(name)
        unfilled = parameter.kind is parameter.KEYWORD_ONLY or (
            parameter.kind is parameter.POSITIONAL_OR_KEYWORD and position >= len(args)
        )
        return unfilled and (self.constant[position] or not isinstance(value, str))

    @cached_property
    def _binder(self) -> FunctionType:
        """A function with the same parameters: Python binds far faster than `inspect` does."""
        listed = "".join(f"{name}, " for name in self.names)
        binder: FunctionType = eval(f"lambda {str(self._bare)[1:-1]}: ({listed})")
        binder.__qualname__ = self._kernel
        return binder
