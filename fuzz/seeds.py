"""seeds.py TARGET FOLDER: writes the first inputs of a fuzz target, and model.onnx beside FOLDER."""

import json
import random
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

MOST_BYTES = 3000


def small_model() -> onnx.ModelProto:
    """What the targets that need a model compile."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        small (float[N, 8, 6, 6] x) => (float[N, 10] y) {
            conv = Conv <pads = [1, 1, 1, 1]> (x, kernel)
            relu = Relu(conv)
            pool = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (relu)
            flat = Flatten(pool)
            product = MatMul(flat, weights)
            y = Softmax(product)
        }""")
    for name, shape in {"kernel": (8, 8, 3, 3), "weights": (32, 10)}.items():
        weights = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def with_constants(case: Any) -> onnx.ModelProto:
    """The case's model, in which the inputs that are short lists of numbers are constants."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for port, data in zip(case.model.graph.input, case.data_sets[0][0], strict=False):
        if isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "fiub":
            is_parameter = data.ndim < 2 if data.dtype.kind == "f" else True
            if is_parameter and data.size <= 16:
                constant = onnx.numpy_helper.from_array(np.asarray(data), port.name)
                model.graph.initializer.append(constant)
                model.graph.input.remove(port)
    return model


def onnx_models() -> Iterator[bytes]:
    """The operator cases of the onnx package."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    for at, case in enumerate(cases):
        model = case.model if at % 4 == 0 else with_constants(case)
        if model.ByteSize() <= MOST_BYTES:
            yield model.SerializeToString()


def configurations() -> Iterator[bytes]:
    """Each key on its own, and under each executor."""
    keys = {
        "batches_per_step": 2,
        "batch_per_step": 2,
        "ipu_num": 3,
        "pipeline": {"^(conv|relu)$": [0, 0], "po+l": [0, 1], "^__all_unmatched__$": [1, 2]},
        "queue_capacity": 4,
        "queue_type": "LockFreeQueue",
        "threads": 2,
        "singleton": False,
        "debug": True,
        "save_model": True,
        "save_model_path": "saved.onnx",
        "load_onnx": True,
        "load_onnx_path": "saved.onnx",
        "version": "1.0",
        "amp": 0.5,
    }
    for key, value in keys.items():
        yield json.dumps({key: value}).encode()
    for mode in ("sequence", "parallel", "pipeline", "pipeline_async"):
        yield json.dumps({"execution_mode": mode} | keys).encode()
    yield json.dumps(keys).encode("utf-16")


def calls() -> Iterator[bytes]:
    """Each call once on a matrix and once on an image, mostly with plain parameters."""
    generator = random.Random(0)
    for call in range(256):
        for in_computation, shape in enumerate(([2, 2, 2], [4, 0, 1, 3, 3])):
            parameters = generator.choices([0, 1], [4, 1], k=12)
            operand = [0, *shape, 0] if in_computation else [0, *shape, 0, 1, 0]
            yield bytes([in_computation, *operand, call, *parameters])


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "onnx": onnx_models,
    "configuration": configurations,
    "calls": calls,
}

if __name__ == "__main__":
    target, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(small_model(), folder.parent / "model.onnx")
    for number, seed in enumerate(SEEDS[target]()):
        (folder / f"seed-{number}").write_bytes(seed)
