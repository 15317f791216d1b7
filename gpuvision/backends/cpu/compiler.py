"""Has LLVM compile functions for this processor, one at a time, and makes them callable from Python.

Each is kept in the user's cache by its instructions, which hold none of its names. So a step that two
pipelines, stages or edits have in common is compiled once.
"""

import ast
import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from llvmlite import binding as llvm

from gpuvision.backends.common import cache as disk
from gpuvision.backends.common.progress import interruptible
from gpuvision.graph.buffers import FLOAT64
from gpuvision.kernels import ring_protocol
from gpuvision.translator import intrinsics
from gpuvision.translator.functions import definition_of, definitions_in, translate
from gpuvision.translator.instructions import NUMBER, Type, pointer_to

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
for symbol in intrinsics.SYMBOLS.items():
    llvm.add_symbol(*symbol)

PROCESSOR = {"cpu": llvm.get_host_cpu_name(), "features": llvm.get_host_cpu_features().flatten()}
TRIPLE = llvm.get_process_triple()  # a cache in a shared home may serve several systems
TOOLCHAIN = str(llvm.llvm_version_info), TRIPLE, *PROCESSOR.values(), Path(__file__).read_text("utf-8")
BYTES, WORDS = pointer_to("uint8"), pointer_to("int64")

# A compile goes on after Ctrl-C. A process forked meanwhile would find LLVM locked for ever, so it waits.
_busy = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_busy.acquire, after_in_parent=_busy.release, after_in_child=_busy.release)

Signatures = Mapping[str, Sequence[Type]]


def compile_source(header: str, source: str, signatures: Signatures) -> dict[str, Callable[..., int]]:
    """`header` holds the imports of the functions in `source`."""
    names: dict[str, Any] = dict(definitions_in(source))
    exec(header, names)
    return _compile({name: names[name] for name in signatures}, names, signatures)


def compile_module(module: ModuleType, **signatures: Sequence[Type]) -> SimpleNamespace:
    entries = {name: definition_of(getattr(module, name)) for name in signatures}
    return SimpleNamespace(**_compile(entries, vars(module), signatures))


@cache
def ring_functions() -> SimpleNamespace:
    passed, clip = pointer_to("int32"), (BYTES, NUMBER, NUMBER)
    return compile_module(
        ring_protocol,
        publish=(WORDS, passed, NUMBER, NUMBER, NUMBER, NUMBER),
        finish=(WORDS, NUMBER),
        finished=(WORDS,),
        wait_for_batch=(WORDS, NUMBER, NUMBER),
        watch_gpu=(WORDS, NUMBER),
        play=(WORDS, passed, BYTES, WORDS, NUMBER, *clip, *[NUMBER] * 3, Type(FLOAT64), *[NUMBER] * 3),
    )


def _compile(
    entries: Mapping[str, ast.FunctionDef], names: Mapping[str, Any], signatures: Signatures
) -> dict[str, Callable[..., int]]:
    """The functions take a C-contiguous array for a pointer, check nothing, and let go of Python's lock."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    added: set[str] = set()

    def add(function: str) -> str:
        name = f"gpuvision_{disk.digest(function, *TOOLCHAIN)}"
        if name not in added:
            build = partial(_with_no_fork, function.replace("@self", f"@{name}"))
            folder = disk.entry("cpu", name, lambda new: (new / "code.o").write_bytes(interruptible(build)))
            engine.add_object_file(llvm.ObjectFileRef.from_data((folder / "code.o").read_bytes()))
            added.add(name)
        return name

    symbols = {name: translate(entries[name], signatures[name], names, add, True) for name in entries}
    engine.finalize_object()
    return {name: _callable(engine, symbols[name], kinds) for name, kinds in signatures.items()}


def _callable(engine: Any, symbol: str, kinds: Sequence[Type]) -> Callable[..., int]:
    numbers = {place: kind for place, kind in enumerate(kinds) if not kind.is_pointer}
    as_c = (kind.choose(ctypes.c_double, ctypes.c_int64, None) for kind in numbers.values())
    function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, *as_c)(
        engine.get_function_address(symbol)
    )
    function.engine = engine  # the machine code is freed with the last of its functions
    return lambda *given: function(given, *[given[place] for place in numbers])


def _machine() -> Any:
    reloc = "static" if TRIPLE.startswith("x86") else "default"  # what LLVM's loader needs
    return llvm.Target.from_triple(TRIPLE).create_target_machine(**PROCESSOR, opt=2, reloc=reloc, jit=True)


def _with_no_fork(function: str) -> bytes:
    with _busy:  # until its variables are freed, which calls LLVM too
        return _machine_code(function)


def _machine_code(function: str) -> bytes:
    # Each function has a context of its own, since LLVM frees nothing of one until all of it goes.
    with llvm.create_context() as context, llvm.parse_assembly(function, context) as module:
        machine = _shared_machine()
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        passes = (builder := llvm.create_pass_builder(machine, options)).getModulePassManager()
        passes.run(module, builder)
        llvm.newpassmanagers.NewPassManager._dispose(passes)  # its own close() frees nothing
        passes.detach()
        return machine.emit_object(module)


_shared_machine = cache(_machine)
