"""Measures all the engines on one model.

A machine's speed drifts, so the engines take short turns, and each lap is compared only with the
laps beside it.
"""

import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
from engines import ENGINES, OURS, PEERS, REFERENCE, precision

HERE = Path(__file__).parent
LAP_SECONDS = 0.08
# How far a result may be from the reference. In 8 bits or in 16, a value that rounds the other
# way grows from layer to layer, so that the peers are several percent apart too.
FLOAT_TOLERANCE, NARROW_TOLERANCE = 1e-3, 0.15


class Failure(Exception):
    """A measurement could not be made, or its result is wrong."""


@dataclass
class Figures:
    """What one engine did, in seconds and bytes."""

    memory: float
    laps: list[float] = field(default_factory=list)


@dataclass
class Outcome:
    model: str
    threads: int
    figures: dict[str, Figures]
    # How far our result is from the reference.
    error: float

    def speedup(self) -> float:
        """Our speed over that of the faster peer."""
        return min(paired_ratio(self.figures[peer].laps, self.figures[OURS].laps) for peer in PEERS)


def paired_ratio(theirs: list[float], ours: list[float]) -> float:
    return median(their / our for their, our in zip(theirs, ours, strict=True))


class Worker:
    """A worker.py, which is frozen outside its turns because idle thread pools spin."""

    def __init__(self, engine: str, model: Path, threads: int, outputs: Path) -> None:
        self.engine = engine
        arguments = [HERE / "worker.py", engine, model, threads, outputs]
        self.process = subprocess.Popen(
            [sys.executable, "-B", *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )

    def answer(self) -> list[float]:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise Failure(f"{self.engine} ended with status {self.process.wait()}")
        self.process.send_signal(signal.SIGSTOP)
        return [float(word) for word in line.split()]

    def lap(self) -> float:
        assert self.process.stdin
        self.process.stdin.write(f"{LAP_SECONDS}\n".encode())
        self.process.send_signal(signal.SIGCONT)
        return self.answer()[0]

    def close(self) -> None:
        with self.process:
            self.process.kill()


def distance(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """The greatest error of any output, as a share of that output's Euclidean length."""
    shapes = [[array.shape for array in arrays] for arrays in (expected, found)]
    if shapes[0] != shapes[1]:
        raise Failure(f"expected outputs of the shapes {shapes[0]}, found {shapes[1]}")
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(found, expected)]
    return float(np.max([np.linalg.norm(a - b) / (np.linalg.norm(b) or 1) for a, b in pairs]))


def check(model: Path, folder: Path) -> float:
    """The error of the outputs that our worker left in `folder`, if it is tolerable."""
    ours, reference = (list(np.load(folder / f"{e}.npz").values()) for e in (OURS, REFERENCE))
    error = distance(ours, reference)
    is_narrow = model.stem.endswith("-int8") or precision() == "bf16"
    tolerance = NARROW_TOLERANCE if is_narrow else FLOAT_TOLERANCE
    if not error <= tolerance:
        raise Failure(f"expected a result within {tolerance} of {REFERENCE}'s, found {error:.2g}")
    return error


def compete(model: Path, threads: int, laps: int) -> Outcome:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers, figures = [], {}
        for engine in ENGINES:
            worker = Worker(engine, model, threads, folder / f"{engine}.npz")
            workers.append(stack.enter_context(closing(worker)))
            _, memory = worker.answer()
            figures[engine] = Figures(memory)
        error = check(model, folder)
        for _ in range(laps):
            for worker in workers:
                figures[worker.engine].laps.append(worker.lap())
            # No engine always goes first.
            workers.append(workers.pop(0))
    return Outcome(model.stem, threads, figures, error)
