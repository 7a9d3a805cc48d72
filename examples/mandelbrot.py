"""Render a corner of the Mandelbrot set to a PNG. Each pixel runs a loop of its own length."""

import math
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import lanewise as lw

CENTRE = -0.7463 + 0.1102j
SPAN = 0.012
ESCAPE = 256.0
"""A wide bound on |z|^2 makes the fractional count smooth."""

PALETTE = [(3, 8, 60), (28, 100, 200), (235, 252, 255), (255, 170, 10), (90, 15, 20), (3, 8, 60)]


@lw.kernel
def mandelbrot(reals, imaginaries, steps, counts):
    """Count the steps until each point escapes, with a fraction; 0 for those that never do."""
    row, column = lw.index()
    cx, cy = reals[column], imaginaries[row]
    x = y = 0.0
    count = 0
    while count < steps and x * x + y * y <= ESCAPE:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        count += 1
    counts[row, column] = count + 4 - math.log2(math.log2(x * x + y * y)) if count < steps else 0


def mandelbrot_numpy(
    reals: NDArray[np.float32], imaginaries: NDArray[np.float32], steps: int
) -> NDArray[np.float32]:
    """The same counts. Points leave the arrays as they escape, so that no work is wasted."""
    c = (reals + 1j * imaginaries[:, None]).ravel()
    z = np.zeros_like(c)
    pixels = np.arange(c.size)
    counts = np.zeros(c.size, np.float32)
    for count in range(1, steps):
        z *= z
        z += c
        size = z.real**2 + z.imag**2
        escaped = size > ESCAPE
        if escaped.any():
            counts[pixels[escaped]] = count + 4 - np.log2(np.log2(size[escaped]))
            z, c, pixels = z[~escaped], c[~escaped], pixels[~escaped]
    return counts.reshape(imaginaries.size, reals.size)


def colours(counts: NDArray[np.float32]) -> NDArray[np.uint8]:
    phase = (0.62 * np.log(np.maximum(counts, 1)) + 0.75) % 1
    stops = np.linspace(0, 1, len(PALETTE))
    image = np.dstack([np.interp(phase, stops, channel) for channel in np.transpose(PALETTE)])
    return (image * (counts > 0)[..., None]).astype(np.uint8)


def main(
    width: int = 1600, height: int = 1000, steps: int = 1000, path: Path = Path("mandelbrot.png")
) -> None:
    reals = (CENTRE.real + SPAN * np.linspace(-0.5, 0.5, width)).astype(np.float32)
    imaginaries = CENTRE.imag + SPAN * height / width * np.linspace(0.5, -0.5, height)
    imaginaries = imaginaries.astype(np.float32)

    counts = lw.empty((height, width), np.float32)
    arguments = lw.asarray(reals), lw.asarray(imaginaries), steps, counts
    mandelbrot.over(counts.shape)(*arguments)  # the first launch compiles
    with lw.elapsed() as ours:
        mandelbrot.over(counts.shape)(*arguments)
    Image.fromarray(colours(counts.numpy())).save(path)
    print(f"Wrote {path}: {width} x {height} pixels, up to {steps} steps each")
    print(f"Lanewise {ours.seconds * 1e3:9.2f} ms on {counts.device.name}", flush=True)

    start = time.perf_counter()
    expected = mandelbrot_numpy(reals, imaginaries, steps)
    seconds = time.perf_counter() - start
    print(f"NumPy    {seconds * 1e3:9.2f} ms, {seconds / ours.seconds:.0f} times as long")

    # Orbits near the set's edge are chaotic, so there a fused multiply-add changes the count.
    agreement = np.isclose(counts.numpy(), expected, rtol=0.01).mean()
    assert agreement > 0.9, f"only {agreement:.1%} of the pixels agree with NumPy"


if __name__ == "__main__":
    main()
