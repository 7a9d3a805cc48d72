"""AMD's code objects: which chip one is for, and what its kernels take.

HIP reports neither. It reads as many bytes of arguments as a kernel declares, whatever it is given.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from lanewise.drivers.binaries import (
    AMD,
    BUNDLE,
    COMPRESSED_BUNDLE,
    ELF,
    MACHINES,
    Elf,
    bad,
    limit_overlap,
    parameter_size,
    require,
)

_METADATA = b"AMDGPU", 32
_ABI_VERSION = 8
"""The byte of an ELF header that holds the code object's version, less 2."""


class CodeObject(NamedTuple):
    image: bytes
    version: int
    kernels: dict[str, list[tuple[int, int]]]
    """The offset and the size of each parameter that HIP doesn't fill in itself."""


def read(binary: bytes, device: str) -> CodeObject:
    """The code for a device such as `gfx90a:sramecc+:xnack-`."""
    if binary.startswith(COMPRESSED_BUNDLE):
        raise bad("is a compressed bundle. Build it with --no-offload-compress")
    images = list(_unbundled(binary)) if binary.startswith(BUNDLE) else [binary]
    found = dict(map(_described, images))
    for target in sorted(found, key=lambda target: "generic" in target):
        if _runs(target, device):
            return found[target]
    raise bad(
        f"is for {' and '.join(found) or 'no GPU'}, and can't run on {device}. "
        f"Build it with --offload-arch={device.partition(':')[0]}"
    )


def _runs(target: str, device: str) -> bool:
    """A feature that the code leaves out may be on or off."""
    (wanted, *features), (chip, *settings) = target.split(":"), device.split(":")
    if family := re.fullmatch(r"(gfx\d+)(?:-(\d))?-generic", wanted):  # HIP has the last word
        fits = chip[:-2] == family[1] and family[2] in (None, chip[-2])
    else:
        fits = chip == wanted
    return fits and set(features) <= set(settings)


def _unbundled(bundle: bytes) -> Iterator[bytes]:
    at, total = len(BUNDLE) + 8, 0
    require(bundle, at)
    for _ in range(int.from_bytes(bundle[len(BUNDLE) : at], "little")):
        require(bundle, at + 24)
        offset, size, name_size = struct.unpack_from("<3Q", bundle, at)
        name, at = bundle[at + 24 : at + 24 + name_size], at + 24 + name_size
        require(bundle, max(at, offset + size))
        limit_overlap(bundle, total := total + size)
        if b"-amd-amdhsa" in name and b"spirv" not in name:
            yield bundle[offset : offset + size]


def _described(image: bytes) -> tuple[str, CodeObject]:
    import msgpack  # only a process that loads AMD's code pays for it

    if not image.startswith(ELF):
        raise bad(f"is no code object, as an AMD GPU needs: it starts with {image[:16]!r}")
    if not (elf := Elf(image, MACHINES[AMD])).is_linked:
        raise bad("isn't linked yet. Link it with `ld.lld -shared`")
    if (version := image[_ABI_VERSION] + 2) < 4:
        raise bad(f"is a code object of version {version}. Build it with -mcode-object-version=5")
    try:
        metadata = msgpack.unpackb(dict(elf.notes())[_METADATA])
        # It follows a triple: `amdgcn-amd-amdhsa-`, whose last part newer LLVMs call `unknown`.
        target = metadata["amdhsa.target"].split("-", 4)[4]
        kernels = {str(each[".name"]): _parameters(each) for each in metadata["amdhsa.kernels"]}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise bad("is damaged: the metadata of its kernels can't be read") from None
    return target, CodeObject(image, version, kernels)


def _parameters(kernel: dict[str, Any]) -> list[tuple[int, int]]:
    return [
        (parameter_size(each[".offset"]), parameter_size(each[".size"]))
        for each in kernel.get(".args", ())
        if not each[".value_kind"].startswith("hidden_")
    ]
