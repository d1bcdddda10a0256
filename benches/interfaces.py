"""The time of a run from Python, beside that through the C API and that of ONNX Runtime's `run`.

usage: interfaces.py MODEL.onnx...    The inputs are in MODEL.npz. Each engine has one thread.
"""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import odla
from engines import onnxruntime_session
from session import Session

LAPS, SECONDS = 31, 0.05
# They keep the buffers alive.
_BOUND: list[Session] = []


def through_c(
    model: Path, feed: dict[str, np.ndarray], like: list[np.ndarray]
) -> Callable[[], None]:
    """Every buffer is bound once, so a run is one call."""
    session = Session.load(model)
    session.bind_by_id(feed)
    for output, array in zip(session.outputs(), like):
        session.bind_output(output, array)
    _BOUND.append(session)
    return session.runner()


def main(models: list[Path]) -> None:
    os.environ["ODLA_NUM_THREADS"] = "1"
    print(
        "| model | Python µs | C µs | ONNX Runtime µs | time over C's | speed over ONNX Runtime |"
    )
    print("| --- " + "| ---: " * 5 + "|")
    for model in models:
        feed = dict(np.load(model.with_suffix(".npz")))
        ours = partial(odla.InferenceSession(model).run, None, feed)
        theirs = partial(onnxruntime_session(model, 1).run, None, feed)
        for found, expected in zip(ours(), theirs(), strict=True):
            np.testing.assert_allclose(found, expected, 1e-3, 1e-3)
        runs: list[Callable[[], object]] = [ours, through_c(model, feed, ours()), theirs]
        count = int(SECONDS / timeit(ours, number=3) * 3) + 1
        laps = [[timeit(run, number=count) / count for run in runs] for _ in range(LAPS)]
        times = " | ".join(f"{time * 1e6:,.2f}" for time in np.median(laps, axis=0))
        ratios = [statistics.median(lap[a] / lap[b] for lap in laps) for a, b in ((0, 1), (2, 0))]
        print(f"| {model.stem} | {times} | {ratios[0]:.3f} | {ratios[1]:.2f}x |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main([Path(name) for name in sys.argv[1:]])
