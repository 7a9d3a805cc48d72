"""Each of our readers as a function of bytes, with its samples. It may raise only `lw.Error`.

Sizes that a reader gives go to C++ and to drivers, so they are checked too. No damaged code is run.
"""

import base64
import hashlib
import json
import os
import re
import tempfile
import zlib
from functools import cache, partial
from pathlib import Path

import lanewise as lw
from fuzz import samples
from lanewise.api.binaries import manifests
from lanewise.compiler import cache as disk_cache
from lanewise.drivers import binaries, code_objects, formats, objects
from lanewise.drivers.level_zero import parameters

READERS = {}


def reader(make_samples):
    def register(function):
        READERS[function.__name__] = function, make_samples
        return function

    return register


def read(name, data):
    """Says whether the reader took it."""
    try:
        READERS[name][0](data)
    except lw.Error:
        return False
    return True


def require_sizes(numbers):
    assert all(type(number) is int and 0 <= number < 2**31 for number in numbers)


@reader(lambda: [samples.PTX, samples.spirv_record()])
def unsized(data):
    formats.may_print(data)
    binary = formats.read_unsized(data.partition(b"\0")[0], lambda size: data[:size])
    assert data.startswith(binary)
    formats.identify(binary)


@reader(lambda: [samples.PTX, samples.ours("sm_90")])
def ptx(data):
    for name in binaries.check_for_cuda(data)[:4]:
        for pair in formats.declared_parameters(data, name) or ():
            require_sizes(pair)


@reader(lambda: [samples.cubin(), binaries.FATBIN + bytes([1, 0, 16, 0, 8]) + bytes(15)])
def cubin(data):
    binaries.check_for_cuda(data)


@reader(lambda: [samples.ours("cpu")])
def cpu_object(data):
    binaries.check_for_cpu(data)
    objects.Object(data).needs()


@reader(lambda: [image := samples.code_object(samples.metadata()), samples.bundle(image)])
def code_object(data):
    for pairs in code_objects.read(data, "gfx90a:sramecc+:xnack-").kernels.values():
        require_sizes(number for pair in pairs for number in pair)


@reader(lambda: [samples.metadata()])
def amd_metadata(data):
    code_object(samples.code_object(data))


@reader(lambda: [samples.spirv_record(), samples.ours("spirv")])
def spirv(data):
    for kernel in list(parameters.read(data).kernels.values())[:8]:
        require_sizes(each.size for each in kernel)


def _zebins():
    kinds = (
        (samples.EMBEDDED_SPIRV, samples.spirv_record()),
        (samples.ZE_INFO, samples.ZE_INFO_TEXT),
    )
    return [samples.elf(samples.INTEL, [(kind, contents, 0)]) for kind, contents in kinds]


@reader(_zebins)
def zebin(data):
    spirv(data)


@reader(lambda: [samples.ZE_INFO_TEXT])
def ze_info(data):
    spirv(samples.elf(samples.INTEL, [(samples.ZE_INFO, data, 0)]))


@cache
def _own_binary():
    """The code, and its manifest's fields as they would be if it assumed nothing."""
    body, text = re.split(rb"\n// lanewise manifest \d: ", samples.ours("cpu"))
    return body, json.loads(text) | {"premises": [], "apart": False, "general": None}


def manifest_with(**changes):
    return json.dumps(_own_binary()[1] | changes).encode()


def _manifests():
    packed = base64.b32encode(zlib.compress(_own_binary()[0])).decode()
    size = [1, 0, 0]
    assuming = manifest_with(
        premises=[[[1, [size]], [-1, []]]],
        widening=[4, 1, [[size, 4]]],
        general=json.loads(manifest_with(binary=packed)),
    )
    return [manifest_with(), assuming]


@reader(_manifests)
def manifest(data):
    """Behind sound code. The launch is only captured, so its arguments are packed and no more."""
    kernel = lw.load_module(_own_binary()[0] + manifests.MARKER + data, "cpu").kernel("scale")
    x = lw.empty(4, "float32", device="cpu")
    with lw.capture():
        kernel.over(4)(x, 2.0)


@cache
def _sound_entry():
    """The file of the one entry in a cache of this process's own, and its bytes."""
    _sound_entry.folder = folder = tempfile.TemporaryDirectory(prefix="lanewise-cache-")
    _fetch(folder.name)
    (path,) = (each for each in Path(folder.name).rglob("*") if each.is_file())
    return path, path.read_bytes()


def _fetch(folder):
    before, os.environ["LANEWISE_CACHE_DIR"] = os.environ["LANEWISE_CACHE_DIR"], str(folder)
    try:
        disk_cache._memory.clear()
        return disk_cache.fetch("key", partial(bytes, b"contents"))
    finally:
        os.environ["LANEWISE_CACHE_DIR"] = before


@reader(lambda: [_sound_entry()[1]])
def cache_entry(data):
    path, sound = _sound_entry()
    path.write_bytes(data)
    if data[:32] == hashlib.sha256(path.name.encode() + data[32:]).digest():
        sound = data  # the fuzzer watches comparisons, and so can copy the right checksum
    assert _fetch(path.parents[1]) == sound[32:]
    assert path.read_bytes() == sound
