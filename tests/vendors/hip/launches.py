"""Reads what reached the stand-in's queues, from the file that HIP_RIG_LOG named."""

import json
import struct
from pathlib import Path
from typing import NamedTuple


class Launch(NamedTuple):
    name: str
    gpu: int
    queue: int
    """One of the hardware's, which several streams may share."""
    global_size: tuple[int, int, int]
    """The work-items along each axis."""
    group: tuple[int, int, int]
    shared_bytes: int
    """Static and dynamic together."""
    private_bytes: int
    arguments: bytes
    """The kernel's own, and then those that HIP adds."""
    code: bytes
    """The kernel's instructions, as they lie in the GPU's memory."""

    @property
    def groups(self):
        return tuple(all_ // each for all_, each in zip(self.global_size, self.group, strict=True))

    @property
    def words(self):
        return struct.unpack_from(f"<{len(self.arguments) // 8}Q", self.arguments)


def read(path):
    """The launches in their order. Wait for the device first."""
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return [_launch(**json.loads(line)) for line in lines]


def _launch(name, global_size, group, arguments, code, **numbers):
    name, arguments, code = map(bytes.fromhex, (name, arguments, code))
    sizes = {"global_size": tuple(global_size), "group": tuple(group)}
    return Launch(name.decode(), arguments=arguments, code=code, **sizes, **numbers)
