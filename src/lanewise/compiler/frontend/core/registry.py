"""The built-in functions and methods, and the handlers that translate calls of them.

A handler takes the context and then the call's arguments, as values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from lanewise.compiler.frontend.core.protocol import Value

Handler: TypeAlias = Callable[..., Value | None]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[int, Handler] = {}
"""By the object's identity. Each object belongs to a module, which keeps it alive."""

METHODS: dict[tuple[type, str], Handler] = {}
"""By the class of the value and the method's name."""


def builtin(*things: object) -> Callable[[H], H]:
    def register(handler: H) -> H:
        HANDLERS.update(dict.fromkeys(map(id, things), handler))
        return handler

    return register


def implements(thing: object, function: Callable[..., Any]) -> Handler:
    """Make a call of `thing` inline `function`, which is written in the kernel language."""
    return builtin(thing)(lambda cx, /, *args, **kwargs: cx.call(function, *args, **kwargs))


def primitive(handler: Handler) -> Callable[..., Any]:
    """Register a handler that is its own built-in: calling it in a kernel translates the call."""
    return builtin(handler)(handler)


def method(owner: type[Value], *names: str) -> Callable[[H], H]:
    def register(handler: H) -> H:
        METHODS.update({(owner, name): handler for name in names})
        return builtin(handler)(handler)

    return register
