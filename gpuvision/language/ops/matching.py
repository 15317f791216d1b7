"""Template matching, by OpenCV's six methods."""

from functools import cached_property
from operator import mul
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.language.axes import has_rows, resized
from gpuvision.language.ops import basics
from gpuvision.language.values import Value, as_value, where

METHODS = ("sqdiff", "sqdiff_normed", "ccorr", "ccorr_normed", "ccoeff", "ccoeff_normed")
EXACT_IN_FLOAT64 = 2**53
FLAT = 1e-12  # a float window whose variance is under this share of its mean square holds only rounding


def match_template(frame: Any, template: Any, method: str = "ccoeff_normed") -> Value:
    """How well `template` fits with its top left corner at each `[y, x]` of the frame.

    The best place has the least `sqdiff`, or the greatest `ccorr` or `ccoeff`; each has a `_normed` form.
    On whole numbers, sums are exact, and `sqdiff` and `ccorr` are whole numbers too. Where a normed form
    would divide by zero it gives no match: 0, or for `sqdiff_normed` 1.

    A stack of k templates gives scores `[k, y, x]`: each in the one frame, or in its own of a stack of k.

    Example: `y, x = gv.match_template(frame, template, "ccoeff_normed").argmax()`
    """
    frame, template = map(_image_or_stack, (frame, template))
    if frame.shape[:-2] not in ((), template.shape[:-2]):
        raise PipelineError(f"A stack of images, {frame.shape}, needs a template each, not {template.shape}.")
    if method not in METHODS:
        raise PipelineError(f"method is one of {', '.join(METHODS)}, not {method!r}.")
    if any(template.shape[axis] > frame.shape[axis] for axis in (-2, -1)):
        raise PipelineError(f"The template, {template.shape}, must fit inside the frame, {frame.shape}.")
    frame = frame if frame.expr.op == "load" else frame.stored("frame")
    sums = (_FloatSums if frame.expr.is_float or template.expr.is_float else _WholeSums)(frame, template)

    kind, _, is_normed = method.partition("_")
    score = getattr(sums, kind)()
    if not is_normed:
        return basics.float32(score) / sums.size if kind == "ccoeff" else score
    ours, theirs = sums.variances() if kind == "ccoeff" else (sums.of_squares(), sums.of_template_squares())
    size = basics.sqrt(basics.float32(ours)) * basics.sqrt(basics.float32(theirs))
    return where(size == 0, int(kind == "sqdiff"), basics.clip(basics.float32(score) / size, -1, 1))


def _image_or_stack(given: Any) -> Value:
    value = as_value(given)
    is_stack = value.ndim == 3 and not has_rows(value.shape)
    return (value if is_stack else basics.as_image(value, "match_template")) + 0


class _WholeSums:
    """`ccoeff` and `variances` are each times the template's size, which keeps them whole.

    `k` is the index into a stack, or is empty.
    """

    def __init__(self, frame: Value, template: Value) -> None:
        self.frame, self.template = frame, template.stored("template")
        (self.height, self.width), (rows, columns) = map(int, template.shape[-2:]), frame.shape[-2:]
        self.size = self.height * self.width
        self.shape = resized(rows, rows - self.height + 1), resized(columns, columns - self.width + 1)

    def slide(self, term: Any, frame: Value, template: Value) -> Value:
        def at(*place: Value) -> Value:
            *k, y, x = place
            in_frame = k[: frame.ndim - 2]
            return basics.sum(
                lambda j, i: term(frame.at(*in_frame, y + j, x + i), template.at(*k, j, i)),
                template.shape[-2:],
            )

        return basics.map(at, (*template.shape[:-2], *self.shape), name="products")

    def total(self, template: Value) -> Value:
        if template.ndim == 2:
            return template.sum()
        return basics.map(
            lambda k, *_: basics.sum(lambda j, i: template[k, j, i], template.shape[1:]),
            (len(template), 1, 1),
        )

    def window_sums(self, image: Value) -> Value:
        def column(*place: Value) -> Value:
            return basics.sum(lambda j: image.at(*place[:-2], place[-2] + j, place[-1]), self.height)

        def window(*place: Value) -> Value:
            return basics.sum(lambda i: down.at(*place[:-1], place[-1] + i), self.width)

        stack = image.shape[:-2]
        down = basics.map(column, (*stack, self.shape[0], image.shape[-1]), name="column_sums")
        return basics.map(window, (*stack, *self.shape), name="window_sums")

    @cached_property
    def of_pixels(self) -> Value:
        return self.window_sums(self.frame)

    def of_squares(self) -> Value:
        return self.window_sums(self.frame**2)

    def of_template_squares(self) -> Value:
        return self.total(self.template**2)

    def ccorr(self) -> Value:
        return self.slide(mul, self.frame, self.template)

    def sqdiff(self) -> Value:
        return basics.maximum(self.of_squares() - 2 * self.ccorr() + self.of_template_squares(), 0)

    def ccoeff(self) -> Value:
        return self._centred(self.ccorr(), self.of_pixels, self.total(self.template))

    def variances(self) -> tuple[Value, Value]:
        ours, theirs = self.of_pixels, self.total(self.template)
        return self._centred(self.of_squares(), ours, ours), self._centred(
            self.of_template_squares(), theirs, theirs
        )

    def _centred(self, products: Value, a: Value, b: Value) -> Value:
        """Exact either way, but vector units multiply float64 and seldom int64."""
        largest = 2 * self.size * products.expr.magnitude
        if not EXACT_IN_FLOAT64 <= largest < 2**63:
            products, a, b = map(basics.float64, (products, a, b))
        return self.size * products - a * b


class _FloatSums(_WholeSums):
    """Differences are taken before they are summed, since float32 would lose them afterwards."""

    def window_sums(self, image: Value) -> Value:
        return super().window_sums(basics.float64(image))

    def of_squares(self) -> Value:
        return self.window_sums(basics.float64(self.frame) ** 2)

    def sqdiff(self) -> Value:
        return self.slide(lambda pixel, tap: (pixel - tap) ** 2, self.frame, self.template)

    def ccoeff(self) -> Value:
        centred = self.template - self.total(basics.float64(self.template)) / self.size
        return self.slide(mul, self.frame, centred) * self.size

    def variances(self) -> tuple[Value, Value]:
        def variance(squares: Value, total: Value) -> Value:
            spread = self.size * squares - total**2
            return where(spread < FLAT * total**2, 0, spread)

        template = basics.float64(self.template)
        return variance(self.of_squares(), self.of_pixels), variance(
            self.total(template**2), self.total(template)
        )
