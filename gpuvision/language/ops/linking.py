"""Tracks: which row of this frame is which row of an earlier one (Crocker and Grier, 1996).

The links with the least total squared distance are found by shortest augmenting paths (Jonker and
Volgenant, 1987), with candidates from `neighbours.py`. Rows are added one at a time. A row takes a free
track, or another row's, which then does the same, and so on along the cheapest such chain:

    new row --> track 4, leaving row 2 --> track 7, leaving row 0 --> a free track, or none for reach²

A track that rows compete for gains a price, which keeps every step's cost from being negative. So Dijkstra's
search finds the chain, and stops at once where there is no competition.
"""

import math
from dataclasses import replace
from typing import Any

from gpuvision.errors import PipelineError
from gpuvision.graph.buffers import FLOAT64, INT64, Buffer, capacity, integer_buffer
from gpuvision.language.ops import time
from gpuvision.language.ops.neighbours import (
    checked_reach,
    clear,
    grid_buffers,
    insert,
    is_finite,
    near,
    places,
    squared_distance,
)
from gpuvision.language.procedures import Column, Columns, procedure
from gpuvision.language.tables import Table
from gpuvision.language.values import as_value, where

LONGEST_MEMORY = 1000  # room is set aside for this many frames' tracks
HIGHEST = 2**44  # track or age: years of running, yet a whole table's sum fits in int64


def link(table: Table, reach: Any = 5, memory: int = 0, predict: bool = False) -> Table:
    """The same rows, with `track`, `age` in frames, and `dx` and `dy` in pixels a frame (NaN when new).

    Links are one to one, at most `reach` pixels long, and have the least total squared length, where a
    missed link costs `reach`². A track survives `memory` frames that it is missing from, or that the
    recording lacks; a regular step between saved frames is no gap. With `predict`, it is sought
    where its last speed would take it. A row at NaN has track and age -1.

    Example: `spots = gv.link(gv.regions(frame > 80), reach=5)`, then `(spots.age == 0).sum()`
    """
    here, memory = places(table, "link"), time.frame_count(memory, least=0)
    if memory > LONGEST_MEMORY:
        raise PipelineError(
            f"link's memory is at most {LONGEST_MEMORY} frames, not {memory:,}. To join tracks over longer "
            "gaps, link the result's table with trackpy."
        )
    rows, most = (table.rows,), capacity(table.rows) * (memory + 1)
    carried = [Buffer(name, FLOAT64, (most,)) for name in ("x", "y", "dx", "dy")]
    carried += [Buffer(name, INT64, (most,), 0, HIGHEST) for name in ("track", "age", "unseen", "missed")]
    carried += [Buffer(name, INT64, (1,), 0, HIGHEST) for name in ("count", "next_track")]
    writes = [Buffer(f"rows.{name}", INT64, rows, -1, HIGHEST) for name in ("track", "age")]
    writes += [Buffer(f"rows.{name}", FLOAT64, rows) for name in ("dx", "dy")]
    writes += [integer_buffer("links.of_row", rows, -1, most), *grid_buffers(most)]
    writes += [integer_buffer(f"links.{n}", (most,), -1, most) for n in ("owner", "seeker", "via", "reached")]
    writes += [Buffer(f"links.{name}", FLOAT64, (most,)) for name in ("price", "cost")]
    found = procedure(
        _link,
        None,
        writes,
        carried,
        count=table.count(),
        reach=checked_reach(reach),
        memory=as_value(memory),
        predict=as_value(predict),
        passed=time.frames_passed(),
        saved=time.saved_frames_passed(),
        has_begun=time.has_begun(),
        **here,
    )
    age = found["rows.age"]
    speeds = {name: where(age > 0, found[f"rows.{name}"], math.nan) for name in ("dx", "dy")}
    # Once these are stored, what follows needs no image, and can run apart from what came before.
    stored = replace(table, columns={name: column.stored(name) for name, column in table.columns.items()})
    return stored.with_columns(track=found["rows.track"], age=age, **speeds)


def _link(
    count: int,
    x: Column,
    y: Column,
    reach: float,
    memory: int,
    predict: bool,
    passed: int,
    saved: int,
    has_begun: bool,
    old: Columns,
    new: Columns,
    rows: Columns,
    grid: Columns,
    links: Columns,
) -> None:
    """`old` and `new` list the tracks that are alive, as each was when last seen, the latest first.

    `passed` and `unseen` count the camera's frames, for speeds. `saved` and `missed` count saved ones.
    """

    def keep(
        track: int, age: int, unseen: int, missed: int, x: float, y: float, dx: float, dy: float
    ) -> None:
        place = new.count[0]
        new.count[0] += 1
        new.track[place] = track
        new.age[place] = age
        new.unseen[place] = unseen
        new.missed[place] = missed
        new.x[place] = x
        new.y[place] = y
        new.dx[place] = dx
        new.dy[place] = dy

    tracks = old.count[0] if has_begun else 0
    clear(grid, tracks)
    for k in range(tracks):
        links.owner[k] = -1
        links.seeker[k] = -1
        links.price[k] = 0.0
        if old.missed[k] + saved <= memory + 1:
            ahead = old.unseen[k] + passed if predict else 0
            insert(grid, tracks, reach, k, old.x[k] + ahead * old.dx[k], old.y[k] + ahead * old.dy[k])
    for row in range(count):
        _add_row(row, x, y, reach, tracks, grid, links)

    new.count[0] = 0
    new.next_track[0] = old.next_track[0] if has_begun else 0
    for row in range(count):
        linked = links.of_row[row]
        rows.dx[row] = 0.0
        rows.dy[row] = 0.0
        if linked >= 0:
            elapsed = old.unseen[linked] + passed
            rows.track[row] = old.track[linked]
            rows.age[row] = old.age[linked] + elapsed
            rows.dx[row] = (x[row] - old.x[linked]) / elapsed
            rows.dy[row] = (y[row] - old.y[linked]) / elapsed
        elif is_finite(x[row], y[row]):
            rows.track[row] = new.next_track[0]
            rows.age[row] = 0
            new.next_track[0] += 1
        else:
            rows.track[row] = -1
            rows.age[row] = -1
            continue
        keep(rows.track[row], rows.age[row], 0, 0, x[row], y[row], rows.dx[row], rows.dy[row])
    for k in range(tracks):
        unseen = old.unseen[k] + passed
        missed = old.missed[k] + saved
        if links.owner[k] < 0 and missed <= memory:
            keep(old.track[k], old.age[k], unseen, missed, old.x[k], old.y[k], old.dx[k], old.dy[k])


def _add_row(
    seeker: int, x: Column, y: Column, reach: float, tracks: int, grid: Columns, links: Columns
) -> None:
    """Link one more row, so that the total for the rows so far is again the least.

    `links.reached` lists the owned tracks that some chain reaches, at `links.cost`, from row `links.via`.
    No cheaper chain can reach the first `settled` of them.
    """
    best = reach * reach  # the cheapest whole chain so far gives track `end`, or none, to row `last`
    end = -1
    last = seeker
    reached = 0
    settled = 0
    row = seeker
    cost = 0.0  # of the chain that takes this row's track
    paid = 0.0  # what the row gave for that track
    while True:
        if cost + reach * reach - paid < best:
            best = cost + reach * reach - paid
            end = -1
            last = row
        for k in near(grid, tracks, reach, x[row], y[row]):
            # Rounding must not make a step negative, or a chain could run in a circle.
            total = cost + max(squared_distance(grid, k, x[row], y[row]) + links.price[k] - paid, 0.0)
            if links.owner[k] < 0:
                if total < best or (total == best and row == last and (end < 0 or k < end)):
                    best = total
                    end = k
                    last = row
            elif total < best and (links.seeker[k] != seeker or total < links.cost[k]):
                if links.seeker[k] != seeker:
                    links.seeker[k] = seeker
                    links.reached[reached] = k
                    reached += 1
                links.cost[k] = total
                links.via[k] = row

        cheapest = -1
        its_place = -1
        cost = best
        for place in range(settled, reached):
            other = links.reached[place]
            if links.cost[other] < cost or (links.cost[other] == cost and other < cheapest):
                cheapest = other
                cost = links.cost[other]
                its_place = place
        if cheapest < 0:
            break
        links.reached[its_place] = links.reached[settled]
        links.reached[settled] = cheapest
        settled += 1
        row = links.owner[cheapest]
        paid = squared_distance(grid, cheapest, x[row], y[row]) + links.price[cheapest]

    for place in range(settled):
        links.price[links.reached[place]] += best - links.cost[links.reached[place]]
    while last >= 0:  # back along the chain, each row takes what the next one gave up
        given_up = -1 if last == seeker else links.of_row[last]
        links.of_row[last] = end
        if end >= 0:
            links.owner[end] = last
        end = given_up
        last = -1 if end < 0 else links.via[end]
