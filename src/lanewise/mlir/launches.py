"""Launches. Their arguments don't say what a kernel reads or writes, nor which are addresses."""

from __future__ import annotations

import math

import numpy as np

from lanewise._native import Command, ForeignFunction, View
from lanewise.api.geometry import excess
from lanewise.drivers.protocol import Axes
from lanewise.errors import LaunchError, refusal
from lanewise.mlir import addresses, failures, handles, memory, registered, streams, transfers
from lanewise.mlir.modules import NO_CLUSTER, Built, Kernel, kernels
from lanewise.runtime.heap import GRANULE, block_at
from lanewise.runtime.native_stream import NativeStream

LOWEST_ADDRESS = 1 << 16

Sizes = tuple[Axes, Axes, int]
"""The groups, their size, and their bytes of dynamic shared memory."""


def launch(function: int, *arguments: int) -> None:
    gx, gy, gz, x, y, z, shared, stream, params, count = arguments
    if not failures.kept:
        sizes = (gx, gy, gz), (x, y, z), shared
        streams.run(stream, _launch, _kernel(function), sizes, params, count, None)


def launch_together(
    cooperative: bool, function: int, stream: int, params: int, shared: int, *axes: int
) -> None:
    """A launch whose groups run in clusters, or all at once."""
    gx, gy, gz, x, y, z, cx, cy, cz = axes
    if not failures.kept:
        sizes, together = ((gx, gy, gz), (x, y, z), shared), ((cx, cy, cz), cooperative)
        streams.run(stream, _launch, _kernel(function), sizes, params, None, together)


def _kernel(handle: int) -> Kernel:
    if (kernel := kernels.get(handle)) is None or not kernel.code.loads:
        raise handles.stale(handle, "kernel")
    return kernel


def _launch(
    stream: NativeStream,
    kernel: Kernel,
    sizes: Sizes,
    params: int,
    count: int | None,
    together: tuple[Axes, bool] | None,
) -> None:
    site = stream.site
    built = kernel.built.get(site) or kernel.built.setdefault(site, Built(kernel, site))
    if count is not None and count not in built.counts:
        problem = f"{count} arguments, but has {len(built.parameters)} parameters"
        raise _refusal(TypeError, built, problem)
    if sizes != built.sizes:
        _check(built, *sizes)
        if 0 in sizes[0]:
            return
        built.sizes = sizes
    function = built.plain if together is None else _variant(built, sizes[0], *together)
    try:
        words = function.gather(params)
    except ValueError:
        raise _refusal(ValueError, built, "a null pointer to its arguments") from None
    if transfers.pending:
        transfers.follow(stream)
    own = memory.allocations
    for place in built.pointers:
        if (word := words[place]) >= LOWEST_ADDRESS and (
            word not in own or own[word].block.site is not site
        ):
            return _launch_on_others(stream, built, function, words, sizes)
    stream._submit(Command.launch(function, words, *sizes), (), (), None, built)


def _launch_on_others(
    stream: NativeStream, built: Built, function: ForeignFunction, words: list[int], sizes: Sizes
) -> None:
    """Arguments may point into Lanewise's arrays, which count as written, or to the host."""
    site = stream.site
    arrays: list[View] = []
    copies: dict[registered.Range, _Copy] = {}
    for place in built.pointers:
        if (word := words[place]) < LOWEST_ADDRESS:
            continue
        if found := block_at(word):
            block = found[1]
            if found[0].memory != "host":
                memory.require_reach(site, block, f"an argument of {built.name}")
            if block.address not in memory.allocations:
                arrays.append(memory.bytes_of(site, block, block.address, block.requested))
        elif ranges := registered.overlapping(word, word + 1):
            if (shift := (span := ranges[0]).shift(site)) is None:
                shift = (copies.get(span) or copies.setdefault(span, _Copy(stream, span))).shift
            words[place] += shift
    stream._submit(Command.launch(function, words, *sizes), (), arrays, copies or None, built)
    if copies:
        stream._synchronize()
        for each in copies.values():
            each.write_back()


class _Copy:
    """Stands in for registered memory that the device can't reach, during one launch."""

    def __init__(self, stream: NativeStream, span: registered.Range) -> None:
        site, size, skew = stream.site, span.end - span.begin, span.begin % GRANULE
        addresses.require(span.begin, size, "a registered range")
        stream._record().wait()
        self._lease = site.heaps["shared"].lease_for_host(site, size + skew)
        self.shift = self._lease.block.address + skew - span.begin
        self._original = addresses.in_place(span.begin, size)
        self._copy = addresses.in_place(span.begin + self.shift, size)
        self._copy[:] = self._before = self._original.copy()

    def write_back(self) -> None:
        """The rest may be read-only, or be another thread's to write."""
        np.copyto(self._original, self._copy, where=self._copy != self._before)


def _check(built: Built, groups: Axes, group: Axes, shared_bytes: int) -> None:
    problem = excess(built.site, built.loaded, groups, group, shared_bytes)
    if min(groups) < 0 or min(group) < 1 or shared_bytes < 0:
        problem = f"{groups} groups of size {group} and {shared_bytes} bytes of shared memory"
    if problem:
        raise _refusal(ValueError, built, problem)


def _variant(built: Built, groups: Axes, cluster: Axes, cooperative: bool) -> ForeignFunction:
    site, problem = built.site, None
    if cluster == (1, 1, 1) and not site.driver.launches_clusters:
        cluster = NO_CLUSTER
    if cooperative and not site.driver.launches_cooperatively and math.prod(groups) > 1:
        problem = f"groups that must all run at once, which {site} doesn't promise"
    elif cluster == NO_CLUSTER:
        pass
    elif not site.driver.launches_clusters:
        problem = f"clusters of groups, which {site} doesn't have"
    elif min(cluster) < 1 or any(n % size for n, size in zip(groups, cluster, strict=True)):
        problem = f"{groups} groups, which don't make whole clusters of {cluster}"
    if problem:
        raise _refusal(ValueError, built, problem)
    return built.variant(cluster, cooperative and site.driver.launches_cooperatively)


def _refusal(builtin: type[Exception], built: Built, problem: str) -> LaunchError:
    return refusal(LaunchError, builtin, f"{built.name} was launched with {problem}")
