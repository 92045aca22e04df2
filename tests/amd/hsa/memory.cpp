// Memory pools. Everything lives in one arena, with a gap after each allocation.
#include <sys/mman.h>

#include <map>
#include <mutex>

#include "layer.h"

namespace {
constexpr size_t ARENA_BYTES = 1ull << 40, PAGE = 4096;
constexpr int POISON = 0xCD;

char* const arena = static_cast<char*>(
    mmap(nullptr, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
size_t used = PAGE;
// HIP frees memory while the process exits, so these are never destroyed.
auto& live = *new std::map<char*, size_t>;
auto& mutex = *new std::mutex;
}  // namespace

char* allocate(size_t size) {
  std::lock_guard lock(mutex);
  char* start = arena + used;
  used += (size / PAGE + 2) * PAGE;
  live[start] = size;
  return start;
}

extern "C" {

char* layer_arena(size_t* size) {
  *size = ARENA_BYTES;
  return arena;
}

// Writes the start and the end of each live allocation, in order. Gives how many there are.
size_t layer_allocations(char** edges, size_t room) {
  std::lock_guard lock(mutex);
  if (live.size() > room) return live.size();
  for (auto [start, size] : live) {
    *edges++ = start;
    *edges++ = start + size;
  }
  return live.size();
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void*),
                                                void* data) {
  uint64_t first = agent.handle == HOST ? HOST_FINE : DEVICE_COARSE;
  for (uint64_t pool = first; pool < first + 3; ++pool) visit({pool}, data);
  return OK;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t what, void* out) {
  bool is_group = pool.handle == GROUP, is_fine = pool.handle <= KERNARG || pool.handle == DEVICE_FINE;
  uint32_t flags = is_fine ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
  if (pool.handle == KERNARG) flags |= HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
  switch (what) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT: return answer(out, is_group ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS: return answer(out, flags);
    case HSA_AMD_MEMORY_POOL_INFO_SIZE: return answer<size_t>(out, is_group ? 1 << 16 : DEVICE_BYTES);
    default: return answer(out, PAGE);  // Granules and alignments.
  }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t what, void* out) {
  if (what == HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS)
    return answer<uint32_t>(out, agent.handle == DEVICE || pool.handle < DEVICE_COARSE);
  return what == HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS ? answer<uint32_t>(out, 0) : OK;
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t, void** out) {
  if (size > DEVICE_BYTES) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  *out = allocate(size);
  if (pool.handle == DEVICE_COARSE) std::memset(*out, POISON, size);
  return OK;
}

hsa_status_t hsa_amd_memory_pool_free(void* start) {
  std::lock_guard lock(mutex);
  auto found = live.find(static_cast<char*>(start));
  if (found == live.end()) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  madvise(start, found->second, MADV_DONTNEED);
  live.erase(found);
  return OK;
}

// The host's memory needs no pinning, and a copy is done when it returns.

hsa_status_t hsa_amd_agents_allow_access(uint32_t, const hsa_agent_t*, const uint32_t*, const void*) { return OK; }
hsa_status_t hsa_amd_coherency_set_type(hsa_agent_t, hsa_amd_coherency_type_t) { return OK; }
hsa_status_t hsa_amd_memory_unlock(void*) { return OK; }

hsa_status_t hsa_amd_memory_lock_to_pool(void* start, size_t, hsa_agent_t*, int, hsa_amd_memory_pool_t, uint32_t,
                                         void** out) {
  return answer(out, start);
}

hsa_status_t hsa_amd_pointer_info(const void*, hsa_amd_pointer_info_t* info, void* (*)(size_t), uint32_t*, hsa_agent_t**) {
  info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
  return OK;
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t* idle) { return answer(idle, 1u); }

hsa_status_t hsa_memory_copy(void* to, const void* from, size_t size) {
  std::memmove(to, from, size);
  return OK;
}

hsa_status_t hsa_amd_memory_async_copy(void* to, hsa_agent_t, const void* from, hsa_agent_t, size_t size, uint32_t count,
                                       const hsa_signal_t* after, hsa_signal_t done) {
  for (uint32_t n = 0; n < count; ++n) wait_for_zero(after[n]);
  std::memmove(to, from, size);
  count_down(done);
  return OK;
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void* to, hsa_agent_t a, const void* from, hsa_agent_t b, size_t size,
                                                 uint32_t count, const hsa_signal_t* after, hsa_signal_t done,
                                                 hsa_amd_sdma_engine_id_t, bool) {
  return hsa_amd_memory_async_copy(to, a, from, b, size, count, after, done);
}
}
