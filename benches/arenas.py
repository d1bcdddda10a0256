"""Compares each model's arena with the largest set of values that are alive at once."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from engines import Arrays, odla_session

HEADING = [
    *("model", "arena, KiB"),
    *("the model's values", "ratio"),
    *("the plan's values and scratch", "ratio"),
    *("the plan's values", "ratio"),
]
# Their results need no memory of their own.
VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def result_sizes(model: onnx.ModelProto, inputs: Arrays) -> dict[str, int]:
    """The bytes of each node's results, as ONNX Runtime computes them."""
    names = [name for node in model.graph.node for name in node.output if name]
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    results = onnxruntime.InferenceSession(probe.SerializeToString(), settings).run(names, inputs)
    return {name: np.asarray(result).nbytes for name, result in zip(names, results, strict=True)}


def most_alive(model: onnx.ModelProto, inputs: Arrays) -> int:
    """The most bytes of the file's values that are alive at once, if its nodes run in their order.

    Like the arena, it leaves out inputs, outputs and constants.
    """
    owners = {name: name for name in inputs}
    lives: dict[str, list[int]] = {}
    for time, node in enumerate(model.graph.node):
        read = [owners[name] for name in node.input if name in owners]
        for owner in filter(lives.__contains__, read):
            lives[owner][1] = time
        if node.op_type in VIEWS:
            if node.input[0] in owners:
                owners[node.output[0]] = owners[node.input[0]]
        elif read:
            for name in filter(None, node.output):
                owners[name], lives[name] = name, [time, time]
    for output in model.graph.output:
        lives.pop(owners.get(output.name, ""), None)
    sizes, alive = result_sizes(model, inputs), np.zeros(len(model.graph.node), np.int64)
    for name, (first, last) in lives.items():
        alive[first : last + 1] += sizes[name]
    return int(alive.max(initial=0))


def measure(model: Path, threads: int) -> list[str]:
    inputs = dict(np.load(model.with_suffix(".npz")))
    with closing(odla_session(model, threads)) as session:
        session.bind_by_id(inputs)
        report = json.loads(session.describe_arena())
    row = [model.stem, f"{report['bytes'] / 1024:.1f}"]
    in_file = most_alive(onnx.load(model), inputs)
    for alive in in_file, report["peak_bytes"], report["peak_value_bytes"]:
        row += [f"{alive / 1024:.1f}", f"{report['bytes'] / alive:.3f}" if alive else ""]
    return row
