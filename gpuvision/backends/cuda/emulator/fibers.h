// A fiber is a stack and a place to resume. Switching is _setjmp and _longjmp, which need no assembly and,
// unlike swapcontext, no system call.
#pragma once
#include <setjmp.h>
#include <ucontext.h>

#include <vector>

#include "memory.h"

namespace emulator {

constexpr size_t LOCAL_BYTES = 512 * 1024;  // CUDA's limit on a thread's local memory

[[noreturn]] void run_thread();

struct Fiber {
  Mapping stack{2 * LOCAL_BYTES};  // the lower half is room to report an overflow from
  jmp_buf start;                   // jumping here calls run_thread() afresh, even after a fault

  explicit Fiber(size_t number) {
    ucontext_t creator, context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack.bytes;
    context.uc_stack.ss_size = stack.size - number % 64 * 320;  // staggered, to spread over the cache
    context.uc_link = nullptr;
    makecontext(&context, (void (*)())park, 2, this, &creator);
    swapcontext(&creator, &context);
  }

  static void park(Fiber* fiber, ucontext_t* creator) {
    if (!_setjmp(fiber->start)) setcontext(creator);
    run_thread();
  }

  bool holds(const volatile void* address) const { return size_t((char*)address - stack.bytes) < stack.size; }
  bool overflows() const { return (char*)__builtin_frame_address(0) < stack.bytes + LOCAL_BYTES; }
};

// Fibers are slow to make, so a launch borrows them and hands them on.
class FiberPool {
  std::mutex mutex;
  std::vector<Fiber*> idle;

 public:
  Fiber* borrow(size_t number) {
    std::lock_guard lock(mutex);
    if (idle.empty()) return new Fiber(number);
    Fiber* fiber = idle.back();
    idle.pop_back();
    return fiber;
  }

  void give_back(Fiber* fiber) {
    std::lock_guard lock(mutex);
    idle.push_back(fiber);
  }
};

inline FiberPool& fibers = *new FiberPool;

}  // namespace emulator
