"""Reads PTX, NVIDIA's assembly language, into variables and one flat list of statements for each kernel."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gpuvision.errors import KernelFault

HEADING = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^;{]*)\{")
VARIABLE = re.compile(
    r"\.(shared|local|global|const|param)(?:\s+\.align \d+)?\s+\.([busf])(\d+)"
    r"(?:\s+\.ptr(?:\s+\.global)?\s+\.align \d+)?\s+([\w$]+)(?:\[(\d*)\])?(?:\s*=([^;]*))?"
)
STATEMENT = re.compile(r"\.loc\s.*|[\w$]+\s*:|[{}]|[^\s;][^;]*")
INSTRUCTION = re.compile(r"(?:@(!?)(\S+)\s+)?(\S+)\s*(\{.*?\}|[^,]*)(.*)", re.DOTALL)
OFFSET = re.compile(r"\s*\+\s*(-?\d+)\s*\]")
WORD = re.compile(r"[^\s,|{}()\[\]]+")
HAS_NO_RESULT = ("st.", "red.", "bar.sync", "bar.warp", "barrier.sync", "check.", "nanosleep", "bra")
ON_HOST = ("vprintf", "__assertfail")  # the functions that a driver provides

Lines = tuple[int, ...]  # a line of the source, and then those of the calls that led to it


class Variable(NamedTuple):
    space: str
    kind: str  # of an item: "f" for a float
    item_bytes: int
    name: str
    length: int  # 0 for dynamic shared memory
    values: list[str]

    @property
    def nbytes(self) -> int:
        return self.item_bytes * self.length


class Statement(NamedTuple):
    """`@!%p1 ld.global.f32 %f1, [%rd1+8]` has a form, a target, a source, an offset and a negated guard."""

    form: str
    targets: list[str]
    sources: list[str]
    lines: Lines = ()
    offset: int = 0
    guard: str = ""
    is_negated: bool = False


@dataclass
class Function:
    name: str
    is_kernel: bool
    results: list[Variable]
    parameters: list[Variable]
    attributes: str
    body: str


def variables_in(text: str) -> list[Variable]:
    return [
        Variable(space, kind, int(bits) // 8, name, 1 if count is None else int(count or 0), _items(values))
        for space, kind, bits, name, count, values in (found.groups() for found in VARIABLE.finditer(text))
    ]


def _items(initialiser: str | None) -> list[str]:
    return WORD.findall((initialiser or "").replace("generic(", "("))


class Module:
    def __init__(self, ptx: str) -> None:
        ptx = re.sub(r"(\.loc\s.*?)// (.*)|//.*", r"\1\2", ptx)  # clang lists a line's callers in a comment
        ptx = re.split(r"\n\s*\.section", ptx)[0]
        self.variables = {one.name: one for one in variables_in(ptx) if one.space != "param"}
        self.functions: dict[str, Function] = {}
        headings = list(HEADING.finditer(ptx))
        for heading, end in zip(headings, [*(later.start() for later in headings[1:]), None], strict=False):
            kind, results, name, parameters, attributes = (part or "" for part in heading.groups())
            body = ptx[heading.end() : end].rpartition("\n}")[0]
            signature = variables_in(results), variables_in(parameters)
            self.functions[name] = Function(name, kind == "entry", *signature, attributes, body)
        self._scopes = itertools.count()
        self._places: dict[str, Lines] = {}

    def statements(
        self, function: Function, given: dict[str, str], callers: list[str]
    ) -> Iterator[Statement]:
        """With calls inlined. Each register gets a name of its own that starts with #, whatever its scope.

        `given` has the caller's names for the function's parameters.
        """
        scope, names, outer = next(self._scopes), dict(given), list[dict[str, str]]()
        lines: Lines = ()
        for text in STATEMENT.findall(function.body):
            if text == "{":
                outer.append({})
            elif text == "}":
                names.update(outer.pop())
            elif text.startswith((".reg", ".param")):
                declared = self._declare(text, len(callers))
                if outer:
                    outer[-1] |= {name: names.get(name, name) for name in declared}
                names.update(declared)
            elif text.startswith(".loc") and text[4].isspace():
                lines = self._lines(text) or lines
            elif text.endswith(":"):
                yield Statement("label", [], [f"{text.rstrip(': ')}/{scope}"])
            elif not text.startswith("."):
                statement = _statement(text, names, lines)
                if statement.form.startswith("call"):
                    yield from self._call(statement, [*callers, function.name])
                elif statement.form.startswith("brx.idx"):
                    yield from _switch(statement, function.body, scope)
                elif statement.form in ("bra", "bra.uni") or (statement.form == "ret" and callers):
                    label = statement.sources[0] if statement.sources else "end"
                    yield statement._replace(form="bra", sources=[f"{label}/{scope}"])
                else:
                    yield statement
        yield Statement("label", [], [f"end/{scope}"])

    def _declare(self, text: str, depth: int) -> dict[str, str]:
        """The new names of registers, or of a call's argument, which we keep in local memory."""
        if text.startswith(".param"):
            (argument,) = variables_in(text)
            name = f"{argument.name}/{depth}/{argument.nbytes}"
            self.variables[name] = argument._replace(space="local", name=name)
            return {argument.name: name}
        scope, declared = next(self._scopes), []
        for name, count in re.findall(r"(?<![.\w])([%\w$]+)(?:<(\d+)>)?", text):
            declared += [f"{name}{n}" for n in range(int(count))] if count else [name]
        return {name: f"#{name}/{scope}" for name in declared}

    def _lines(self, text: str) -> Lines:
        if "<stdin>" in text:
            return tuple(dict.fromkeys(int(n) for n in re.findall(r"<stdin>:(\d+)", text) if n != "0"))
        here, *caller = re.findall(r"(?:\.loc|inlined_at)\s+(\d+\s\d+\s\d+)", text)
        file, line, _ = map(int, here.split())
        own = (line,) if file == 1 and line else ()
        self._places[here] = own + (self._places.get(caller[0], ()) if caller else ())
        return self._places[here]

    def _call(self, call: Statement, callers: list[str]) -> Iterator[Statement]:
        words = call.targets + call.sources
        name = next((word for word in words if word in self.functions or word in ON_HOST), None)
        arguments = [word for word in words if word != name]
        where = f"Line {call.lines[0]}" if call.lines else "The kernel"
        if name in ON_HOST:
            yield call._replace(form=name, targets=[], sources=words[words.index(name) + 1 :][:2])
        elif name is None or call.guard:
            raise KernelFault(
                f"{where} calls a function that has no body, or calls through a pointer, which the emulator "
                "cannot. Define the function, or pass it as a template's argument."
            )
        elif name in callers:
            raise KernelFault(
                f"{where} uses recursion, which the emulator cannot run. Write it as a loop, "
                "with a local array if it needs a stack."
            )
        else:
            called = self.functions[name]
            given = zip((one.name for one in called.results + called.parameters), arguments, strict=True)
            yield from self.statements(called, dict(given), callers)


def _statement(text: str, names: dict[str, str], lines: Lines) -> Statement:
    offset = OFFSET.search(text) if "+" in text else None
    found = INSTRUCTION.match(text.replace(offset[0], "]") if offset else text)
    assert found
    negation, guard, form, first, rest = found.groups()
    targets, sources = ([names.get(word, word) for word in WORD.findall(part)] for part in (first, rest))
    if form.startswith(HAS_NO_RESULT):
        targets, sources = [], targets + sources
    guard = names.get(guard, guard) if guard else ""
    return Statement(form, targets, sources, lines, int(offset[1]) if offset else 0, guard, bool(negation))


def _switch(jump: Statement, body: str, scope: int) -> Iterator[Statement]:
    """A jump through a table becomes a comparison and a branch for each case."""
    table = body.split(f"{jump.sources[0]}:")[1].partition(";")[0]
    for number, label in enumerate(WORD.findall(table)[1:]):
        yield Statement("setp.eq.u32", ["#case"], [jump.targets[0], str(number)], jump.lines)
        yield Statement("bra", [], [f"{label}/{scope}"], jump.lines, guard="#case")
