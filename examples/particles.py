"""Particles bouncing in a box, kept as an array of records. A dataclass carries the settings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

import lanewise as lw

PARTICLE = np.dtype(
    [
        ("position", np.float32, 3),
        ("velocity", np.float32, 3),
        ("mass", np.float32),
        ("bounces", np.uint16),
        ("alive", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True)
class World:
    gravity: tuple[float, float, float] = (0.0, 0.0, -9.81)
    size: float = 10.0
    drag: float = 0.05
    restitution: float = 0.8
    most_bounces: int = 4
    """A particle sticks where it makes this bounce."""


def bounce(particle, world):
    """`particle` is a view of its record, so a helper can change it."""
    position = particle["position"]
    inside = np.clip(position, 0, world.size)
    particle["bounces"] += (position != inside).sum(dtype=np.uint16)
    particle["velocity"] *= np.where(position != inside, -world.restitution, 1)
    position += 2 * (inside - position)


@lw.kernel(floats=np.float32)
def step(particles, world, dt):
    particle = particles[lw.index()]
    if not particle["alive"]:
        return
    if particle["mass"] <= 0:
        raise ValueError(f"a mass must be positive, not {particle['mass']}")

    position, velocity = particle["position"], particle["velocity"]
    velocity += (np.array(world.gravity) - world.drag / particle["mass"] * velocity) * dt
    position += velocity * dt
    bounce(particle, world)
    particle["alive"] = particle["bounces"] < world.most_bounces


def step_numpy(particles: NDArray[np.void], world: World, dt: float) -> None:
    moving = particles[particles["alive"]]
    position, velocity = moving["position"], moving["velocity"]
    velocity += (np.float32(world.gravity) - world.drag / moving["mass"][:, None] * velocity) * dt
    position += velocity * dt
    below, above = position < 0, position > world.size
    position[below] *= -1
    position[above] = 2 * world.size - position[above]
    velocity[below | above] *= -world.restitution
    moving["bounces"] += (below | above).sum(axis=1, dtype=np.uint16)
    moving["alive"] = moving["bounces"] < world.most_bounces
    particles[particles["alive"]] = moving


def main(count: int = 100_000, steps: int = 150, dt: float = 0.02) -> None:
    rng, world = np.random.default_rng(0), World()
    expected = np.zeros(count, PARTICLE)
    expected["position"] = rng.uniform(0, world.size, (count, 3))
    expected["velocity"] = rng.normal(0, 5, (count, 3))
    expected["mass"] = rng.uniform(0.5, 2, count)
    expected["alive"] = True

    particles = lw.asarray(expected.copy())
    for _ in range(steps):
        step.over(count)(particles, world, dt)
    result = particles.numpy()
    print(
        f"{steps} steps on {particles.device.name}: {result['alive'].sum()} of {count} still move"
    )

    for _ in range(steps):
        step_numpy(expected, world, dt)
    # A particle that ends a step within rounding of a wall may bounce one step sooner or later.
    close = np.isclose(result["position"], expected["position"], atol=1e-3).all(axis=1)
    agreement = np.mean(close & (result["bounces"] == expected["bounces"]))
    assert agreement > 0.995, f"only {agreement:.2%} of the particles agree with NumPy"


if __name__ == "__main__":
    main()
