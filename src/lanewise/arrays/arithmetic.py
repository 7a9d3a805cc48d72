"""The operators of `Array` and `Buffer`: an `Array` is updated in place, and all others raise."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

from lanewise._native import View
from lanewise.errors import Error, error_of

C = TypeVar("C", bound=type)
V = TypeVar("V", bound=View)

_UNARY = {"neg": "-", "pos": "+", "invert": "~", "abs": "abs()"}
_BINARY = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "matmul": "@",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "divmod": "divmod()",
    "pow": "**",
    "lshift": "<<",
    "rshift": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
}


def in_place(ufunc: np.ufunc, sign: str) -> Callable[[V, object], V]:
    """It never gives `NotImplemented`, as Python would then bind the name to a host copy."""

    def operate(self: V, other: object) -> V:
        from lanewise.arrays.in_place import update  # which most programs never need

        update(self, ufunc, sign, other)
        return self

    return operate


def refuse_updates(kind: C) -> C:
    """With no such operators, `+=` of a NumPy operand would bind the name to a host copy."""

    def refuse(self: object, other: object) -> NoReturn:
        message = f"a {kind.__name__} has no in-place operators. Write a kernel, or use an Array"
        raise error_of(Error, TypeError, message)

    for name in _BINARY.keys() - {"divmod"}:
        setattr(kind, f"__i{name}__", refuse)
    return kind


def refuse_arithmetic(kind: C) -> C:
    """Add the operators out of a type checker's sight, so that it goes on reporting their use."""
    for name, sign in _UNARY.items():
        setattr(kind, f"__{name}__", _operator(sign, lambda _: False))
    for name, sign in _BINARY.items():
        setattr(kind, f"__{name}__", _operator(sign, _answers(f"__r{name}__")))
        # Even a left operand with no such method may go on, as a list does with `+=`.
        setattr(kind, f"__r{name}__", _operator(sign, _is_foreign))
    kind.__rmul__ = _after_a_matrix(kind.__rmul__)  # type: ignore[attr-defined]
    return kind


def _after_a_matrix(otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """`np.matrix` leaves its product to any right operand that has `__rmul__`."""

    def multiply(self: Any, other: object) -> Any:
        return np.dot(other, self) if isinstance(other, np.matrix) else otherwise(self, other)

    return multiply


def _is_foreign(other: object) -> bool:
    """By the exact type, as `np.float64` is a `float`, and computes with a copy on the host."""
    return not isinstance(other, View) and type(other) not in (bool, int, float, complex)


def _answers(method: str) -> Callable[[object], bool]:
    return lambda other: _is_foreign(other) and hasattr(other, method)


def _operator(sign: str, may_answer: Callable[[object], bool]) -> Callable[..., Any]:
    def operate(self: object, other: object = None, modulus: object = None) -> Any:
        if may_answer(other):
            return NotImplemented
        message = (
            f"an Array has no arithmetic that makes a new array, such as {sign}. Write a kernel, "
            "update it in place as with +=, compute on the host with .numpy(), or share it with "
            "PyTorch or CuPy through their from_dlpack"
        )
        raise error_of(Error, TypeError, message)

    return operate
