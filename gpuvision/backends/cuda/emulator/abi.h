// What a compiled kernel and the runtime know of each other.
#pragma once

struct uint3 {
  unsigned x, y, z;
};

namespace emulator {

using Word = unsigned long long;  // holds any one argument or shuffled value

struct Position {
  uint3 thread, block, block_size, grid_size;
};

struct Kernel {
  void (*run)(const Word* arguments);
  const char* signature;    // a kind and a size for each argument, as in "i8f4"
  char* (*on_chip)();       // the calling OS thread's dynamic shared memory
  const char *image, *end;  // the library's code and constant tables
};

enum Use { READ = 1, WRITE = 2, ATOMIC = 4 };

extern "C" {
__attribute__((const)) Position emulator_position();
void emulator_access(const volatile void* address, Word size, int use);
int emulator_barrier(bool vote, int line);
Word emulator_shuffle(unsigned mask, Word value, unsigned source_lane, int line);
unsigned emulator_ballot(unsigned mask, bool vote, int line);
void emulator_sleep(unsigned ns);
Word emulator_now_ns();
}

}  // namespace emulator
