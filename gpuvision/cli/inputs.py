"""The arguments and options that `gpuvision run` and `gpuvision optimize` share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import gpuvision as gv
from gpuvision.cli import arguments

Reading = partial(Option, rich_help_panel="Reading the recording")


@dataclass
class Inputs:
    pipeline: Annotated[str, Argument(help="A built-in, such as meltpool.features, or file.py:name.")]
    recording: Annotated[list[str], Argument(help="A file, folder or quoted pattern for each input.")]
    param: Annotated[
        list[str] | None, Option("--param", "-p", help="level=80, or template=@patch.npy. Repeat it.")
    ] = None
    frames: Annotated[str, Option(help="start:stop, from 0 and without stop.", show_default="all")] = ":"
    model: Annotated[Path | None, Option(help="The saved model, for a pipeline made from one.")] = None
    backend: Annotated[
        str | None, Option(help="auto, cuda, cpu, emulator or reference.", show_default="auto")
    ] = None
    threads: Annotated[int | None, Option(help="On the CPU.", show_default="all cores")] = None
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False
    fps: Annotated[float | None, Reading(help="The camera's rate, in place of the file's.")] = None
    spacing: Annotated[str | None, Reading(help="Of frames whose times are in doubt: even or counted.")] = (
        None
    )
    raw: Annotated[bool, Reading("--raw", help="Leave a .cine unflipped and non-linear.")] = False
    partial: Annotated[bool, Reading("--partial", help="Read a cut-off file's whole frames.")] = False
    channel: Annotated[str | None, Reading(help="Of colour: red, green, blue, luma or a number.")] = None
    bayer: Annotated[str | None, Reading(help="A mosaic's first two rows, such as GRBG.")] = None
    dataset: Annotated[str | None, Reading(help="Within an HDF5 or .npz file.")] = None
    sequence: Annotated[str | None, Reading(help="Within a TIFF: position=2,channel=0.")] = None
    numbering: Annotated[str | None, Reading(help="Of names: counter, decimal, signed or thousands.")] = None
    shape: Annotated[str | None, Reading(help="Height x width of bare pixels: 128x256.")] = None
    dtype: Annotated[str | None, Reading(help="The type of bare pixels: uint16.")] = None
    offset: Annotated[int, Reading(help="Bytes before the first bare pixel.")] = 0

    def find_pipeline(self) -> tuple[gv.Pipeline, dict[str, Any]]:
        """The pipeline, and the parameters that were given."""
        pipeline = arguments.find_pipeline(self.pipeline, self.model)
        return pipeline, arguments.parse_parameters(pipeline, self.param or [])

    def open_all(self, pipeline: gv.Pipeline) -> list[gv.Recording]:
        if len(self.recording) != len(frames := pipeline.arguments.frames):
            raise ValueError(
                f"{pipeline.name} takes a recording for each of: {', '.join(frames)}; it got "
                f'{len(self.recording)}. Put a pattern such as "*.png" in quotes, and -p before a parameter. '
                "To run several recordings, add --each."
            )
        return [*map(self.open, self.recording)]

    def open(self, path: str) -> gv.Recording:
        options = {name: getattr(self, name) for name in gv.open.__kwdefaults__ or ()}
        options["shape"] = arguments.parse_shape(self.shape) if self.shape else None
        if self.sequence is not None:
            pairs = [pair.partition("=") for pair in self.sequence.split(",")]
            options["sequence"] = {axis.strip(): value.strip() for axis, _, value in pairs}
        return gv.open(path, **options)


def with_inputs(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's options from its signature, so this spells out the first argument's fields."""
    shared, (_, *own) = inspect.signature(Inputs).parameters, inspect.signature(command).parameters.values()

    def spelt_out(**options):  # type: ignore[no-untyped-def]
        command(Inputs(**{name: options.pop(name) for name in shared}), **options)

    spelt_out.__name__, spelt_out.__doc__ = command.__name__, command.__doc__
    by_name = [option.replace(kind=option.KEYWORD_ONLY) for option in (*own, *shared.values())]
    spelt_out.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    return spelt_out
