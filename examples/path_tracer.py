"""A path tracer: matte, metal and glass spheres under a sky with a low sun, written to a PNG.

Its helpers are ordinary Python, so the same `pixel` also runs on NumPy arrays, as the check.
"""

from __future__ import annotations

import math
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import lanewise as lw

SEED = 7
MOST_BOUNCES = 10
GLASS_INDEX = 1.5
FAR = 1e30


Vector = NDArray[np.float32]


def vector(x: float, y: float, z: float) -> Vector:
    return np.array([x, y, z], np.float32)


def unit(v: Vector) -> Vector:
    return v * (1 / np.linalg.norm(v))


class Material(IntEnum):
    MATTE = 0
    METAL = 1
    GLASS = 2


class Camera(NamedTuple):
    """The ray through (u, v) of the image heads along `forward + right * u + up * v`."""

    eye: Vector
    forward: Vector
    right: Vector
    up: Vector


SPHERE = np.dtype(
    [
        ("centre", np.float32, 3),
        ("radius", np.float32),
        ("colour", np.float32, 3),
        ("roughness", np.float32),
        ("material", np.int32),
    ]
)

SUN = unit(vector(-0.7, 0.55, 0.45))
SUNLIGHT = vector(1.0, 0.82, 0.58)
HORIZON, ZENITH = vector(0.75, 0.72, 0.7), vector(0.12, 0.26, 0.6)


def nearest(spheres: NDArray[np.void], origin: Vector, direction: Vector) -> tuple[int, float]:
    """The first sphere that the ray meets, or -1, and the distance to it."""
    found, distance = -1, FAR
    for number, sphere in enumerate(spheres):
        offset = sphere["centre"] - origin
        middle = offset.dot(direction)
        miss = offset - direction * middle
        squared = sphere["radius"] ** 2 - miss.dot(miss)
        if squared > 0:
            half = math.sqrt(squared)
            reach = middle - half if middle - half > 1e-3 else middle + half
            if 1e-3 < reach < distance:
                found, distance = number, reach
    return found, distance


def on_sphere(u: float, v: float) -> Vector:
    z, angle = 1 - 2 * u, 2 * math.pi * v
    ring = math.sqrt(1 - z * z)
    return vector(ring * math.cos(angle), ring * math.sin(angle), z)


def reflected(direction: Vector, normal: Vector) -> Vector:
    return direction - normal * (2 * direction.dot(normal))


def through_glass(direction: Vector, normal: Vector, chance: float) -> Vector:
    """Refract, or reflect as often as Schlick's approximation says."""
    cosine, ratio = -direction.dot(normal), np.float32(1 / GLASS_INDEX)
    if cosine < 0:
        cosine, ratio, normal = -cosine, np.float32(GLASS_INDEX), -normal
    squared = 1 - ratio * ratio * (1 - cosine * cosine)
    head_on = ((GLASS_INDEX - 1) / (GLASS_INDEX + 1)) ** 2
    if squared < 0 or chance < head_on + (1 - head_on) * (1 - cosine) ** 5:
        return reflected(direction, normal)
    return direction * ratio + normal * (ratio * cosine - math.sqrt(squared))


def sky(direction: Vector) -> Vector:
    height = math.sqrt(max(direction[1], 0))
    return HORIZON * (1 - height) + ZENITH * height


def trace(spheres: NDArray[np.void], origin: Vector, direction: Vector, path: int) -> Vector:
    """The light that arrives along one random path."""
    light, weight = vector(0, 0, 0), vector(1, 1, 1)
    for bounce in range(MOST_BOUNCES):
        found, distance = nearest(spheres, origin, direction)
        if found < 0:
            return light + weight * sky(direction)

        sphere = spheres[found]
        origin = origin + direction * distance
        normal = unit(origin - sphere["centre"])
        weight *= sphere["colour"]
        u, v = lw.random.uniform(SEED, (path, bounce), size=2)
        if sphere["material"] == Material.GLASS:
            direction = unit(through_glass(direction, normal, u))
        elif sphere["material"] == Material.METAL:
            scatter = on_sphere(u, v) * sphere["roughness"]
            direction = unit(reflected(direction, normal) + scatter)
        else:
            # Few random rays would find the sun, so aim one at it.
            to_sun = unit(SUN + on_sphere(v, u) * 0.06)
            if normal.dot(to_sun) > 0 and nearest(spheres, origin, to_sun)[0] < 0:
                light += weight * SUNLIGHT * (normal @ to_sun)
            direction = unit(normal + on_sphere(u, v) * 0.999)
    return light


def pixel(
    spheres: NDArray[np.void],
    camera: Camera,
    samples: int,
    at: tuple[int, int],
    shape: tuple[int, int],
) -> Vector:
    (row, column), (height, width) = at, shape
    total = vector(0, 0, 0)
    for sample in range(samples):
        path = (row * width + column) * samples + sample
        across, down = lw.random.uniform(SEED, (path, MOST_BOUNCES), size=2)
        u, v = (2 * (column + across) - width) / height, 1 - 2 * (row + down) / height
        direction = unit(camera.forward + camera.right * u + camera.up * v)
        total += trace(spheres, camera.eye, direction, path)
    return total * (1 / samples)


@lw.kernel
def render(spheres, camera, samples, image):
    at = lw.index()
    image[at] = pixel(spheres, camera, samples, at, image.shape[:2])


def scene() -> NDArray[np.void]:
    spheres = [
        ((0, -300, 0), 300, (0.55, 0.55, 0.52), 0, Material.MATTE),
        ((-2.1, 1, -0.4), 1, (0.75, 0.16, 0.1), 0, Material.MATTE),
        ((0, 1, 0.3), 1, (1, 1, 1), 0, Material.GLASS),
        ((2.1, 1, -0.4), 1, (0.92, 0.76, 0.45), 0.02, Material.METAL),
    ]
    rng = np.random.default_rng(3)
    for number in range(20):
        angle, radius = 2 * math.pi * number / 20, rng.uniform(0.18, 0.34)
        centre = 4.1 * math.sin(angle), radius - 0.02, 2.9 * math.cos(angle)
        colour = rng.permutation([0.85, rng.uniform(0.1, 0.7), 0.12])
        spheres.append((centre, radius, colour, 0.15, Material(number % 3 // 2)))
    return np.array(spheres, SPHERE)


def look(eye: Vector, target: Vector, zoom: float) -> Camera:
    forward = unit(target - eye)
    right = unit(np.cross(forward, vector(0, 1, 0)))
    return Camera(eye, forward * zoom, right, np.cross(right, forward))


def main(
    width: int = 960, height: int = 540, samples: int = 64, path: Path = Path("path_tracer.png")
) -> None:
    spheres, camera = scene(), look(vector(1.2, 2.3, 9.5), vector(0.0, 0.55, 0.0), zoom=3.6)
    image = lw.empty((height, width, 3), np.float32)
    render.over((height, width))(lw.asarray(spheres), camera, samples, image)
    light = image.numpy()
    Image.fromarray(np.uint8(255 * light.clip(0, 1) ** (1 / 2.2))).save(path)
    print(f"Wrote {path}: {width} x {height} pixels, {samples} paths each, on {image.device.name}")

    # A path that grazes a sphere may go either way after rounding, so allow a few to differ.
    agreeing = []
    for at in np.random.default_rng(0).integers((height, width), size=(40, 2)).tolist():
        colour = pixel(spheres, camera, samples, at, (height, width))
        agreeing.append(np.allclose(light[*at], colour, atol=0.01))
    assert np.mean(agreeing) >= 0.9, f"only {np.mean(agreeing):.0%} agree with plain Python"


if __name__ == "__main__":
    main()
