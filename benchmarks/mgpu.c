// MLIR's synchronous launch: through the mgpu library, and straight on NVIDIA's driver.
#include "launch.c"

#ifndef WITHOUT_LIBRARY
void *mgpuModuleLoadJIT(const char*, int32_t), mgpuModuleUnload(void*);
void* mgpuModuleGetFunction(void*, const char*);
void mgpuLaunchKernel(void*, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int32_t, void*,
                      void**, void**, int64_t);
void *mgpuStreamCreate(void), mgpuStreamSynchronize(void*), mgpuStreamDestroy(void*);
void mgpuMemset32(void*, int32_t, int64_t, void*);

// `words` is as for `run`. MLIR 19 loads the module for each launch.
void sequences(int launches, uint64_t* words, int count, const char* ptx, int reload) {
    void *parameters[32], *module = mgpuModuleLoadJIT(ptx, 2);
    for (int i = 0; i < launches; ++i) {
        for (int j = 0; j < count; ++j) parameters[j] = words + i % 2 * count + j;
        void *kernel = mgpuModuleGetFunction(module, "floor"), *own = mgpuStreamCreate();
        mgpuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, own, parameters, 0, count);
        mgpuStreamSynchronize(own);
        mgpuStreamDestroy(own);
        if (reload) mgpuModuleUnload(module), module = mgpuModuleLoadJIT(ptx, 2);
    }
    mgpuModuleUnload(module);
}

// For a device that runs none of MLIR's kernels.
void fills(int times, void* address) {
    for (int i = 1; i <= times; ++i) {
        void* own = mgpuStreamCreate();
        mgpuMemset32(address, i, 1, own);
        mgpuStreamSynchronize(own);
        mgpuStreamDestroy(own);
    }
}
#endif

// MLIR's own library also looks the kernel up each time, and sets the context in each call.
int with_new_streams(int launches, uint64_t* words, int count) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *parameters[32], *own;
    int (*create)(void**, unsigned) = dlsym(cuda, "cuStreamCreate");
    int (*destroy)(void*) = dlsym(cuda, "cuStreamDestroy_v2");
    int status = push(context);
    for (int i = 0; i < launches && !status; ++i) {
        for (int j = 0; j < count; ++j) parameters[j] = words + i % 2 * count + j;
        status = create(&own, 1) || launch(function, 1, 1, 1, 256, 1, 1, 0, own, parameters, 0) ||
                 synchronize(own) || destroy(own);
    }
    return pop(&context) || status;
}

// Launches a kernel of no parameters once, if it is given one.
int main(int count, char** ptx) {
#ifdef WITHOUT_LIBRARY
    if (count == 1) return 0;
    int (*initialise)(unsigned) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
    return initialise(0) || prepare(ptx[1], "floor") || run(1, 0, 0, 1);
#else
    count > 1 ? sequences(1, 0, 0, ptx[1], 0) : mgpuStreamDestroy(mgpuStreamCreate());
#endif
}
