"""Kernels with no source text: a builder writes their IR."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType

from lanewise.api.launch import compiling
from lanewise.api.launch.launcher import Launcher, Program
from lanewise.api.launch.parameters import Parameters
from lanewise.compiler.building import Build, KernelBuilder
from lanewise.compiler.code import Code
from lanewise.compiler.signature import Options, Signature


def built_kernel(
    prototype: FunctionType, write: Callable[[KernelBuilder, Signature], None], options: Options
) -> Launcher:
    """It has `prototype`'s parameters. `write` is called once for each signature and target."""

    def compile(signature: Signature, target: str) -> Code:
        return compiling.compile_kernel(Build(write), signature, options, target)

    return Launcher(Program(options, Parameters(prototype, options.name), compile))
