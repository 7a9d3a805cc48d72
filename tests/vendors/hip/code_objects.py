"""Reads a code object with AMD's comgr, as HIP does, and holds it against what we promise."""

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_int, c_size_t, c_uint64

from lanewise.compiler.code import MAX_GROUP_SIZE, POINTERS
from lanewise.compiler.targets.amdgcn import comgr

STRING, MAP, LIST = 1, 2, 3
VISITOR = ctypes.CFUNCTYPE(c_int, c_uint64, c_uint64, ctypes.c_void_p)

HIDDEN = {
    **{f"hidden_block_count_{axis}": 4 * place for place, axis in enumerate("xyz")},
    **{f"hidden_group_size_{axis}": 12 + 2 * place for place, axis in enumerate("xyz")},
    **{f"hidden_remainder_{axis}": 18 + 2 * place for place, axis in enumerate("xyz")},
    **{f"hidden_global_offset_{axis}": 40 + 8 * place for place, axis in enumerate("xyz")},
    "hidden_grid_dims": 64,
}
"""Those that HIP 6.0 knows and fills at no cost. A hostcall buffer would need PCIe atomics."""


def metadata(binary):
    library = comgr.load()
    with ExitStack() as owner:

        def node(name, *args):
            return library.make(owner, name, "destroy_metadata", *args)

        def read(handle):
            kind, size, entries = c_int(), c_size_t(), {}
            library.call("get_metadata_kind", handle, byref(kind))
            if kind.value == STRING:
                text = library.read("get_metadata_string", handle).rstrip(b"\0").decode()
                return int(text) if text.isdecimal() else text
            if kind.value == LIST:
                library.call("get_metadata_list_size", handle, byref(size))
                places = map(c_size_t, range(size.value))
                return [read(node("index_list_metadata", handle, place)) for place in places]

            def visit(key, value, _):
                entries[read(c_uint64(key)).removeprefix(".")] = read(c_uint64(value))
                return 0

            library.call("iterate_map_metadata", handle, VISITOR(visit), None)
            return entries

        return read(node("get_data_metadata", library.data(owner, comgr.EXECUTABLE, binary)))


def kernel_of(binary):
    (kernel,) = metadata(binary)["amdhsa.kernels"]
    return kernel


def check(code):
    whole = metadata(code.binary)
    (kernel,) = whole["amdhsa.kernels"]
    assert whole["amdhsa.target"] == f"amdgcn-amd-amdhsa--{code.target}"
    assert whole["amdhsa.version"] == [1, 2], "HIP 6.0 needs a code object of version 5"
    assert kernel["name"] == code.entry
    assert kernel["wavefront_size"] == (64 if code.target.startswith("gfx9") else 32)
    assert kernel["max_flat_workgroup_size"] == MAX_GROUP_SIZE
    assert kernel["uses_dynamic_stack"] in (0, "false")

    count, arguments = len(code.parameters), kernel.get("args", [])
    assert [(arg["offset"], arg["size"], arg["value_kind"]) for arg in arguments[:count]] == [
        (8 * place, 8, "global_buffer" if parameter.source in POINTERS else "by_value")
        for place, parameter in enumerate(code.parameters)
    ]
    for hidden in arguments[count:]:
        assert hidden["offset"] - 8 * count == HIDDEN.get(hidden["value_kind"]), hidden

    # LLVM drops an array that nothing uses. The dynamic memory starts where the others end.
    static = kernel["group_segment_fixed_size"]
    assert static <= code.shared_bytes and static % 16 == 0, (static, code.shared_bytes)
