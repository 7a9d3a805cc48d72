"""A histogram. Each group counts in shared memory, so that few atomics reach the global counts."""

import math

import numpy as np

import lanewise as lw

GROUP_SIZE = 256


@lw.kernel
def count(samples, low, high, bins: lw.Const[int], counts):
    local = lw.shared(bins, np.uint32)
    for slot in range(lw.local_id(), bins, lw.group_size()):
        local[slot] = 0
    lw.barrier()

    scale = bins / (high - low)
    for i in range(lw.global_id(), len(samples), lw.global_size()):
        if low <= samples[i] <= high:
            slot = math.floor((samples[i] - low) * scale)
            lw.atomic.add(local, min(slot, bins - 1), 1)
    lw.barrier()

    for slot in range(lw.local_id(), bins, lw.group_size()):
        if local[slot]:
            lw.atomic.add(counts, slot, local[slot])


def histogram(samples: lw.Array, low: float, high: float, bins: int) -> lw.Array:
    """As NumPy's: samples outside the range are left out, and the last bin includes `high`."""
    counts = lw.zeros(bins, np.uint64, device=samples.device)
    groups = samples.size // (64 * GROUP_SIZE) + 1
    count[groups, GROUP_SIZE](samples, low, high, bins, counts)
    return counts


def main(size: int = 10_000_000, bins: int = 32) -> None:
    # Samples on a grid of 1/1024, like a sensor's, which float32 sorts into bins without rounding.
    readings = np.round(np.random.default_rng(0).standard_normal(size, np.float32) * 1024) / 1024
    samples = lw.asarray(readings)
    counts = histogram(samples, -4.0, 4.0, bins).numpy()

    print(f"{size} samples on {samples.device.name}")
    for edge, number in zip(np.linspace(-4, 4, bins, endpoint=False), counts, strict=True):
        print(f"{edge:6.2f} {number:9} {'#' * round(60 * number / counts.max())}")

    np.testing.assert_array_equal(counts, np.histogram(readings, bins, (-4, 4))[0])


if __name__ == "__main__":
    main()
