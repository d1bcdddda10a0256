"""Outcomes as Markdown tables, and as a chart."""

import os
import platform
import re
from collections.abc import Iterable
from html import escape
from importlib.metadata import version
from pathlib import Path
from statistics import median

import numpy as np
from contest import Outcome
from engines import ENGINES, OURS, PEERS


def table(heading: list[str], rows: Iterable[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(heading) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def rounded(number: float) -> str:
    """To three significant digits."""
    return np.format_float_positional(number, 3, unique=False, fractional=False).rstrip(".")


def setting() -> str:
    """What the figures were measured on."""
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu, cores = named[1] if named else platform.machine(), len(os.sched_getaffinity(0))
    peers = f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}"
    return f"{cpu}, {cores} cores available. {peers}.\n"


def speed_table(outcomes: list[Outcome]) -> str:
    def row(outcome: Outcome) -> list[str]:
        times = [rounded(median(outcome.figures[engine].laps) * 1e3) for engine in ENGINES]
        verdict = [f"{outcome.speedup():.2f}x", f"{outcome.error:.0e}"]
        return [outcome.model, str(outcome.threads), *times, *verdict]

    times = [f"{engine} ms" for engine in ENGINES]
    return table(["model", "threads", *times, "over the faster peer", "error"], map(row, outcomes))


def memory_table(outcomes: list[Outcome]) -> str:
    def row(outcome: Outcome) -> list[str]:
        peaks = [f"{outcome.figures[engine].memory / 2**20:.0f}" for engine in ENGINES]
        return [outcome.model, str(outcome.threads), *peaks]

    peaks = [f"{engine} MiB" for engine in ENGINES]
    return table(["model", "threads", *peaks], map(row, outcomes))


# The chart's layout, in pixels.
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 720, 130, 60, 64, 14, 10
COLOURS = ["#8fb8de", "#1f5f99", "#e0a458", "#9c5518"]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, series: int) -> str:
    size = f'width="{length:.1f}" height="{BAR - 2}"'
    return f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{COLOURS[series % len(COLOURS)]}"/>'


def chart(outcomes: list[Outcome]) -> str:
    """An SVG image with a bar for each outcome, and a line where the faster peer stands."""
    models = list(dict.fromkeys(outcome.model for outcome in outcomes))
    counts = sorted({outcome.threads for outcome in outcomes})
    unit = (WIDTH - LEFT - RIGHT) / max(1, *(outcome.speedup() for outcome in outcomes))
    band = BAR * len(counts) + GAP
    bottom = TOP + band * len(models)

    parts = [text(LEFT, 22, f"Speed of {OURS} over the faster of {' and '.join(PEERS)}")]
    for series, count in enumerate(counts):
        x, label = LEFT + 100 * series, "1 thread" if count == 1 else f"{count} threads"
        parts += [bar(x, 34, BAR - 2, series), text(x + BAR + 2, 44, label)]
    for place, model in enumerate(models):
        parts.append(text(LEFT - 8, TOP + band * place + (band - GAP) / 2 + 3, model, "end"))
    for outcome in outcomes:
        series, length = counts.index(outcome.threads), unit * outcome.speedup()
        y = TOP + band * models.index(outcome.model) + BAR * series
        label = text(LEFT + max(length, unit) + 5, y + BAR - 4, f"{outcome.speedup():.2f}x")
        parts += [bar(LEFT, y, length, series), label]
    parts.append(f'<path d="M{LEFT + unit:.1f} {TOP - 6}V{bottom}" stroke="black"/>')
    parts.append(text(LEFT + unit, bottom + 14, "as fast as the faster peer", "middle"))

    frame = f'width="{WIDTH}" height="{bottom + 26}"'
    font = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>'
    return "\n".join([opening, f'<rect {frame} fill="white"/>', *parts, "</svg>\n"])
