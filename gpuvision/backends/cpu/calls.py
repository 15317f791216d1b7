"""A Call on the CPU: Python between kernels, or a Numba function that generated code calls by its address."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from gpuvision.backends.common.calls import arrays_of
from gpuvision.errors import CallError, counting_frames_from
from gpuvision.graph.buffers import BOOL, Buffer
from gpuvision.graph.nodes import Call
from gpuvision.lower.launches import CompiledCall, Launch, Lowered

Kernel = Callable[..., int]
IN_PYTHON = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.POINTER(ctypes.c_void_p))

_failures: dict[int, BaseException] = {}  # by thread, since compiled code cannot pass an exception on


def python_kernel(lowered: Lowered, launch: Launch, call: Call) -> Kernel:
    """It takes the launch's arenas, the number of frames, and how many of them each call has already had."""
    caller = call.caller()

    def kernel(*given: Any) -> int:
        memory, (count, called) = dict(zip(launch.arguments, given, strict=False)), given[-2:]
        if (first := called.get(call, 0)) < count:
            arrays = arrays_of(call, lowered, count, memory.__getitem__)
            with counting_frames_from(first):
                caller.run({buffer: array[first:] for buffer, array in arrays.items()})
            called[call] = count
        return count

    return kernel


def raising(kernel: Kernel, lowered: Lowered) -> Kernel:
    """A generated function that raises the error, if a Numba function's failure is why it stopped."""

    def checked(*given: Any) -> int:
        done = kernel(*given)
        if (error := _failures.pop(threading.get_ident(), None)) is None:
            return done
        if isinstance(error, CallError) and not lowered.is_resident:
            error.frame += done
        raise error

    return checked


class Adapters:
    """For each Numba function of a plan, a C function that takes a frame's pointers and calls it."""

    def __init__(self, lowered: Lowered) -> None:
        nodes = [
            node for launch in lowered.launches for node in launch.nodes if isinstance(node, CompiledCall)
        ]
        self._alive = [_adapter(node.call) for node in nodes]
        self.arenas: dict[Buffer | str, np.ndarray] = {
            lowered.places[node.inputs[0]].key: np.array([address], np.uint64).view(np.uint8)
            for node, (address, _) in zip(nodes, self._alive, strict=True)
        }


@lru_cache(32)  # the plans of one trace share their Calls
def _adapter(call: Call) -> tuple[int, Any]:
    """Its address, and what must live as long as that is used."""
    import numba  # it is slow to import, and only a pipeline that holds one of its functions needs it

    from gpuvision.kernels import calls

    in_python = IN_PYTHON(lambda pointers: _call_in_python(call, pointers))
    scope = {**vars(calls), "function": call.function.python, "in_python": in_python}
    scope |= {f"plain_{place}": value for place, value in call.function.plain.items()}
    # Copies are made only for a function that writes to its arguments, or is declared as if it did.
    for protected in ("read_only({})", "{}.copy()"):
        exec(_adapter_source(call, protected), scope)
        with suppress(numba.NumbaError):
            compiled = numba.cfunc("int64(CPointer(voidptr))")(scope["adapter"])
            return compiled.address, (compiled, in_python)
    return ctypes.cast(in_python, ctypes.c_void_p).value or 0, in_python  # which will say what is wrong


def _adapter_source(call: Call, protected: str) -> str:
    """Compiled code handles a result that fits. For any other, Python calls again and finds the words."""
    pointers = {buffer: f"pointers[{place}]" for place, buffer in enumerate(call.inputs + call.outputs)}

    def array(buffer: Buffer) -> str:
        lengths = [number(buffer.rows.count), *buffer.shape[1:]] if buffer.rows else buffer.shape or (1,)
        kind = "bool_" if buffer.dtype == BOOL else buffer.dtype.name
        return f"carray({pointers[buffer]}, ({', '.join(map(str, lengths))},), np.{kind})"

    def number(buffer: Buffer) -> str:
        kind = {"b": "bool_", "f": "float64"}.get(buffer.dtype.kind, "int64")  # as Numba types Python's own
        return f"np.{kind}({array(buffer)}[0])"

    def store(result: str, buffer: Buffer) -> str:
        start = f"store_array(np.asarray({result})" if buffer.axes else f"store_number({result}"
        return f"{start}, {array(buffer)}, {buffer.low}, {buffer.high})"

    traced = [protected.format(array(b)) if b.axes else number(b) for b in call.arguments]
    arguments = iter(traced)
    given = [
        f"plain_{place}" if place in call.function.plain else next(arguments)
        for place in range(len(traced) + len(call.function.plain))
    ]
    results = [f"result_{place}" for place in range(len(call.outputs))]
    stores = map(store, results, call.outputs)
    return f"""\
def adapter(pointers):
    try:
        {", ".join(results)}{"," if call.function.gives_several else ""} = function({", ".join(given)})
        fits = {" and ".join(stores)}
    except Exception:
        fits = False
    return 0 if fits else in_python(pointers)
"""


def _call_in_python(call: Call, pointers: Sequence[int]) -> int:
    try:
        arrays = {}
        for place, buffer in enumerate(call.inputs + call.outputs):
            memory = (ctypes.c_uint8 * buffer.nbytes).from_address(pointers[place])
            arrays[buffer] = np.frombuffer(memoryview(memory), buffer.dtype).reshape(1, *buffer.shape)
        call.caller().run(arrays)
    except BaseException as error:
        _failures[threading.get_ident()] = error
        return 1
    return 0
