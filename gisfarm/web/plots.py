"""The geometry of plots, which pages/plots.html draws as SVG.

Places are percentages of the plot's area, from its top left. So a plot stretches to any width
while its text keeps its size.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gisfarm.formats import rounded
from gisfarm.web.documents.rows import Document

_MOST_Y_STEPS, _MOST_X_STEPS = 4, 6
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_TIME_STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 2, 3, 6, 12)),
)
_WAIT_UNITS = (("days", _DAY), ("hours", _HOUR), ("minutes", _MINUTE), ("seconds", 1))
_BAR_GAP = 0.14
_LEAST_WIDTH = 0.4
# As many as plots.css has.
_COLOURS = 12


class Tick(NamedTuple):
    place: float
    label: str


class Bar(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    # Which of the stacked series, and which of its values.
    layer: int
    value: float


class Plot(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bars: Sequence[Bar] = ()
    points: Sequence[tuple[float, float]] = ()
    # The height of the value 0.
    zero: float = 100
    # Paths: a level that is filled in, and a line that bounds it.
    area: str = ""
    limit: str = ""


class TrendPlots(NamedTuple):
    jobs: Plot
    work: Plot
    waits: Plot
    wait_unit: str


class _Scale(NamedTuple):
    low: float
    high: float
    step: float

    def place(self, value: float) -> float:
        return round(100 * (self.high - value) / (self.high - self.low), 2)

    def ticks(self) -> list[Tick]:
        steps = range(round(self.low / self.step), round(self.high / self.step) + 1)
        return [Tick(self.place(n * self.step), _short(n * self.step)) for n in steps]


def line_plot(points: Sequence[tuple[datetime, float]]) -> Plot:
    times, values = [at.timestamp() for at, _ in points], [value for _, value in points]
    start, end = min(times), max(times)
    if start == end:
        start, end = start - 1, end + 1
    scale = _scale(values)
    places = [(_between(at, start, end), scale.place(value)) for at, value in zip(times, values)]
    return Plot(time_ticks(start, end), scale.ticks(), points=places, zero=scale.place(0))


def coverage_plot(days: Sequence[Document]) -> Plot:
    """The percentage of each day's jobs that started within their bound."""
    plot = line_plot([(one["day"], 100 * one["covered"] / one["jobs"]) for one in days])
    ends = (Tick(plot.points[at][0], f"{days[at]['day']:%-d %b}") for at in (0, -1))
    return plot._replace(x_ticks=list(dict.fromkeys(ends)))


def level_plot(steps: Sequence[Document], level: str, limit: str | None = None) -> Plot:
    """Stairs, with a gap for each step in which the value is unknown."""
    start, end = steps[0]["start"].timestamp(), steps[-1]["end"].timestamp()
    scale = _scale([math.ceil(step[key] or 0) for step in steps for key in (level, limit) if key])

    def stairs(key: str, is_filled: bool) -> Iterator[str]:
        for is_known, run in itertools.groupby(steps, lambda step: step[key] is not None):
            if is_known:
                own = list(run)
                left, *rights = (
                    _between(moment.timestamp(), start, end)
                    for moment in (own[0]["start"], *(step["end"] for step in own))
                )
                # The first minutes of a new installation must show in a week's plot too.
                left = min(left, round(rights[-1] - _LEAST_WIDTH, 2))
                heights = [scale.place(step[key]) for step in own]
                yield f"M{left} {100 if is_filled else heights[0]}"
                yield from (f"V{y}H{x}" for y, x in zip(heights, rights))
                yield "V100Z" * is_filled

    area, line = "".join(stairs(level, True)), "".join(stairs(limit, False)) if limit else ""
    return Plot(time_ticks(start, end), scale.ticks(), area=area, limit=line)


def trend_plots(trend: Document) -> TrendPlots:
    periods = trend["periods"]
    end = trend["until"].timestamp()
    ticks = time_ticks(end - trend["step_seconds"] * len(periods), end)
    unsuccessful = [one["unsuccessful"] for one in periods]
    others = [one["jobs"] - one["unsuccessful"] for one in periods]
    waits = [one["mean_wait_seconds"] or 0 for one in periods]
    unit, size = next((pair for pair in _WAIT_UNITS if max(waits) >= 2 * pair[1]), _WAIT_UNITS[-1])
    return TrendPlots(
        _stacks(ticks, [others, unsuccessful]),
        _stacks(ticks, [[one["core_hours"] for one in periods]]),
        _stacks(ticks, [[wait / size for wait in waits]]),
        unit,
    )


def histogram(edges: Sequence[float], layers: Sequence[Sequence[int]]) -> Plot:
    """A stack for each range between two edges."""
    ranges = len(edges) - 1
    every = math.ceil(ranges / _MOST_X_STEPS)
    ticks = [Tick(_between(n, 0, ranges), f"{edges[n]:,.12g}") for n in range(0, ranges + 1, every)]
    return _stacks(ticks, [layer[:ranges] for layer in layers])


def coloured(groups: Sequence[Document]) -> tuple[list[int], list[str], list[list[int]]]:
    """Each group's layer, and the layers' names and counts. If need be, the smallest share one."""
    largest = sorted(range(len(groups)), key=lambda at: -groups[at]["jobs"])
    own = sorted(largest[: _COLOURS - (len(groups) > _COLOURS)])
    names, layers = [groups[at]["label"] for at in own], [groups[at]["counts"] for at in own]
    if rest := largest[len(own) :]:
        names.append(f"{len(rest)} more")
        layers.append(list(map(sum, zip(*(groups[at]["counts"] for at in rest)))))
    return [own.index(at) if at in own else len(own) for at in range(len(groups))], names, layers


def highest_stack(layers: Sequence[Sequence[int]]) -> int:
    return max(map(sum, zip(*layers)))


def _stacks(x_ticks: list[Tick], layers: Sequence[Sequence[float]]) -> Plot:
    stacks = list(zip(*layers))
    scale, width, bars = _scale(list(map(sum, stacks))), 100 / len(stacks), []
    for column, stack in enumerate(stacks):
        x, below = round((column + _BAR_GAP / 2) * width, 2), 0.0
        for layer, value in enumerate(stack):
            if value > 0:
                top = scale.place(below + value)
                height = round(scale.place(below) - top, 2)
                bars.append(Bar(x, top, round(width * (1 - _BAR_GAP), 2), height, layer, value))
                below += value
    return Plot(x_ticks, scale.ticks(), bars)


def _scale(values: Sequence[float]) -> _Scale:
    """Takes in 0 and the values, in steps of 1, 2 or 5 times a power of ten."""
    low, high = min(0, *values), max(0, *values)
    if high - low < 1e-300:
        return _Scale(0, 1, 1)
    least = (high - low) / _MOST_Y_STEPS
    if all(isinstance(value, int) for value in values):
        least = max(least, 1)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
    return _Scale(math.floor(low / step) * step, math.ceil(high / step) * step, step)


def time_ticks(start: float, end: float) -> list[Tick]:
    least = (end - start) / _MOST_X_STEPS
    step = next((one for one in _TIME_STEPS if one >= least), math.ceil(least / _DAY) * _DAY)
    form = "%H:%M:%S" if step < _MINUTE else "%H:%M" if step < _DAY else "%-d %b"
    first = math.ceil(start) + -(math.ceil(start) + time.localtime(start).tm_gmtoff) % min(
        step, _DAY
    )
    # Half a day on, a change to or from summer time cannot give a tick the wrong date.
    slack = _DAY // 2 if step >= _DAY else 0
    return [
        Tick(_between(at, start, end), time.strftime(form, time.localtime(at + slack)))
        for at in range(first, int(end) + 1, step)
    ]


def _between(value: float, start: float, end: float) -> float:
    return round(100 * (value - start) / (end - start), 2)


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 10 * size <= abs(value) < 1e13:
            return f"{value / size:,.4g}{suffix}"
    return f"{value:.3g}" if abs(value) >= 1e13 else rounded(value)


def cell_paths(states: Sequence[str], per_row: int = 10) -> dict[str, str]:
    """For each state, a path through its cells of a grid. Dashes of its stroke part the cells."""
    paths: dict[str, str] = {}
    for row, first in enumerate(range(0, len(states), per_row)):
        column = 0
        for state, run in itertools.groupby(states[first : first + per_row]):
            length = len(list(run))
            paths[state] = f"{paths.get(state, '')}M{column} {row}.5h{length}"
            column += length
    return paths
