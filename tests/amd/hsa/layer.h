// A stand-in for the HSA runtime, under which the real HIP runtime sees one GPU.
// Loaded with RTLD_GLOBAL before HIP, its symbols take the place of libhsa-runtime64's.
#pragma once

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_loader.h>

#include <cstdint>
#include <cstring>
#include <string>

constexpr hsa_status_t OK = HSA_STATUS_SUCCESS;
constexpr uint64_t DEVICE_BYTES = 4ull << 30;
enum Agent : uint64_t { HOST = 1, DEVICE };
enum Pool : uint64_t { HOST_FINE = 1, KERNARG, HOST_COARSE, DEVICE_COARSE, DEVICE_FINE, GROUP };

// Runs a dispatch packet to its end.
using Runner = void (*)(const hsa_kernel_dispatch_packet_t*, const char* kernel);
extern Runner runner;

// Zeroed memory in the arena, where the interpreter can reach it. Addresses are never reused.
char* allocate(size_t size);
const char* kernel_name(uint64_t descriptor);
void wait_for_zero(hsa_signal_t signal);
void count_down(hsa_signal_t signal);

template <class T> hsa_status_t answer(void* out, T value) {
  std::memcpy(out, &value, sizeof value);
  return OK;
}

inline hsa_status_t answer_text(void* out, const std::string& text) {
  std::strcpy(static_cast<char*>(out), text.c_str());
  return OK;
}
