"""Names in generated code: the user's own words, with a number only where two would clash."""

import itertools
import keyword
import re
from collections.abc import Iterable, Iterator

KEYWORDS = {  # of C++
    *"""
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t compl concept
    const const_cast consteval constexpr constinit co_await co_return co_yield decltype default delete do
    double dynamic_cast enum explicit export extern false float friend goto inline int long mutable namespace
    new noexcept not_eq nullptr operator or_eq private protected public register reinterpret_cast requires
    short signed sizeof static static_assert static_cast struct switch template this thread_local throw true
    typedef typeid typename typeof union unsigned using virtual void volatile wchar_t xor xor_eq
    errno linux offsetof stderr stdin stdout unix
    """.split(),  # noqa: SIM905
}
# What C++, Python and generated code mean something else by.
RESERVED = {
    *KEYWORDS,
    *keyword.kwlist,
    *"""
    i8 i16 i64 u8 u16 u64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 inf nan len range
    abs bitcast fabs fabsf floor floorf fmod fmodf llabs max maximum min minimum mirror quotient remainder
    rint rintf sqrt sqrtf view where

    along bin chunk i is_true n part parts row running selected store stretch term top left x y z slot version
    frame_count frame_number first_result header history intermediates parameters results scratch
    lane layer tables all_tables found
    all_intermediates all_parameters all_results all_scratch ring ring_first ring_idle_ns ring_lifetime_ns
    ring_parameters ring_slots ring_words finish_frame next_frame slot_of parameter_copy_of now_ns
    """.split(),  # noqa: SIM905
}


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._numbers: dict[str, Iterator[int]] = {}  # so that the thousandth `value` is found at once

    def new(self, wish: str) -> str:
        """Only letters and digits are kept, so that a user's text is never code."""
        stem = "_".join(re.findall(r"[a-z][a-z0-9]*", wish.lower()))[:40].rstrip("_") or "value"
        numbered = (f"{stem}_{number}" for number in self._numbers.setdefault(stem, itertools.count(2)))
        name = next(name for name in itertools.chain([stem], numbered) if name not in self._taken)
        self._taken.add(name)
        return name


def title(name: str) -> str:
    """A buffer's name as the user knows it."""
    return re.sub(r"^result_|(_run_count)?(_\d+)?$", "", name).replace("run_count", "regions")
