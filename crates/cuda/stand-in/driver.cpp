// Stands in for NVIDIA's driver. What a driver may refuse is an error here too, and any misuse is a `fault`.
//
// A stream's work is put off until something waits for it, so a result that is read too early is not there.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "launch.h"
#include "settings.h"

using namespace stand_in;

namespace {

enum Result {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NO_DEVICE = 100,
    INVALID_IMAGE = 200,
    NO_BINARY_FOR_GPU = 209,
    ECC_UNCORRECTABLE = 214,
    NOT_FOUND = 500,
};

using Bytes = unsigned char *;

// All that a driver promises of an allocation. One is followed by poison up to this, and then by a fence.
constexpr Size ALIGNMENT = 256;
// What a stream, a module or a graph takes of a GPU's memory, so that a leak of one shows.
constexpr Size HANDLE_BYTES = 1024;

// A GPU, which is its own primary context.
struct Gpu {
    int number, capability;
    Size total, used = 0;
    unsigned users = 0, launches = 0;
    // The error that every later call gives.
    Result failure = SUCCESS;
};

struct Allocation {
    Size bytes;
    Gpu *gpu;
    bool is_pinned;
};

struct Handle {
    Gpu *gpu;
    virtual ~Handle() = default;
};

struct Stream : Handle {
    std::vector<std::function<void()>> work;
};

struct Module : Handle {
    void *library;
    std::vector<Function *> functions;
};

struct Executable : Handle {
    std::vector<Launch> launches;
};

using Graph = std::deque<Launch>;

// CUDA_KERNEL_NODE_PARAMS
struct Node {
    const Function *function;
    Index grid, block;
    unsigned dynamic_shared_bytes;
    void **parameters, **extra;
};

// None of these is ever destroyed, since threads may outlive `main`.
std::mutex &one_call = *new std::mutex;
auto &gpus = *new std::deque<Gpu>;
auto &allocations = *new std::map<Bytes, Allocation>;
auto &handles = *new std::set<Handle *>;
thread_local Gpu *contexts[8];
thread_local Size depth;

// Starts a call.
[[nodiscard]] auto enter(const char *name = __builtin_FUNCTION()) {
    log_call(name);
    return std::lock_guard(one_call);
}

Gpu &numbered(Size device) {
    if (device >= gpus.size()) fault("there is no GPU %zu, or cuInit has not been called", device);
    return gpus[device];
}

Gpu &current(const char *name = __builtin_FUNCTION()) {
    if (!depth || !contexts[depth - 1]->users) fault("%s has no current context", name);
    return *contexts[depth - 1];
}

template <class Kind> Result create(Kind **out) {
    if (current().used + HANDLE_BYTES > current().total) return OUT_OF_MEMORY;
    handles.insert(*out = new Kind);
    ((*out)->gpu = &current())->used += HANDLE_BYTES;
    return SUCCESS;
}

template <class Kind> Kind &own(Kind *handle, const char *name = __builtin_FUNCTION()) {
    if (!handles.contains(handle) || handle->gpu != &current(name)) fault("%s has no handle of its context", name);
    return *handle;
}

Result destroy(Handle &handle) {
    handles.erase(&handle);
    handle.gpu->used -= HANDLE_BYTES;
    delete &handle;
    return current().failure;
}

// The allocation that holds an address, if any does.
std::pair<const Bytes, Allocation> *holder(const void *address) {
    auto found = allocations.upper_bound(Bytes(address));
    if (found == allocations.begin()) return nullptr;
    --found;
    return address < found->first + found->second.bytes ? &*found : nullptr;
}

void check_range(Bytes first, Size bytes, bool is_pinned, const char *name = __builtin_FUNCTION()) {
    auto found = holder(first);
    // Every GPU reaches all pinned memory.
    bool is_own = found && found->second.is_pinned == is_pinned && (found->second.gpu == &current(name) || is_pinned);
    if (bytes && !(is_own && found == holder(first + bytes - 1))) fault("%s reaches outside an allocation", name);
}

Result finish(Stream &stream) {
    for (auto &work : stream.work) {
        if (!stream.gpu->failure) work();
    }
    stream.work.clear();
    return stream.gpu->failure;
}

Size slack(Size bytes) { return -bytes % ALIGNMENT; }

Result allocate(Bytes *out, Size bytes, bool is_pinned) {
    Gpu &gpu = current();
    if (gpu.failure) return gpu.failure;
    if (!bytes) return INVALID_VALUE;
    if (!is_pinned && bytes > gpu.total - gpu.used) return OUT_OF_MEMORY;
    gpu.used += is_pinned ? 0 : bytes;
    std::memset(*out = fenced(bytes, ALIGNMENT), POISON, bytes + slack(bytes));
    allocations[*out] = {bytes, &gpu, is_pinned};
    return SUCCESS;
}

// Frees an allocation. It waits for the GPU, as a driver does.
Result release(Bytes first, bool is_pinned) {
    if (!allocations.contains(first)) fault("%p is freed, but is no allocation", first);
    Size bytes = allocations[first].bytes;
    check_range(first, bytes, is_pinned);
    for (Handle *handle : handles) {
        if (auto stream = dynamic_cast<Stream *>(handle); stream && stream->gpu == &current()) finish(*stream);
    }
    if (Size(std::count(first + bytes, first + bytes + slack(bytes), POISON)) != slack(bytes)) {
        fault("something wrote past the end of an allocation of %zu bytes", bytes);
    }
    current().used -= is_pinned ? 0 : bytes;
    allocations.erase(first);
    retire(first, bytes);
    return current().failure;
}

Launch prepare(const Node &node) {
    auto &[function, grid, block, dynamic_shared_bytes, parameters, extra] = node;
    const char *name = function->name.c_str();
    unsigned threads = block.x * block.y * block.z;
    if (function->gpu != current().number) fault("%s belongs to another context", name);
    if (grid.x - 1 >= 0x7fffffff || grid.y - 1 >= 0xffff || grid.z - 1 >= 0xffff) {
        fault("%s has a grid of %u × %u × %u", name, grid.x, grid.y, grid.z);
    }
    if (threads - 1 >= std::min(function->kernel.max_threads, 1024u) || threads % WARP) {
        fault("%s has blocks of %u threads, which are past its bounds or no whole warps", name, threads);
    }
    if (dynamic_shared_bytes || extra) fault("%s is launched with what the stand-in lacks", name);
    Launch launch{function, grid, block, {Bytes(*parameters), Bytes(*parameters) + function->kernel.parameter_bytes}};
    for (Size word = 0; word < launch.parameters.size() / sizeof(Bytes); ++word) {
        auto found = holder(reinterpret_cast<Bytes *>(launch.parameters.data())[word]);
        if (found && found->second.gpu != &current()) fault("%s is given another GPU's memory", name);
    }
    return launch;
}

Result enqueue(Stream &stream, std::function<void()> work) {
    stream.work.push_back(std::move(work));
    return stream.gpu->failure;
}

Result enqueue(Stream &stream, const Launch &launch) {
    return enqueue(stream, [launch, gpu = stream.gpu] {
        static const Size lifetime = std::stoull(setting("STAND_IN_LIFETIME", "-1"));
        if (!launch.function->is_loaded) fault("%s runs after its module was unloaded", launch.function->name.c_str());
        // The seed is scattered, so that a kernel in a loop meets every order.
        run(launch, ++gpu->launches * 2654435761u >> 29);
        if (gpu->launches >= lifetime) gpu->failure = ECC_UNCORRECTABLE;
    });
}

} // namespace

extern "C" {

Result cuInit(unsigned) {
    auto call = enter();
    if (int refusal = std::stoi(setting("STAND_IN_REFUSAL", "0"))) return Result(refusal);
    if (!gpus.empty()) return SUCCESS;
    std::stringstream listed(setting("STAND_IN_GPUS", "90:200 75:200"));
    int capability;
    for (double megabytes; (listed >> capability).ignore() >> megabytes;) {
        gpus.push_back({int(gpus.size()), capability, Size(megabytes * 1e6)});
    }
    return gpus.empty() ? NO_DEVICE : SUCCESS;
}

Result cuDriverGetVersion(int *out) { return *out = std::stoi(setting("STAND_IN_DRIVER", "12040")), SUCCESS; }

Result cuGetErrorString(Result error, const char **out) {
    return *out = error == ECC_UNCORRECTABLE ? "uncorrectable ECC error" : "the stand-in refuses", SUCCESS;
}

Result cuDeviceGetCount(int *out) { return *out = gpus.size(), SUCCESS; }

Result cuDeviceGet(int *out, int ordinal) { return *out = numbered(ordinal).number, SUCCESS; }

Result cuDeviceGetName(char *out, int size, int device) {
    return std::snprintf(out, size, "Stand-in for sm_%d", numbered(device).capability), SUCCESS;
}

Result cuDeviceTotalMem_v2(Size *out, int device) { return *out = numbered(device).total, SUCCESS; }

Result cuDeviceGetAttribute(int *out, int attribute, int device) {
    enum { INTEGRATED = 18, MEMORY_KILOHERTZ = 36, BUS_BITS = 37, MAJOR = 75, MINOR = 76 };
    int capability = numbered(device).capability;
    std::map<int, int> known = {{INTEGRATED, 0},
                                {MEMORY_KILOHERTZ, 1'000'000},
                                {BUS_BITS, 64},
                                {MAJOR, capability / 10},
                                {MINOR, capability % 10}};
    if (!known.contains(attribute)) fault("attribute %d is unknown", attribute);
    return *out = known[attribute], SUCCESS;
}

Result cuDevicePrimaryCtxRetain(Gpu **out, int device) {
    auto call = enter();
    return ++(*out = &numbered(device))->users, SUCCESS;
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
    auto call = enter();
    Gpu &gpu = numbered(device);
    if (!gpu.users--) fault("a context is released too often");
    auto is_own = [&](auto &allocation) { return allocation.second.gpu == &gpu; };
    if (!gpu.users && (gpu.used || std::ranges::any_of(allocations, is_own))) fault("a context ends with a leak");
    return SUCCESS;
}

Result cuCtxPushCurrent_v2(Gpu *context) {
    if (depth == std::size(contexts)) fault("contexts are pushed and never popped");
    return contexts[depth++] = context, SUCCESS;
}

Result cuCtxPopCurrent_v2(Gpu **out) {
    if (!depth--) fault("there is no context to pop");
    if (out) *out = contexts[depth];
    return SUCCESS;
}

Result cuMemGetInfo_v2(Size *free, Size *total) {
    auto call = enter();
    return *total = current().total, *free = *total - current().used, current().failure;
}

Result cuMemAlloc_v2(Bytes *out, Size bytes) {
    auto call = enter();
    return allocate(out, bytes, false);
}

Result cuMemAllocHost_v2(Bytes *out, Size bytes) {
    auto call = enter();
    return allocate(out, bytes, true);
}

Result cuMemFree_v2(Bytes first) {
    auto call = enter();
    return release(first, false);
}

Result cuMemFreeHost(Bytes first) {
    auto call = enter();
    return release(first, true);
}

Result cuStreamCreate(Stream **out, unsigned) {
    auto call = enter();
    return create(out);
}

Result cuStreamSynchronize(Stream *stream) {
    auto call = enter();
    return finish(own(stream));
}

Result cuStreamDestroy_v2(Stream *stream) {
    auto call = enter();
    finish(own(stream));
    return destroy(*stream);
}

// Pageable memory is read before the call returns, and pinned memory only when the copy's turn comes.
Result cuMemcpyHtoDAsync_v2(Bytes to, Bytes from, Size bytes, Stream *stream) {
    auto call = enter();
    check_range(to, bytes, false);
    if (holder(from)) {
        check_range(from, bytes, true);
        return enqueue(own(stream), [=] { std::memcpy(to, from, bytes); });
    }
    return enqueue(own(stream), [to, staged = std::vector(from, from + bytes)] { std::ranges::copy(staged, to); });
}

Result cuMemcpyDtoHAsync_v2(Bytes to, Bytes from, Size bytes, Stream *stream) {
    auto call = enter();
    check_range(to, bytes, true), check_range(from, bytes, false);
    return enqueue(own(stream), [=] { std::memcpy(to, from, bytes); });
}

Result cuMemcpyDtoDAsync_v2(Bytes to, Bytes from, Size bytes, Stream *stream) {
    auto call = enter();
    check_range(to, bytes, false), check_range(from, bytes, false);
    if (to < from + bytes && from < to + bytes) fault("a copy overlaps itself");
    return enqueue(own(stream), [=] { std::memcpy(to, from, bytes); });
}

// A cubin, or PTX, is its architecture and the path of a library.
Result cuModuleLoadData(Module **out, const char *image) {
    auto call = enter();
    int capability, start;
    bool is_ptx = std::sscanf(image, "compute_%d %n", &capability, &start) == 1;
    if (!is_ptx && std::sscanf(image, "sm_%d %n", &capability, &start) != 1) return INVALID_IMAGE;
    if (capability > current().capability) return NO_BINARY_FOR_GPU;
    if (!is_ptx && capability / 10 != current().capability / 10) return NO_BINARY_FOR_GPU;
    void *library = dlopen(image + start, RTLD_NOW);
    if (!library) return INVALID_IMAGE;
    if (Result error = create(out)) return error;
    return (*out)->library = library, SUCCESS;
}

Result cuModuleGetFunction(Function **out, Module *module, const char *name) {
    auto call = enter();
    auto kernel = static_cast<const Kernel *>(dlsym(own(module).library, (std::string(name) + "_kernel").c_str()));
    if (!kernel) return NOT_FOUND;
    return module->functions.push_back(*out = new Function{name, *kernel, current().number}), SUCCESS;
}

Result cuModuleUnload(Module *module) {
    auto call = enter();
    for (Function *function : own(module).functions) function->is_loaded = false;
    return destroy(*module);
}

Result cuLaunchKernel(Function *function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x,
                      unsigned threads_y, unsigned threads_z, unsigned dynamic_shared_bytes, Stream *stream,
                      void **parameters, void **extra) {
    auto call = enter();
    Index grid{blocks_x, blocks_y, blocks_z}, block{threads_x, threads_y, threads_z};
    return enqueue(own(stream), prepare({function, grid, block, dynamic_shared_bytes, parameters, extra}));
}

Result cuGraphCreate(Graph **out, unsigned) {
    auto call = enter();
    return *out = new Graph, SUCCESS;
}

Result cuGraphAddKernelNode_v2(Launch **out, Graph *graph, Launch *const *before, Size count, const Node *node) {
    auto call = enter();
    if (count != !graph->empty() || (count && *before != &graph->back())) fault("a graph's kernels are no chain");
    return *out = &graph->emplace_back(prepare(*node)), SUCCESS;
}

Result cuGraphInstantiateWithFlags(Executable **out, Graph *graph, unsigned long long) {
    auto call = enter();
    if (Result error = create(out)) return error;
    return (*out)->launches.assign(graph->begin(), graph->end()), SUCCESS;
}

Result cuGraphDestroy(Graph *graph) {
    auto call = enter();
    return delete graph, SUCCESS;
}

Result cuGraphLaunch(Executable *executable, Stream *stream) {
    auto call = enter();
    for (const Launch &launch : own(executable).launches) enqueue(own(stream), launch);
    return current().failure;
}

Result cuGraphExecDestroy(Executable *executable) {
    auto call = enter();
    return destroy(own(executable));
}
}
