"""When a library is given a traced value, the error shows the line to write in its place."""

import ast
import linecache
import traceback
from types import TracebackType
from typing import Any

import numpy as np

from gpuvision.errors import PipelineError
from gpuvision.graph.libraries import is_library
from gpuvision.language import axes, trials
from gpuvision.language.values import NotForTracedValues, Value

SILENT = {"cv2": "OpenCV", "numba": "Numba"}  # these ask a value nothing, so the value cannot object itself
OWN = ("shape", "dtype")  # keywords that gv.call would keep for itself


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

    if "values to unpack" in str(error) and "call(" in str(traceback.extract_tb(steps[-1])[0].line):
        return PipelineError(
            "gv.call gives one result here. For several, list their shapes: shape=[(), frame.shape]."
        )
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
        if operands and all(value.is_weak for value in values):
            return (
                f"Annotate the parameter that `{ast.unparse(operands[0])}` comes from: `name: gv.Const = 5`."
            )
        results = trials.tried(_value_of(function, names), values) if operands else None
        if operands and (results.shapes if results else node is call):
            parts: list[ast.AST] = [function, *operands]
            if (
                node is call
                and set(operands) <= set(call.args)
                and not any(k.arg in OWN for k in call.keywords)
            ):
                parts = [call.func, *call.args, *call.keywords]
            text = _instead(node, f"gv.call({', '.join(map(ast.unparse, parts))})")
            return text if results else f"{text} Add shape= and dtype= if its result's differ."
        node = parents[node]
    return None


def _as_function(node: ast.AST, names: dict[str, Any]) -> tuple[ast.AST, list[ast.AST]]:
    """An expression as a lambda, and the traced values that it takes."""
    operands: dict[str, ast.AST] = {}

    def rewritten(part: Any) -> Any:
        if isinstance(part, list):
            return [rewritten(each) for each in part]
        if not isinstance(part, ast.AST):
            return part
        value = _value_of(part, names) if isinstance(part, ast.expr) and part is not node else None
        if isinstance(value, Value) and not axes.has_rows(value.shape[1:]):
            name = part.id if isinstance(part, ast.Name) else f"value{len(operands) + 1}"
            operands[name] = part
            return ast.Name(name)
        return type(part)(**{field: rewritten(each) for field, each in ast.iter_fields(part)})

    body = ast.unparse(rewritten(node))
    return ast.parse(f"lambda {', '.join(operands)}: {body}", mode="eval").body, [*operands.values()]
