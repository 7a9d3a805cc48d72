// The algorithms of classics.py and other_shapes.py, as a CUDA programmer writes them. Each has our
// kernel's name, and takes the same arguments and then its `Work`'s sizes.

#include <cmath>
#include <cstdint>

#include "portable_kernels.h"

constexpr int GROUP_SIZE = 256;

KERNEL diffuse(In<float> before, Out<float> after, int rows, int columns) {
    int column = GLOBAL_ID(x) + 1, row = GLOBAL_ID(y) + 1;
    if (row >= rows - 1 || column >= columns - 1) return;
    int at = row * columns + column;
    float around = before[at - columns] + before[at + columns] + before[at - 1] + before[at + 1];
    after[at] = before[at] + 0.2f * (around - 4 * before[at]);
}

KERNEL reduction(In<float> x, Out<float> sums, int n) {
    __shared__ float partial[GROUP_SIZE];
    int me = threadIdx.x;
    float total = 0;
    for (int i = GLOBAL_ID(x); i < n; i += gridDim.x * blockDim.x) total += x[i];
    partial[me] = total;
    __syncthreads();
    for (int half = GROUP_SIZE / 2; half > 0; half /= 2) {
        if (me < half) partial[me] += partial[me + half];
        __syncthreads();
    }
    if (me == 0) sums[blockIdx.x] = partial[0];
}

KERNEL transpose(In<float> a, Out<float> out, int rows, int columns) {
    constexpr int TILE = 32, TILE_ROWS = 8;
    __shared__ float tile[TILE][TILE + 1];
    int x = threadIdx.x, y = threadIdx.y, left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int k = 0; k < TILE; k += TILE_ROWS)
        if (top + y + k < rows && left + x < columns)
            tile[y + k][x] = a[(top + y + k) * columns + left + x];
    __syncthreads();
    for (int k = 0; k < TILE; k += TILE_ROWS)
        if (left + y + k < columns && top + x < rows)
            out[(left + y + k) * rows + top + x] = tile[x][y + k];
}

KERNEL naive_product(In<float> a, In<float> b, Out<float> c, int rows, int depth, int columns) {
    int j = GLOBAL_ID(x), i = GLOBAL_ID(y);
    if (i >= rows || j >= columns) return;
    float total = 0;
    for (int k = 0; k < depth; k++) total += a[i * depth + k] * b[k * columns + j];
    c[i * columns + j] = total;
}

KERNEL accelerate(In<float3> positions, In<float> masses, Out<float3> velocities, float dt, int n) {
    int i = GLOBAL_ID(x);
    if (i >= n) return;
    float3 own = positions[i], a = {0, 0, 0};
    for (int j = 0; j < n; j++) {
        float dx = positions[j].x - own.x, dy = positions[j].y - own.y, dz = positions[j].z - own.z;
        float squared = dx * dx + dy * dy + dz * dz + 0.01f;
        float pull = masses[j] / (squared * sqrtf(squared));
        a.x += pull * dx;
        a.y += pull * dy;
        a.z += pull * dz;
    }
    velocities[i].x += a.x * dt;
    velocities[i].y += a.y * dt;
    velocities[i].z += a.z * dt;
}

// Ours is compiled for its number of bins, so this is too.
KERNEL count(In<float> samples, float low, float high, int, Out<unsigned long long> counts, int n) {
    constexpr int BINS = 256;
    __shared__ unsigned local[BINS];
    for (int slot = threadIdx.x; slot < BINS; slot += blockDim.x) local[slot] = 0;
    __syncthreads();

    float scale = BINS / (high - low);
    for (int i = GLOBAL_ID(x); i < n; i += gridDim.x * blockDim.x) {
        float sample = samples[i];
        if (low <= sample && sample <= high)
            atomicAdd(&local[min(__float2int_rd((sample - low) * scale), BINS - 1)], 1);
    }
    __syncthreads();

    for (int slot = threadIdx.x; slot < BINS; slot += blockDim.x)
        if (local[slot]) atomicAdd(&counts[slot], local[slot]);
}

__device__ float normal_below(float x) { return 0.5f * erfcf(x * -float(M_SQRT1_2)); }

KERNEL black_scholes(In<float> prices, In<float> strikes, In<float> years, Out<float> options,
                     int n) {
    constexpr float RATE = 0.02f, VOLATILITY = 0.3f;
    int i = GLOBAL_ID(x);
    if (i >= n) return;
    float price = prices[i], strike = strikes[i], time = years[i];
    float spread = VOLATILITY * sqrtf(time);
    float d1 = (logf(price / strike) + (RATE + VOLATILITY * VOLATILITY / 2) * time) / spread;
    float discounted = strike * expf(-RATE * time);
    float call = price * normal_below(d1) - discounted * normal_below(d1 - spread);
    options[i] = call;
    options[n + i] = call - price + discounted;
}

KERNEL csr_product(In<int> starts, In<int> columns, In<float> values, In<float> x, Out<float> y,
                   int rows) {
    int row = GLOBAL_ID(x);
    if (row >= rows) return;
    float total = 0;
    for (int entry = starts[row], stop = starts[row + 1]; entry < stop; entry++)
        total += values[entry] * x[columns[entry]];
    y[row] = total;
}

KERNEL gather(In<float> table, In<int> indices, Out<float> out, int n) {
    int i = GLOBAL_ID(x);
    if (i < n) out[i] = table[indices[i]];
}

KERNEL search(In<int> table, In<int> keys, Out<int> places, int length, int n) {
    int i = GLOBAL_ID(x);
    if (i >= n) return;
    int key = keys[i], low = 0, high = length;
    while (low < high) {
        int middle = (low + high) >> 1, found = table[middle];
        if (found == key) {
            places[i] = middle;
            return;
        }
        if (found < key) low = middle + 1;
        else high = middle;
    }
    places[i] = -1;
}

KERNEL stencil_3d(In<float> u, Out<float> out, int depth, int height, int width) {
    int x = GLOBAL_ID(x), y = GLOBAL_ID(y), z = GLOBAL_ID(z);
    if (x >= width || y >= height || z >= depth) return;
    int plane = height * width, at = z * plane + y * width + x;
    if (0 < z && z < depth - 1 && 0 < y && y < height - 1 && 0 < x && x < width - 1) {
        float around = u[at - plane] + u[at + plane] + u[at - width] + u[at + width];
        out[at] = 0.4f * u[at] + 0.1f * (around + u[at - 1] + u[at + 1]);
    } else {
        out[at] = u[at];
    }
}

KERNEL softmax(In<float> x, Out<float> out, int rows, int width) {
    int lane = threadIdx.x % 32, row = GLOBAL_ID(x) / 32;
    if (row >= rows) return;
    x += row * width;
    out += row * width;
    float top = -INFINITY, total = 0;
    for (int j = lane; j < width; j += 32) top = fmaxf(top, x[j]);
    for (int mask = 16; mask; mask /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, mask));
    for (int j = lane; j < width; j += 32) total += expf(x[j] - top);
    for (int mask = 16; mask; mask /= 2) total += __shfl_xor_sync(~0u, total, mask);
    float scale = 1 / total;
    for (int j = lane; j < width; j += 32) out[j] = expf(x[j] - top) * scale;
}

__device__ uint32_t rotated(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

KERNEL hash_rows(In<uint32_t> keys, int seed, Out<uint32_t> hashes, int rows, int width) {
    int i = GLOBAL_ID(x);
    if (i >= rows) return;
    uint32_t state = seed;
    for (int k = 0; k < width; k++) {
        state ^= rotated(keys[i * width + k] * 0xCC9E2D51, 15) * 0x1B873593;
        state = rotated(state, 13) * 5 + 0xE6546B64;
    }
    state ^= 4 * width;
    state = (state ^ state >> 16) * 0x85EBCA6B;
    state = (state ^ state >> 13) * 0xC2B2AE35;
    hashes[i] = state ^ state >> 16;
}
