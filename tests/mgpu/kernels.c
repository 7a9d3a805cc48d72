// The kernels of kernels.ptx, for the CPU device's workers. Each group is one work-item.
#include <sched.h>
#include <stdint.h>
#include <time.h>

struct Add { volatile int32_t* x; int32_t by; uint32_t steps; };
struct Keep { uint8_t a; uint64_t* out; uint16_t b; uint32_t c[2]; uint64_t d; uint32_t e; };
struct Meet { volatile int32_t *mine, *other; };

void add(struct Add* p, int64_t begin, int64_t end) {
    if (p->steps) nanosleep(&(struct timespec){0, 100 * p->steps}, 0);
    __sync_fetch_and_add(p->x, p->by * (end - begin));
}

void keep(struct Keep* p) {
    uint64_t values[] = {p->a, p->b, p->c[1], p->d, p->e};
    for (int i = 0; i < 5; ++i) p->out[i] = values[i];
}

// Leaves 2 if the other one runs meanwhile, and 1 if it gives up.
void meet(struct Meet* p) {
    *p->mine = 1;
    for (time_t end = time(0) + 20; !*p->other && time(0) < end;) sched_yield();
    *p->mine = *p->other ? 2 : 1;
}

// The stand-in's tensor map of rank 2, and the kernel of tensor_map.mlir. One group does it all.
struct Map { char* address; uint64_t columns, rows, stride; };
struct Transpose {
    int64_t constants[3];
    struct Map* map;
    int64_t patience;
    float *allocated, *out;
    int64_t offset, columns, rows, stride, one;
};

void transpose_kernel(struct Transpose* p, int64_t begin) {
    struct Map map = *p->map;
    for (int64_t row = 0; !begin && row < p->rows; ++row)
        for (int64_t column = 0; column < p->columns; ++column) {
            int is_inside = row < map.rows && column < map.columns;
            float* line = (float*)(map.address + row * map.stride);
            p->out[column * p->stride + row] = is_inside ? line[column] : 0;
        }
}
