"""Small ONNX models, written as text."""

from collections.abc import Sequence

import onnx
from client import Client, assert_close
from onnx import numpy_helper, parser
from reference import run_onnxruntime
from session import Array


def parse(text: str, opset: int = 21, **weights: Array) -> onnx.ModelProto:
    """The model of a graph and any functions after it, with `weights` as initializers."""
    domains = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    model = parser.parse_model(f"<ir_version: 10, opset_import: {domains}> {text}")
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def assert_all_close(found: Sequence[Array], expected: Sequence[Array]) -> None:
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def check(client: Client, model: onnx.ModelProto, *runs: Sequence[Array]) -> None:
    """Loads the model once, and compares each run with ONNX Runtime's."""
    source = model.SerializeToString()
    client.load(source)
    for inputs in runs:
        assert_all_close(client.infer(inputs), run_onnxruntime(source, inputs))
