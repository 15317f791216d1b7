extern "C" __global__ void __launch_bounds__($block) $name(
$arguments int frame_count) {
$shared  for (i64 slot = blockIdx.x; slot < frame_count; slot += gridDim.x) {
$steps
  }
}
