/* A mock of the CUDA driver API with one GPU, on which kernel launches are no-ops.
 *
 * DRIVER_FAULT names a function and the fault to inject, as in "cuGraphLaunch crash". The other
 * faults are "hang" and a CUDA error code.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int inject_fault(const char *call) {
    const char *fault = getenv("DRIVER_FAULT");
    if (!fault || strncmp(fault, call, strlen(call)) || fault[strlen(call)] != ' ') return 0;
    if (strstr(fault, "crash")) raise(SIGKILL);
    if (strstr(fault, "hang")) sleep(600);
    return atoi(fault + strlen(call));
}

/* Compute capability 8.6. With DRIVER_WITHOUT_POOLS set, it has no memory pools. */
static int get_attribute(int attribute) {
    enum { MAJOR = 75, MINOR = 76, MEMORY_POOLS_SUPPORTED = 115 };
    if (attribute == MEMORY_POOLS_SUPPORTED) return !getenv("DRIVER_WITHOUT_POOLS");
    return attribute == MAJOR ? 8 : 6;
}

#define CALL(name, parameters, body) int name parameters { body; return inject_fault(#name); }
#define NO_OP(name) CALL(name, (void), )
#define HANDLE(name) CALL(name, (void **handle), *handle = (void *)1)

NO_OP(cuInit) NO_OP(cuDevicePrimaryCtxSetFlags) NO_OP(cuCtxSetCurrent)
NO_OP(cuStreamBeginCapture) NO_OP(cuLaunchKernel) NO_OP(cuGraphLaunch)
NO_OP(cuStreamSynchronize) NO_OP(cuGraphExecDestroy) NO_OP(cuGraphDestroy)
NO_OP(cuStreamDestroy)
HANDLE(cuDevicePrimaryCtxRetain) HANDLE(cuStreamCreate) HANDLE(cuModuleLoadData)
HANDLE(cuModuleGetFunction) HANDLE(cuGraphInstantiateWithFlags)
CALL(cuStreamEndCapture, (void *stream, void **graph), *graph = (void *)1)
CALL(cuDeviceGetCount, (int *count), *count = 1)
CALL(cuDeviceGet, (int *device), *device = 0)
CALL(cuDeviceGetName, (char *name), strcpy(name, "Mock GPU"))
CALL(cuDeviceGetAttribute, (int *value, int attribute), *value = get_attribute(attribute))
CALL(cuMemGetInfo, (size_t *available, size_t *total), *available = *total = 1L << 33)
#define POOLED(body) if (getenv("DRIVER_WITHOUT_POOLS")) return 801; /* not supported */ body
CALL(cuMemAllocAsync, (void **memory, size_t size), POOLED(*memory = calloc(size, 1)))
CALL(cuMemFreeAsync, (void *memory), POOLED(free(memory)))
CALL(cuMemAlloc, (void **memory, size_t size), *memory = calloc(size, 1))
CALL(cuMemFree, (void *memory), free(memory))
CALL(cuMemcpyHtoDAsync, (void *to, void *from, size_t size), memcpy(to, from, size))
CALL(cuMemcpyDtoHAsync, (void *to, void *from, size_t size), memcpy(to, from, size))

int cuGetProcAddress_v2(const char *name, void **function) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    return 0;
}
