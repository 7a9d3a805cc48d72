"""The command `lanewise`."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from lanewise._version import VERSION
from lanewise.cli.cache import cache
from lanewise.cli.check import check
from lanewise.cli.info import info
from lanewise.cli.mlir import mlir
from lanewise.errors import Error

__all__ = ["main"]


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        _fill_closed_descriptors()
        try:
            return super().main(*args, **kwargs)
        except (Error, OSError) as error:
            from rich.console import Console
            from rich.text import Text

            line = Text.assemble(("lanewise: ", "bold red"), str(error))
            Console(stderr=True, soft_wrap=True).print(line)
            sys.exit(1)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            context.exit(130)


def _fill_closed_descriptors() -> None:
    """Otherwise a pipe to a child could get descriptor 0, 1 or 2, which the child overwrites."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="lanewise")
def main() -> None:
    """Lanewise runs Python functions as kernels on GPUs and CPUs. Start with `lanewise check`."""


for command in (info, check, cache, mlir):
    main.add_command(command)
