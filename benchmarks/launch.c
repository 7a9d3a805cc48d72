// The baseline for a launch: NVIDIA's driver, called from C. It needs no header and no toolkit.
#include <dlfcn.h>
#include <stdint.h>

static int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                     void*, void**, void**);
static int (*synchronize)(void*);
static int (*launch_graph)(void*, void*);
static int (*push)(void*);
static int (*pop)(void**);
static void *context, *stream, *function, *graph;

int prepare(const char* ptx, const char* entry) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *module;
    int (*retain)(void**, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
    int (*load)(void**, const void*) = dlsym(cuda, "cuModuleLoadData");
    int (*find)(void**, void*, const char*) = dlsym(cuda, "cuModuleGetFunction");
    int (*create)(void**, unsigned) = dlsym(cuda, "cuStreamCreate");
    launch = dlsym(cuda, "cuLaunchKernel");
    synchronize = dlsym(cuda, "cuStreamSynchronize");
    push = dlsym(cuda, "cuCtxPushCurrent_v2");
    pop = dlsym(cuda, "cuCtxPopCurrent_v2");
    return retain(&context, 0) || push(context) || load(&module, ptx) ||
           find(&function, module, entry) || create(&stream, 1) || pop(&context);
}

// `words` holds two sets of `count` parameters, and the launches alternate between them.
int run(int launches, uint64_t* words, int count, int wait_each) {
    void* parameters[32];
    int status = push(context);
    for (int i = 0; i < launches && !status; ++i) {
        for (int j = 0; j < count; ++j) parameters[j] = words + i % 2 * count + j;
        status = launch(function, 1, 1, 1, 256, 1, 1, 0, stream, parameters, 0);
        if (wait_each && !status) status = synchronize(stream);
    }
    return pop(&context) || status;
}

// Makes a graph of what `run` would launch.
int capture(int launches, uint64_t* words, int count) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *recorded;
    int (*begin)(void*, int) = dlsym(cuda, "cuStreamBeginCapture_v2");
    int (*end)(void*, void**) = dlsym(cuda, "cuStreamEndCapture");
    int (*instantiate)(void**, void*, uint64_t) = dlsym(cuda, "cuGraphInstantiateWithFlags");
    launch_graph = dlsym(cuda, "cuGraphLaunch");
    return push(context) || begin(stream, 0) || run(launches, words, count, 0) ||
           end(stream, &recorded) || instantiate(&graph, recorded, 0) || pop(&context);
}

int replay(int times) {
    int status = push(context);
    while (times-- && !status) status = launch_graph(graph, stream);
    return status || synchronize(stream) || pop(&context);
}

int finish(void) { return push(context) || synchronize(stream) || pop(&context); }
