// The resident kernel's side of the ring, which is host memory that the GPU reads over the bus.
// `ring.py` has the layout, and its constants are defined above this text.
//
// A block waits for its frame, copies it in, runs the pipeline, which writes to the ring, and marks the slot.
// Ring pointers are never `const __restrict__`: that allows a cached load, which may return an old frame.

// A volatile access is not enough. These also order the frame and the results around the flag.
__device__ __forceinline__ unsigned load_acquire(const unsigned* flag) {
#if __CUDA_ARCH__ >= 700
  unsigned value;
  asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
#else
  const unsigned value = *(const volatile unsigned*)flag;
  __threadfence_system();
#endif
  return value;
}

__device__ __forceinline__ void store_release(unsigned* flag, unsigned value) {
#if __CUDA_ARCH__ >= 700
  asm volatile("st.release.sys.u32 [%0], %1;" ::"l"(flag), "r"(value) : "memory");
#else
  __threadfence_system();
  *(volatile unsigned*)flag = value;
#endif
}

__device__ __forceinline__ u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

// A load from the ring is a trip across the bus. A thread sends several before it stores any, so they overlap.
template <class T, int AT_ONCE>
__device__ __forceinline__ void copy_elements(T* target, const T* source, i64 count) {
  for (i64 first = threadIdx.x; first < count; first += AT_ONCE * blockDim.x) {
    T loaded[AT_ONCE] = {};  // left unset, it would hold its registers from one frame to the next
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++)
      if (first + k * blockDim.x < count) loaded[k] = source[first + k * blockDim.x];
#pragma unroll
    for (int k = 0; k < AT_ONCE; k++)
      if (first + k * blockDim.x < count) target[first + k * blockDim.x] = loaded[k];
  }
}

// Copies a frame from the ring, across the bus, to memory nearby.
__device__ void block_copy(void* to, const void* from, i64 bytes) {
  const i64 wide = ((u64)to | (u64)from) % 16 == 0 ? bytes / 16 : 0;
  copy_elements<uint4, 4>((uint4*)to, (const uint4*)from, wide);
  copy_elements<u8, 8>((u8*)to + 16 * wide, (const u8*)from + 16 * wide, bytes - 16 * wide);
}

constexpr u64 LEAVE_CHECK_NS = 100000;  // asking whether to leave is a trip too, so it is not made for each frame

// One block's view of the ring. It takes every gridDim.x-th frame.
struct Ring {
  i64* words;
  volatile unsigned* turns;  // in the GPU's own memory: how many frames of this launch have had each
  i64 slots;     // a power of two
  i64 first;     // the oldest frame that was not finished at the launch
  u64 idle_ns;   // leave after this long with no frame, so that a deadlock becomes a stall
  u64 leave_at;  // leave at this time anyway, since other work and a display's watchdog wait only so long
  i64 frame = first + blockIdx.x;
  int version = -1;  // of the parameters that this block has
  u64 check_at = 0;

  // Only 32-bit accesses are sure to be whole across the bus, so flags are the low half of a word.
  __device__ unsigned* flag(i64 word) const { return (unsigned*)(words + word); }
  __device__ unsigned* slot_flag(int word) const { return flag(PER_SLOT + slot() * LINE + word); }
  __device__ i64 slot() const { return frame & (slots - 1); }
  __device__ unsigned done_mark() const { return frame % (1LL << 31) + 1; }

  __device__ void leave() const {
    if (threadIdx.x == 0) store_release(flag(LEFT), 1);
  }

  // For thread 0. Gives the version of the frame's parameters, or -1 if it is time to leave.
  __device__ int poll() {
    const unsigned lap = (frame & slots) == 0;
    const u64 give_up = now_ns() + idle_ns;
    for (u64 now = now_ns(); now < give_up && now < leave_at; now = now_ns()) {
      if (now >= check_at) {
        if (load_acquire(flag(LEAVE))) break;
        check_at = now + LEAVE_CHECK_NS;
      }
      const unsigned descriptor = load_acquire(slot_flag(DESCRIPTOR));
      if ((descriptor & 1) == lap) return descriptor >> 1;
    }
    leave();
    return -1;
  }

  // Whether the frame came. If its parameters are new, they are fetched from the ring's `copies`.
  __device__ bool wait_for_frame(u8* parameters, const u8* copies, i64 bytes) {
    __shared__ int polled;
    if (threadIdx.x == 0) polled = poll();
    __syncthreads();  // also orders thread 0's acquire before the others' loads
    if (polled < 0) return false;
    if (polled != version) {
      version = polled;
      block_copy(parameters, copies + version % PARAMETER_COPIES * bytes, bytes);
    }
    return true;
  }

  // Whether the frame before has had this turn. If a block has left, it may never, and the host starts again.
  __device__ bool wait_for_turn(int turn) const {
    __shared__ bool has_come;
    if (threadIdx.x == 0) {
      has_come = true;
      for (u64 ask_at = now_ns() + LEAVE_CHECK_NS; has_come && turns[turn] != unsigned(frame - first);)
        if (now_ns() >= ask_at) has_come = !load_acquire(flag(LEFT));
      __threadfence();  // so that no later load gets a cached copy from before the turn
    }
    __syncthreads();
    return has_come;
  }

  __device__ void end_turn(int turn) const {
    __syncthreads();  // wait until every thread has written its part of the history, and read `has_come`
    if (threadIdx.x != 0) return;
    __threadfence();  // other blocks must see the history before they see the count
    turns[turn] = frame - first + 1;
  }

  __device__ void finish_frame() {
    __syncthreads();  // wait until every thread has written its part of the results
    if (threadIdx.x == 0) store_release(slot_flag(DONE), done_mark());
    frame += gridDim.x;
  }
};
