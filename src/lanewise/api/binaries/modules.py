"""`load_module`: kernels from a binary, as another compiler made it."""

from __future__ import annotations

import os
import struct
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from lanewise import _native
from lanewise._native import Command, View
from lanewise.api.base import dtypes
from lanewise.api.base.buffer_base import BufferBase
from lanewise.api.interop import importing
from lanewise.api.launch.arguments import Arguments
from lanewise.api.launch.dispatch import check_writable, dispatch
from lanewise.api.launch.geometry import Groups, exceeded_limit, full_occupancy, read_groups
from lanewise.api.launch.placement import named_device, place
from lanewise.drivers.protocol import Loaded
from lanewise.errors import Error, LaunchError, error_of, private_constructor
from lanewise.runtime.base import layout
from lanewise.runtime.base.finalisers import Uncopyable
from lanewise.runtime.contexts.context import devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.streams.stream_impl import StreamImpl


def load_module(
    binary: bytes | bytearray | memoryview | str | os.PathLike[str],
    device: Device | str | None = None,
) -> Module:
    """Load a binary, from bytes or a file.

    NVIDIA's GPUs take PTX, a cubin or a fatbin, AMD's a code object or a bundle of them, Intel's
    SPIR-V or a native binary, and the CPU an ELF object.
    """
    if isinstance(binary, str | os.PathLike):
        try:
            binary = Path(binary).read_bytes()
        except (OSError, ValueError) as error:
            kind = type(error) if isinstance(error, FileNotFoundError) else ValueError
            message = f"the binary can't be read from {str(binary)[:200]!r}: {str(error)[:100]}"
            raise error_of(Error, kind, f"{message}. PTX text must be given as bytes.") from None
    if not isinstance(binary, bytes | bytearray | memoryview):
        message = f"load_module takes bytes or a path, not a {type(binary).__name__}"
        raise error_of(Error, TypeError, message)
    return Module(bytes(binary), devctx_of(device))


@private_constructor("a Module comes from lw.load_module(bytes_or_path)")
class Module(Uncopyable):
    """A binary that is loaded on a device."""

    def __init__(self, binary: bytes, devctx: DeviceContext) -> None:
        from lanewise.api.binaries import manifests  # few programs need it, or its imports

        devctx.require_open()
        self._devctx, self._keep_alive = devctx, devctx.keep_alive()
        devctx.driver.trial_load(binary)
        self._module = devctx.modules.load(binary)
        self._manifest = manifests.read(binary)

    def __repr__(self) -> str:
        return f"<lanewise.Module on {self.device}>"

    @property
    def device(self) -> Device:
        """Where its kernels run."""
        return self._devctx.device

    def kernel(self, name: str, signature: Sequence[DTypeLike | None] | None = None) -> Any:
        """A kernel to launch as `kernel[groups, group_size](*args)`.

        `signature` has an entry for each parameter: a dtype for a scalar, and `None` for an array.
        """
        if not isinstance(name, str):
            raise error_of(Error, TypeError, f"a kernel's name is a str, not {name!r}")
        self._devctx.require_open()
        if self._manifest and name in (self._manifest.name, self._manifest.code.entry):
            return self._manifest.kernel(self._devctx)
        return ModuleKernel(self, name, self._module.kernel(name), signature)


class ModuleKernel:
    """A kernel of a module. An array passes as its address, and counts as written."""

    def __init__(self, module: Module, name: str, loaded: Loaded, signature: Any) -> None:
        self._module, self._devctx, self.name, self._loaded = module, module._devctx, name, loaded
        self._declared = self._devctx.driver.parameters(loaded)
        self._functions: dict[int, _native.Function] = {}
        """By the size of the arguments. Commands point to them."""
        if self._declared is None and name.startswith("lw_"):
            message = f"{name} is Lanewise's own, but its binary is truncated: its manifest is gone"
            raise error_of(Error, ValueError, message)
        if signature is not None and not isinstance(signature, tuple | list):
            message = (
                f"a signature is a list of a dtype or None for each parameter, not {signature!r}"
            )
            raise error_of(Error, TypeError, message)
        self._signature = signature and [
            None if each is None else dtypes.supported(each) for each in signature
        ]
        if signature is not None:
            self._check_count(len(signature), "its signature has", Error)

    def __repr__(self) -> str:
        return f"<lanewise kernel {self.name} of a module on {self._devctx}>"

    def __call__(self, *args: Any) -> NoReturn:
        message = f"a launch needs a size: {self.name}[groups, group_size](...)"
        raise error_of(LaunchError, TypeError, message)

    def __getitem__(self, key: Any) -> partial[None]:
        sizes = read_groups(self.name, key)
        if problem := exceeded_limit(self._devctx, self._loaded, *sizes[:3]):
            raise error_of(LaunchError, ValueError, f"{self.name} was launched with {problem}")
        return partial(self._launch, sizes)

    def launch_config(self, shared_bytes: int = 0, max_group_size: int = 0) -> tuple[int, int]:
        """The fewest groups that fill the device, and their size."""
        return full_occupancy(self.name, self._devctx, self._loaded, shared_bytes, max_group_size)

    def _launch(self, sizes: Groups, /, *args: Any, **keywords: Any) -> None:
        if keywords:
            message = f"{self.name}'s parameters have no names, but it was given {min(keywords)}="
            raise error_of(LaunchError, TypeError, message)
        devctx = self._devctx
        devctx.require_open()
        self._check_count(len(args), "it was given", LaunchError)
        if self._signature and len(args) != (count := len(self._signature)):
            message = f"{self.name} takes {count} arguments, but was given {len(args)}"
            raise error_of(LaunchError, TypeError, message)
        scalars = [self._scalar(number, value) for number, value in enumerate(args)]
        arrays = {str(n): value for n, value in enumerate(args) if scalars[n] is None}
        arguments = Arguments(self.name, [*arrays], [False] * len(arrays), (*arrays.values(),))
        for leaf, path in zip(arguments.leaves, arguments.paths, strict=True):
            if not isinstance(leaf, BufferBase) and not any(layout.orders(leaf)):
                problem = (
                    f"isn't contiguous: it has the shape {leaf.shape} and strides {leaf.strides}"
                )
                raise self._error(ValueError, path, problem)
        there = place(sizes.stream, named_device(sizes.stream, devctx.device), arguments)
        if there is not devctx and (
            sizes.stream or any(not isinstance(each, np.ndarray) for each in arguments.leaves)
        ):
            message = f"{self.name} was loaded in another context than that of its arguments"
            raise error_of(LaunchError, ValueError, message)
        everything = set(range(len(arrays)))
        check_writable(arguments, everything)

        def run(stream: StreamImpl, leaves: tuple[Any, ...]) -> None:
            addresses = (x.ptr if isinstance(x, View) else x.ctypes.data for x in leaves)
            values = [each or struct.pack("Q", next(addresses)) for each in scalars]
            views = [leaf for leaf in leaves if isinstance(leaf, View)]
            command = self._command(values, sizes)
            if 0 not in sizes.groups:
                on_host = len(views) < len(leaves)
                stream.submit(command, [], views, leaves if on_host else None, self, on_host)

        dispatch(run, devctx, sizes.stream, arguments, set(), everything)

    def _scalar(self, number: int, value: Any) -> bytes | None:
        """A scalar's bytes, or `None` for an array."""
        dtype = self._signature[number] if self._signature else None
        if not (isinstance(value, View | np.ndarray | BufferBase) or importing.is_foreign(value)):
            scalar = self._as_numpy(number, value, dtype)
            self._check_size(number, scalar.nbytes, f"a scalar of {scalar.dtype}")
            return scalar.tobytes()
        if dtype is not None:
            raise self._error(TypeError, number, f"is an array, but its signature has {dtype}")
        self._check_size(number, 8, "an array's address")
        return None

    def _as_numpy(self, number: int, value: Any, dtype: dtypes.DType | None) -> np.generic:
        """The argument as a scalar of `dtype`, if a signature gives one. `None` is a null array."""
        if dtype is not None and isinstance(value, int | float | complex | np.generic):
            if np.asarray(value).dtype.kind in "fcV" and dtype.kind in "iub":
                raise self._error(TypeError, number, f"is {value}, but its signature has {dtype}")
            with dtypes.converting(f"the argument {number} of {self.name} is no {dtype}"):
                # NumPy checks the range of Python's numbers, but lets its own wrap.
                plain = value.item() if isinstance(value, np.number) else value
                value = np.array(plain, dtype)[()]
        elif value is None and dtype is None:
            value = np.uint64(0)
        elif self._signature and dtype is None:
            raise self._error(TypeError, number, f"is {value!r}, but its signature has an array")
        if not isinstance(value, np.generic) or not dtypes.is_supported(value.dtype):
            problem = (
                f"is a {type(value).__name__}, which doesn't say how to pass it. Give an array "
                "or a NumPy scalar, such as np.int32(1), or give the kernel a signature."
            )
            raise self._error(TypeError, number, problem)
        return value

    def _check_size(self, number: int, size: int, what: str) -> None:
        if self._declared is not None and size != (declared := self._declared[number][1]):
            problem = f"is {what}, of {size} bytes, but the module declares {declared}"
            raise self._error(TypeError, number, problem)

    def _command(self, values: list[bytes], sizes: Groups) -> Command:
        groups, group, shared_bytes, _ = sizes
        if self._declared is None:
            block = self._devctx.driver.pack(values, groups, group)
        else:
            block = b""
            for (offset, _), value in zip(self._declared, values, strict=True):
                block = block.ljust(offset, b"\0") + value
        if (size := len(block)) not in self._functions:
            self._functions.setdefault(size, _native.Function(self._loaded.handle, size))
        words = memoryview(block + bytes(-size % 8)).cast("Q").tolist()
        return Command.launch(self._functions[size], words, groups, group, shared_bytes)

    def _check_count(self, count: int, given: str, kind: type[Error]) -> None:
        if self._declared is not None and count != len(self._declared):
            message = f"{self.name} has {len(self._declared)} parameters, but {given} {count}"
            raise error_of(kind, TypeError, message)

    def _error(self, builtin: type[Exception], which: object, problem: str) -> LaunchError:
        return error_of(LaunchError, builtin, f"the argument {which} of {self.name} {problem}")
