import numpy as np
from scipy import ndimage

import gpuvision as gv
from gpuvision import lab
from gpuvision.backends.runners import has_gpu
from gpuvision.measure.hardware import hardware

from .work import counted, excess

BLOCK = (32, 32)
COUNTED_SIDE, TIMED_SIDE = 512, 2048  # on a GPU, the smaller frame would time little but the launch
TILED_SECTORS = 0.2  # the most, for each pixel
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
    _check(
        source,
        TILED_SECTORS,
        "Fetch each pixel of the tile once, along the rows, and then read only the tile.",
    )


def highlights(pipeline):
    frames = _noise(COUNTED_SIDE, COUNTED_SIDE)[None]
    expected, meter = _blur(frames[0]), gv.meter()

    def smooth():
        graph = pipeline.plan(frames.shape[1:], "uint8", target="cuda").graph
        if not any(call.function.cuda for call in graph.calls):
            raise ValueError("No step has a kernel of yours. Give gv.call one, with cuda=.")
        (last,) = (node for node in graph.nodes if graph.results["smooth"] in node.outputs)
        call = graph.calls[0]
        if not call.function.cuda or call.arguments != graph.frames or last.inputs != call.outputs:
            raise ValueError("`smooth` should be just what your kernel makes of `frame`.")
        if tuple(call.function.cuda.threads[:2]) != BLOCK:
            raise ValueError("Your kernels count on 32×32 threads a block. Give threads= and blocks= too.")
        with meter:
            return pipeline.run(frames, backend="emulator")["smooth"][0]

    def judge():
        if not np.array_equal(pipeline.run(frames, backend="reference")["smooth"][0], expected):
            return (
                "your kernel blurs, but the Python function gives something else. "
                "It runs where there is no GPU, so it has to be `blur`."
            )
        return _judge_counts(meter.kernels[0], TILED_SECTORS, "Is that the tiled kernel, of exercise 2?")

    lab.check(smooth, expected, judge=judge)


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
        frame, blocks = _noise(COUNTED_SIDE, COUNTED_SIDE), (COUNTED_SIDE // 32,) * 2
        out = np.zeros_like(frame)
        try:
            counts = counted(source, frame, out, *frame.shape, threads=BLOCK, blocks=blocks)
        except gv.BackendUnavailable:  # a GPU ran the cases, and its time has to decide alone
            return _judge_time(source)
        if not np.array_equal(out, _blur(frame)):
            return f"the answer is wrong on a frame of {COUNTED_SIDE}×{COUNTED_SIDE}."
        return _judge_counts(counts, most_sectors, advice) or (_judge_time(source) if has_gpu() else None)

    frames = {
        "a frame of 64×64, which is whole blocks": _noise(64, 64),
        "a frame of 45×70, whose edges cut through blocks": _noise(45, 70),
        "a frame of 70×33, whose edges cut through blocks": _noise(70, 33),
        "a frame of 2×3, which is smaller than the blur": _noise(2, 3),
    }
    cases = {name: (frame, *frame.shape) for name, frame in frames.items()}
    hints = {
        "race in global": "Two threads store to one pixel. Is the index right? Are both inside the frame?",
        "race in shared": "Each element needs one thread to fetch it, and all must wait before any blurs.",
    }
    lab.check_kernel(
        source, _blur, cases, output_at=1, judge=judge, hints=hints, threads=BLOCK, blocks=(3, 3)
    )


def _judge_counts(counts, most_sectors, advice):
    sectors = counts.sectors / COUNTED_SIDE**2
    print(f"The answer is right, with {sectors:.2f} sectors a pixel.")
    if sectors > most_sectors:
        return f"the goal is {most_sectors} sectors a pixel. {advice}"
    own_pixel = "Share out the work: each thread fetches a few pixels, and blurs only its own."
    return excess(counts, busiest_block=(40_000, own_pixel), longest_path=(350, own_pixel))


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
        ("int total = 0;", "int total;", "`int total = 0;`"),
        # Cheats
        ("if (y < height", "if (width < 512 && y < height", "wrong on a frame of 512×512"),
        (
            "  if (y < height",
            "  if (threadIdx.y == 0) for (int stop = y + 32; y < stop; y++) if (y < height",
            "one after another",
        ),
    ],
    "tiled": [
        ("__syncthreads();", "", "race"),
        ("frame[width * row + column]", "frame[row, column]", "C reads `a[y, x]`"),
        ("top + i - 2", "top + i", "whole blocks"),
        ("if (y < height && x < width)", "", "in global memory"),
        ("int total", "unsigned char total", "yours has"),
        # Cheats
        (
            "tile[threadIdx.y + dy][threadIdx.x + dx]",
            "frame[width * min(max(y + dy - 2, 0), height - 1) + min(max(x + dx - 2, 0), width - 1)]",
            "read only the tile",
        ),
        (
            "int i = threadIdx.y; i < 36; i += 32",
            "int i = 0; threadIdx.y == 0 && i < 36; i++",
            "one after another",
        ),
    ],
    "highlights": [
        (", cuda=tiled, threads=(32, 32), blocks=(16, 16)", "", "with cuda="),
        (", threads=(32, 32), blocks=(16, 16)", "", "Give threads="),
        ("blocks=(16, 16)", "blocks=(16, 15)", "at [480, 0]"),
        # Cheats
        ("cuda=tiled", "cuda=naive", "25.94 sectors a pixel"),
        ("cuda=tiled", "cuda=coalesced", "Is that the tiled kernel"),
        ("blur, frame", "lambda image: image, frame", "the Python function gives something else"),
        ('"smooth": smooth,', '"smooth": gv.box(frame, 5, border="nearest"),', "just what your kernel makes"),
    ],
}
