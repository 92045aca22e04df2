// What the system says about itself: one host, and one small GPU.
#include <array>

#include "layer.h"

Runner runner;
static std::string target;

static hsa_status_t same_address(const void* device, const void** host) {
  *host = device;
  return OK;
}

extern "C" {

void layer_configure(const char* name, Runner run) {
  target = name;
  runner = run;
}

hsa_status_t hsa_init() { return OK; }
hsa_status_t hsa_shut_down() { return OK; }

hsa_status_t hsa_system_get_info(hsa_system_info_t what, void* out) {
  switch (what) {
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY: return answer<uint64_t>(out, 1'000'000'000);
    case HSA_SYSTEM_INFO_TIMESTAMP: return answer<uint64_t>(out, 1);
    default: return answer(out, false);
  }
}

hsa_status_t hsa_system_extension_supported(uint16_t, uint16_t, uint16_t, bool* out) { return answer(out, false); }

hsa_status_t hsa_agent_extension_supported(uint16_t, hsa_agent_t, uint16_t, uint16_t, bool* out) {
  return answer(out, false);
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t, size_t size, void* table) {
  std::memset(table, 0, size);
  return extension == HSA_EXTENSION_AMD_LOADER ? answer(table, &same_address) : OK;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
  for (Agent agent : {HOST, DEVICE}) visit({agent}, data);
  return OK;
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t, hsa_status_t (*visit)(hsa_isa_t, void*), void* data) {
  visit({1}, data);
  return OK;
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t, hsa_isa_info_t what, void* out) {
  std::string name = "amdgcn-amd-amdhsa--" + target;
  return what == HSA_ISA_INFO_NAME_LENGTH ? answer<uint32_t>(out, name.size() + 1) : answer_text(out, name);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t what, void* out) {
  switch (static_cast<int>(what)) {
    case HSA_AGENT_INFO_DEVICE: return answer(out, agent.handle == DEVICE ? HSA_DEVICE_TYPE_GPU : HSA_DEVICE_TYPE_CPU);
    case HSA_AGENT_INFO_NAME: return answer_text(out, target);
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME: return answer_text(out, "emulated " + target);
    case HSA_AMD_AGENT_INFO_UUID: return answer_text(out, "GPU-0000000000000001");
    case HSA_AMD_AGENT_INFO_NEAREST_CPU: return answer(out, HOST);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE: return answer<uint32_t>(out, target.starts_with("gfx9") ? 64 : 32);
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE: return answer<uint32_t>(out, 64);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE: return answer<uint32_t>(out, 1024);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM: return answer(out, std::array<uint16_t, 3>{1024, 1024, 1024});
    case HSA_AGENT_INFO_CACHE_SIZE: return answer(out, std::array<uint32_t, 4>{1 << 15, 1 << 20, 0, 0});
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE: return answer<uint32_t>(out, 1 << 17);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU: return answer<uint32_t>(out, 32);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU: return answer<uint32_t>(out, 4);
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL: return answer(out, DEVICE_BYTES);
    case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY: return answer<uint64_t>(out, 100'000'000);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR: return answer<uint16_t>(out, 1);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG:
    case HSA_AMD_AGENT_INFO_NUM_XCC: return answer<uint32_t>(out, 1);
    // The rest are zero, each in its own size.
    case HSA_AGENT_INFO_EXTENSIONS: return answer(out, std::array<uint8_t, 128>{});
    case HSA_AMD_AGENT_INFO_HDP_FLUSH: return answer(out, hsa_amd_hdp_flush_t{});
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES: return answer<uint64_t>(out, 0);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS: return answer(out, false);
    default: return answer<uint32_t>(out, 0);
  }
}
}
