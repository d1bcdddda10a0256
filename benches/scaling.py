"""Measures how time and memory grow with the batch, the sequence and the size of the graph."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import onnx
from contest import paired_ratio
from engines import odla_session
from onnx import helper, numpy_helper
from worker import memory

HEADING = ["measure", "first", "second", "comparison"]
Row = list[str]


def bench(model: Path, *options: str) -> dict[str, Any]:
    """What `odla bench` reports on one thread."""
    command = Path(os.environ["ODLA_LIBRARY"]).with_name("odla")
    arguments = [command, "bench", model, "--json", "--threads", "1", *options]
    report: dict[str, Any] = json.loads(subprocess.check_output(list(map(str, arguments))))
    return report


def with_open_batch(source: Path, target: Path) -> Path:
    """An image model whose reshapes keep the batch, which its exporter fixed at 1."""
    model = onnx.load(source)
    for port in [*model.graph.input, *model.graph.output]:
        port.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    sizes = {node.input[1] for node in model.graph.node if node.op_type == "Reshape"}
    for tensor in model.graph.initializer:
        if tensor.name in sizes:
            opened = np.array([-1, *numpy_helper.to_array(tensor)[1:]], np.int64)
            tensor.CopyFrom(numpy_helper.from_array(opened, tensor.name))
    onnx.save(model, target)
    return target


def batches(model: Path, laps: int) -> Row:
    times: dict[int, list[float]] = {1: [], 8: []}
    for _ in range(laps):
        for batch, laps_so_far in times.items():
            report = bench(model, "--shape", f"{batch}x3x224x224", "--runs", str(16 // batch))
            laps_so_far.append(report["median_seconds"] / batch)
    each = [f"{median(laps_so_far) * 1e3:.1f} ms" for laps_so_far in times.values()]
    ratio = paired_ratio(times[8], times[1])
    return ["resnet18, time an image: batch 1, batch 8", *each, f"{ratio:.2f}x"]


def arenas(model: Path) -> Row:
    sizes = [bench(model, "--shape", f"1x{n}", "--runs", "1")["arena_bytes"] for n in (50, 500)]
    each = [f"{size / 2**20:.2f} MiB" for size in sizes]
    return ["minilm, arena: 50 tokens, 500 tokens", *each, f"{sizes[1] / sizes[0]:.1f}x"]


def chain(count: int, path: Path) -> Path:
    """Residual blocks of four nodes, each with weights of its own."""
    nodes, weights = [], []
    for block in range(count // 4):
        x, w, product, gate, share = (f"{part}{block}" for part in "xwpgs")
        weights.append(numpy_helper.from_array(np.full((12, 12), 1 / (block + 9), "f4"), w))
        nodes += [
            helper.make_node("MatMul", [x, w], [product]),
            helper.make_node("Tanh", [product], [gate]),
            helper.make_node("Softmax", [gate], [share]),
            helper.make_node("Add", [x, share], [f"x{block + 1}"]),
        ]
    x0, last = (helper.make_tensor_value_info(f"x{n}", 1, [8, 12]) for n in (0, count // 4))
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", [x0], [last], weights)), path)
    return path


def graph_sizes(folder: Path, laps: int) -> Row:
    def start(model: Path) -> float:
        report = bench(model, "--runs", "1")
        return float(sum(report[f"{part}_seconds"] for part in ("load", "compile", "first_run")))

    models = [chain(count, folder / f"{count}.onnx") for count in (10_000, 100_000)]
    small, large = zip(*([start(model) for model in models] for _ in range(laps)))
    each = [f"{median(times) * 1e3:.0f} ms" for times in (small, large)]
    ratio = paired_ratio(list(large), list(small))
    return ["time to first result: 10,000 nodes, 100,000 nodes", *each, f"{ratio:.1f}x"]


def changing_shapes(model: Path) -> Iterator[Row]:
    encoder, names = odla_session(model, threads=1), list(np.load(model.with_suffix(".npz")))
    encode = encoder.runner()

    def time(*shape: int) -> float:
        ones = np.ones(shape, np.int64)
        encoder.bind_by_id(dict.fromkeys(names, ones))
        start = perf_counter()
        encode()
        return perf_counter() - start

    time(1, 1)
    runs = [[time(1, length) for _ in range(4)] for length in range(2, 130)]
    first, later = [run[0] for run in runs], [median(run[1:]) for run in runs]
    extra = median(np.subtract(first, later))
    each = [f"{median(times) * 1e3:.2f} ms" for times in (later, first)]
    yield ["minilm, 2 to 129 tokens: later runs, first run", *each, f"{extra * 1e3:+.2f} ms"]

    # More than the plan cache holds, and small, so that this takes about a minute.
    shapes = [(batch, n) for batch in range(1, 33) for n in range(1, 32 // batch + 1)]
    resident = []
    for count, pick in enumerate(np.random.default_rng(1).integers(len(shapes), size=10_000), 1):
        time(*shapes[pick])
        if count in (1_000, 10_000):
            resident.append(memory()["VmRSS"] / 2**20)
    each = [f"{size:.1f} MiB" for size in resident]
    growth = f"{resident[1] - resident[0]:+.1f} MiB"
    yield ["minilm, resident memory: after 1,000 random shapes, after 10,000", *each, growth]


def measure(resnet: Path, minilm: Path, laps: int) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [
            batches(with_open_batch(resnet, folder / "open.onnx"), laps),
            arenas(minilm),
            graph_sizes(folder, laps),
            *changing_shapes(minilm),
        ]
