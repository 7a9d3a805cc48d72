"""Tensor maps: the descriptors through which NVIDIA's TMA copies boxes of a tensor."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator

from lanewise._native import Lock, Storage
from lanewise.drivers.protocol import TENSOR_MAP_BYTES, TiledTensor
from lanewise.errors import Error, error_of
from lanewise.mlir import addresses, choice, memory, registered
from lanewise.runtime.contexts.device_context import DeviceContext

MAX_RANK = 5
ELEMENT_BITS = 8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 4, 6
"""By `CUtensorMapDataType`."""
FLOATS = range(6, 13)
SWIZZLE_BYTES = 0, 32, 64, 128, 128, 128, 128
"""By `CUtensorMapSwizzle`."""
INTERLEAVE_32B = 2

tensors: dict[int, int] = {}
"""The address of each map's tensor, by the map's address on its device."""

_maps: dict[tuple[DeviceContext, TiledTensor], Storage] = {}
"""MLIR never frees a map, so equal ones are shared. None is overwritten, as GPUs cache them."""
_lock = Lock()


def encode(result: int, data_type: int, rank: int, address: int, *others: int) -> None:
    """The arguments are `cuTensorMapEncodeTiled`'s."""
    shape, strides, box, steps, *layout = others
    devctx = _capable_devctx(rank, data_type)
    addresses.require(result, TENSOR_MAP_BYTES, "the tensor map")
    tensor = TiledTensor(
        data_type,
        registered.device_address(address),
        addresses.read_numbers(shape, rank, "Q", "the list of sizes"),
        addresses.read_numbers(strides, rank - 1, "Q", "the list of strides"),
        addresses.read_numbers(box, rank, "I", "the box"),
        addresses.read_numbers(steps, rank, "I", "the list of element strides"),
        *layout,
    )
    ctypes.memmove(result, _encode(devctx, tensor), TENSOR_MAP_BYTES)


def encode_memref(rank: int, descriptor: int, data_type: int, box: int, *layout: int) -> int:
    """A map in the device's memory. The box, like the memref, has its innermost axis last."""
    devctx = _capable_devctx(rank, data_type)
    base, offset, shape, strides = addresses.read_memref(rank, descriptor)
    width, is_packed = divmod(ELEMENT_BITS[data_type], 8)
    if is_packed:
        raise _refusal(f"a memref has no packed elements, such as the data type {data_type}'s")
    if strides[-1] != 1 and shape[-1] > 1:
        raise _refusal(f"the memref's last stride must be 1, and its strides are {strides}")
    first = base + offset * width
    if memory.view(devctx, first, 1, "the memref") is None:
        raise _refusal(
            f"{devctx} can't reach the memref at {first:#x}. "
            "Allocate it with gpu.alloc, or register it with gpu.host_register"
        )
    tensor = TiledTensor(
        data_type,
        registered.device_address(first),
        shape[::-1],
        tuple(stride * width for stride in strides[-2::-1]),
        addresses.read_numbers(box, rank, "q", "the box")[::-1],
        (1,) * rank,
        *layout,
    )
    with _lock:
        if (devctx, tensor) not in _maps:
            _maps[devctx, tensor] = _upload(devctx, _encode(devctx, tensor))
        address = _maps[devctx, tensor].block.address
        tensors[address] = first
        # A launch's fast path orders nothing, so it takes only maps of the program's own memory.
        known = memory.starts[devctx]
        (known.add if base in memory.allocations else known.discard)(address)
    return address


def _capable_devctx(rank: int, data_type: int) -> DeviceContext:
    devctx = choice.current_devctx()
    if not devctx.driver.has_tensor_maps:
        raise _refusal(
            f"tensor maps need an NVIDIA GPU from sm_90, and {devctx} is {devctx.driver.name}"
        )
    if not 1 <= rank <= MAX_RANK:
        raise _refusal(f"the rank must be from 1 to {MAX_RANK}, and is {rank}")
    if not 0 <= data_type < len(ELEMENT_BITS):
        raise _refusal(f"there is no data type {data_type}")
    return devctx


def _upload(devctx: DeviceContext, encoded: bytes) -> Storage:
    storage = devctx.allocate_idle(TENSOR_MAP_BYTES, staging=False)
    source = ctypes.create_string_buffer(encoded, TENSOR_MAP_BYTES)
    devctx.copy_now(storage.block.address, ctypes.addressof(source), TENSOR_MAP_BYTES)
    return storage


def _encode(devctx: DeviceContext, tensor: TiledTensor) -> bytes:
    if problem := next(_problems(tensor), None):
        raise _refusal(problem)
    return devctx.driver.encode_tensor_map(tensor)


def _problems(tensor: TiledTensor) -> Iterator[str]:
    """The rules of cuda.h, but those for packed types. The driver says only that one is broken."""
    for name, value, count in (
        ("interleave", tensor.interleave, 3),
        ("swizzle", tensor.swizzle, len(SWIZZLE_BYTES)),
        ("L2 promotion", tensor.l2_promotion, 4),
        ("out-of-bounds fill", tensor.oob_fill, 2),
    ):
        if not 0 <= value < count:
            yield f"there is no {name} {value}"
    for name, values, most in (
        ("tensor's sizes", tensor.shape, 2**32),
        ("box's sizes", tensor.box, 256),
        ("element strides", tensor.element_strides, 8),
    ):
        if not all(1 <= value <= most for value in values):
            yield f"the {name} must be from 1 to {most:,}, and from the innermost are {values}"
    alignment = 32 if tensor.interleave == INTERLEAVE_32B else 16
    if tensor.address % alignment:
        yield f"the tensor's address, {tensor.address:#x}, isn't aligned to {alignment} bytes"
    for stride in tensor.strides:
        if stride % alignment or not 0 <= stride < 2**40:
            yield f"a stride of {stride:,} bytes isn't a multiple of {alignment} from 0 to 2**40"
    if tensor.interleave and len(tensor.shape) < 3:
        yield f"an interleaved tensor needs a rank of 3 or more, and has {len(tensor.shape)}"
    width, is_packed = divmod(ELEMENT_BITS[tensor.data_type], 8)
    row, span = tensor.box[0] * width, SWIZZLE_BYTES[tensor.swizzle]
    if not (tensor.interleave or is_packed):
        if row % 16:
            yield f"the box's innermost axis has {row} bytes, which isn't a multiple of 16"
        if 0 < span < row:
            yield f"the box's innermost axis has {row} bytes, above the swizzle's {span}"
    if tensor.oob_fill and tensor.data_type not in FLOATS:
        yield "only a tensor of floats can be filled with NaN out of bounds"


def _refusal(problem: str) -> Error:
    return error_of(Error, ValueError, problem)
