"""From a camera's counts to greys on screen, without losing what is small."""

import numpy as np

GAMMA = 0.6  # lifts dim things, such as spatter, beside a saturated pool
GREYS = np.round(255 * np.linspace(0, 1, 4096) ** GAMMA).astype(np.uint8)
LONE_PIXEL_REACH = 100  # in units of the noise, which is then as good as black
BINS, MOST_COUNTED = 128, 2**14
BARS = """url("data:image/svg+xml,<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {bins} 99' \
preserveAspectRatio='none'><path fill='steelblue' opacity='0.5' d='M0 99{bars}V99'/></svg>")"""


def contrast_of(image: np.ndarray) -> tuple[float, float]:
    """Black and white points: the darkest and brightest things that are at least two pixels wide.

    A lone pixel may be dead or hot, so it widens the range only as far as it takes to quieten the noise.
    """
    pixels = image.ravel()
    if pixels.dtype.kind == "f":
        pixels = pixels[np.isfinite(pixels)]
    if pixels.size < 2:
        return 0.0, 1.0
    left, right, step = pixels[:-1], pixels[1:], pixels.size // 2**13 * 2 + 1
    reach = LONE_PIXEL_REACH * float(np.median(abs(left[::step].astype(float) - right[::step])))
    darkest, brightest = float(pixels.min()), float(pixels.max())
    low, high = float(np.maximum(left, right).min()), float(np.minimum(left, right).max())
    low, high = min(low, max(darkest, high - reach)), max(high, min(brightest, low + reach))
    return (low, high) if low < high else (darkest, brightest if darkest < brightest else darkest + 1)


def histogram(image: np.ndarray, low: float, high: float) -> str:
    """As a CSS picture, for behind a slider. Heights are logarithmic, or the background would hide all."""
    pixels = image.ravel()[:: image.size // MOST_COUNTED | 1].astype(float)
    bins = BINS if image.dtype.kind == "f" else int(np.clip(high - low, 1, BINS))  # or some hold no value
    counts = np.histogram(pixels, bins, (low, high))[0]
    heights = np.log1p(counts) / np.log1p(max(counts.max(), 1))
    return BARS.format(bins=bins, bars="".join(f"V{99 * (1 - height):.0f}h1" for height in heights))


def reduced(image: np.ndarray, factor: int, keep: np.ufunc) -> np.ndarray:
    """The least or greatest of each square of `factor` pixels a side."""
    for _ in ("rows", "columns"):
        kept = image[::factor].copy("K")
        for offset in range(1, factor):
            others = image[offset::factor]
            keep(kept[: len(others)], others, out=kept[: len(others)])
        image = kept.T
    return image


def greys(image: np.ndarray, contrast: tuple[float, float], factor: int) -> np.ndarray:
    """Shrunk by `factor`. Each square shows its darkest or brightest pixel, whichever stands out more."""
    if factor == 1:
        return _shaded(image, contrast)
    dark, bright = (_shaded(reduced(image, factor, keep), contrast) for keep in (np.fmin, np.fmax))
    middle = dark.astype(np.uint16) + bright
    around = np.pad(middle, 1, "edge")
    around = around[:-2] + around[1:-1] + around[2:]
    around = around[:, :-2] + around[:, 1:-1] + around[:, 2:]
    return dark + (bright - dark) * (9 * middle >= around)


def _shaded(image: np.ndarray, contrast: tuple[float, float]) -> np.ndarray:
    low, high = contrast
    with np.errstate(over="ignore", invalid="ignore"):
        levels = (image.astype(np.float32) - low) * ((len(GREYS) - 1) / max(high - low, 1e-30))
    return GREYS.take(np.fmax(levels, 0).clip(max=len(GREYS) - 1).astype(np.uint16))  # NaN is black
