"""Photron's headers. A `.cih` is lines of `Key : value`, and a `.cihx` is XML between two runs of binary."""

import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from gpuvision.io.clock import Timing
from gpuvision.io.errors import RecordingError

LONGEST_HEADER = 2**20  # real ones are tens of kilobytes

# The key in a .cih, and the path to the same field in a .cihx
FIELDS = {
    "Total Frame": "frameInfo/totalFrame",
    "Start Frame": "frameInfo/startFrame",
    "Save Step": "frameInfo/skipFrame",
    "Record Rate(fps)": "recordInfo/recordRate",
    "Image Width": "imageDataInfo/resolution/width",
    "Image Height": "imageDataInfo/resolution/height",
    "Color Type": "imageDataInfo/colorInfo/type",
    "Color Bit": "imageDataInfo/colorInfo/bit",
    "EffectiveBit Depth": "imageDataInfo/effectiveBit/depth",
    "EffectiveBit Side": "imageDataInfo/effectiveBit/side",
    "File Format": "imageFileInfo/fileFormat",
}
LINE = re.compile(rf"\n[^\S\n]*({'|'.join(map(re.escape, FIELDS))})[^\S\n]*:(.*)")
NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]+)?")
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 15,000 is fifteen, or fifteen thousand


class PhotronHeader:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            text = file.read(LONGEST_HEADER).decode("latin-1")  # fields are ASCII; comments may be anything
        self._fields = _xml_fields(path, text) if path.suffix.lower() == ".cihx" else _line_fields(text)
        self.saved_as = self._fields.get("File Format") or "MRaw"
        self.count = self._whole("Total Frame")
        self.height = self._whole("Image Height")
        self.width = self._whole("Image Width")
        self.stored_bits = self._whole("Color Bit")
        # Pixels are never rescaled, so those that the camera shifted to the high side span all stored bits.
        is_shifted = self._fields.get("EffectiveBit Side", "").lower() == "higher"
        effective_bits = min(self._whole("EffectiveBit Depth", self.stored_bits), self.stored_bits)
        self.bit_depth = self.stored_bits if is_shifted else effective_bits
        self.is_colour = bool(re.search("bayer|color", self._fields.get("Color Type", ""), re.IGNORECASE))

    def timing(self) -> Timing:
        first = self._whole("Start Frame", 0)  # counted from the trigger
        step = max(self._whole("Save Step", 1), 1)  # only every so many frames were saved
        timing = Timing(numbers=lambda indices: first + indices * step, step=step, has_trigger=True)
        try:
            return replace(timing, fps=self._number("Record Rate(fps)", 0))
        except RecordingError as error:
            return replace(timing, rate_doubt=str(error).rstrip("."))

    def _number(self, key: str, default: int | None) -> float:
        written = self._fields.get(key)
        if not written and default is not None:
            return default
        if not written:
            raise RecordingError(f"{self.path} gives no {key}. Save it again from PFV.")
        if not NUMBER.fullmatch(written) or AMBIGUOUS.fullmatch(written):
            raise RecordingError(
                f"{self.path} gives {key} as {written!r:.40}. Write it in plain digits, as 15000."
            )
        return float(written.replace(",", "."))

    def _whole(self, key: str, default: int | None = None) -> int:
        number = self._number(key, default)
        if number % 1:
            raise RecordingError(f"{self.path} gives {key} as {number}. Write a whole number.")
        return int(number)


def _line_fields(text: str) -> dict[str, str]:
    # In reverse, so that the first stands: a comment or a later section may repeat a key.
    return {key: value.strip() for key, value in reversed(LINE.findall(f"\n{text}".replace("\r", "\n")))}


def _xml_fields(path: Path, text: str) -> dict[str, str]:
    try:
        root = ElementTree.fromstring(text[text.index("<cih>") : text.rindex("</cih>")] + "</cih>")
    except (ValueError, ElementTree.ParseError):
        raise RecordingError(f"{path} is cut off or damaged: its XML is not whole. Copy it again.") from None
    return {key: root.findtext(place, "").strip() for key, place in FIELDS.items()}
