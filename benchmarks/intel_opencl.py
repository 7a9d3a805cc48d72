"""Intel's OpenCL for CPUs, as a peer.

It runs in a subprocess, as Numba would otherwise use its TBB in place of OpenMP.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Skipped, interleave, wall
from benchmarks.subprocesses import in_subprocess

NAME = "Intel OpenCL"

_GROUP_SIZES = 64, 256, 1024


def intel_opencl() -> AbstractContextManager[Callable[..., Any]]:
    """Starts a `Runtime`, and gives a function that calls its methods."""
    try:
        metadata.distribution("pyopencl")
        files = metadata.files("intel-opencl-rt") or ()
    except metadata.PackageNotFoundError as error:
        raise Skipped(f"{error.name} isn't installed; `make bench` installs it on x86-64") from None
    # The wheel's own list of drivers names a folder of the machine that built it.
    library = next(str(file.locate()) for file in files if file.name == "libintelocl.so")
    return in_subprocess(Runtime, OCL_ICD_VENDORS=library, PYOPENCL_NO_CACHE="1")


class Runtime:
    def __init__(self) -> None:
        import pyopencl

        self.cl = pyopencl
        self.context = pyopencl.Context(pyopencl.get_platforms()[0].get_devices())
        self.queue = pyopencl.CommandQueue(self.context)
        self.program = None

    def build(self, subgroup_size: int) -> None:
        source = Path(__file__).with_name("cpu_kernels.cl").read_text()
        options = ["-cl-std=CL3.0", f"-DSUBGROUP={subgroup_size}"]
        with warnings.catch_warnings(action="ignore", category=self.cl.CompilerWarning):
            self.program = self.cl.Program(self.context, source).build(options)

    def prepare(
        self, name: str, arguments: tuple[Any, ...], result: int, sizes: Any, group: Any
    ) -> Any:
        """Give one launch's result, and find the fastest group size unless the kernel fixes it."""
        self.given = [self._argument(argument) for argument in arguments]
        self.kernel = self.cl.Kernel(self.program, name)
        self.kernel.set_args(*self.given)
        self.sizes, self.group = sizes, group
        self.launch()
        found = np.empty_like(arguments[result])
        self.cl.enqueue_copy(self.queue, found, self.given[result])
        if group is None:
            rest = (1,) * (len(sizes) - 1)
            groups = [None, *((size, *rest) for size in _GROUP_SIZES if sizes[0] % size == 0)]
            times = interleave(*(wall(lambda g=g: self.launch(g)) for g in groups), rounds=3)
            self.group = groups[times.index(min(times))]
        return found

    def launch(self, group: Any = None) -> None:
        self.cl.enqueue_nd_range_kernel(self.queue, self.kernel, self.sizes, group or self.group)
        self.queue.finish()

    def time(self, settled: Callable[..., Any]) -> float:
        return float(settled(wall(self.launch))())

    def _argument(self, argument: Any) -> Any:
        if not isinstance(argument, np.ndarray):
            return np.float32(argument) if isinstance(argument, float) else np.int32(argument)
        flags = self.cl.mem_flags
        return self.cl.Buffer(self.context, flags.COPY_HOST_PTR, hostbuf=argument)
