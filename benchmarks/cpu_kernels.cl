// The CPU rows' kernels for Intel's OpenCL: the same algorithms, with 32-bit indices and no checks.
// Each takes the Lanewise kernel's arguments, and then the sizes that its arrays don't carry.
#define IN(type) const __global type* restrict
#define OUT(type) __global type* restrict

__kernel void saxpy(float a, IN(float) x, OUT(float) y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i];
}

__kernel void escape_counts(IN(float) reals, IN(float) imaginaries, int steps, OUT(int) counts) {
    size_t j = get_global_id(0), i = get_global_id(1);
    float cx = reals[j], cy = imaginaries[i], x = 0, y = 0;
    int count = 0;
    for (; count < steps && x * x + y * y <= 4; ++count) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
    }
    counts[i * get_global_size(0) + j] = count;
}

__kernel void accelerate(IN(float) positions, IN(float) masses, OUT(float) velocities, float dt,
                         float softening) {
    int i = get_global_id(0), bodies = get_global_size(0);
    float x = positions[3 * i], y = positions[3 * i + 1], z = positions[3 * i + 2];
    float ax = 0, ay = 0, az = 0;
    for (int j = 0; j < bodies; ++j) {
        float dx = positions[3 * j] - x, dy = positions[3 * j + 1] - y;
        float dz = positions[3 * j + 2] - z;
        float squared = dx * dx + dy * dy + dz * dz + softening;
        float pull = masses[j] / (squared * sqrt(squared));
        ax += pull * dx;
        ay += pull * dy;
        az += pull * dz;
    }
    velocities[3 * i] += ax * dt;
    velocities[3 * i + 1] += ay * dt;
    velocities[3 * i + 2] += az * dt;
}

#define TILE 16

// For square matrices of whole tiles, so it needs none of the tests that ours has at the edges.
__kernel __attribute__((reqd_work_group_size(TILE, TILE, 1))) void
tiled_product(IN(float) a, IN(float) b, OUT(float) c, int size) {
    __local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_global_id(0), row = get_global_id(1);
    float total = 0;
    for (int start = 0; start < size; start += TILE) {
        a_tile[y][x] = a[row * size + start + x];
        b_tile[y][x] = b[(start + y) * size + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; ++k) total += a_tile[y][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * size + column] = total;
}

__kernel void damped_sine(IN(float) x, OUT(float) y) {
    size_t i = get_global_id(0);
    y[i] = sin(x[i]) * exp(-x[i]);
}

__kernel void gather(IN(float) table, IN(int) indices, OUT(float) out, int size) {
    size_t i = get_global_id(0);
    out[i] = table[indices[i]];
}

__kernel void search(IN(int) table, IN(int) keys, OUT(int) places, int length, int size) {
    size_t i = get_global_id(0);
    int key = keys[i], low = 0, high = length;
    while (low < high) {
        int middle = (low + high) >> 1, found = table[middle];
        if (found == key) {
            places[i] = middle;
            return;
        }
        if (found < key)
            low = middle + 1;
        else
            high = middle;
    }
    places[i] = -1;
}

__kernel void stencil_3d(IN(float) u, OUT(float) out, int depth, int height, int width) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    int plane = height * width, i = z * plane + y * width + x;
    if (0 < z && z < depth - 1 && 0 < y && y < height - 1 && 0 < x && x < width - 1) {
        float around = u[i - plane] + u[i + plane] + u[i - width] + u[i + width];
        out[i] = 0.4f * u[i] + 0.1f * (around + u[i - 1] + u[i + 1]);
    } else {
        out[i] = u[i];
    }
}

__kernel __attribute__((intel_reqd_sub_group_size(SUBGROUP))) void
softmax(IN(float) x, OUT(float) out, int rows, int width) {
    int lane = get_sub_group_local_id();
    int row = get_group_id(0) * get_num_sub_groups() + get_sub_group_id();
    if (row >= rows) return;
    x += (size_t)row * width;
    out += (size_t)row * width;
    // Loops from 0, so that the compiler sees that the trip count is uniform.
    float top = -INFINITY, total = 0;
    for (int j = 0; j < width; j += SUBGROUP) top = max(top, x[j + lane]);
    top = sub_group_reduce_max(top);
    for (int j = 0; j < width; j += SUBGROUP) total += exp(x[j + lane] - top);
    float scale = 1 / sub_group_reduce_add(total);
    for (int j = 0; j < width; j += SUBGROUP) out[j + lane] = exp(x[j + lane] - top) * scale;
}

__kernel void hash_rows(IN(uint) keys, int seed, OUT(uint) hashes, int rows, int width) {
    int i = get_global_id(0);
    uint state = seed;
    for (int k = 0; k < width; ++k) {
        state ^= rotate(keys[i * width + k] * 0xCC9E2D51u, 15u) * 0x1B873593u;
        state = rotate(state, 13u) * 5 + 0xE6546B64u;
    }
    state ^= 4 * width;
    state = (state ^ state >> 16) * 0x85EBCA6Bu;
    state = (state ^ state >> 13) * 0xC2B2AE35u;
    hashes[i] = state ^ state >> 16;
}
