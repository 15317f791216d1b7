// Checks every load and store of a launch. Each byte it touches has a shadow that remembers one write and
// one read. An access races with a remembered one if no barrier lies between them and either is a write.
#pragma once
#include <unordered_map>

#include "launch.h"

namespace emulator {

constexpr size_t STATIC_SHARED_LIMIT = 48 * 1024;
constexpr size_t SHARED_LIMIT = 64 * 1024;  // a T4's

struct Shadow {
  Stamp write, read;  // epoch 0 is "never"
};

// The shadows of PAGE bytes, made when the launch first touches one of them.
struct Page {
  const char* space;
  const char* begin;  // of the whole allocation or shared variable
  size_t size;
  std::shared_ptr<Allocation> allocation;  // null in shared memory
  Shadow shadows[PAGE];
};

class Checker {
  Launch& launch;
  const char* on_chip = launch.request.kernel->on_chip();
  std::unordered_map<size_t, Page> pages;
  std::vector<bool> shared_in_use = std::vector<bool>(launch.request.shared_count);
  size_t static_shared_bytes = 0;

 public:
  explicit Checker(Launch& launch) : launch(launch) {}

  void access(const char* address, size_t size, int use, const void* return_address) {
    if (launch.threads[launch.current].fiber->holds(address) || launch.in_library(address)) return;
    if (use & ATOMIC) {
      if (size_t(address) % size) misaligned(size);
      // Order matters only between atomics, since plain accesses that compete are a race in any order.
      if (launch.random() % 2) launch.yield();
    }
    Stamp now = launch.stamp(return_address, use & ATOMIC);
    for (const char* end = address + size; address < end;) {
      size_t count = std::min<size_t>(end - address, PAGE - size_t(address) % PAGE);
      access_page(address, count, use, now);
      address += count;
    }
  }

  [[noreturn]] void misaligned(size_t alignment) {
    launch.fault(nullptr, "misaligned access: the address of this type must be a multiple of %zu.",
                 alignment);
  }

 private:
  static const char* verb(int use) { return use & WRITE ? "write" : "read"; }

  void access_page(const char* address, size_t count, int use, Stamp now) {
    Page& page = pages[size_t(address) / PAGE];
    if (!page.space) locate(page, address, use);
    Allocation* allocation = page.allocation.get();
    size_t offset = address - page.begin;
    if (allocation && allocation->freed) {
      launch.fault(nullptr,
                   "use after free: a %s of %s that has been freed. Keep a reference to it until "
                   "the stream has finished.",
                   verb(use), page.space);
    }
    if (offset >= page.size || count > page.size - offset) {
      launch.fault(nullptr, "out of bounds: a %zu-byte %s at byte %ld of %zu bytes of %s.", count, verb(use),
                   long(offset), page.size, page.space);
    }

    // Each block has new shared memory, and the host may order blocks' use of its own memory.
    bool across_blocks = allocation && !allocation->on_host;
    if (allocation && allocation->on_host && (use & ATOMIC) && (use & READ)) launch.polled_host = true;
    Shadow* shadow = page.shadows + size_t(address) % PAGE;
    for (size_t i = 0; i < count; i++, shadow++) {
      if (concurrent(shadow->write, now, across_blocks)) check_race(page, shadow->write, WRITE, now, use);
      bool written =
          allocation ? allocation->is_written(offset + i) : shadow->write.epoch >= launch.block_epoch;
      if ((use & READ) && !written) uninitialised(page, offset + i);
      if ((use & WRITE) && concurrent(shadow->read, now, across_blocks)) {
        check_race(page, shadow->read, READ, now, use);
      }
      remember(use & WRITE ? shadow->write : shadow->read, now, across_blocks);
    }
    if (across_blocks && (use & WRITE)) allocation->mark_written(offset, count);
  }

  bool concurrent(Stamp before, Stamp now, bool across_blocks) const {
    if (before.epoch == now.epoch) return before.thread != now.thread;
    return across_blocks && before.epoch != 0 && before.epoch < launch.block_epoch;
  }

  // There is room for one stamp, so keep the one that more accesses could race with.
  void remember(Stamp& kept, Stamp now, bool across_blocks) const {
    bool still_matters = kept.epoch == now.epoch || concurrent(kept, now, across_blocks);
    if (!still_matters || (kept.atomic && !now.atomic)) kept = now;
  }

  void check_race(const Page& page, const Stamp& before, int before_use, Stamp now, int use) {
    if (before.atomic && now.atomic) return;
    const char* advice =
        "A __syncthreads() is missing between the two. If both update the element, use an atomic.";
    if (before.epoch != now.epoch) {
      advice =
          "Blocks cannot wait for each other: give each its own memory, or use atomics or a second launch.";
    } else if (before_use == WRITE && use == WRITE) {
      advice =
          "Give each thread its own element, or use an atomic. If one is meant to come later, a "
          "__syncthreads() is missing between the two.";
    }
    launch.fault(&before, "race in %s: a %s by thread %u meets a %s by thread %u. %s", page.space, verb(use),
                 now.thread, verb(before_use), before.thread, advice);
  }

  [[noreturn]] void uninitialised(const Page& page, size_t offset) {
    const char* advice = page.allocation ? "Upload to it or zero it first."
                                         : "It starts as garbage in every block. If another thread fills it, "
                                           "a __syncthreads() is missing between that write and this read.";
    launch.fault(nullptr, "uninitialised read: nothing has written byte %zu of %zu bytes of %s. %s", offset,
                 page.size, page.space, advice);
  }

  // Finds what a new page belongs to, or lies closest to.
  void locate(Page& page, const char* address, int use) {
    page.allocation = heap.near(address);
    if (page.allocation) {
      page.space = page.allocation->on_host ? "host memory" : "global memory";
      page.begin = page.allocation->begin;
      page.size = page.allocation->size;
      return;
    }
    const SharedVariable* variables = launch.request.shared;
    long place = address - on_chip;
    auto distance = [=](SharedVariable v) {
      return std::max(v.offset - place, place + 1 - v.offset - long(v.size));
    };
    auto closer = [=](SharedVariable a, SharedVariable b) { return distance(a) < distance(b); };
    const SharedVariable* closest =
        std::min_element(variables, variables + launch.request.shared_count, closer);
    if (distance(*closest) > long(SHARED_LIMIT)) {
      launch.fault(nullptr, "out of bounds: a %s at address %#zx, which is in no allocation.", verb(use),
                   size_t(address));
    }
    page.space = closest == variables ? "dynamic shared memory" : "shared memory";
    page.begin = on_chip + closest->offset;
    page.size = closest->size;
    if (closest != variables && distance(*closest) <= 0) count_static_shared(closest - variables);
  }

  // A library holds the variables of all its kernels, so only those that this launch touches count.
  void count_static_shared(size_t variable) {
    if (shared_in_use[variable]) return;
    shared_in_use[variable] = true;
    static_shared_bytes += launch.request.shared[variable].size;
    size_t dynamic_bytes = launch.request.shared[0].size;
    if (static_shared_bytes > STATIC_SHARED_LIMIT || static_shared_bytes + dynamic_bytes > SHARED_LIMIT) {
      launch.fault(nullptr,
                   "too much shared memory: %zu static and %zu dynamic bytes. A T4 gives a block "
                   "64 KiB, of which 48 KiB may be static.",
                   static_shared_bytes, dynamic_bytes);
    }
  }
};

}  // namespace emulator
