"""Photron's headers. A `.cih` is lines of `Key : value`, and a `.cihx` is XML between two runs of binary."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from gpuvision.io.recording import RecordingError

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
NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]+)?")
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 15,000 is fifteen, or fifteen thousand


@dataclass(frozen=True)
class PhotronHeader:
    count: int
    height: int
    width: int
    stored_bits: int
    bit_depth: int
    is_colour: bool
    fps: float
    first_frame: int  # counted from the trigger
    step: int  # only every so many frames were saved


def read_header(path: Path) -> PhotronHeader:
    """Parse either kind of header."""
    with path.open("rb") as file:
        text = file.read(LONGEST_HEADER).decode("latin-1")  # the fields are ASCII; comments may be anything
    fields = _xml_fields(path, text) if path.suffix.lower() == ".cihx" else _line_fields(text)

    def number(key: str, default: float | None = None) -> float:
        written = fields.get(key)
        if not written and default is not None:
            return default
        if not written:
            raise RecordingError(f"{path} gives no {key}. Save it again from PFV.")
        if not NUMBER.fullmatch(written) or AMBIGUOUS.fullmatch(written):
            raise RecordingError(
                f"{path} gives {key} as {written!r:.40}. Write it in plain digits, as 15000."
            )
        return float(written.replace(",", "."))

    def whole(key: str, default: int | None = None) -> int:
        if number(key, default) % 1:
            raise RecordingError(f"{path} gives {key} as {fields[key]!r:.40}. Write a whole number.")
        return int(number(key, default))

    if (saved_as := fields.get("File Format") or "mraw").lower() != "mraw":
        raise RecordingError(
            f"{path} describes {saved_as:.40} files, not a .mraw. Open those, or their folder."
        )
    count = whole("Total Frame")
    stored_bits = whole("Color Bit")
    # Pixels are never rescaled, so those that the camera shifted to the high side span all the stored bits.
    is_shifted = fields.get("EffectiveBit Side", "").lower() == "higher"
    return PhotronHeader(
        count=count,
        height=whole("Image Height"),
        width=whole("Image Width"),
        stored_bits=stored_bits,
        bit_depth=stored_bits if is_shifted else min(whole("EffectiveBit Depth", stored_bits), stored_bits),
        is_colour=bool(re.search("bayer|color", fields.get("Color Type", ""), re.IGNORECASE)),
        fps=number("Record Rate(fps)", 0),
        first_frame=whole("Start Frame", 0),
        step=max(whole("Save Step", 1), 1),
    )


def _line_fields(text: str) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in re.split("[\r\n]+", text):
        key, _, value = line.partition(":")
        fields.setdefault(key.strip(), value.strip())  # a comment or a later section may repeat a key
    return fields


def _xml_fields(path: Path, text: str) -> dict[str, str]:
    try:
        root = ElementTree.fromstring(text[text.index("<cih>") : text.rindex("</cih>")] + "</cih>")
    except (ValueError, ElementTree.ParseError):
        raise RecordingError(f"{path} is cut off or damaged: its XML is not whole. Copy it again.") from None
    return {key: root.findtext(place, "").strip() for key, place in FIELDS.items()}
