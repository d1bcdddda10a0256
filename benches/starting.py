"""Measures how soon each engine gives its first result: from ONNX, and from a stored executable."""

import subprocess
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import numpy as np
from contest import HERE, Failure, Worker, paired_ratio
from engines import OURS, PEERS, odla_session
from presentation import rounded

STORED = "stored"
HEADING = [
    *("model", "threads"),
    *(f"{engine} ms" for engine in (OURS, *PEERS)),
    "over the faster peer",
    "stored start ms",
    "over the faster peer's start",
]
# The most memory that any engine takes, in sizes of the model.
APPETITE = 3


@dataclass
class Starts:
    """The seconds of one engine in each lap."""

    first_results: list[float] = field(default_factory=list)
    # The same, less one steady run.
    starts: list[float] = field(default_factory=list)

    def measure(self, engine: str, model: Path, threads: int, outputs: Path) -> None:
        # The host of a virtual machine takes free pages back, and they then cost several times as
        # much. Without this, an engine would be quick only after another that has freed enough.
        np.ones(APPETITE * model.stat().st_size, np.uint8)
        with closing(Worker(engine, model, threads, outputs)) as worker:
            first_result, _ = worker.answer()
            self.first_results.append(first_result)
            self.starts.append(first_result - worker.lap())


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
        times = {rival: Starts() for rival in rivals}
        for _ in range(laps):
            for rival, (engine, path) in rivals.items():
                times[rival].measure(engine, path, threads, folder / f"{rival}.npz")
            if bits(folder / f"{STORED}.npz") != bits(folder / f"{OURS}.npz"):
                raise Failure("the stored executable gives other bits than a fresh compilation")
    ours, stored, peers = times[OURS], times[STORED], [times[peer] for peer in PEERS]
    return [
        *(model.stem, str(threads)),
        *(rounded(median(each.first_results) * 1e3) for each in (ours, *peers)),
        f"{max(paired_ratio(ours.first_results, peer.first_results) for peer in peers):.2f}",
        rounded(median(stored.starts) * 1e3),
        f"{max(paired_ratio(stored.starts, peer.starts) for peer in peers):.3f}",
    ]


if __name__ == "__main__":
    odla_session(Path(sys.argv[1]), 1).compile().store(Path(sys.argv[2]))
