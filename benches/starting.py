"""Measures how soon a stored executable starts, beside the peers on the ONNX file."""

import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
from contest import HERE, Failure, Worker, paired_ratio
from engines import OURS, PEERS, Odla
from presentation import rounded

STORED = "stored"
HEADING = [
    *("model", "threads"),
    *(f"{engine} ms" for engine in (STORED, OURS, *PEERS)),
    "stored over the faster peer",
]


def start(engine: str, model: Path, threads: int, outputs: Path) -> float:
    """The seconds to the first result of a new process, less those of a steady run."""
    with closing(Worker(engine, model, threads, outputs)) as worker:
        first_result, _ = worker.answer()
        return first_result - worker.lap()


def bits(outputs: Path) -> list[bytes]:
    with np.load(outputs) as archive:
        return [array.tobytes() for array in archive.values()]


def compare(model: Path, threads: int, laps: int) -> list[str]:
    """A row of the table."""
    # The file lies beside the model, since a temporary folder may be of another kind.
    with tempfile.TemporaryDirectory(dir=model.parent) as name:
        folder = Path(name)
        executable = folder / "model.odla"
        executable.with_suffix(".npz").symlink_to(model.with_suffix(".npz").resolve())
        command = [sys.executable, "-B", str(HERE / "starting.py"), str(model), str(executable)]
        if subprocess.run(command, check=False).returncode:
            raise Failure("the executable could not be stored")
        rivals = {STORED: (OURS, executable)} | {each: (each, model) for each in (OURS, *PEERS)}
        times: dict[str, list[float]] = {rival: [] for rival in rivals}
        for _ in range(laps):
            for rival, (engine, path) in rivals.items():
                times[rival].append(start(engine, path, threads, folder / f"{rival}.npz"))
            if bits(folder / f"{STORED}.npz") != bits(folder / f"{OURS}.npz"):
                raise Failure("the stored executable gives other bits than a fresh compilation")
    share = max(paired_ratio(times[STORED], times[peer]) for peer in PEERS)
    medians = [rounded(median(each) * 1e3) for each in times.values()]
    return [model.stem, str(threads), *medians, f"{share:.3f}"]


if __name__ == "__main__":
    Odla(Path(sys.argv[1]), 1).store(Path(sys.argv[2]))
