"""`topology.py FOLDER CHIP...` describes a host and its GPUs, as Linux does under /sys."""

import os
import sys
from pathlib import Path

FIRST_ID, FIRST_MINOR, MEMORY = 4000, 128, 2 << 30
"""As in machine.h."""
SYSTEM_MEMORY, HIDDEN_FROM_HOST, PCIE, XGMI = 0, 2, 2, 11


def write(path, text="", **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "".join(f"{name} {value}\n" for name, value in fields.items()))


def host(node):
    """It has no link to a GPU, which is how Linux says that it can't reach the GPU's memory."""
    write(node / "gpu_id", "0\n")
    none = dict.fromkeys(("simd_count", "caches_count", "io_links_count", "p2p_links_count"), 0)
    write(node / "properties", cpu_cores_count=os.cpu_count(), mem_banks_count=1, **none)
    write(node / "mem_banks/0/properties", heap_type=SYSTEM_MEMORY, size_in_bytes=16 << 30)


def gpu(node, number, chip, peers):
    major, minor, step = int(chip[3:-2]), int(chip[-2], 16), int(chip[-1], 16)
    wide, first_simd = major == 9, (1 << 31) + 4096 * (number + 1)
    write(node / "gpu_id", f"{FIRST_ID + number}\n")
    write(
        node / "properties",
        cpu_cores_count=0,
        simd_count=16,
        mem_banks_count=1,
        caches_count=1,
        io_links_count=1 + len(peers),
        p2p_links_count=0,
        simd_id_base=first_simd,
        max_waves_per_simd=8 if wide else 16,
        lds_size_in_kb=64,
        num_gws=64,
        wave_front_size=64 if wide else 32,
        array_count=2,
        simd_arrays_per_engine=1 if wide else 2,
        cu_per_simd_array=2 if wide else 4,
        simd_per_cu=4 if wide else 2,
        max_slots_scratch_cu=32,
        gfx_target_version=10_000 * major + 100 * minor + step,
        vendor_id=0x1002,
        device_id=0x744C,
        location_id=256 * (number + 1),
        drm_render_minor=FIRST_MINOR + number,
        num_sdma_engines=2,
        num_sdma_queues_per_engine=6,
        num_cp_queues=8,
        max_engine_clk_fcompute=2000,
        fw_version=2000,
        sdma_fw_version=20,
        capability=0x2280,
        unique_id=number + 1,
        num_xcc=1,
        hive_id=int(bool(peers)),
    )
    bank = {"size_in_bytes": MEMORY, "width": 384, "mem_clk_max": 1200}
    write(node / "mem_banks/0/properties", heap_type=HIDDEN_FROM_HOST, **bank)
    cache = {"level": 2, "size": 4096, "cache_line_size": 128, "type": 9}
    write(node / "caches/0/properties", processor_id_low=first_simd, **cache)
    link = {"node_from": number + 1, "node_to": 0, "weight": 20, "max_bandwidth": 32000, "flags": 1}
    write(node / "io_links/0/properties", type=PCIE, **link)
    for place, peer in enumerate(peers, 1):
        write(node / f"io_links/{place}/properties", type=XGMI, **link | {"node_to": peer + 1})


if __name__ == "__main__":
    root, chips = Path(sys.argv[1]), sys.argv[2:]
    write(root / "generation_id", "1\n")
    write(root / "system_properties", platform_oem=0, platform_id=0, platform_rev=0)
    host(root / "nodes/0")
    for number, chip in enumerate(chips):
        peers = set(range(len(chips))) - {number} if os.environ.get("HIP_RIG_LINKED") else ()
        gpu(root / f"nodes/{number + 1}", number, chip, peers)
