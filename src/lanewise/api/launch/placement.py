"""Where a launch runs: where its stream or `device=` says, else where its arrays are."""

from __future__ import annotations

from lanewise._native import View
from lanewise.api.base.buffer_base import BufferBase
from lanewise.api.launch.arguments import Arguments
from lanewise.errors import Error, LaunchError, error_of
from lanewise.runtime.contexts import discovery
from lanewise.runtime.contexts.context import current_context, devctx_of
from lanewise.runtime.contexts.device import Device
from lanewise.runtime.contexts.device_context import ContextImpl, DeviceContext
from lanewise.runtime.handles.stream import Stream
from lanewise.runtime.memory import host_access


def named_stream(stream: object, kind: type[Error]) -> Stream | None:
    if stream is None or isinstance(stream, Stream):
        return stream
    if type(stream) is int and stream == 0:  # as CUDA spells the default
        return None
    if hasattr(stream, "__cuda_stream__"):
        return Stream.from_native(stream)
    message = (
        f"a stream must be one of Lanewise's, have __cuda_stream__, or be None, not {stream!r}"
    )
    if kind is LaunchError:  # most likely, something else has landed in the stream's place
        message += (
            ". A launch is k.over((rows, columns), stream)(*args), "
            "or k[groups, group_size, stream, shared_bytes](*args)"
        )
    raise error_of(kind, TypeError, message)


def named_device(stream: Stream | None, spec: Device | str | None) -> Device | None:
    device = None if spec is None else discovery.device(spec)
    if stream is None:
        return device
    if device is not None and device is not stream.device:
        message = f"the launch names {device}, but its stream is on {stream.device}"
        raise error_of(LaunchError, ValueError, message)
    return stream.device


def place(stream: Stream | None, named: Device | None, arguments: Arguments) -> DeviceContext:
    devctx = _devctx(stream, named, arguments)
    for leaf, path in zip(arguments.leaves, arguments.paths, strict=True):
        if (
            isinstance(leaf, View)
            and leaf._devctx is not devctx
            and not devctx.reaches(leaf._storage.block)
        ):
            message = (
                f"the argument {path} of {arguments.kernel} is in host memory that the driver of "
                f"{leaf._devctx} has pinned, and {devctx} can't reach that. "
                f'Make it with device="{devctx}".'
            )
            raise error_of(LaunchError, ValueError, message)
    return devctx


def _devctx(stream: Stream | None, named: Device | None, arguments: Arguments) -> DeviceContext:
    context = _context(stream, arguments)
    device, reason, nearest = named, "the launch is", None
    for leaf, path in zip(arguments.leaves, arguments.paths, strict=True):
        if not isinstance(leaf, View):
            continue
        there = leaf._devctx.device
        if host_access.memory_of(leaf) == "host":
            nearest = nearest or there
        elif device is None:
            device, reason = there, f"{path} is"
        elif there is not device:
            message = (
                f"the argument {path} of {arguments.kernel} is on {there}, but {reason} on "
                f'{device}. Move it with .to("{device}").'
            )
            raise error_of(LaunchError, ValueError, message)
    device = device or nearest
    if context is None or context is current_context()._impl:
        return devctx_of(device)
    if device is None:
        return context.find_devctx(discovery.device()) or context.devctx(context.devices[0])
    return context.devctx(device)


def _context(stream: Stream | None, arguments: Arguments) -> ContextImpl | None:
    context, first = stream._impl.devctx.context if stream else None, "the launch's stream"
    for leaf, path in zip(arguments.leaves, arguments.paths, strict=True):
        if not isinstance(leaf, View | BufferBase):
            continue
        its = leaf._devctx.context if isinstance(leaf, View) else leaf._context
        if context is None:
            context, first = its, path
        elif its is not context:
            message = (
                f"the argument {path} of {arguments.kernel} belongs to another context than "
                f"{first} does: to {its!r}, and not to {context!r}"
            )
            raise error_of(LaunchError, ValueError, message)
    return context
