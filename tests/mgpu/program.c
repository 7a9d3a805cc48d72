// A program with no Python of its own. Its argument says what it does.
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *mgpuModuleLoadJIT(const char*, int32_t), mgpuModuleUnload(void*);
void* mgpuModuleGetFunction(void*, const char*);
void mgpuLaunchKernel(void*, int64_t, int64_t, int64_t, int64_t, int64_t, int64_t, int32_t, void*,
                      void**, void**, int64_t);
void *mgpuStreamCreate(void), mgpuStreamSynchronize(void*), mgpuStreamDestroy(void*);
void *mgpuMemAlloc(int64_t, void*, int8_t), mgpuMemcpy(void*, void*, int64_t, void*);
void mgpuMemset32(void*, int32_t, int64_t, void*), mgpuSetDefaultDevice(int32_t);

static void* module;
static volatile int32_t* unfinished;
enum { count = 1 << 22 };

static void last_words(void) {
    if (unfinished) printf("finished %d, then %p\n", unfinished[count - 1], mgpuStreamCreate());
}

// As MLIR 22 does it.
__attribute__((constructor)) static void load(void) {
    atexit(last_words);
    module = mgpuModuleLoadJIT(".version 7.0 nonsense", 2);
}
__attribute__((destructor)) static void unload(void) { mgpuModuleUnload(module); }

static void* work(void* number) {
    void *stream = mgpuStreamCreate(), *x = mgpuMemAlloc(4, stream, 0);
    int32_t result = 0;
    mgpuMemset32(x, (intptr_t)number, 1, stream);
    mgpuMemcpy(&result, x, 4, stream);
    mgpuStreamSynchronize(stream);
    mgpuStreamDestroy(stream);
    return (void*)(intptr_t)result;
}

// Its error tells which device the thread uses.
static void* exhaust(void* unused) { return mgpuMemAlloc(1ll << 60, 0, 0); }

static intptr_t on_threads(void* (*function)(void*), intptr_t count) {
    pthread_t threads[count];
    intptr_t total = 0, result;
    for (intptr_t i = 0; i < count; ++i) pthread_create(threads + i, 0, function, (void*)(i + 1));
    for (intptr_t i = 0; i < count; ++i) pthread_join(threads[i], (void**)&result), total += result;
    return total;
}

int main(int unused, char** arguments) {
    puts("started");
    if (!strcmp(arguments[1], "work")) {
        printf("%ld and %ld\n", (intptr_t)work((void*)7), on_threads(work, 4));
        int kept = signal(SIGINT, SIG_DFL) == SIG_DFL && signal(SIGPIPE, SIG_DFL) == SIG_DFL;
        printf("signals %s, locale %s\n", kept ? "kept" : "taken", setlocale(LC_ALL, 0));
        unfinished = mgpuMemAlloc(4 * count, 0, 1);
        mgpuMemset32((void*)unfinished, 5, count, mgpuStreamCreate());
    } else if (!strcmp(arguments[1], "launch")) {
        mgpuLaunchKernel(mgpuModuleGetFunction(module, "k"), 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0);
    } else {
        mgpuSetDefaultDevice(atoi(arguments[1]));
        arguments[2] ? on_threads(exhaust, 1) : (intptr_t)exhaust(0);
    }
}
