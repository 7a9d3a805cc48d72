"""`Const`: the annotation of a parameter to specialise on."""

from typing import Annotated, TypeAlias, TypeVar

T = TypeVar("T")

CONSTANT = "lanewise.Const"

Const: TypeAlias = Annotated[T, CONSTANT]
"""Annotate a kernel's parameter as `Const[int]`, and it is compiled once for each value.

The value is then a constant: it can size a shared array, and branches on it cost nothing.
"""
