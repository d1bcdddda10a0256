"""Seeded inputs, and ONNX Runtime as a reference that shares no code with the library."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper
from session import Array

_generator = np.random.default_rng()


def reseed() -> None:
    _generator.bit_generator.state = np.random.PCG64(1).state


def normal(*shape: int, dtype: Any = np.float32) -> Array:
    return np.asarray(_generator.normal(size=shape)).astype(dtype)


def uniform(low: float, high: float, *shape: int, dtype: Any = np.float32) -> Array:
    return np.asarray(_generator.uniform(low, high, shape)).astype(dtype)


def ints(*values: int, dtype: Any = np.int64) -> Array:
    return np.array(values, dtype)


def serialise(graph: Any, opset: int = 21) -> bytes:
    """The ONNX model of a graph."""
    imports = [helper.make_opsetid("", opset)]
    return bytes(helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString())


def onnxruntime_runner(model: bytes) -> Callable[[Sequence[Array]], list[Array]]:
    """Loads a model, for any number of runs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def run_onnxruntime(model: bytes, inputs: Sequence[Array]) -> list[Array]:
    return onnxruntime_runner(model)(inputs)


def onnx_results(
    operator: str, count: int, *inputs: Array | None, opset: int = 21, **attributes: Any
) -> list[Array]:
    """The first `count` results of one ONNX node. None is an absent input."""
    names = ["" if array is None else f"x{at}" for at, array in enumerate(inputs)]
    given = {name: array for name, array in zip(names, inputs, strict=True) if array is not None}
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in given.items()
    ]
    results = [helper.make_empty_tensor_value_info(f"y{at}") for at in range(count)]
    node = helper.make_node(operator, names, [result.name for result in results], **attributes)
    model = serialise(helper.make_graph([node], operator, ports, results), opset)
    return run_onnxruntime(model, list(given.values()))


def onnx_result(operator: str, *inputs: Array | None, **attributes: Any) -> Array:
    """The first result of one ONNX node."""
    return onnx_results(operator, 1, *inputs, **attributes)[0]
