"""Modules that another compiler made: Intel's ocloc, from OpenCL C."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCE = """
typedef struct { char small; long wide; short pair[2]; } Record;

kernel void shift(uchar small, global float* x, float by) { x[get_global_id(0)] += small * by; }

kernel void kinds(global long* out, char a, short b, int2 c, Record d, constant long* e) {
    out[0] = a, out[1] = b, out[2] = c.y, out[3] = d.small + d.pair[1], out[4] = e ? *e : -1;
}

kernel void reverse(global int* x, local int* room) {
    size_t i = get_local_id(0), n = get_local_size(0);
    room[i] = x[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[i] = room[n - 1 - i];
}

__attribute__((reqd_work_group_size(16, 1, 1))) kernel void sixteen(global int* x) { *x = 16; }

kernel void hidden(ulong address) { *(global int*)address = 7; }

kernel void two_rooms(global int* x, local int* a, local int* b) { a[*x] = 1, *x = b[0]; }

kernel void picture(global float4* x, read_only image2d_t image) {
    *x = read_imagef(image, (int2)0);
}
"""


@cache
def built(*options, device="tgllp", source=SOURCE):
    """The native binary, and the SPIR-V if ocloc leaves that."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cl").write_text(source)
        command = ["ocloc", "compile", "-q", "-file", "k.cl", "-device", device, *options]
        subprocess.run([*command, "-output_no_suffix"], cwd=folder, check=True)
        files = {path.suffix: path.read_bytes() for path in Path(folder).iterdir()}
    return files.get(".bin") or files.get(""), files.get(".spv")


def spirv():
    return built()[1]
