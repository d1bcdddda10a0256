"""Small ONNX models, written as text, and how the Python package runs them."""

import os
from collections.abc import Iterable, Sequence

import odla
import onnx
from client import assert_close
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


def load(model: bytes) -> odla.InferenceSession:
    """Its session, on the device that ODLA_TEST_DEVICE names."""
    return odla.InferenceSession(model, device=os.environ.get("ODLA_TEST_DEVICE"))


def infer(session: odla.InferenceSession, inputs: Iterable[Array]) -> list[Array]:
    names = [port.name for port in session.get_inputs()]
    return session.run(None, dict(zip(names, inputs, strict=True)))


def run_model(model: bytes, inputs: Iterable[Array]) -> list[Array]:
    return infer(load(model), inputs)


def check(model: onnx.ModelProto, *runs: Sequence[Array]) -> None:
    """Loads the model once, and compares each run with ONNX Runtime's."""
    source = model.SerializeToString()
    session = load(source)
    for inputs in runs:
        assert_all_close(infer(session, inputs), run_onnxruntime(source, inputs))
