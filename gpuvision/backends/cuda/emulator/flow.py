"""Orders a kernel's code so that the threads of a warp, once parted by a branch, come together again.

The rule in warps.py is that the threads furthest behind run first. That works if the only backward jump of a
loop is its last instruction, and all that follows a loop comes after it. Compilers promise neither.
"""

import math
from collections import defaultdict

from gpuvision.backends.cuda.emulator.ptx import Statement

ENDINGS = ("ret", "exit", "trap")

Blocks = dict[str, list[Statement]]  # by label. Each ends with jumps to all that can follow it


def in_running_order(statements: list[Statement]) -> list[Statement]:
    blocks = _blocks(statements)
    following = {label: [s.sources[0] for s in block if s.form == "bra"] for label, block in blocks.items()}
    ranks = {label: rank for rank, label in enumerate(_reverse_postorder(following))}
    preceding = defaultdict(list)
    for label in ranks:
        for later in following[label]:
            preceding[later].append(label)

    # A block's place is the rank of each loop around it, outermost first, and then its own.
    places: dict[str, list[float]] = {label: [] for label in ranks}
    for head, rank in ranks.items():
        if repeats := [label for label in preceding[head] if ranks[label] >= rank]:
            for label in _loop(head, repeats, preceding, ranks):
                places[label].append(rank)
            _close(blocks, head, repeats)
            places[f"again {head}"] = [*places[head], math.inf]
        places[head].append(rank)
    return _joined(blocks, sorted(places, key=places.__getitem__))


def _blocks(statements: list[Statement]) -> Blocks:
    wanted = {statement.sources[0] for statement in statements if statement.form == "bra"}
    blocks: Blocks = {"start": (block := [])}
    for number, statement in enumerate([*statements, Statement("ret", [], [])]):
        if statement.form != "label":
            block.append(statement)
            if statement.form != "bra" and statement.form not in ENDINGS:
                continue
            label = str(number)
        elif (label := statement.sources[0]) not in wanted:
            continue
        if statement.form == "label" or statement.guard:
            block.append(Statement("bra", [], [label], block[-1].lines if block else ()))
        blocks[label] = block = []
    return blocks


def _reverse_postorder(following: dict[str, list[str]]) -> list[str]:
    """Each block comes after all that lead to it, other than by repeating a loop."""
    finished, seen, path = [], {"start"}, [("start", iter(following["start"]))]
    while path:
        if later := next((one for one in path[-1][1] if one not in seen), None):
            seen.add(later)
            path.append((later, iter(following[later])))
        else:
            finished.append(path.pop()[0])
    return finished[::-1]


def _loop(head: str, repeats: list[str], preceding: dict[str, list[str]], ranks: dict[str, int]) -> set[str]:
    inside, waiting = {head}, list(repeats)
    while waiting:
        if (label := waiting.pop()) not in inside and ranks[label] > ranks[head]:
            inside.add(label)
            waiting += preceding[label]
    return inside


def _close(blocks: Blocks, head: str, repeats: list[str]) -> None:
    """Send every jump back through one last block, where threads wait for the rest to finish the turn."""
    for label in repeats:
        for number, statement in enumerate(blocks[label]):
            if statement.form == "bra" and statement.sources == [head]:
                blocks[label][number] = statement._replace(sources=[f"again {head}"])
                blocks[f"again {head}"] = [Statement("bra", [], [head], statement.lines)]


def _joined(blocks: Blocks, order: list[str]) -> list[Statement]:
    """Without the jumps to the very next block, or the labels that then have no use."""
    joined: list[Statement] = []
    for label in order:
        jumps = [s for s in joined[-2:] if s.form == "bra"] if joined and joined[-1].form == "bra" else []
        if jumps and jumps[-1].sources == [label]:
            joined.pop()
        elif len(jumps) == 2 and jumps[0].sources == [label]:
            joined[-2:] = [jumps[0]._replace(sources=jumps[1].sources, is_negated=not jumps[0].is_negated)]
        joined += [Statement("label", [], [label]), *blocks[label]]
    wanted = {statement.sources[0] for statement in joined if statement.form == "bra"}
    return [s for s in joined if s.form != "label" or s.sources[0] in wanted]
