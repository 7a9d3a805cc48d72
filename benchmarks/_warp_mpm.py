"""The step of examples/mpm.py, as a user of Warp would write it."""

import warp as wp

from examples.mpm import GRAVITY, HARDENING, LAMBDA, LEAST, MOST, MU, WALL

wp.set_module_options({"enable_backward": False})


@wp.func
def spline(offset: wp.vec3):
    weight = float(1.0)  # noqa: UP018 (Warp's way to declare a variable)
    for axis in range(3):
        distance = wp.abs(offset[axis])
        rest = 1.5 - distance
        weight *= wp.where(distance < 0.5, 0.75 - distance * distance, 0.5 * rest * rest)
    return weight


@wp.kernel
def scatter(
    x: wp.array(dtype=wp.vec3),
    v: wp.array(dtype=wp.vec3),
    c: wp.array(dtype=wp.mat33),
    f: wp.array(dtype=wp.mat33),
    packing: wp.array(dtype=float),
    grid: wp.array3d(dtype=wp.vec4),
    dt: float,
):
    p = wp.tid()
    cells = float(grid.shape[0])
    u, s, w = wp.svd3((wp.identity(3, float) + dt * c[p]) * f[p])
    elastic = wp.min(wp.max(s, wp.vec3(LEAST)), wp.vec3(MOST))
    volume = elastic[0] * elastic[1] * elastic[2]
    f[p] = u * wp.diag(elastic) * wp.transpose(w)
    packing[p] = packing[p] * s[0] * s[1] * s[2] / volume

    hardness = wp.exp(wp.min(HARDENING * (1.0 - packing[p]), 1.5))
    pressure = wp.vec3(LAMBDA * (volume - 1.0) * volume)
    principal = 2.0 * MU * wp.cw_mul(elastic - wp.vec3(1.0), elastic) + pressure
    stress = u * wp.diag(principal) * wp.transpose(u)
    affine = c[p] / cells - 4.0 * dt * cells * hardness * stress
    at, velocity = x[p] * cells, v[p]
    corner = wp.vec3i(at - wp.vec3(0.5))
    for i in range(3):
        for j in range(3):
            for k in range(3):
                node = corner + wp.vec3i(i, j, k)
                offset = wp.vec3(node) - at
                moved = velocity + affine * offset
                share = spline(offset) * wp.vec4(moved[0], moved[1], moved[2], 1.0)
                wp.atomic_add(grid, node[0], node[1], node[2], share)


@wp.kernel
def move_grid(grid: wp.array3d(dtype=wp.vec4), velocities: wp.array3d(dtype=wp.vec3), dt: float):
    i, j, k = wp.tid()
    cell = grid[i, j, k]
    if cell[3] > 0.0:
        v = wp.vec3(cell[0], cell[1], cell[2]) / cell[3] - wp.vec3(0.0, GRAVITY * dt, 0.0)
        at = wp.vec3i(i, j, k)
        for axis in range(3):
            if wp.where(v[axis] < 0.0, at[axis] < WALL, at[axis] >= grid.shape[0] - WALL):
                v[axis] = 0.0
        velocities[i, j, k] = v
        grid[i, j, k] = wp.vec4(0.0)


@wp.kernel
def gather(
    x: wp.array(dtype=wp.vec3),
    v: wp.array(dtype=wp.vec3),
    c: wp.array(dtype=wp.mat33),
    velocities: wp.array3d(dtype=wp.vec3),
    dt: float,
):
    p = wp.tid()
    cells = float(velocities.shape[0])
    at = x[p] * cells
    corner = wp.vec3i(at - wp.vec3(0.5))
    velocity, gradient = wp.vec3(0.0), wp.mat33(0.0)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                node = corner + wp.vec3i(i, j, k)
                offset = wp.vec3(node) - at
                share = spline(offset) * velocities[node[0], node[1], node[2]]
                velocity += share
                gradient += wp.outer(share, offset)
    v[p] = velocity
    c[p] = 4.0 * cells * gradient
    x[p] = x[p] + dt * velocity


class Simulation:
    def __init__(self, snow, cells):
        types = wp.vec3, wp.vec3, wp.mat33, wp.mat33, float
        self.snow = [wp.array(*pair, device="cpu") for pair in zip(snow, types, strict=True)]
        self.grid = wp.zeros((cells,) * 3, wp.vec4, device="cpu")
        self.velocities = wp.zeros((cells,) * 3, wp.vec3, device="cpu")

    def advance(self, dt):
        count, grid, velocities = len(self.snow[0]), self.grid, self.velocities
        wp.launch(scatter, count, [*self.snow, grid, dt], device="cpu")
        wp.launch(move_grid, grid.shape, [grid, velocities, dt], device="cpu")
        wp.launch(gather, count, [*self.snow[:3], velocities, dt], device="cpu")
