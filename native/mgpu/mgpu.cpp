// The functions that MLIR lowers its gpu dialect to. Each passes its arguments on to Python.
#include "python.h"

using Index = intptr_t;
using Pointer = intptr_t; // an address or a handle

template <class Element> struct MemRef1d {
    Element *allocated, *aligned;
    int64_t offset, size, stride;
};

#define FORWARD(...)                                                                               \
    static Entry entry{__func__};                                                                  \
    [[maybe_unused]] int64_t result = entry({__VA_ARGS__})

#pragma GCC visibility push(default)
// clang-format off
extern "C" {

Pointer mgpuModuleLoad(Pointer data, int64_t size) { FORWARD(data, size); return result; }
// MLIR after 22 passes a size too, but nothing tells whether it did.
Pointer mgpuModuleLoadJIT(Pointer data, int32_t) { FORWARD(data); return result; }
void mgpuModuleUnload(Pointer module) { FORWARD(module); }
Pointer mgpuModuleGetFunction(Pointer module, const char* name) {
    FORWARD(module, name);
    return result;
}

void mgpuLaunchKernel(Pointer function, Index gx, Index gy, Index gz, Index bx, Index by, Index bz,
                      int32_t shared, Pointer stream, Pointer params, Pointer, int64_t count) {
    FORWARD(function, stream, params, gx, gy, gz, bx, by, bz, shared, count);
}
void mgpuLaunchClusterKernel(Pointer function, Index cx, Index cy, Index cz, Index gx, Index gy,
                             Index gz, Index bx, Index by, Index bz, int32_t shared, Pointer stream,
                             Pointer params, Pointer) {
    FORWARD(function, stream, params, shared, gx, gy, gz, bx, by, bz, cx, cy, cz);
}
void mgpuLaunchKernelCooperative(Pointer function, Index gx, Index gy, Index gz, Index cx, Index cy,
                                 Index cz, Index bx, Index by, Index bz, int32_t shared,
                                 Pointer stream, Pointer params, Pointer) {
    FORWARD(function, stream, params, shared, gx, gy, gz, bx, by, bz, cx, cy, cz);
}

Pointer mgpuStreamCreate() { FORWARD(thread_device); return result; }
void mgpuStreamDestroy(Pointer stream) { FORWARD(stream); }
void mgpuStreamSynchronize(Pointer stream) { FORWARD(stream); }
void mgpuStreamWaitEvent(Pointer stream, Pointer event) { FORWARD(stream, event); }

Pointer mgpuEventCreate() { FORWARD(); return result; }
void mgpuEventDestroy(Pointer event) { FORWARD(event); }
void mgpuEventSynchronize(Pointer event) { FORWARD(event); }
void mgpuEventRecord(Pointer event, Pointer stream) { FORWARD(event, stream); }

Pointer mgpuMemAlloc(int64_t size, Pointer stream, uint8_t shared) {
    FORWARD(size, stream, shared);
    return result;
}
void mgpuMemFree(Pointer address, Pointer) { FORWARD(address); }
void mgpuMemcpy(Pointer to, Pointer from, int64_t size, Pointer stream) {
    FORWARD(to, from, size, stream);
}
// MLIR doesn't extend a narrow argument, though Clang's callees count on that.
void mgpuMemset16(Pointer to, uint32_t value, int64_t count, Pointer stream) {
    FORWARD(to, value & 0xffff, count, stream);
}
void mgpuMemset32(Pointer to, uint32_t value, int64_t count, Pointer stream) {
    FORWARD(to, value, count, stream);
}

void mgpuMemHostRegister(Pointer address, int64_t size) { FORWARD(address, size); }
void mgpuMemHostUnregister(Pointer address) { FORWARD(address); }
void mgpuMemHostRegisterMemRef(int64_t rank, Pointer descriptor, int64_t element_bytes) {
    FORWARD(rank, descriptor, element_bytes);
}
void mgpuMemHostUnregisterMemRef(int64_t rank, Pointer descriptor, int64_t element_bytes) {
    FORWARD(rank, descriptor, element_bytes);
}
MemRef1d<float> mgpuMemGetDeviceMemRef1dFloat(Pointer, Pointer aligned, int64_t offset,
                                              int64_t size, int64_t stride) {
    FORWARD(aligned);
    return {(float*)result, (float*)result, offset, size, stride};
}
MemRef1d<int32_t> mgpuMemGetDeviceMemRef1dInt32(Pointer, Pointer aligned, int64_t offset,
                                                int64_t size, int64_t stride) {
    FORWARD(aligned);
    return {(int32_t*)result, (int32_t*)result, offset, size, stride};
}

// The enums are CUDA's. MLIR passes them as 64 bits, and C as 32.
void mgpuTensorMapEncodeTiled(Pointer map, int32_t type, uint32_t rank, Pointer address,
                              Pointer sizes, Pointer strides, Pointer box, Pointer element_strides,
                              int32_t interleave, int32_t swizzle, int32_t l2, int32_t fill) {
    FORWARD(map, type, rank, address, sizes, strides, box, element_strides, interleave, swizzle, l2,
            fill);
}
Pointer mgpuTensorMapEncodeTiledMemref(int64_t rank, Pointer descriptor, int32_t type,
                                       int32_t interleave, int32_t swizzle, int32_t l2,
                                       int32_t fill, Pointer box) {
    FORWARD(rank, descriptor, type, box, interleave, swizzle, l2, fill);
    return result;
}

void mgpuSetDefaultDevice(int32_t index) {
    FORWARD(index);
    if (result) thread_device = index;
}
}
