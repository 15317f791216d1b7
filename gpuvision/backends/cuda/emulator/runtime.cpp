// The runtime's entry points: for Python, for cuda.h, and for the calls that g++ plants in a kernel.
// Kernels are compiled with sanitizers but not linked to their libraries, so those calls arrive here.
#include "checker.h"

#define CALL_SITE __builtin_return_address(0)

namespace emulator {

// Each stream launches from an OS thread of its own.
static thread_local Launch* launch __attribute__((tls_model("initial-exec")));
static thread_local Checker* checker __attribute__((tls_model("initial-exec")));

// Never inlined, because a fiber moves between OS threads and must look `launch` up again.
__attribute__((noinline)) void run_thread() {
  launch->request.kernel->run(launch->request.arguments);
  launch->threads[launch->current].finished = true;
  launch->run_another();
}

// Waits for the whole warp, and returns every lane's value.
static const Word* exchange(unsigned mask, Word value, int line, const void* call_site) {
  if (mask != ~0u) launch->fault(nullptr, "unsupported mask %#x: the emulator takes only 0xffffffff.", mask);
  unsigned begin = launch->current / WARP * WARP;
  unsigned end = std::min<unsigned>(begin + WARP, launch->threads.size());
  Meeting& warp = launch->warps[begin / WARP];
  warp.offered[launch->current - begin] = value;
  launch->meet(warp, begin, end, line, call_site);
  return warp.agreed;
}

static std::shared_ptr<Allocation> holding(const char* address, size_t count) {
  auto allocation = heap.near(address);
  if (!allocation || allocation->freed || address < allocation->begin) return nullptr;
  if (count > allocation->size || size_t(address - allocation->begin) > allocation->size - count)
    return nullptr;
  return allocation;
}

#pragma GCC visibility push(default)
extern "C" {

// For Python. A copy returns false unless it lies inside one live allocation.

char* emulator_allocate(size_t size, bool on_host) try {
  return heap.allocate(size, on_host);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void emulator_free(char* address) { heap.free(address); }

// A null `source` stands for zeros.
bool emulator_write(char* address, const char* source, size_t count) {
  auto allocation = holding(address, count);
  if (!allocation) return false;
  source ? memcpy(address, source, count) : memset(address, 0, count);
  allocation->mark_written(address - allocation->begin, count);
  return true;
}

bool emulator_read(const char* address, char* destination, size_t count) {
  auto allocation = holding(address, count);
  if (allocation) allocation->copy_out(destination, address - allocation->begin, count);
  return allocation != nullptr;
}

void emulator_launch(Request* request) {
  try {
    Launch this_launch(*request);
    Checker this_checker(this_launch);
    launch = &this_launch;
    checker = &this_checker;
    launch->run();
  } catch (const std::bad_alloc&) {
    strcpy(request->report, "out of memory: this launch is too large to emulate.");
  }
  launch = nullptr;
}

// For cuda.h.

Position emulator_position() {
  const Request& request = launch->request;
  uint3 block_size = {unsigned(request.block_size), 1, 1};
  uint3 grid_size = {unsigned(request.grid_x), unsigned(request.grid_y), 1};
  return {{launch->current, 0, 0}, launch->block(launch->first_epochs.size() - 1), block_size, grid_size};
}

void emulator_access(const volatile void* address, Word size, int use) {
  checker->access((const char*)address, size, use, CALL_SITE);
}

int emulator_barrier(bool vote, int line) {
  launch->barrier.offered[0] += vote;
  launch->meet(launch->barrier, 0, launch->threads.size(), line, CALL_SITE);
  return launch->barrier.agreed[0];
}

Word emulator_shuffle(unsigned mask, Word value, unsigned source_lane, int line) {
  const Word* values = exchange(mask, value, line, CALL_SITE);
  bool lane_exists = launch->current / WARP * WARP + source_lane < launch->threads.size();
  return lane_exists ? values[source_lane] : 0xCDCDCDCDCDCDCDCD;
}

unsigned emulator_ballot(unsigned mask, bool vote, int line) {
  const Word* votes = exchange(mask, Word(vote) << launch->current % WARP, line, CALL_SITE);
  return std::accumulate(votes, votes + WARP, 0u);
}

void emulator_sleep(unsigned ns) {
  timespec pause = {0, std::min(ns, 1'000'000u)};  // a GPU sleeps for at most a millisecond too
  if (launch->ready.empty()) nanosleep(&pause, nullptr);
  launch->yield();
}

Word emulator_now_ns() { return seconds(CLOCK_MONOTONIC) * 1e9; }

// For -fsanitize-coverage=trace-pc: every basic block.

void __sanitizer_cov_trace_pc() {
  if (launch) launch->step();
}

// For -fsanitize=thread: every load and store.

#define ACCESS_HOOK(name, size, use) \
  void __tsan_##name##size(const char* address) { checker->access(address, size, use, CALL_SITE); }
#define ACCESS_HOOKS(size)                        \
  ACCESS_HOOK(read, size, READ)                   \
  ACCESS_HOOK(write, size, WRITE)                 \
  ACCESS_HOOK(volatile_read, size, READ | ATOMIC) \
  ACCESS_HOOK(volatile_write, size, WRITE | ATOMIC)
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_read_range(const char* address, size_t size) { checker->access(address, size, READ, CALL_SITE); }
void __tsan_write_range(const char* address, size_t size) {
  checker->access(address, size, WRITE, CALL_SITE);
}
void __tsan_init() {}

// For the undefined-behaviour sanitizers: only when a check has failed.

struct TypeMismatch {
  const char* file;
  unsigned line, column;
  const void* type;
  unsigned char log2_alignment;
};
void __ubsan_handle_type_mismatch_v1(TypeMismatch* found) { checker->misaligned(1 << found->log2_alignment); }

#define FAULT_HOOK(name, message) \
  void __ubsan_handle_##name() { launch->fault(nullptr, message); }
#define OVERFLOW_HOOK(name) \
  FAULT_HOOK(name##_overflow, "signed overflow: the result does not fit its type. Widen an operand first.")
OVERFLOW_HOOK(add)
OVERFLOW_HOOK(sub)
OVERFLOW_HOOK(mul)
OVERFLOW_HOOK(negate)
FAULT_HOOK(divrem_overflow, "integer division by zero, or of the most negative integer by -1.")
FAULT_HOOK(shift_out_of_bounds, "bad shift: the count must be at least 0 and less than the type's bits.")
FAULT_HOOK(out_of_bounds, "out of bounds: the index is outside the array's declared size.")
FAULT_HOOK(missing_return, "missing return: the function ends without returning a value.")
}
#pragma GCC visibility pop

}  // namespace emulator
