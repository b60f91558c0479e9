// A stand-in for the CUDA driver, the CUDA runtime, cuBLAS and NCCL, preloaded into a CUDA build of torch.
//
// It computes nothing. All host code runs, and Triton compiles real kernels for the chosen GPU, but a launch is only
// checked and counted, and whatever is read back from the device is zero. stand_in.py builds it, and gives every
// function that is not written here a body that returns success.
#include <dlfcn.h>
#include <driver_types.h>
#include <sys/mman.h>
#include <vector_types.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace {

// Set by the compiler's command line: CAPABILITY (70 or 80), MEMORY_GIB, RUNTIME_VERSION and NCCL_VERSION.
constexpr bool kVolta = CAPABILITY == 70;
constexpr int kProcessors = kVolta ? 80 : 108;
constexpr int kSharedMemory = kVolta ? 96 * 1024 : 163 * 1024;
constexpr size_t kTotalMemory = size_t{MEMORY_GIB} << 30;
constexpr size_t kContextMemory = size_t{1} << 30;  // what CUDA and NCCL take outside torch's allocator
constexpr unsigned kLargestGridSide = 65535;

using Allocations = std::map<char*, size_t>;

struct State {
    std::recursive_mutex mutex;
    std::map<std::string, long> counts;
    std::map<const void*, std::string> kernel_names;
    Allocations on_device, pinned;
    size_t used = kContextMemory;
};

// Libraries register their kernels before this one's globals exist, and free memory after they are gone.
State& state() {
    static State* only = new State;
    return *only;
}

struct Locked : std::lock_guard<std::recursive_mutex> {
    Locked() : lock_guard(state().mutex) {}
};

struct LaunchShape {
    dim3 grid, block;
    size_t shared;
    void* stream;
};

thread_local int last_error;
thread_local LaunchShape pushed_shape;

int count(const std::string& event) {
    Locked lock;
    state().counts[event] += 1;
    return cudaSuccess;
}

int new_handle(void** handle) {
    static std::atomic<uintptr_t> next{0x1000};
    *handle = reinterpret_cast<void*>(next += 64);
    return cudaSuccess;
}

template <typename T, typename V>
int answer(T* out, V value) {
    *out = value;
    return cudaSuccess;
}

bool holds(Allocations& allocations, const void* pointer) {
    Locked lock;
    auto after = allocations.upper_bound((char*)pointer);
    return after != allocations.begin() && pointer < std::prev(after)->first + std::prev(after)->second;
}

int launch(const void* kernel, dim3 grid, size_t shared) {
    bool empty = !grid.x || !grid.y || !grid.z;
    if (empty || grid.y > kLargestGridSide || grid.z > kLargestGridSide || shared > kSharedMemory)
        return last_error = cudaErrorInvalidConfiguration;
    Locked lock;
    return count("launch " + state().kernel_names[kernel]);
}

int attribute(int which) {
    switch (which) {
        case cudaDevAttrMaxThreadsPerBlock:
        case cudaDevAttrMaxBlockDimX:
        case cudaDevAttrMaxBlockDimY: return 1024;
        case cudaDevAttrMaxBlockDimZ: return 64;
        case cudaDevAttrMaxGridDimX: return INT32_MAX;
        case cudaDevAttrMaxGridDimY:
        case cudaDevAttrMaxGridDimZ: return kLargestGridSide;
        case cudaDevAttrWarpSize:
        case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
        case cudaDevAttrMaxRegistersPerBlock:
        case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
        case cudaDevAttrMaxSharedMemoryPerBlock: return 48 * 1024;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return kSharedMemory;
        case cudaDevAttrMultiProcessorCount: return kProcessors;
        case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
        case cudaDevAttrComputeCapabilityMajor: return CAPABILITY / 10;
        case cudaDevAttrL2CacheSize: return 4 << 20;
        case cudaDevAttrClockRate:
        case cudaDevAttrMemoryClockRate: return 1'000'000;
        case cudaDevAttrGlobalMemoryBusWidth: return 4096;
        default: return 0;
    }
}

int succeed() { return cudaSuccess; }

int entry_point(const char* name, void** function, int* status) {
    void* found = dlsym(RTLD_DEFAULT, name);
    *function = found ? found : reinterpret_cast<void*>(succeed);
    return status ? answer(status, 0) : cudaSuccess;
}

}  // namespace

#define RETURNS_A_HANDLE(function) \
    int function(void** handle) { return new_handle(handle); }
#define IS_COUNTED_AS(function, event) \
    int function() { return count(event); }

// A function declares only the leading arguments that it reads.
extern "C" {

// Return a "count event" line for each event since the last call.
const char* take_counts() {
    static std::string lines;
    Locked lock;
    lines.clear();
    for (auto& [event, number] : state().counts) lines += std::to_string(number) + " " + event + "\n";
    state().counts.clear();
    return lines.c_str();
}

// The device
int cudaGetDeviceCount(int* number) { return answer(number, 1); }
int cudaGetDevice(int* device) { return answer(device, 0); }
int cuDeviceGet(int* device) { return answer(device, 0); }
int cuCtxGetDevice(int* device) { return answer(device, 0); }
int cuCtxGetCurrent(void** context) { return answer(context, &state()); }
int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) { return answer(flags, 0) | answer(active, 1); }
int cudaDriverGetVersion(int* version) { return answer(version, RUNTIME_VERSION); }
int cuDriverGetVersion(int* version) { return answer(version, RUNTIME_VERSION); }
int cudaRuntimeGetVersion(int* version) { return answer(version, RUNTIME_VERSION); }
int cudaDeviceGetAttribute(int* value, int which) { return answer(value, attribute(which)); }
int cuDeviceGetAttribute(int* value, int which) { return answer(value, attribute(which)); }
int cudaGetDriverEntryPoint(const char* name, void** function, uint64_t, int* status) {
    return entry_point(name, function, status);
}
int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, uint64_t, int* status) {
    return entry_point(name, function, status);
}
RETURNS_A_HANDLE(cuDevicePrimaryCtxRetain)

int cudaGetDeviceProperties(cudaDeviceProp* device) {
    *device = {};
    strcpy(device->name, kVolta ? "V100 stand-in" : "A100 stand-in");
    device->major = CAPABILITY / 10;
    device->totalGlobalMem = kTotalMemory;
    device->multiProcessorCount = kProcessors;
    device->warpSize = attribute(cudaDevAttrWarpSize);
    device->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
    device->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
    device->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
    device->regsPerBlock = device->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerBlock);
    device->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
    device->sharedMemPerBlockOptin = device->sharedMemPerMultiprocessor = kSharedMemory;
    device->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
    device->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
    for (int axis = 0; axis < 3; axis++) {
        device->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
        device->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
    }
    return cudaSuccess;
}
int cudaGetDeviceProperties_v2(cudaDeviceProp* device) { return cudaGetDeviceProperties(device); }

// Errors
int cudaPeekAtLastError() { return last_error; }
int cudaGetLastError() {
    int error = last_error;
    last_error = cudaSuccess;
    return error;
}
const char* cudaGetErrorString(int error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : "a launch that no real GPU would take";
}
const char* cudaGetErrorName(int error) { return cudaGetErrorString(error); }
int cuGetErrorString(int error, const char** text) { return answer(text, cudaGetErrorString(error)); }

// Memory. Device memory is inaccessible address space, so host code that touches it crashes, as on a real GPU.
int cudaMemGetInfo(size_t* free, size_t* total) {
    return answer(free, kTotalMemory - state().used) | answer(total, kTotalMemory);
}
int cudaMalloc(char** pointer, size_t size) {
    Locked lock;
    if (state().used + size > kTotalMemory) return last_error = cudaErrorMemoryAllocation;
    *pointer = (char*)mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    state().used += state().on_device[*pointer] = size;
    return cudaSuccess;
}
int cudaFree(char* pointer) {
    Locked lock;
    if (auto allocation = state().on_device.extract(pointer)) {
        munmap(pointer, allocation.mapped());
        state().used -= allocation.mapped();
    }
    return cudaSuccess;
}
int cudaHostAlloc(char** pointer, size_t size) {
    Locked lock;
    *pointer = (char*)calloc(size + 1, 1);
    state().pinned[*pointer] = size;
    return cudaSuccess;
}
int cudaPointerGetAttributes(cudaPointerAttributes* found, void* pointer) {
    *found = {};
    found->devicePointer = found->hostPointer = pointer;
    if (holds(state().on_device, pointer)) found->type = cudaMemoryTypeDevice;
    if (holds(state().pinned, pointer)) found->type = cudaMemoryTypeHost;
    return cudaSuccess;
}
int cuPointerGetAttribute(void** address, int, void* pointer) {
    *address = pointer;
    return holds(state().on_device, pointer) || holds(state().pinned, pointer) ? cudaSuccess : cudaErrorInvalidValue;
}
int cudaMemcpyAsync(void* to, const void*, size_t size, int direction) {
    if (direction == cudaMemcpyDeviceToHost) memset(to, 0, size);
    return count("copy");
}
int cudaMemcpy(void* to, const void* from, size_t size, int direction) {
    return cudaMemcpyAsync(to, from, size, direction) | count("wait copy");
}

// Streams and events
RETURNS_A_HANDLE(cudaStreamCreate)
RETURNS_A_HANDLE(cudaStreamCreateWithFlags)
RETURNS_A_HANDLE(cudaStreamCreateWithPriority)
RETURNS_A_HANDLE(cudaEventCreate)
RETURNS_A_HANDLE(cudaEventCreateWithFlags)
IS_COUNTED_AS(cudaDeviceSynchronize, "wait device")
IS_COUNTED_AS(cudaStreamSynchronize, "wait stream")
IS_COUNTED_AS(cudaEventSynchronize, "wait event")
int cudaEventElapsedTime(float* milliseconds) { return answer(milliseconds, 20); }  // long, so autotuning ends soon
int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return answer(least, 0) | answer(greatest, -5); }
int cudaStreamIsCapturing(void*, int* status) { return answer(status, 0); }
int cudaStreamGetCaptureInfo(void*, int* status) { return answer(status, 0); }
int cudaStreamGetCaptureInfo_v2(void*, int* status) { return answer(status, 0); }

// Kernels that were built into torch
void** __cudaRegisterFatBinary() {
    static void* binary;
    return &binary;
}
void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
    Locked lock;
    state().kernel_names[kernel] = name;
}
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
    return answer(&pushed_shape, LaunchShape{grid, block, shared, stream});
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
    *grid = pushed_shape.grid, *block = pushed_shape.block;
    *shared = pushed_shape.shared, *stream = pushed_shape.stream;
    return cudaSuccess;
}
int __cudaGetKernel(const void** kernel, const void* function) { return answer(kernel, function); }
int __cudaLaunchKernel(void* kernel, dim3 grid, dim3, void**, size_t shared) { return launch(kernel, grid, shared); }
int cudaLaunchKernel(void* kernel, dim3 grid, dim3, void**, size_t shared) { return launch(kernel, grid, shared); }
int cudaLaunchKernelExC(const cudaLaunchConfig_t* config, void* kernel) {
    return launch(kernel, config->gridDim, config->dynamicSmemBytes);
}
int cudaFuncGetAttributes(cudaFuncAttributes* found) {
    *found = {};
    found->binaryVersion = found->ptxVersion = CAPABILITY;
    found->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
    found->maxDynamicSharedSizeBytes = kSharedMemory;
    found->numRegs = 32;
    return cudaSuccess;
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return answer(blocks, 2); }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return answer(blocks, 2); }

// Kernels that Triton compiled
RETURNS_A_HANDLE(cuModuleLoad)
RETURNS_A_HANDLE(cuModuleLoadData)
RETURNS_A_HANDLE(cuModuleLoadDataEx)
int cuModuleGetFunction(void** kernel, void*, const char* name) {
    Locked lock;
    new_handle(kernel);
    state().kernel_names[*kernel] = name;
    return cudaSuccess;
}
int cuFuncGetAttribute(int* value, int which) {
    constexpr int kMostThreads = 0, kRegisters = 4;
    return answer(value, which == kMostThreads ? 1024 : which == kRegisters ? 32 : 0);
}
int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned, unsigned, unsigned, unsigned shared) {
    return launch(kernel, {x, y, z}, shared);
}
struct DriverLaunch {
    dim3 grid, block;
    unsigned shared;
};
int cuLaunchKernelEx(const DriverLaunch* config, void* kernel) { return launch(kernel, config->grid, config->shared); }

// cuBLAS
RETURNS_A_HANDLE(cublasCreate_v2)
RETURNS_A_HANDLE(cublasLtCreate)
RETURNS_A_HANDLE(cublasLtMatmulDescCreate)
RETURNS_A_HANDLE(cublasLtMatrixLayoutCreate)
RETURNS_A_HANDLE(cublasLtMatmulPreferenceCreate)
IS_COUNTED_AS(cublasLtMatmul, "launch matmul")
IS_COUNTED_AS(cublasGemmEx, "launch matmul")
IS_COUNTED_AS(cublasGemmStridedBatchedEx, "launch matmul")
IS_COUNTED_AS(cublasSgemm_v2, "launch matmul")
IS_COUNTED_AS(cublasSgemmEx, "launch matmul")
IS_COUNTED_AS(cublasSgemmStridedBatched, "launch matmul")
int cublasGetMathMode(void*, int* mode) { return answer(mode, 0); }
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, void*, int, void*, int* found) {
    return answer(found, 1);
}

// NCCL, without peers
RETURNS_A_HANDLE(ncclCommInitRank)
RETURNS_A_HANDLE(ncclCommInitRankConfig)
RETURNS_A_HANDLE(ncclCommInitRankScalable)
IS_COUNTED_AS(ncclAllReduce, "collective all-reduce")
IS_COUNTED_AS(ncclAllGather, "collective all-gather")
IS_COUNTED_AS(ncclAlltoAll, "collective all-to-all")
IS_COUNTED_AS(ncclSend, "send")
int ncclGetVersion(int* version) { return answer(version, NCCL_VERSION); }
int ncclCommSplit(void*, int, int, void** communicator) { return new_handle(communicator); }
int ncclCommGetAsyncError(void*, int* error) { return answer(error, 0); }
int ncclCommCount(void*, int* ranks) { return answer(ranks, 2); }

}  // extern "C"
