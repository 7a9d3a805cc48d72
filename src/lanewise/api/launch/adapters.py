"""Teaches kernels to accept a user's own types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from lanewise import _native
from lanewise.errors import Error, error_of
from lanewise.runtime.base.finalisers import WeakSet

F = TypeVar("F", bound=Callable[[Any], object])

kernels: WeakSet[_native.Kernel] = WeakSet()
"""All kernels. Their launch caches assume that the cached types have no adapter."""
_functions: dict[type, Callable[[Any], object]] = {}


class Adapters:
    """The functions that turn users' types into arguments of kernels."""

    def register(self, kind: type) -> Callable[[F], F]:
        """Decorate a function that turns a `kind`, or a subclass, into a kernel's argument.

        For example:

            @lw.adapt.register(Image)
            def _(image):
                return image.pixels, image.gamma
        """
        if not isinstance(kind, type):
            message = f"adapt.register takes a class, as in @adapt.register(Image), not {kind!r}"
            raise error_of(Error, TypeError, message)

        def decorate(function: F) -> F:
            _functions[kind] = function
            for kernel in list(kernels):
                kernel._clear_cache()
            return function

        return decorate


adapt = Adapters()


def adapter_of(kind: type) -> Callable[[Any], object] | None:
    for base in kind.__mro__ if _functions else ():
        if base in _functions:
            return _functions[base]
    return None
