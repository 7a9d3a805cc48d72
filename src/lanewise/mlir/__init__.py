"""Runs programs that MLIR has lowered from its gpu dialect, through one library for all vendors."""

from pathlib import Path

from lanewise import _native
from lanewise.mlir.failures import check

__all__ = ["check", "library_path"]


def library_path() -> Path:
    """The shared library that has the `mgpu` functions, to link with or to load."""
    return Path(_native.__file__).absolute().with_name("liblanewise_mgpu.so")
