import numpy as np
from scipy import ndimage

import gpuvision as gv
from gpuvision import lab
from gpuvision.backends.runners import has_gpu
from gpuvision.measure.hardware import hardware

BLOCK = (32, 32)
COUNTED_SIDE, TIMED_SIDE = 512, 2048  # on a GPU, the smaller frame would time little but the launch
NAIVE = """
__global__ void blur(const unsigned char* frame, unsigned char* out, int height, int width) {
  int y = 32 * blockIdx.x + threadIdx.x, x = 32 * blockIdx.y + threadIdx.y, total = 0;
  if (y >= height || x >= width) return;
  for (int dy = -2; dy <= 2; dy++)
    for (int dx = -2; dx <= 2; dx++)
      total += frame[width * min(max(y + dy, 0), height - 1) + min(max(x + dx, 0), width - 1)];
  out[width * y + x] = (total + 12) / 25;
}"""


def coalesced(source):
    _check(source, 1.5, "Which way do a warp's lanes lie, when only threadIdx.x differs between them?")


def tiled(source):
    _check(source, 0.2, "Fetch each pixel of the tile once, along the rows, and then read only the tile.")


def highlights(pipeline):
    frames = _noise(COUNTED_SIDE, COUNTED_SIDE)[None]

    def smooth():
        calls = pipeline.plan(frames.shape[1:], "uint8", target="cuda").graph.calls
        kernels = [call.function.cuda for call in calls if call.function.cuda]
        if not kernels:
            raise ValueError("No step has a kernel of yours. Give gv.call one, with cuda=.")
        if tuple(kernels[0].threads[:2]) != BLOCK:
            raise ValueError("Your kernels count on 32×32 threads a block. Give threads= and blocks= too.")
        return pipeline.run(frames, backend="cuda" if has_gpu() else "emulator")["smooth"][0]

    lab.check(smooth, _blur(frames[0]))


def print_times(sources, ours):
    if not has_gpu():
        return print("There is no GPU here, so there are no times.")
    pipelines = {f"your {name}": _as_pipeline(source) for name, source in sources.items()}
    for name, pipeline in (pipelines | {"gv.box": ours}).items():
        time = _kernel_us(pipeline)
        print(f"{name:<16}", "not right yet" if time is None else f"{time:,.1f} µs")
    print(f"Measured on {hardware('cuda')}: the kernel alone, on {TIMED_SIDE}×{TIMED_SIDE} pixels")


def _check(source, most_sectors, advice):
    def judge():
        try:
            sectors = _sectors_a_pixel(source)
        except gv.BackendUnavailable:  # a GPU ran the cases, and its time has to decide alone
            return _judge_time(source)
        print(f"The answer is right, with {sectors:.2f} sectors a pixel.")
        if sectors > most_sectors:
            return f"the goal is {most_sectors} sectors a pixel. {advice}"
        return _judge_time(source) if has_gpu() else None

    frames = {
        "a frame of 64×64, which is whole blocks": _noise(64, 64),
        "a frame of 45×70, whose edges cut through blocks": _noise(45, 70),
        "a frame of 70×33, whose edges cut through blocks": _noise(70, 33),
        "a frame of 2×3, which is smaller than the blur": _noise(2, 3),
    }
    cases = {name: (frame, *frame.shape) for name, frame in frames.items()}
    lab.check_kernel(source, _blur, cases, output_at=1, judge=judge, threads=BLOCK, blocks=(3, 3))


def _sectors_a_pixel(source):
    frame, blocks = _noise(COUNTED_SIDE, COUNTED_SIDE), (COUNTED_SIDE // 32,) * 2
    with gv.meter() as meter:
        lab.run_cuda(source, frame, frame.copy(), *frame.shape, threads=BLOCK, blocks=blocks)
    return meter.kernels[0].sectors / frame.size


def _judge_time(source):
    """Against the naive kernel only, since with a good cache a tile need not beat the coalesced one."""
    yours, naive = (_kernel_us(_as_pipeline(text)) for text in (source, NAIVE))
    if yours is None:
        return f"the answer is wrong on a frame of {TIMED_SIDE}×{TIMED_SIDE}."
    print(
        f"Yours takes {yours:,.1f} µs, and the naive kernel {naive:,.1f} µs. Measured on {hardware('cuda')}"
    )
    return None if 1.5 * yours < naive else "the goal is to be 1.5 times as fast as the naive kernel."


def _as_pipeline(source):
    @gv.pipeline
    def blurred(frame):
        return {"smooth": gv.call(_blur, frame, cuda=source, threads=BLOCK, blocks=(TIMED_SIDE // 32,) * 2)}

    return blurred


def _kernel_us(pipeline):
    """The median of five warm runs on the GPU, or None for a wrong answer."""
    frames, times = _noise(TIMED_SIDE, TIMED_SIDE)[None], []
    program = pipeline.compile(frames.shape[1:], "uint8", backend="cuda", stage="fuse")
    program.checks_gpu = False  # a wrong kernel is to be reported, not raised
    if not np.array_equal(program.run(frames)["smooth"][0], _blur(frames[0])):
        return None
    for _ in range(5):
        with gv.profile() as profile:
            program.run(frames)
        times.append(profile.summary().query("kind == 'kernel'")["total_us"].sum())
    return np.median(times)


def _blur(frame, *_):
    total = ndimage.correlate(frame.astype(np.int32), np.ones((5, 5), np.int32), mode="nearest")
    return ((total + 12) // 25).astype(np.uint8)


def _noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)


MISTAKES = {
    "coalesced": [
        (
            "x = 32 * blockIdx.x + threadIdx.x;\n  int y",
            "y = 32 * blockIdx.x + threadIdx.x;\n  int x",
            "25.94 sectors a pixel",
        ),
        ("width * y + x", "height * y + x", "race"),
    ],
    "tiled": [
        ("__syncthreads();", "", "race"),
        ("frame[width * row + column]", "frame[row, column]", "C reads `a[y, x]`"),
        ("top + i - 2", "top + i", "whole blocks"),
        ("if (y < height && x < width)", "", "race"),
        ("int total", "unsigned char total", "yours has"),
    ],
    "highlights": [
        (", cuda=tiled, threads=(32, 32), blocks=(16, 16)", "", "with cuda="),
        (", threads=(32, 32), blocks=(16, 16)", "", "Give threads="),
        ("blocks=(16, 16)", "blocks=(16, 15)", "at [480, 0]"),
    ],
}
