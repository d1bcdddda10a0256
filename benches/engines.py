"""The engines that are compared. Each has its inputs bound once, and keeps its outputs."""

import importlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def precision() -> str:
    """The one that we run at, which the benchmark hands down to its workers."""
    return os.environ.get("BENCHMARK_PRECISION", "exact")


@dataclass
class Loaded:
    """A model that is ready to run."""

    run: Callable[[], Any]
    # The results of the last run, in the model's order.
    outputs: Callable[[], list[np.ndarray]]


def onnxruntime_session(model: Path, threads: int) -> Any:
    ort = importlib.import_module("onnxruntime")
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    return ort.InferenceSession(str(model), settings, ["CPUExecutionProvider"])


def load_onnxruntime(model: Path, inputs: Arrays, threads: int) -> Loaded:
    session = onnxruntime_session(model, threads)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        binding.bind_output(output.name)
    return Loaded(partial(session.run_with_iobinding, binding), binding.copy_outputs_to_cpu)


def load_openvino(model: Path, inputs: Arrays, threads: int) -> Loaded:
    ov = importlib.import_module("openvino")
    core = ov.Core()
    network = core.read_model(str(model))
    # It is faster when it knows the shapes.
    network.reshape({name: ov.PartialShape(list(array.shape)) for name, array in inputs.items()})
    settings: dict[Any, Any] = {ov.properties.inference_num_threads: threads}
    # Left alone, it uses bfloat16 where the CPU has that.
    if precision() != "bf16":
        settings[ov.properties.hint.inference_precision] = "f32"
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    request.set_tensors({name: ov.Tensor(array) for name, array in inputs.items()})
    return Loaded(
        partial(request.infer, share_outputs=True),
        lambda: [tensor.data for tensor in request.output_tensors],
    )


def odla_session(model: Path, threads: int) -> Any:
    """The `Session` of an ONNX model or a stored executable."""
    os.environ["ODLA_NUM_THREADS"] = str(threads)
    kind = importlib.import_module("session").Session
    if model.suffix == ".odla":
        return kind.load_executable(model)
    session, configuration = kind.load(model), json.dumps({"precision": precision()})
    importlib.import_module("abi").call("odlax_Configure", session.handle, configuration)
    return session


def load_odla(model: Path, inputs: Arrays, threads: int) -> Loaded:
    session = odla_session(model, threads)
    session.bind_by_id(inputs)
    return Loaded(session.runner(), session.results)


@dataclass
class Engine:
    # What to import before the clock starts.
    module: str
    load: Callable[[Path, Arrays, int], Loaded]


OURS, REFERENCE = "odla-rs", "ONNX Runtime"
ENGINES = {
    OURS: Engine("session", load_odla),
    REFERENCE: Engine("onnxruntime", load_onnxruntime),
    "OpenVINO": Engine("openvino", load_openvino),
}
PEERS = [name for name in ENGINES if name != OURS]
