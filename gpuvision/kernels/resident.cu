extern "C" __global__ void __launch_bounds__($block, 1) $name(
$arguments
    const u8* ring_parameters, u8* all_parameters, i64* ring_words, unsigned* ring_turns,
    i64 ring_slots, i64 ring_first, i64 ring_idle_ns, i64 ring_lifetime_ns) {
$shared  Ring ring{ring_words, ring_turns, ring_slots, ring_first, u64(ring_idle_ns), now_ns() + ring_lifetime_ns};
  u8* parameters = all_parameters + blockIdx.x * $parameter_bytes;  // this block's own copy
  while (ring.wait_for_frame(parameters, ring_parameters, $parameter_bytes)) {
    [[maybe_unused]] const i64 frame_number = ring.frame, slot = ring.slot();
$steps
    ring.finish_frame();
  }
}
