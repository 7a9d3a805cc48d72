"""Where a launch runs: where its stream or `device=` says, else where its arrays are."""

from __future__ import annotations

from lanewise._native import View
from lanewise.api.arguments import Arguments
from lanewise.errors import Error, LaunchError, refusal
from lanewise.runtime import discovery
from lanewise.runtime.device import Device
from lanewise.runtime.stream import Stream


def named_stream(stream: object, kind: type[Error]) -> Stream | None:
    if stream is None or isinstance(stream, Stream):
        return stream
    if type(stream) is int and stream == 0:  # as CUDA spells the default
        return None
    raise refusal(kind, TypeError, f"a stream must be one of Lanewise's, or None, not {stream!r}")


def named_device(stream: Stream | None, spec: Device | str | None) -> Device | None:
    device = None if spec is None else discovery.device(spec)
    if stream is None:
        return device
    if device is not None and device is not stream.device:
        message = f"the launch names {device}, but its stream is on {stream.device}"
        raise refusal(LaunchError, ValueError, message)
    found: Device = stream.device
    return found


def place(named: Device | None, arguments: Arguments) -> Device:
    device, reason = named, "the launch is"
    for leaf, path in zip(arguments.leaves, arguments.paths, strict=True):
        if not isinstance(leaf, View):
            continue
        if device is None:
            device, reason = leaf.device, f"{path} is"
        elif leaf.device is not device:
            message = (
                f"the argument {path} of {arguments.kernel} is on {leaf.device}, but {reason} on "
                f'{device}. Move it with .to("{device}").'
            )
            raise refusal(LaunchError, ValueError, message)
    return device or discovery.device()
