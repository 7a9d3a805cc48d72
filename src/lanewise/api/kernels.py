"""`@kernel`, and what `.compile` gives."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, TypedDict, Unpack, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from lanewise._native import Launch, run_prologue
from lanewise.api.base import dtypes
from lanewise.api.launch import compiling, variants
from lanewise.api.launch.compiling import pipeline
from lanewise.api.launch.geometry import full_occupancy
from lanewise.api.launch.launcher import Launcher, Program, signature_of
from lanewise.api.launch.methods import BoundKernel
from lanewise.api.launch.parameters import Parameters
from lanewise.api.launch.placement import place
from lanewise.compiler.code import Code
from lanewise.compiler.signature import (
    ANY_LAUNCH,
    ArgumentType,
    ArrayType,
    CompoundType,
    ConstantType,
    Options,
    Signature,
    Variant,
)
from lanewise.compiler.source import snapshots
from lanewise.errors import CompileError, Error, LaunchError, error_of, private_constructor
from lanewise.runtime.contexts.context import current_context, devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import DeviceContext


@private_constructor("a Kernel comes from @lw.kernel")
class Kernel(Launcher):
    """A function that runs on a device, as `k.over(shape)(...)` or `k[groups, group_size](...)`."""

    def __init__(self, function: FunctionType, options: Options) -> None:
        def compile(signature: Signature, target: str) -> Code:
            return compiling.compile_kernel(function, signature, options, target)

        self._function = function
        super().__init__(Program(options, Parameters(function, options.name), compile))
        functools.update_wrapper(self, function, updated=())

    def __repr__(self) -> str:
        return f"<lanewise.Kernel {self._name}>"

    def __deepcopy__(self, memo: object = None) -> Kernel:
        return self

    __copy__ = __deepcopy__

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise _unsized(self._name)

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        """As a class's attribute, it is a method if its first parameter is `self`."""
        if instance is None or self._program.parameters.names[:1] != ("self",):
            return self
        return cast(Kernel, BoundKernel(self, instance))

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """Compile for a launch in groups with arguments like these.

        `target=`, such as `"sm_90"` or `"cpu"`, needs no such device. The default is the target
        of the device that the launch would run on.
        """
        try:
            return self._compile(None, args, kwargs)
        except CompileError as error:
            if "needs .over()" in str(error):
                call = f"{self._name}.over(shape).compile(...)"
                error.add_note(f"To compile it for .over(), call {call}.")
            raise

    def _compile(
        self, launch: Launch | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Compiled:
        parameters = self._program.parameters
        given, kwargs = kwargs, dict(kwargs)
        own = parameters.takes_keyword("target", kwargs.get("target"), args)
        target = None if own else kwargs.pop("target", None)
        arguments = parameters.describe(parameters.bind(args, kwargs))
        device = None
        if target is None:
            stream, named = (launch._stream, launch._device) if launch else (None, None)
            devctx = place(stream, named, arguments)
            device, target = devctx.device, devctx.driver.target
        elif not isinstance(target, str):
            message = f'a target is a name such as "sm_90" or "cpu", not {target!r}'
            raise error_of(CompileError, TypeError, message)
        signature = variants.ahead(signature_of(launch, arguments), launch, arguments.leaves)
        try:
            return Compiled(self, signature, target, launch, device)
        except CompileError:
            if not parameters.view_records(arguments):
                raise
        return self._compile(launch, args, given)


@private_constructor("compiled code comes from kernel.compile(*args)")
class Compiled(Launcher):
    """A kernel's code for one target, one kind of launch and one set of argument types.

    It launches as the kernel does. If it came from a launch, a call repeats that launch's sizes.
    """

    def __init__(
        self,
        kernel: Kernel,
        signature: Signature,
        target: str,
        launch: Launch | None,
        device: Device | None,
    ) -> None:
        super().__init__(kernel._program)
        self._signature = dataclasses.replace(signature, words=None)  # they hold the arguments
        self._origin = launch
        self._device = device
        self._compiled = self._program.compile(signature, target)
        self._general: Code | None = None
        if self._compiled.has_assumptions or self._compiled.sizes:
            # `binary` needs it as of the globals' present values.
            general = dataclasses.replace(signature, variant=signature.variant | ANY_LAUNCH)
            options = self._program.options
            self._general = pipeline.draft_kernel(kernel._function, general, options, target)

    def __repr__(self) -> str:
        return f"<lanewise.Compiled {self._name} for {self.target}>"

    def __reduce__(self) -> NoReturn:
        message = "compiled code can't be copied or pickled: pickle the kernel, or keep .binary"
        raise error_of(Error, TypeError, message)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        if self._origin is None:
            raise _unsized(self._name)
        self._origin._for(self)(*args, **kwargs)

    @property
    def target(self) -> str:
        """What it was compiled for, such as `"sm_90"`."""
        return self._compiled.target

    @property
    def llvm(self) -> str:
        """The LLVM IR, after optimisation."""
        return pipeline.optimized_llvm(self._compiled)

    @property
    def assembly(self) -> str:
        """PTX, SPIR-V as text, or the processor's assembly language."""
        text = pipeline.assembly(self._compiled)
        return (
            self.binary.decode()
            if text.encode() == self._compiled.binary and not self._compiled.prologue.arrays
            else text
        )

    @property
    def binary(self) -> bytes:
        """PTX, SPIR-V or an ELF object. `load_module` takes it."""
        from lanewise.api.binaries import manifests  # few programs need it, or its imports

        for array in self._compiled.prologue.arrays:
            message = f"a binary can't hold {array.name}: pass it to {self._name} as an argument"
            raise error_of(Error, TypeError, message)
        general = self._general and pipeline.with_binary(self._general)
        return manifests.attached(self._name, self._signature, self._compiled, general)

    def launch_config(self, shared_bytes: int = 0, max_group_size: int = 0) -> tuple[int, int]:
        """The fewest groups that fill the device, and their size.

        `shared_bytes` is a group's dynamic shared memory, and a `max_group_size` of 0 is no limit.
        """
        candidates = [devctx_of(self._device).device, *current_context().devices]
        devctx = devctx_of(next((d for d in candidates if compiling.runs_on(self.target, d)), None))
        devctx.require_open()
        usual = dataclasses.replace(self._signature, variant=Variant.USUAL)
        loaded = self._plan(usual, devctx).plan.loaded
        return full_occupancy(self._name, devctx, loaded, shared_bytes, max_group_size)

    def _compile(self, *request: object) -> NoReturn:
        message = f"{self._name} is compiled already; call .compile on the kernel itself"
        raise error_of(Error, TypeError, message)

    def _code(self, signature: Signature, devctx: DeviceContext) -> Code:
        if not compiling.runs_on(self.target, devctx.device):
            raise self._mismatch(ValueError, f"{self.target}, but {devctx} can't run that")
        if signature.rank != self._signature.rank:
            expected, given = _kind(self._signature.rank), _kind(signature.rank)
            raise self._mismatch(TypeError, f"{expected}, but this is {given}")
        pairs = zip(self._signature.arguments, signature.arguments, strict=True)
        for name, (old, new) in zip(self._program.parameters.names, pairs, strict=True):
            if _any_layout(new) not in (_any_layout(old), _any_layout(_rekeyed(old))):
                is_alike = _show(new) == _show(old)
                got = "another object that looks the same" if is_alike else _show(new)
                raise self._mismatch(TypeError, f"{name}: {_show(old)}, but got {got}")
        may_coarsen = self._compiled.may_coarsen
        variant = signature.variant if may_coarsen else signature.variant & ANY_LAUNCH
        signature = dataclasses.replace(signature, variant=variant | self._signature.variant)
        code, words = self._compiled, signature.words or (lambda _: None)
        is_current = all(g.holds() for g in code.guards) and run_prologue(code.prologue) is not None
        if signature == self._signature and is_current and code.has_sizes(words):
            return code
        sizes = {word: size for word, size in code.sizes if words(word) is None}  # with no launch
        signature = dataclasses.replace(signature, words=lambda word: sizes.get(word, words(word)))
        # Other strides, another variant, or a global that was rebound need other code.
        return self._program.compile(signature, self.target)


class _Options(TypedDict, total=False):
    checks: bool
    wraparound: bool
    fuse: bool | None
    fast_math: bool
    floats: DTypeLike | None
    atomic_updates: bool
    unsafe_fp_atomics: bool
    name: str | None


@overload
def kernel(function: Callable[..., None], /, **options: Unpack[_Options]) -> Kernel: ...
@overload
def kernel(**options: Unpack[_Options]) -> Callable[[Callable[..., None]], Kernel]: ...
def kernel(
    function: Callable[..., None] | None = None,
    /,
    *,
    checks: bool = True,
    wraparound: bool = True,
    fuse: bool | None = None,
    fast_math: bool = False,
    floats: DTypeLike | None = None,
    atomic_updates: bool = True,
    unsafe_fp_atomics: bool = False,
    name: str | None = None,
) -> Kernel | Callable[[Callable[..., None]], Kernel]:
    """Make a kernel of a function. It is compiled at its first launch with each set of types.

    `checks=False` drops the checks of indices, divisors, conversions and overflow.
    `wraparound=False` makes a negative index a bad one. `fuse=True` lets any multiply fuse with an
    add, and `fuse=False` none; by default only those in sums of products may. `fast_math` lets
    float arithmetic be fused, reordered and approximated. `floats=np.float32` gives 32 bits to
    Python's floats, and to the default dtype of arrays made in the kernel. `atomic_updates=False`
    promises that no two work-items update the same element with `a[k] += v`. `unsafe_fp_atomics`
    allows float atomics that a device can only do inexactly. `name` is what errors call the kernel.
    """
    if name is not None and not isinstance(name, str):
        raise error_of(Error, TypeError, f"a kernel's name is a str, not {name!r}")
    if fast_math and fuse is not None and not fuse:
        raise error_of(Error, ValueError, "fast_math fuses multiplies, so it can't have fuse=False")
    options = functools.partial(
        Options,
        checks=bool(checks),
        wraparound=bool(wraparound),
        fuse=None if fuse is None else bool(fuse),
        fast_math=bool(fast_math),
        floats=None if floats is None else _float_type(floats),
        atomic_updates=bool(atomic_updates),
        unsafe_fp_atomics=bool(unsafe_fp_atomics),
    )

    def decorate(function: Callable[..., None]) -> Kernel:
        if isinstance(function, Kernel):
            function = function._function
        if not isinstance(function, FunctionType):
            message = f"@kernel takes a function that is written in Python, not {function!r}"
            if isinstance(function, str):
                message += ". It needs no signature: the types are those of each launch's arguments"
            elif hasattr(function, "__wrapped__"):
                message += ". Leave out its other decorator"
            raise error_of(CompileError, TypeError, message)
        snapshots.take(function)
        return Kernel(function, options(name or function.__name__))

    return decorate if function is None else decorate(function)


def _float_type(floats: DTypeLike) -> type[np.float32 | np.float64]:
    with dtypes.converting("`floats` is np.float32 or np.float64"):
        kind = np.dtype(floats).type
    if kind is not np.float32 and kind is not np.float64:
        raise error_of(Error, ValueError, f"`floats` is np.float32 or np.float64, not {floats!r}")
    return kind


def _unsized(name: str) -> LaunchError:
    message = f"a launch needs a size: {name}.over(shape)(...) or {name}[groups, group_size](...)"
    return error_of(LaunchError, TypeError, message)


def _kind(rank: int | None) -> str:
    return "a launch in groups" if rank is None else f"a launch over a {rank}-dimensional shape"


def _any_layout(argument: ArgumentType) -> ArgumentType:
    if isinstance(argument, CompoundType):
        return CompoundType(argument.kind, argument.names, tuple(map(_any_layout, argument.items)))
    return ArrayType(argument.dtype, argument.ndim) if isinstance(argument, ArrayType) else argument


def _rekeyed(argument: ArgumentType) -> ArgumentType:
    """With a constant's present key, as a `cached_property` adds an attribute to a dataclass."""
    return ConstantType(argument.value) if isinstance(argument, ConstantType) else argument


def _show(argument: ArgumentType) -> str:
    if isinstance(argument, ArrayType):
        return f"a {argument.ndim}-dimensional array of {argument.dtype}"
    if isinstance(argument, CompoundType):
        return f"{argument.kind.__name__}({', '.join(map(_show, argument.items))})"
    if isinstance(argument, ConstantType):
        return repr(argument.value)
    weak = type(argument.dtype.type().item()).__name__
    return f"a Python {weak}" if argument.weak else f"a scalar of {argument.dtype}"
