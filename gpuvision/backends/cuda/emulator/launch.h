// One launch: its blocks run one after another, and a block's threads take turns in a shuffled order.
#pragma once
#include <execinfo.h>
#include <time.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <numeric>
#include <random>

#include "abi.h"
#include "fibers.h"

namespace emulator {

constexpr unsigned WARP = 32;
constexpr unsigned STEPS_A_TURN = 1 << 14;

struct SharedVariable {
  long offset;  // from on_chip
  size_t size;
};

// `Request` in build.py has the same layout.
struct Request {
  const Kernel* kernel;
  const Word* arguments;
  const SharedVariable* shared;  // on_chip first, then the library's static variables
  const volatile bool* cancelled;
  Word shared_count, grid_x, grid_y, block_size, seed;
  double patience_s;
  char report[2048];
};

// Who did something, when and where. An epoch is the stretch of one block between two barriers.
struct Stamp {
  unsigned epoch;
  unsigned thread : 10;
  unsigned atomic : 1;
  unsigned site : 21;  // the instruction's offset in the library, in units of four bytes
};

// A place where the threads of a block or a warp wait for each other.
struct Meeting {
  unsigned arrived = 0;
  int line;
  Stamp first;
  Word offered[WARP], agreed[WARP];  // two copies: one thread offers again while another still reads
};

struct Thread {
  Fiber* fiber;
  jmp_buf resume;
  bool started, finished;
  Meeting* waits_at;
};

inline double seconds(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

struct Launch {
  Request& request;
  std::mt19937 random{unsigned(request.seed)};
  std::vector<Thread> threads{request.block_size};
  std::vector<unsigned> ready;
  std::vector<unsigned> block_order, first_epochs;  // of all blocks, and of those that have started
  unsigned current = 0, epoch = 0, block_epoch = 0, steps = 0;
  Meeting barrier;
  std::vector<Meeting> warps;
  bool polled_host = false;
  double deadline;
  jmp_buf launcher;

  explicit Launch(Request& request) : request(request), block_order(request.grid_x * request.grid_y) {
    std::iota(block_order.begin(), block_order.end(), 0);
    std::shuffle(block_order.begin(), block_order.end(), random);
    for (size_t i = 0; i < threads.size(); i++) threads[i].fiber = fibers.borrow(i);
  }

  ~Launch() {
    for (Thread& thread : threads) fibers.give_back(thread.fiber);
  }

  void run() {
    while (first_epochs.size() < block_order.size() && !request.report[0] && !*request.cancelled) {
      start_block();
      if (!_setjmp(launcher)) run_another();
    }
  }

  void start_block() {
    block_epoch = ++epoch;
    first_epochs.push_back(epoch);
    deadline = seconds(CLOCK_THREAD_CPUTIME_ID) + request.patience_s;
    barrier = Meeting();
    warps.assign((threads.size() + WARP - 1) / WARP, Meeting());
    for (unsigned i = 0; i < threads.size(); i++) {
      threads[i].started = false;
      threads[i].finished = false;
      wake(i);
    }
  }

  uint3 block(size_t turn) const {
    unsigned width = request.grid_x;
    return {block_order[turn] % width, block_order[turn] / width, 0};
  }

  Stamp stamp(const void* return_address, bool atomic = false) const {
    unsigned site = ((const char*)return_address - 1 - request.kernel->image) / 4;
    return {epoch, current, atomic, site};
  }

  // Taking turns.

  void wake(unsigned thread) {
    threads[thread].waits_at = nullptr;
    ready.push_back(thread);
  }

  [[noreturn]] void run_another() {
    if (ready.empty()) {
      // The block has finished, or else a stuck thread is resumed to report the deadlock.
      auto stuck = std::find_if(threads.begin(), threads.end(), [](Thread& t) { return t.waits_at; });
      if (stuck == threads.end()) _longjmp(launcher, 1);
      ready.push_back(stuck - threads.begin());
    }
    std::swap(ready[Word(random()) * ready.size() >> 32], ready.back());
    current = ready.back();
    ready.pop_back();
    Thread& thread = threads[current];
    bool resuming = thread.started;
    thread.started = true;
    _longjmp(resuming ? thread.resume : thread.fiber->start, 1);
  }

  void suspend() {
    if (!_setjmp(threads[current].resume)) run_another();
  }

  void yield() {
    if (*request.cancelled) _longjmp(launcher, 1);
    wake(current);
    suspend();
  }

  // Called in every basic block of the kernel, so no loop can keep the processor to itself.
  void step() {
    if (threads[current].fiber->overflows()) {
      fault(nullptr, "stack overflow: a thread has 512 KiB for its local arrays and its calls.");
    }
    if (++steps % STEPS_A_TURN == 0) end_turn();
  }

  __attribute__((noinline)) void end_turn() {
    double now = seconds(CLOCK_THREAD_CPUTIME_ID);
    if (polled_host) deadline = now + request.patience_s;  // a resident kernel may wait for ever
    polled_host = false;
    if (now > deadline) {
      fault(nullptr, "endless loop: one block has run for %g s. Can this loop's condition ever become false?",
            request.patience_s);
    }
    yield();
  }

  // Waiting for each other.

  // Waits until threads `begin` to `end` are all here. The last to arrive publishes what they offered.
  void meet(Meeting& meeting, unsigned begin, unsigned end, int line, const void* return_address) {
    if (meeting.arrived == 0) {
      meeting.line = line;
      meeting.first = stamp(return_address);
    } else if (meeting.line != line) {
      fault(&meeting.first, "divergent barrier: two threads wait on different lines. %s", rule(meeting));
    }
    threads[current].waits_at = &meeting;
    if (++meeting.arrived == end - begin) {
      meeting.arrived = 0;
      memcpy(meeting.agreed, meeting.offered, sizeof meeting.agreed);
      memset(meeting.offered, 0, sizeof meeting.offered);
      if (&meeting == &barrier) epoch++;
      for (unsigned thread = begin; thread < end; thread++) wake(thread);
    }
    suspend();
    if (threads[current].waits_at) report_deadlock(meeting, begin);
  }

  [[noreturn]] void report_deadlock(const Meeting& meeting, unsigned absent) {
    while (threads[absent].waits_at == &meeting) absent++;
    if (threads[absent].finished) {
      fault(nullptr, "deadlock: thread %u waits for thread %u, which has returned. %s", current, absent,
            rule(meeting));
    }
    Stamp elsewhere = threads[absent].waits_at->first;
    elsewhere.thread = absent;
    fault(&elsewhere, "deadlock: thread %u waits for thread %u, which waits elsewhere. %s", current, absent,
          rule(meeting));
  }

  const char* rule(const Meeting& meeting) const {
    if (&meeting == &barrier) return "Every thread of a block must reach the same __syncthreads().";
    return "Every thread of a warp must reach the same shuffle or ballot.";
  }

  // Reporting.

  // Ends the launch. The report is the message, then a line for each thread involved: its name, "@" and
  // its offsets in the library, which Python turns into source lines.
  [[noreturn]] __attribute__((format(printf, 3, 4))) void fault(const Stamp* other, const char* format, ...) {
    FILE* report = fmemopen(request.report, sizeof request.report - 1, "w");
    va_list values;
    va_start(values, format);
    vfprintf(report, format, values);
    va_end(values);

    name_thread(report, current, epoch);
    void* calls[16];
    for (int i = 0, count = backtrace(calls, 16); i < count; i++) {
      if (in_library(calls[i])) fprintf(report, " %x", stamp(calls[i]).site * 4);
    }
    if (other) {
      name_thread(report, other->thread, other->epoch);
      fprintf(report, " %x", other->site * 4);
    }
    fclose(report);
    _longjmp(launcher, 1);
  }

  void name_thread(FILE* report, unsigned thread, unsigned when) const {
    auto next_block = std::upper_bound(first_epochs.begin(), first_epochs.end(), when);
    uint3 index = block(next_block - first_epochs.begin() - 1);
    fprintf(report, "\nthread %u of block (%u, %u)@", thread, index.x, index.y);
  }

  bool in_library(const void* address) const {
    return address >= request.kernel->image && address < request.kernel->end;
  }
};

}  // namespace emulator
