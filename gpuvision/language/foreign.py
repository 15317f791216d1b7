"""When a library is given a traced value, the error shows the `gv.call` to write in its place."""

import ast
import linecache
import traceback
from types import TracebackType

from gpuvision.errors import PipelineError
from gpuvision.graph.libraries import is_library
from gpuvision.language.values import NotForTracedValues, Value

SILENT = {"cv2": "OpenCV", "numba": "Numba"}  # these ask a value nothing, so the value cannot object itself


def explained(error: Exception) -> PipelineError | None:
    """A better error, if this one came of passing a traced value to a library."""
    steps, step = [], error.__traceback__
    while step:
        steps.append(step)
        step = step.tb_next
    packages = [step.tb_frame.f_globals.get("__name__", "").partition(".")[0] for step in steps]
    users = [place for place, package in enumerate(packages) if not is_library(package)]
    first = users[-1] + 1 if users else len(steps)  # the function that the user's own code called
    called = steps[first].tb_frame.f_locals.values() if first < len(steps) else ()
    given = [each for held in called for each in (held if isinstance(held, tuple) else [held])]

    if isinstance(error, NotForTracedValues):
        library = error.library
    elif (package := type(error).__module__.partition(".")[0]) in SILENT:
        library = SILENT[package]
    elif any(isinstance(each, Value) for each in given) and packages[first] != "gpuvision":
        library = packages[first]
    else:
        return None
    return NotForTracedValues(library, _as_gv_call(steps[users[-1]]) if users else None)


def _as_gv_call(step: TracebackType) -> str | None:
    """The call that was running, rewritten. None where its source is not at hand."""
    at = traceback.extract_tb(step, 1)[0]
    try:
        tree = ast.parse("".join(linecache.getlines(at.filename)))
    except SyntaxError:
        return None
    end = getattr(at, "end_lineno", None), getattr(at, "end_colno", None)
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and (call.end_lineno, call.end_col_offset) == end:
            function = ast.unparse(call.func)
            if call.keywords:
                function = f"functools.partial({', '.join([function, *map(ast.unparse, call.keywords)])})"
            return f"gv.call({', '.join([function, *map(ast.unparse, call.args)])})"
    return None
