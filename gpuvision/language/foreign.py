"""When a library is given a traced value, the error shows the line to write in its place.

That is mostly a `gv.call`. Its `shape=` and `dtype=` are found by trying the function on made-up arrays.
"""

import ast
import inspect
import linecache
import math
import os
import traceback
import warnings
from collections.abc import Sequence
from types import TracebackType
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import FLOAT32, LIMITS, Rows
from gpuvision.graph.libraries import is_library
from gpuvision.language.values import NotForTracedValues, Value

SILENT = {"cv2": "OpenCV", "numba": "Numba"}  # these ask a value nothing, so the value cannot object itself
COMPUTING = ("builtins", "numpy", "scipy", "cv2", "skimage", "gpuvision")  # their functions may be tried out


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
    return NotForTracedValues(library, _way_out(steps[users[-1]]) if users else None)


def _way_out(step: TracebackType) -> str | None:
    """What to write in place of the expression that was running. None where its source is not at hand."""
    at = traceback.extract_tb(step, 1)[0]
    try:
        tree = ast.parse("".join(linecache.getlines(at.filename)))
    except SyntaxError:
        return None
    span = [getattr(at, name, None) for name in ("lineno", "colno", "end_lineno", "end_colno")]
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    names = {**step.tb_frame.f_globals, **step.tb_frame.f_locals}
    for node in parents:
        if [getattr(node, name, 0) for name in ("end_lineno", "end_col_offset")] != span[2:]:
            continue
        if isinstance(node, ast.Subscript) and node.col_offset == span[1]:
            array = ast.unparse(node.value)
            if isinstance(node.ctx, ast.Store):
                return f"Before this line, write `{array} = gv.constant({array})`."
            return _instead(node.value, f"gv.constant({array})")
        if isinstance(node, ast.AugAssign) and node.col_offset == span[1]:
            whole = ast.BinOp(node.target, node.op, node.value)
            return _instead(node, f"{ast.unparse(node.target)} = {ast.unparse(whole)}")
        if isinstance(node, ast.Call):
            return _as_conversion(node, names) or _as_gv_call(node, parents, names)
    return None


def _instead(node: ast.AST, text: str) -> str:
    return f"In place of `{ast.unparse(node)}`, write `{text}`."


def _value_of(node: ast.AST, names: dict[str, Any]) -> Any:
    try:
        return eval(ast.unparse(node), names)
    except Exception:  # such as the very error that is being explained
        return None


def _as_conversion(call: ast.Call, names: dict[str, Any]) -> str | None:
    """NumPy hands no traced value back from `np.array(...)` or `np.float32(...)`."""
    function = _value_of(call.func, names)
    types = [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "dtype")]
    if isinstance(function, type) and issubclass(function, np.generic):
        types = [call.func]
    elif not any(function is each for each in (np.array, np.asarray, np.ascontiguousarray)):
        return None
    given = ast.unparse(call.args[0])
    text = f"np.copy({given})" if isinstance(_value_of(call.args[0], names), Value) else f"np.stack({given})"
    return _instead(call, f"{text}.astype({ast.unparse(types[0])})" if types else text)


def _as_gv_call(call: ast.Call, parents: dict[ast.AST, ast.AST], names: dict[str, Any]) -> str | None:
    """Of this call; or if its result is complex, say, of the least expression around it that will do."""
    node: ast.AST = call
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.BinOp):
        function, operands = _as_function(node, names)
        values = [_value_of(operand, names) for operand in operands]
        is_safe = _only_computes(node, names) and not isinstance(parents[node], ast.Expr)
        options = _result_options(_value_of(function, names), values, operands) if is_safe else []
        if operands and options is not None and (is_safe or node is call):
            plain = isinstance(node, ast.Call) and not node.keywords and set(operands) <= set(node.args)
            parts = [node.func, *node.args] if plain and isinstance(node, ast.Call) else [function, *operands]
            text = _instead(node, f"gv.call({', '.join([*map(ast.unparse, parts), *options])})")
            return text if is_safe else f"{text} Add shape= and dtype= if its result's differ."
        node = parents[node]
    return None


def _as_function(node: ast.AST, names: dict[str, Any]) -> tuple[ast.AST, list[ast.expr]]:
    """An expression as a lambda, and the traced values that it takes."""
    operands: dict[str, ast.expr] = {}

    def rewritten(part: Any) -> Any:
        if isinstance(part, list):
            return [rewritten(each) for each in part]
        if not isinstance(part, ast.AST):
            return part
        if isinstance(part, ast.expr) and part is not node and isinstance(_value_of(part, names), Value):
            name = part.id if isinstance(part, ast.Name) else f"value{len(operands) + 1}"
            operands[name] = part
            return ast.Name(name)
        return type(part)(**{field: rewritten(each) for field, each in ast.iter_fields(part)})

    body = ast.unparse(rewritten(node))
    return ast.parse(f"lambda {', '.join(operands)}: {body}", mode="eval").body, [*operands.values()]


def _only_computes(node: ast.AST, names: dict[str, Any]) -> bool:
    """Made-up frames must not reach a file, a figure, or an object that would remember them."""
    for call in (part for part in ast.walk(node) if isinstance(part, ast.Call)):
        root = call.func
        while isinstance(root, ast.Attribute):
            root = root.value
        held = _value_of(root, names) if isinstance(root, ast.Name) else np
        if isinstance(held, Value):
            continue
        home = held.__name__ if inspect.ismodule(held) else getattr(held, "__module__", None) or ""
        is_file = call.args and isinstance(_value_of(call.args[0], names), str | os.PathLike)
        is_object = not (callable(held) or inspect.ismodule(held))
        if is_file or is_object or home.partition(".")[0] not in COMPUTING:
            return False
    return True


def _result_options(function: Any, values: Sequence[Value], operands: Sequence[ast.expr]) -> list[str] | None:
    """The `shape=` and `dtype=` that gv.call needs. None if the function gives nothing that it could take."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            trials = [function(*(_made_up(value, trial) for value in values)) for trial in (1, 2)]
        is_several = isinstance(trials[0], tuple)
        pairs = [[*map(np.asarray, pair)] for pair in (zip(*trials, strict=True) if is_several else [trials])]
    except Exception:  # of any library
        return None
    if any(a.dtype.kind not in "biuf" or a.ndim > 3 or a.shape[1:] != b.shape[1:] for a, b in pairs):
        return None
    own = [_made_up(values[0], trial).shape for trial in (1, 2)]
    like, shapes, types = f"({ast.unparse(operands[0])}).shape", [], []
    for a, b in pairs:
        shape = a.shape if a.shape == b.shape else (None, *a.shape[1:])
        shapes.append(like if [a.shape, b.shape] == own and a.shape else str(shape))
        types.append(str(a.dtype) if a.dtype in LIMITS else str(np.promote_types(a.dtype, FLOAT32)))
    if is_several:
        return [f"shape=[{', '.join(shapes)}]", f"dtype={types}"]
    options = [] if shapes[0] == like else [f"shape={shapes[0]}"]
    return options if types[0] == values[0].dtype else [*options, f"dtype={types[0]!r}"]


def _made_up(value: Value, trial: int) -> Any:
    """Bright spots on a little noise. Each trial has other levels, spots and rows, to show what varies."""
    shape = [5 + trial if isinstance(axis, Rows) else int(axis) for axis in value.shape]
    if not shape:
        return value.dtype.type(2 * trial + 1)
    waves = [np.sin(np.pi * (2 * trial + 1) * (np.arange(n) + 0.5) / n) for n in shape]
    spots = math.prod(np.ix_(*waves)) > 0.5
    noise = np.random.default_rng(trial).integers(1, 4**trial, shape, np.uint8)
    return spots if value.dtype == bool else (spots * 100 + noise).astype(value.dtype)
