// A libcuda.so.1 with no GPU behind it, which NVIDIA's real bindings load.
//
// It is strict where a mistake could pass on a CPU: the host can't read a device address, new
// memory holds rubbish, each call needs the right context, and queued work runs only at a wait.

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "kernel.h"

// What tests set and read.
extern "C" {
long devices, driver_version, capacity, group_limit;
long live_bytes, live_modules, allocations, uploaded, downloaded, copied;
}

namespace {

// Values of CUresult.
enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101, INVALID_IMAGE = 200 };
enum { INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500 };
enum { ILLEGAL_ADDRESS = 700, LAUNCH_OUT_OF_RESOURCES = 701, LAUNCH_FAILED = 719 };

using Address = unsigned long long;
const Address DEVICE_BIT = 1ull << 52;
void *const LEGACY_STREAM = (void *)1;
void *const SIDE_STREAM = (void *)64;

struct Block {
  size_t bytes;
  long context;
};

std::mutex lock;
std::map<Address, Block> blocks;
std::vector<std::function<int()>> queued;
thread_local std::vector<long> contexts;
thread_local std::string next_library;

#define IN_CONTEXT                              \
  if (contexts.empty()) return INVALID_CONTEXT; \
  std::lock_guard<std::mutex> guard(lock)

// Where these bytes really lie; null unless they are within one block of the context's.
char *resolve(Address address, size_t bytes, long context) {
  auto block = blocks.upper_bound(address);
  if (block-- == blocks.begin() || block->second.context != context) return nullptr;
  if (!bytes || address + bytes > block->first + block->second.bytes) return nullptr;
  return (char *)(address & ~DEVICE_BIT);
}

int drain() {
  int status = OK;
  for (auto &work : queued) status = status ? status : work();
  queued.clear();
  return status;
}

int cuInit(unsigned flags) { return flags ? INVALID_VALUE : OK; }
int cuDriverGetVersion(int *version) { return *version = driver_version, OK; }
int cuDeviceGetCount(int *count) { return *count = devices, OK; }
int cuDeviceGet(int *device, int k) { return *device = k, k < devices ? OK : INVALID_DEVICE; }
int cuDeviceTotalMem(size_t *bytes, int) { return *bytes = 1ul << 32, OK; }
int cuDevicePrimaryCtxRetain(long *context, int device) { return *context = 100 + device, OK; }
int cuCtxPushCurrent(long context) { return contexts.push_back(context), OK; }
int cuCtxGetCurrent(long *context) { return *context = contexts.empty() ? 0 : contexts.back(), OK; }

int cuCtxPopCurrent(long *context) {
  if (contexts.empty()) return INVALID_CONTEXT;
  return *context = contexts.back(), contexts.pop_back(), OK;
}

int cuGetErrorString(int status, const char **text) {
  return *text = status == OUT_OF_MEMORY ? "out of memory" : "the stand-in refuses", OK;
}

int cuDeviceGetName(char *name, int length, int device) {
  return strncpy(name, device ? "Stand-in Two" : "Stand-in One", length), OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int) {
  // By CUdevice_attribute: the limits of blocks, grids and shared memory; the warp; the
  // multiprocessors; the second-level cache; the compute capability.
  static const std::map<int, int> values = {
      {1, 1024},  {2, 1024}, {3, 1024}, {4, 64},       {5, 2147483647}, {6, 65535}, {7, 65535},
      {8, 49152}, {10, 32},  {16, 3},   {38, 1 << 22}, {75, 8},         {76, 6}};
  return values.count(attribute) ? (*value = values.at(attribute), OK) : INVALID_VALUE;
}

int cuCtxSynchronize() {
  IN_CONTEXT;
  return drain();
}

int cuStreamSynchronize(void *stream) {
  if (stream == SIDE_STREAM) return OK;
  return stream == LEGACY_STREAM ? cuCtxSynchronize() : INVALID_HANDLE;
}

int cuMemAlloc(Address *address, size_t bytes) {
  IN_CONTEXT;
  if (!bytes) return INVALID_VALUE;
  if (live_bytes + (long)bytes > capacity) return OUT_OF_MEMORY;
  void *memory = memset(aligned_alloc(256, (bytes + 255) / 256 * 256), 0xa5, bytes);
  blocks[*address = (Address)memory | DEVICE_BIT] = {bytes, contexts.back()};
  return live_bytes += bytes, allocations++, OK;
}

int cuMemFree(Address address) {
  IN_CONTEXT;
  if (!blocks.count(address)) return INVALID_VALUE;
  live_bytes -= blocks[address].bytes;
  return blocks.erase(address), free((void *)(address & ~DEVICE_BIT)), OK;
}

int cuMemcpyHtoD(Address target, const void *source, size_t bytes) {
  IN_CONTEXT;
  if (int status = drain()) return status;
  char *memory = resolve(target, bytes, contexts.back());
  return memory ? (memcpy(memory, source, bytes), uploaded += bytes, OK) : INVALID_VALUE;
}

int cuMemcpyDtoH(void *target, Address source, size_t bytes) {
  IN_CONTEXT;
  if (int status = drain()) return status;
  char *memory = resolve(source, bytes, contexts.back());
  return memory ? (memcpy(target, memory, bytes), downloaded += bytes, OK) : INVALID_VALUE;
}

// A stream that doesn't block: its copies pass whatever is queued on the legacy one.
int cuStreamCreate(void **stream, unsigned flags) {
  IN_CONTEXT;
  return flags == 1 ? (*stream = SIDE_STREAM, OK) : INVALID_VALUE;
}

int cuStreamDestroy(void *stream) { return stream == SIDE_STREAM ? OK : INVALID_HANDLE; }

int cuMemcpyHtoDAsync(Address target, const void *source, size_t bytes, void *stream) {
  IN_CONTEXT;
  if (stream != SIDE_STREAM) return INVALID_HANDLE;
  char *memory = resolve(target, bytes, contexts.back());
  return memory ? (memcpy(memory, source, bytes), uploaded += bytes, OK) : INVALID_VALUE;
}

int cuMemcpyDtoHAsync(void *target, Address source, size_t bytes, void *stream) {
  IN_CONTEXT;
  if (stream != SIDE_STREAM) return INVALID_HANDLE;
  char *memory = resolve(source, bytes, contexts.back());
  return memory ? (memcpy(target, memory, bytes), downloaded += bytes, OK) : INVALID_VALUE;
}

int cuMemcpyDtoDAsync(Address target, Address source, size_t bytes, void *stream) {
  IN_CONTEXT;
  if (stream != LEGACY_STREAM) return INVALID_HANDLE;
  queued.push_back([=, context = contexts.back()]() -> int {
    char *to = resolve(target, bytes, context), *from = resolve(source, bytes, context);
    if (!to || !from || (to < from + bytes && from < to + bytes)) return ILLEGAL_ADDRESS;
    return memcpy(to, from, bytes), copied += bytes, OK;
  });
  return OK;
}

int cuModuleLoadData(void **module, const void *image) {
  IN_CONTEXT;
  if (memcmp(image, "\177ELF", 4)) return INVALID_IMAGE;
  *module = dlopen(next_library.c_str(), RTLD_NOW);
  return *module ? (live_modules++, OK) : (int)INVALID_IMAGE;
}

int cuModuleUnload(void *module) {
  IN_CONTEXT;
  return dlclose(module), live_modules--, OK;
}

int cuModuleGetFunction(void **function, void *module, const char *name) {
  IN_CONTEXT;
  *function = dlsym(module, (std::string("entry_") + name).c_str());
  return *function ? (int)OK : NOT_FOUND;
}

long most_threads(const Entry *entry) { return std::min<long>(entry->bound, group_limit); }

int cuFuncGetAttribute(int *value, int attribute, const Entry *entry) {
  IN_CONTEXT;
  // By CUfunction_attribute: the most threads of a block, and static shared memory.
  return *value = attribute == 0 ? most_threads(entry) : 0, attribute < 2 ? OK : INVALID_VALUE;
}

int cuLaunchKernel(const Entry *entry, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                   unsigned by, unsigned bz, unsigned shared, void *stream, void **parameters,
                   void **extra) {
  IN_CONTEXT;
  if (stream != LEGACY_STREAM) return INVALID_HANDLE;
  if (!(gx && gy && gz && bx && by && bz) || gy > 65535 || gz > 65535 || bz > 64 || shared || extra)
    return INVALID_VALUE;
  if (bx * by * bz > most_threads(entry)) return LAUNCH_OUT_OF_RESOURCES;
  std::vector<Address> addresses;
  for (int k = 0; k < entry->parameters; k++) addresses.push_back(*(Address *)parameters[k]);
  queued.push_back([=, context = contexts.back()]() -> int {
    std::vector<void *> arguments;
    for (Address address : addresses) {
      arguments.push_back(resolve(address, 1, context));
      if (!arguments.back() || address % 16) return ILLEGAL_ADDRESS;
    }
    return entry->launch({gx, gy, gz}, {bx, by, bz}, arguments.data()) ? (int)OK : LAUNCH_FAILED;
  });
  return OK;
}

}  // namespace

// The library that stands for the image which this thread loads next.
extern "C" void expect(const char *path) { next_library = path; }

extern "C" long pending() { return queued.size(); }

extern "C" int cuGetProcAddress_v2(const char *name, void **function, int, Address, int *found) {
#define F(name) {#name, (void *)name}
  static const std::map<std::string, void *> functions = {
      F(cuInit),           F(cuDriverGetVersion), F(cuGetErrorString),
      F(cuDeviceGetCount), F(cuDeviceGet),        F(cuDeviceGetName),
      F(cuDeviceTotalMem), F(cuDeviceGetAttribute), F(cuDevicePrimaryCtxRetain),
      F(cuCtxPushCurrent), F(cuCtxPopCurrent),    F(cuCtxGetCurrent),
      F(cuCtxSynchronize), F(cuStreamSynchronize), F(cuMemAlloc),
      F(cuMemFree),        F(cuMemcpyHtoD),       F(cuMemcpyDtoH),
      F(cuMemcpyDtoDAsync), F(cuModuleLoadData),  F(cuModuleUnload),
      F(cuStreamCreate), F(cuStreamDestroy), F(cuMemcpyHtoDAsync), F(cuMemcpyDtoHAsync),
      F(cuModuleGetFunction), F(cuFuncGetAttribute), F(cuLaunchKernel)};
  *function = functions.count(name) ? functions.at(name) : nullptr;
  if (found) *found = !*function;
  return OK;
}
