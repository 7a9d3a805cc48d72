"""`lanewise mlir`."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from lanewise.errors import Error, error_of
from lanewise.mlir import library_path
from lanewise.runtime.contexts import discovery


@click.group()
def mlir() -> None:
    """Run programs in MLIR's gpu dialect."""


@mlir.command()
def lib() -> None:
    """Print the path of the library that has MLIR's mgpu functions."""
    click.echo(os.fsencode(library_path()))


@mlir.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--device", help="Such as cuda:1. The default is LANEWISE_DEVICE, or the first GPU.")
@click.option("--emit", is_flag=True, help="Stop at an object file, and print its path.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The object file of --emit. The default is FILE's name with .o, in the current folder.",
)
@click.option(
    "--target", help="With --emit, for a GPU that may be elsewhere: sm_90, gfx942, spirv."
)
def run(
    file: Path, device: str | None, emit: bool, output: Path | None, target: str | None
) -> None:
    """Lower FILE for a device with the installed MLIR tools, and run its main function."""
    from lanewise.mlir import lowering  # which loads the compiler

    if (output or target) and not emit:
        raise click.UsageError("--output and --target go with --emit")
    if target and device:
        raise click.UsageError("give --device or --target, and not both")
    output = output or Path(file.name).with_suffix(".o")
    if emit and output.exists() and output.samefile(file):
        raise click.UsageError(f"the object file would replace {file}")
    code = lowering.lower(file, target or discovery.device(device)._impl.driver.target)
    if emit:
        output.write_bytes(code)
        click.echo(os.fsencode(output))
        return
    settings = {"LANEWISE_DEVICE": str(discovery.device(device)), "LANEWISE_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory(prefix="lanewise-") as name:
        (path := Path(name, "program.o")).write_bytes(code)
        lowering.link(path, executable := Path(name, "program"))
        status = subprocess.run([executable], env=os.environ | settings, check=False).returncode
    if status < 0 and status != -signal.SIGPIPE:
        raise error_of(Error, RuntimeError, f"{file} ended: {signal.strsignal(-status)}")
    sys.exit(status if status >= 0 else 128 - status)
