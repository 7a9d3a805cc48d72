// Stands in for NVIDIA's driver: a GPU whose memory is the host's, and which runs no kernel.
// FAKE_GPUS=2 adds another, and with FAKE_PEERS=1 they can reach each other's memory.
// FAKE_VERSION, FAKE_CHIP and FAKE_CONCURRENT describe it. FAKE_CAPTURING=1 has every stream
// captured, and FAKE_CAPTURE_ELSEWHERE=1 some other one. FAKE_FAIL="name status" makes one function
// fail, and fake_fail_call(n) makes the nth call from now fail. fake_objects() counts what is yet
// to be freed.
#include <cuda.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#undef cuEventElapsedTime

namespace {

thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
size_t allocated = 0;
std::atomic<long> countdown = 0, objects = 0, handles = 4096;
const char* failed = "";
constexpr size_t capacity = 64 << 20;
const auto second_gpu = CUcontext(64);

int setting(const char* name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

CUresult outcome(const char* function, bool needs_context) {
    const char* fail = getenv("FAKE_FAIL");
    size_t length = strlen(function);
    if (fail && !strncmp(fail, function, length) && fail[length] == ' ')
        return CUresult(atoi(fail + length));
    bool counts = !strstr(function, "cuCtxP") && !strstr(function, "CaptureMode") &&
                  !strstr(function, "cuGetError");
    if (counts && countdown > 0 && --countdown == 0) return failed = function, CUDA_ERROR_UNKNOWN;
    return needs_context && contexts.empty() ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS;
}

int attribute(CUdevice_attribute which) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return setting("FAKE_CHIP", 80) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return setting("FAKE_CHIP", 80) % 10;
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: return setting("FAKE_CONCURRENT", 1);
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 3;
    default: return 1024;
    }
}

CUresult query() {
    bool forbidden = setting("FAKE_CAPTURE_ELSEWHERE", 0) && mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    return forbidden ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

// The size lies before the memory.
CUresult allocate(CUdeviceptr* address, size_t size) {
    if (allocated + size > capacity) return CUDA_ERROR_OUT_OF_MEMORY;
    auto* memory = static_cast<size_t*>(aligned_alloc(256, size + 256));
    allocated += *memory = size;
    *address = CUdeviceptr(memory) + 256;
    ++objects;
    return CUDA_SUCCESS;
}

void release(CUdeviceptr address) {
    allocated -= *(size_t*)(address - 256);
    free((void*)(address - 256));
    --objects;
}

std::atomic<bool>& is_destroyed(CUstream stream) {
    static std::atomic<bool> flags[1 << 20];
    return flags[size_t(stream) / 8 % std::size(flags)];
}

template <class Handle> void create(Handle* handle) {
    *handle = Handle(handles += 8);
    ++objects;
}

void print(const CUlaunchConfig& launch) {
    printf("%ux%u/%ux%u with %u", launch.gridDimX, launch.gridDimZ, launch.blockDimX,
           launch.blockDimZ, launch.sharedMemBytes);
    for (auto* each = launch.attrs; each < launch.attrs + launch.numAttrs; ++each) {
        auto [x, y, z] = each->value.clusterDim;
        if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) printf(" in %ux%ux%u", x, y, z);
        if (each->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && each->value.cooperative)
            printf(" together");
    }
}

CUresult print_plain(const CUlaunchConfig& launch, void** extra) {
    if (launch.numAttrs || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER ||
        extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE)
        return CUDA_ERROR_INVALID_VALUE;
    printf("%ux%ux%u/%ux%ux%u\n", launch.gridDimX, launch.gridDimY, launch.gridDimZ,
           launch.blockDimX, launch.blockDimY, launch.blockDimZ);
    fflush(stdout);
    return CUDA_SUCCESS;
}

} // namespace

#define CALL(needs_context, ...)                                                                   \
    {                                                                                              \
        if (CUresult status = outcome(__func__, needs_context)) return status;                     \
        __VA_ARGS__;                                                                               \
        return CUDA_SUCCESS;                                                                       \
    }

// clang-format off
extern "C" {
const char* fake_fail_call(long n) { countdown = n; return std::exchange(failed, ""); }
long fake_objects() { return objects; }
CUresult cuInit(unsigned) CALL(false)
CUresult cuDriverGetVersion(int* version) CALL(false, *version = setting("FAKE_VERSION", 12000))
CUresult cuGetErrorName(CUresult, const char** name) CALL(false, *name = "FAKE_ERROR")
CUresult cuGetErrorString(CUresult, const char** text) CALL(false, *text = "as asked")
CUresult cuDeviceGetCount(int* count) CALL(false, *count = setting("FAKE_GPUS", 1))
CUresult cuDeviceGet(CUdevice* device, int ordinal) CALL(false, *device = ordinal)
CUresult cuDeviceGetName(char* name, int, CUdevice) CALL(false, strcpy(name, "Fake GPU"))
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice)
    CALL(false, *value = attribute(which))
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device)
    CALL(false, *context = device ? second_gpu : CUcontext(8))
CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer)
    CALL(false, *can = device != peer && setting("FAKE_PEERS", 0))
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned)
    CALL(true, printf("%d maps %d\n", contexts.back() == second_gpu, peer == second_gpu),
         fflush(stdout))
CUresult cuCtxGetCurrent(CUcontext* context)
    CALL(false, *context = contexts.empty() ? nullptr : contexts.back())
CUresult cuCtxPushCurrent(CUcontext context) CALL(false, contexts.push_back(context))
CUresult cuCtxPopCurrent(CUcontext*) CALL(true, contexts.pop_back())
CUresult cuMemGetInfo(size_t* free, size_t* total)
    CALL(true, *free = capacity - allocated, *total = capacity)
CUresult cuMemAlloc(CUdeviceptr* address, size_t size) CALL(true, return allocate(address, size))
CUresult cuMemFree(CUdeviceptr address) CALL(true, release(address))
CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned)
    CALL(true, return allocate(address, size))
CUresult cuMemFreeHost(void* address) CALL(true, free(address), --objects)
CUresult cuMemHostRegister(void*, size_t size, unsigned)
    CALL(true, printf("registered %zu\n", size), fflush(stdout), ++objects)
CUresult cuMemHostUnregister(void*) CALL(true, puts("unregistered"), fflush(stdout), --objects)
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned)
    CALL(true, *address = CUdeviceptr(host))
CUresult cuCtxGetDevice(CUdevice* device) CALL(true, *device = contexts.back() == second_gpu)
CUresult cuCtxSynchronize() CALL(true, puts("synchronized"), fflush(stdout))
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* other)
    CALL(false, std::swap(*other, mode))
CUresult cuPointerGetAttribute(void* ordinal, CUpointer_attribute, CUdeviceptr)
    CALL(false, *(int*)ordinal = 0)
CUresult cuMemHostAlloc(void** address, size_t size, unsigned) 
    CALL(true, *address = aligned_alloc(256, size), ++objects)
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream)
    CALL(true, memcpy((void*)to, (void*)from, size))
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream)
    CALL(true, std::fill_n((unsigned char*)to, count, value))
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream)
    CALL(true, std::fill_n((unsigned short*)to, count, value))
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream)
    CALL(true, std::fill_n((unsigned*)to, count, value))
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) CALL(true, create(stream))
CUresult cuStreamDestroy(CUstream stream) CALL(true, --objects, is_destroyed(stream) = true)
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status)
    CALL(true, *status = CUstreamCaptureStatus(setting("FAKE_CAPTURING", 0)))
CUresult cuStreamBeginCapture(CUstream, CUstreamCaptureMode) CALL(true)
CUresult cuStreamEndCapture(CUstream, CUgraph* graph) CALL(true, create(graph))
CUresult cuGraphInstantiateWithFlags(CUgraphExec* graph, CUgraph, unsigned long long)
    CALL(true, create(graph))
CUresult cuGraphDestroy(CUgraph) CALL(true, --objects)
CUresult cuGraphExecDestroy(CUgraphExec) CALL(true, --objects)
CUresult cuGraphLaunch(CUgraphExec, CUstream) CALL(true, puts("graph"), fflush(stdout))
CUresult cuStreamQuery(CUstream stream)
    CALL(true, return is_destroyed(stream) ? CUDA_ERROR_INVALID_CONTEXT : query())
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) CALL(true)
CUresult cuEventCreate(CUevent* event, unsigned) CALL(true, create(event))
CUresult cuEventDestroy(CUevent) CALL(true, --objects)
CUresult cuEventRecord(CUevent, CUstream) CALL(true)
CUresult cuEventQuery(CUevent) CALL(true, return query())
CUresult cuEventSynchronize(CUevent) CALL(true, puts("flushed"), fflush(stdout))
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) CALL(true, *milliseconds = 250)
CUresult cuModuleLoadDataEx(CUmodule* module, const void*, unsigned, CUjit_option*, void**)
    CALL(true, create(module))
CUresult cuModuleUnload(CUmodule) CALL(true, --objects)
CUresult cuModuleGetFunction(CUfunction*, CUmodule, const char*) CALL(true)
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction)
    CALL(true, *value = which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 512 : 0)
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) CALL(true)
CUresult cuOccupancyMaxPotentialBlockSize(int* groups, int* size, CUfunction, CUoccupancyB2DSize,
                                          size_t, int most) CALL(true, *groups = 6, *size = most)
CUresult cuLaunchCooperativeKernel(CUfunction, unsigned gx, unsigned, unsigned, unsigned x, unsigned,
                                   unsigned, unsigned, CUstream, void** parameters)
    CALL(true, printf("together %u/%u: %d\n", gx, x, *(int*)parameters[1]), fflush(stdout))
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void*,
                                const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion l2, CUtensorMapFloatOOBfill fill)
    CALL(true, if (size_t(map) % alignof(CUtensorMap)) return CUDA_ERROR_INVALID_VALUE;
         memset(map, 7, sizeof *map), printf("map %d %d%d%d%d", type, interleave, swizzle, l2, fill);
         for (unsigned k = 0; k < rank; ++k)
             printf(", %u/%u of %lu by %lu", box[k], steps[k], sizes[k], k ? strides[k - 1] : 0);
         puts(""), fflush(stdout))
CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction, void** parameters, void** extra)
    CALL(true, if (!parameters) return print_plain(*launch, extra);
         print(*launch), printf(": %d\n", *(int*)parameters[1]), fflush(stdout))
}
