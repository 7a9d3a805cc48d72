"""Launches. Their arguments don't say what a kernel reads or writes, nor which are addresses."""

from __future__ import annotations

import math

from lanewise._native import Command, ForeignFunction, Relaunch, View
from lanewise.api.launch.geometry import exceeded_limit
from lanewise.drivers.protocol import Axes
from lanewise.errors import LaunchError, error_of
from lanewise.mlir import (
    failures,
    handles,
    memory,
    modules,
    registered,
    streams,
    tensor_maps,
    transfers,
)
from lanewise.mlir.modules import NO_CLUSTER, Kernel, LoadedKernel
from lanewise.runtime.contexts.device_context import DeviceContext
from lanewise.runtime.memory.allocator import block_at
from lanewise.runtime.streams.stream_impl import StreamImpl

LOWEST_ADDRESS = 1 << 16
"""A smaller argument is surely a number."""

Sizes = tuple[Axes, Axes, int]
"""The groups, their size, and their bytes of dynamic shared memory."""


def launch(function: int, stream: int, params: int, *numbers: int) -> None:
    """The fast path repeats the kernel's last launch with new arguments.

    `numbers` has the groups, their size, their shared bytes and the count of arguments.
    """
    kernel, binding = modules.kernels.get(function), streams.bound.get(stream)
    if kernel and kernel.last and binding and not (failures.kept or transfers.pending):
        same, devctx, relaunch, loaded = kernel.last
        with binding.lock:
            if (
                numbers == same
                and streams.bound.get(stream) is binding
                and binding.stream.devctx is devctx
                and (stream > kernel.asked or devctx in modules.complete)
                and relaunch.submit(binding.stream, params, loaded)
            ):
                return
    if not failures.kept:
        streams.run(stream, _launch_plain, stream, _kernel(function), params, numbers)


def launch_cooperative(
    cooperative: bool, function: int, stream: int, params: int, shared: int, *axes: int
) -> None:
    """A launch whose groups run in clusters, or all at once."""
    gx, gy, gz, x, y, z, cx, cy, cz = axes
    sizes = (gx, gy, gz), (x, y, z), shared

    def submit(own: StreamImpl) -> None:
        loaded = _prepare(own.devctx, stream, _kernel(function), sizes)
        _submit(own, loaded, _variant(loaded, sizes[0], (cx, cy, cz), cooperative), params, sizes)

    if not failures.kept:
        streams.run(stream, submit)


def _kernel(handle: int) -> Kernel:
    if (kernel := modules.kernels.get(handle)) is None:
        raise handles.stale(handle, "kernel")
    return kernel


def _launch_plain(
    stream: StreamImpl, handle: int, kernel: Kernel, params: int, numbers: tuple[int, ...]
) -> None:
    gx, gy, gz, x, y, z, shared, count = numbers
    devctx, sizes = stream.devctx, ((gx, gy, gz), (x, y, z), shared)
    loaded = _prepare(devctx, handle, kernel, sizes)
    if count not in loaded.counts:
        problem = f"{count} arguments, but has {len(loaded.parameters)} parameters"
        raise _launch_error(TypeError, loaded, problem)
    if relaunch := _submit(stream, loaded, loaded.plain, params, sizes):
        kernel.last = numbers, devctx, relaunch, loaded


def _prepare(devctx: DeviceContext, stream: int, kernel: Kernel, sizes: Sizes) -> LoadedKernel:
    loaded = kernel.loaded_in(devctx)
    if sizes != loaded.checked:
        _check(loaded, *sizes)
        loaded.checked = sizes
    if handles.FIRST <= stream < kernel.asked and devctx not in modules.complete:
        modules.load_all(devctx)  # other launches may follow while this one runs
    return loaded


def _submit(
    stream: StreamImpl, loaded: LoadedKernel, function: ForeignFunction, params: int, sizes: Sizes
) -> Relaunch | None:
    """Arguments may point into Lanewise's arrays, which count as written, or to the host."""
    if 0 in sizes[0]:
        return None
    try:
        words = function.gather(params)
    except ValueError:
        raise _launch_error(ValueError, loaded, "a null pointer to its arguments") from None
    transfers.follow(stream)
    devctx = stream.devctx
    arrays: list[View] = []
    copies: dict[registered.Range, registered.Copy] = {}
    numbers = dict.fromkeys(loaded.pointers, 0)  # the words that turn out to be no addresses
    for place in loaded.pointers:
        if (word := words[place]) < LOWEST_ADDRESS:
            continue
        word = tensor_maps.tensors.get(word, word)  # a map stands for its tensor
        if (own := memory.allocations.get(word)) and own.block.devctx is devctx:
            continue
        if found := block_at(word):
            block = found[1]
            if found[0].memory != "host":
                memory.require_reach(devctx, block, f"an argument of {loaded.name}")
            if block.address not in memory.allocations:
                arrays.append(memory.bytes_of(devctx, block, block.address, block.requested))
        elif word != words[place]:
            continue  # the map has the device's address already
        elif ranges := registered.overlapping(word, word + 1):
            span = ranges[0]
            if (shift := span.shift(devctx)) is None:
                if span not in copies:
                    copies[span] = registered.Copy(stream, span)
                shift = copies[span].shift
            words[place] += shift
        else:
            numbers[place] = word
    command = Command.launch(function, words, *sizes)
    stream.submit(command, (), arrays, copies or None, loaded)
    if copies:
        stream.synchronize()
        for each in copies.values():
            each.write_back()
    return Relaunch(command, list(numbers.items()), LOWEST_ADDRESS, memory.starts[devctx])


def _check(loaded: LoadedKernel, groups: Axes, group: Axes, shared_bytes: int) -> None:
    problem = exceeded_limit(loaded.devctx, loaded.entry, groups, group, shared_bytes)
    if min(groups) < 0 or min(group) < 1 or shared_bytes < 0:
        problem = f"{groups} groups of size {group} and {shared_bytes} bytes of shared memory"
    if problem:
        raise _launch_error(ValueError, loaded, problem)


def _variant(
    loaded: LoadedKernel, groups: Axes, cluster: Axes, cooperative: bool
) -> ForeignFunction:
    devctx, problem = loaded.devctx, None
    if cluster == (1, 1, 1) and not devctx.driver.launches_clusters:
        cluster = NO_CLUSTER
    if cooperative and not devctx.driver.launches_cooperatively and math.prod(groups) > 1:
        problem = f"groups that must all run at once, which {devctx} doesn't promise"
    elif cluster == NO_CLUSTER:
        pass
    elif not devctx.driver.launches_clusters:
        problem = f"clusters of groups, which {devctx} doesn't have"
    elif min(cluster) < 1 or any(n % size for n, size in zip(groups, cluster, strict=True)):
        problem = f"{groups} groups, which don't make whole clusters of {cluster}"
    if problem:
        raise _launch_error(ValueError, loaded, problem)
    return loaded.variant(cluster, cooperative and devctx.driver.launches_cooperatively)


def _launch_error(builtin: type[Exception], loaded: LoadedKernel, problem: str) -> LaunchError:
    return error_of(LaunchError, builtin, f"{loaded.name} was launched with {problem}")
