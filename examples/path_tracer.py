"""A path tracer: matte, metal and glass spheres under a sky with a low sun, written to a PNG.

Its helpers are ordinary Python, so the same `pixel` also runs on NumPy scalars, as the check.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Vector:
    x: float
    y: float
    z: float

    def __add__(self, other: Vector) -> Vector:
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other: Vector) -> Vector:
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor: float) -> Vector:
        return Vector(self.x * factor, self.y * factor, self.z * factor)

    def tinted(self, other: Vector) -> Vector:
        return Vector(self.x * other.x, self.y * other.y, self.z * other.z)

    def dot(self, other: Vector) -> float:
        return self.x * other.x + self.y * other.y + self.z * other.z

    def cross(self, other: Vector) -> Vector:
        return Vector(
            self.y * other.z - self.z * other.y,
            self.z * other.x - self.x * other.z,
            self.x * other.y - self.y * other.x,
        )

    def unit(self) -> Vector:
        return self * (1 / math.sqrt(self.dot(self)))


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

SUN = Vector(-0.7, 0.55, 0.45).unit()
SUNLIGHT = Vector(1.0, 0.82, 0.58)
HORIZON, ZENITH = Vector(0.75, 0.72, 0.7), Vector(0.12, 0.26, 0.6)


def vector(values: NDArray[np.float32]) -> Vector:
    return Vector(values[0], values[1], values[2])


def nearest(spheres: NDArray[np.void], origin: Vector, direction: Vector) -> tuple[int, float]:
    """The first sphere that the ray meets, or -1, and the distance to it."""
    found, distance = -1, FAR
    for number, sphere in enumerate(spheres):
        offset = vector(sphere["centre"]) - origin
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
    return Vector(ring * math.cos(angle), ring * math.sin(angle), z)


def reflected(direction: Vector, normal: Vector) -> Vector:
    return direction - normal * (2 * direction.dot(normal))


def through_glass(direction: Vector, normal: Vector, chance: float) -> Vector:
    """Refract, or reflect as often as Schlick's approximation says."""
    cosine, ratio = -direction.dot(normal), np.float32(1 / GLASS_INDEX)
    if cosine < 0:
        cosine, ratio, normal = -cosine, np.float32(GLASS_INDEX), normal * -1
    squared = 1 - ratio * ratio * (1 - cosine * cosine)
    head_on = ((GLASS_INDEX - 1) / (GLASS_INDEX + 1)) ** 2
    if squared < 0 or chance < head_on + (1 - head_on) * (1 - cosine) ** 5:
        return reflected(direction, normal)
    return direction * ratio + normal * (ratio * cosine - math.sqrt(squared))


def sky(direction: Vector) -> Vector:
    height = math.sqrt(max(direction.y, 0))
    return HORIZON * (1 - height) + ZENITH * height


def trace(spheres: NDArray[np.void], origin: Vector, direction: Vector, path: int) -> Vector:
    """The light that arrives along one random path."""
    light, weight = Vector(0.0, 0.0, 0.0), Vector(1.0, 1.0, 1.0)
    for bounce in range(MOST_BOUNCES):
        found, distance = nearest(spheres, origin, direction)
        if found < 0:
            return light + weight.tinted(sky(direction))

        sphere = spheres[found]
        origin += direction * distance
        normal = (origin - vector(sphere["centre"])).unit()
        weight = weight.tinted(vector(sphere["colour"]))
        u, v = two_uniforms(path, bounce)
        if sphere["material"] == Material.GLASS:
            direction = through_glass(direction, normal, u).unit()
        elif sphere["material"] == Material.METAL:
            scatter = on_sphere(u, v) * sphere["roughness"]
            direction = (reflected(direction, normal) + scatter).unit()
        else:
            # Few random rays would find the sun, so aim one at it.
            to_sun = (SUN + on_sphere(v, u) * 0.06).unit()
            if normal.dot(to_sun) > 0 and nearest(spheres, origin, to_sun)[0] < 0:
                light += weight.tinted(SUNLIGHT) * normal.dot(to_sun)
            direction = (normal + on_sphere(u, v) * 0.999).unit()
    return light


def two_uniforms(path: int, step: int) -> tuple[float, float]:
    return lw.random.uniform(SEED, (path, 2 * step)), lw.random.uniform(SEED, (path, 2 * step + 1))


def pixel(
    spheres: NDArray[np.void],
    camera: Camera,
    samples: int,
    at: tuple[int, int],
    shape: tuple[int, int],
) -> Vector:
    (row, column), (height, width) = at, shape
    total = Vector(0.0, 0.0, 0.0)
    for sample in range(samples):
        path = (row * width + column) * samples + sample
        across, down = two_uniforms(path, MOST_BOUNCES)
        u, v = (2 * (column + across) - width) / height, 1 - 2 * (row + down) / height
        direction = (camera.forward + camera.right * u + camera.up * v).unit()
        total += trace(spheres, camera.eye, direction, path)
    return total * (1 / samples)


@lw.kernel
def render(spheres, camera, samples, image):
    row, column = lw.index()
    colour = pixel(spheres, camera, samples, (row, column), image.shape[:2])
    image[row, column, 0] = colour.x
    image[row, column, 1] = colour.y
    image[row, column, 2] = colour.z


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
    forward = (target - eye).unit()
    right = forward.cross(Vector(0.0, 1.0, 0.0)).unit()
    return Camera(eye, forward * zoom, right, right.cross(forward))


def main(
    width: int = 960, height: int = 540, samples: int = 64, path: Path = Path("path_tracer.png")
) -> None:
    spheres, camera = scene(), look(Vector(1.2, 2.3, 9.5), Vector(0.0, 0.55, 0.0), zoom=3.6)
    image = lw.empty((height, width, 3), np.float32)
    render.over((height, width))(lw.asarray(spheres), camera, samples, image)
    light = image.numpy()
    Image.fromarray(np.uint8(255 * light.clip(0, 1) ** (1 / 2.2))).save(path)
    print(f"Wrote {path}: {width} x {height} pixels, {samples} paths each, on {image.device.name}")

    # A path that grazes a sphere may go either way after rounding, so allow a few to differ.
    agreeing = []
    for at in np.random.default_rng(0).integers((height, width), size=(40, 2)).tolist():
        colour = pixel(spheres, camera, samples, at, (height, width))
        agreeing.append(np.allclose(light[*at], (colour.x, colour.y, colour.z), atol=0.01))
    assert np.mean(agreeing) >= 0.9, f"only {np.mean(agreeing):.0%} agree with plain Python"


if __name__ == "__main__":
    main()
