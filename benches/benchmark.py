"""Times the library beside ONNX Runtime and OpenVINO, checks its results, and prints Markdown."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TypeVar

import arenas
import contest
import generation
import presentation
import scaling
import starting

ROOT = Path(__file__).parents[1]
SUITE = [
    *("resnet18", "resnet50", "mobilenetv2"),
    *("minilm", "minilm-short", "minilm-int8", "bert-base", "vit-base"),
    *("lstm", "tiny-mlp"),
]
Measured = TypeVar("Measured")


def count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a number above 0, found {text!r}")
    return int(text)


def parse_options() -> argparse.Namespace:
    release = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"the models (default: {', '.join(SUITE)})")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--generate", action="store_true", help="time text generation with distilgpt2 instead")
    instead("--scaling", action="store_true", help="measure growth with shapes and graphs instead")
    instead("--arenas", action="store_true", help="compare arenas with what is alive instead")
    instead("--start", action="store_true", help="time the way to a first result instead")
    add(
        "--models",
        type=Path,
        default=ROOT / "build/models",
        metavar="FOLDER",
        help="where each NAME.onnx and its inputs, NAME.npz, are or get made (build/models)",
    )
    add("--threads", type=count, nargs="+", default=[1, 2], metavar="N", help="default: 1 2")
    add(
        "--precision",
        choices=["exact", "high", "bf16"],
        default="exact",
        help="ours; with bf16, OpenVINO keeps its own default too (exact)",
    )
    add("--laps", type=count, metavar="N", help="turns for each engine (15; otherwise 5)")
    add("--chart", type=Path, default=ROOT / "build/speed.svg", help="default: build/speed.svg")
    add("--library", type=Path, default=release / "libodla_rs.so", help="another build to time")
    return parser.parse_args()


def find_models(folder: Path, names: list[str]) -> list[Path]:
    """Makes those that the folder lacks."""
    missing = [name for name in names if not (folder / f"{name}.npz").exists()]
    models = [folder / f"{name}.onnx" for name in names]
    for model in models:
        if model.stem in missing and model.exists():
            sys.exit(f"error: {model} has no inputs beside it: add {model.stem}.npz, or delete it")
        if model.stem not in missing and not model.exists():
            missing.append(model.stem)
    command = [str(ROOT / "scripts/models"), str(folder), *missing]
    if missing and subprocess.run(command, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"error: could not make {', '.join(missing)} in {folder}")
    return models


def measure_all(
    models: list[Path], thread_counts: list[int], measure: Callable[[Path, int], Measured]
) -> list[Measured]:
    """Leaves out what fails, after saying why."""
    measured = []
    for model, threads in product(models, thread_counts):
        print(f"timing {model.stem}, threads: {threads}", file=sys.stderr)
        try:
            measured.append(measure(model, threads))
        except contest.Failure as failure:
            print(f"error: {model.stem}: {failure}", file=sys.stderr)
    return measured


def time_runs(models: list[Path], options: argparse.Namespace) -> int:
    """Prints the tables, and returns the number of rows."""
    laps = options.laps or 15
    outcomes = measure_all(models, options.threads, lambda m, n: contest.compete(m, n, laps))
    if outcomes:
        print(presentation.speed_table(outcomes), presentation.memory_table(outcomes), sep="\n")
        options.chart.parent.mkdir(parents=True, exist_ok=True)
        options.chart.write_text(presentation.chart(outcomes))
        print(f"wrote {options.chart}", file=sys.stderr)
    return len(outcomes)


def time_generation(models: list[Path], options: argparse.Namespace) -> int:
    """Prints the table, and returns the number of rows."""
    program, laps = ROOT / "build/release/examples/generate", options.laps or 5
    rows = measure_all(
        models, options.threads, lambda m, n: generation.compare(program, m, n, laps)
    )
    print(presentation.table(generation.HEADING, rows))
    return len(rows)


def time_starts(models: list[Path], options: argparse.Namespace) -> int:
    """Prints the table, and returns the number of rows."""
    laps = options.laps or 5
    rows = measure_all(models, options.threads, lambda m, n: starting.compare(m, n, laps))
    print(presentation.table(starting.HEADING, rows))
    return len(rows)


def main() -> None:
    options = parse_options()
    if not options.library.is_file():
        sys.exit(f"error: there is no library at {options.library}")
    library = str(options.library.resolve())
    # The last two keep the peers from reporting on their use.
    os.environ.update(ODLA_LIBRARY=library, ORT_DISABLE_TELEMETRY="1", CI="true")
    # Otherwise numpy's threads spin after its import, on the cores of an engine that is starting.
    os.environ.update(OPENBLAS_NUM_THREADS="1")
    os.environ.update(BENCHMARK_PRECISION=options.precision)
    if options.scaling:
        resnet, minilm = find_models(options.models, ["resnet18", "minilm"])
        measured = scaling.measure(resnet, minilm, options.laps or 5)
        print(presentation.table(scaling.HEADING, measured), presentation.setting(), sep="\n")
        return
    names = options.names or (["distilgpt2"] if options.generate else SUITE)
    models = find_models(options.models, names)
    if options.arenas:
        sizes = [arenas.measure(model, options.threads[-1]) for model in models]
        print(presentation.table(arenas.HEADING, sizes), end="")
        return
    timing = time_generation if options.generate else time_starts if options.start else time_runs
    rows = timing(models, options)
    print(presentation.setting(), end="")
    sys.exit(rows != len(models) * len(options.threads))


if __name__ == "__main__":
    main()
