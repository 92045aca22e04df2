// Signals and queues. Ringing a queue's doorbell runs its packets, there and then.
#include <chrono>
#include <mutex>
#include <thread>

#include "layer.h"

namespace {
using Value = hsa_signal_value_t;
using Clock = std::chrono::steady_clock;

struct Signal : amd_signal_t {
  hsa_amd_profiling_dispatch_time_t ran;
};

Signal* signal_of(hsa_signal_t signal) { return reinterpret_cast<Signal*>(signal.handle); }
amd_queue_t* queue_of(const hsa_queue_t* queue) { return reinterpret_cast<amd_queue_t*>(const_cast<hsa_queue_t*>(queue)); }
Value load(hsa_signal_t signal) { return __atomic_load_n(&signal_of(signal)->value, __ATOMIC_SEQ_CST); }
void add(hsa_signal_t signal, Value amount) { __atomic_fetch_add(&signal_of(signal)->value, amount, __ATOMIC_SEQ_CST); }
uint64_t nanoseconds() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

bool holds(Value now, hsa_signal_condition_t condition, Value wanted) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ: return now == wanted;
    case HSA_SIGNAL_CONDITION_NE: return now != wanted;
    case HSA_SIGNAL_CONDITION_LT: return now < wanted;
    default: return now >= wanted;
  }
}

Value wait(hsa_signal_t signal, hsa_signal_condition_t condition, Value wanted, uint64_t patience = UINT64_MAX) {
  for (uint64_t began = nanoseconds(); !holds(load(signal), condition, wanted) && nanoseconds() - began < patience;)
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  return load(signal);
}

void run_packets(amd_queue_t* queue, uint64_t last) {
  auto* packets = static_cast<hsa_kernel_dispatch_packet_t*>(queue->hsa_queue.base_address);
  for (; queue->read_dispatch_id <= last; __atomic_fetch_add(&queue->read_dispatch_id, 1, __ATOMIC_SEQ_CST)) {
    auto* packet = packets + queue->read_dispatch_id % queue->hsa_queue.size;
    uint64_t began = nanoseconds();
    switch (packet->header & 0xFF) {
      case HSA_PACKET_TYPE_INVALID: return;
      case HSA_PACKET_TYPE_KERNEL_DISPATCH: runner(packet, kernel_name(packet->kernel_object)); break;
      case HSA_PACKET_TYPE_BARRIER_AND:
        for (auto each : reinterpret_cast<hsa_barrier_and_packet_t*>(packet)->dep_signal) wait_for_zero(each);
    }
    if (packet->completion_signal.handle) signal_of(packet->completion_signal)->ran = {began, nanoseconds()};
    count_down(packet->completion_signal);
    packet->header = HSA_PACKET_TYPE_INVALID;
  }
}
}  // namespace

void wait_for_zero(hsa_signal_t signal) {
  if (signal.handle) wait(signal, HSA_SIGNAL_CONDITION_LT, 1);
}

void count_down(hsa_signal_t signal) {
  if (signal.handle) add(signal, -1);
}

extern "C" {

hsa_status_t hsa_signal_create(Value initial, uint32_t, const hsa_agent_t*, hsa_signal_t* out) {
  auto* signal = new Signal{};
  signal->kind = AMD_SIGNAL_KIND_USER;
  signal->value = initial;
  return answer(out, signal);
}

hsa_status_t hsa_amd_signal_create(Value initial, uint32_t, const hsa_agent_t*, uint64_t, hsa_signal_t* out) {
  return hsa_signal_create(initial, 0, nullptr, out);
}

// A handler's thread may still be watching the signal.
hsa_status_t hsa_signal_destroy(hsa_signal_t) { return OK; }

hsa_status_t hsa_amd_signal_value_pointer(hsa_signal_t signal, volatile Value** out) {
  return answer(out, &signal_of(signal)->value);
}

Value hsa_signal_load_relaxed(hsa_signal_t signal) { return load(signal); }
Value hsa_signal_load_scacquire(hsa_signal_t signal) { return load(signal); }
void hsa_signal_add_relaxed(hsa_signal_t signal, Value amount) { add(signal, amount); }
void hsa_signal_subtract_relaxed(hsa_signal_t signal, Value amount) { add(signal, -amount); }
void hsa_signal_store_relaxed(hsa_signal_t signal, Value value) { hsa_signal_store_screlease(signal, value); }
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, Value value) { hsa_signal_store_screlease(signal, value); }

void hsa_signal_store_screlease(hsa_signal_t signal, Value value) {
  if (signal_of(signal)->kind == AMD_SIGNAL_KIND_DOORBELL)
    run_packets(reinterpret_cast<amd_queue_t*>(signal_of(signal)->queue_ptr), value);
  else
    __atomic_store_n(&signal_of(signal)->value, value, __ATOMIC_SEQ_CST);
}

Value hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition, Value wanted, uint64_t patience,
                                hsa_wait_state_t) {
  return wait(signal, condition, wanted, patience);
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition, Value wanted,
                                          hsa_amd_signal_handler handler, void* data) {
  static auto& one_at_a_time = *new std::mutex;
  std::thread([=] {
    for (bool again = true; again;) {
      Value value = wait(signal, condition, wanted);
      std::lock_guard lock(one_at_a_time);
      again = handler(value, data);
    }
  }).detach();
  return OK;
}

hsa_status_t hsa_queue_create(hsa_agent_t, uint32_t size, hsa_queue_type32_t, void (*)(hsa_status_t, hsa_queue_t*, void*),
                              void*, uint32_t, uint32_t, hsa_queue_t** out) {
  auto* packets = reinterpret_cast<hsa_kernel_dispatch_packet_t*>(allocate(size * sizeof(hsa_kernel_dispatch_packet_t)));
  for (uint32_t n = 0; n < size; ++n) packets[n].header = HSA_PACKET_TYPE_INVALID;
  auto* queue = new amd_queue_t{};
  queue->hsa_queue.size = size;
  queue->hsa_queue.base_address = packets;
  hsa_signal_create(0, 0, nullptr, &queue->hsa_queue.doorbell_signal);
  Signal* doorbell = signal_of(queue->hsa_queue.doorbell_signal);
  doorbell->kind = AMD_SIGNAL_KIND_DOORBELL;
  doorbell->queue_ptr = queue;
  return answer(out, &queue->hsa_queue);
}

hsa_status_t hsa_queue_destroy(hsa_queue_t*) { return OK; }
hsa_status_t hsa_amd_queue_set_priority(hsa_queue_t*, hsa_amd_queue_priority_t) { return OK; }
uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t* queue) { return queue_of(queue)->write_dispatch_id; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t* queue) { return queue_of(queue)->read_dispatch_id; }
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t* queue) { return queue_of(queue)->read_dispatch_id; }

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t* queue, uint64_t count) {
  return __atomic_fetch_add(&queue_of(queue)->write_dispatch_id, count, __ATOMIC_SEQ_CST);
}

hsa_status_t hsa_amd_profiling_set_profiler_enabled(hsa_queue_t*, int) { return OK; }
hsa_status_t hsa_amd_profiling_async_copy_enable(bool) { return OK; }

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal, hsa_amd_profiling_dispatch_time_t* out) {
  return answer(out, signal_of(signal)->ran);
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t, hsa_amd_profiling_async_copy_time_t* out) {
  *out = {nanoseconds(), nanoseconds()};
  return OK;
}
}
