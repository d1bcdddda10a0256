"""The engines that are compared. Each has its inputs bound once, and keeps its outputs."""

import ctypes
import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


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
    # It is faster when it knows the shapes. Left alone, it would use bfloat16 on some CPUs.
    network.reshape({name: ov.PartialShape(list(array.shape)) for name, array in inputs.items()})
    hints = ov.properties.hint
    settings = {ov.properties.inference_num_threads: threads, hints.inference_precision: "f32"}
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    request.set_tensors({name: ov.Tensor(array) for name, array in inputs.items()})
    return Loaded(
        partial(request.infer, share_outputs=True),
        lambda: [tensor.data for tensor in request.output_tensors],
    )


class Odla:
    """One computation or stored executable, and its context, through the C API."""

    def __init__(self, model: Path, threads: int) -> None:
        os.environ["ODLA_NUM_THREADS"] = str(threads)
        self.abi = abi = importlib.import_module("abi")
        self.context = abi.get("odla_CreateContext", ctypes.c_void_p())
        # `abi.call` converts its arguments slowly, so in a run it only describes a failure.
        library, path = ctypes.CDLL(abi.LIBRARY_PATH), abi.location(model)
        if model.suffix == ".odla":
            self.kind, self.execute = "Executable", library.odla_LaunchExecutable
            self.handle = abi.get("odla_LoadExecutable", ctypes.c_void_p(), path, None)
            self.arguments: tuple[Any, ...] = self.handle, self.context
        else:
            self.kind, self.execute = "Computation", library.odla_ExecuteComputation
            self.handle = abi.get("odla_LoadComputation", ctypes.c_void_p(), path)
            self.arguments = self.handle, self.context, 0, None

    def bind(self, inputs: Arrays) -> None:
        """The caller keeps `inputs` alive."""
        abi = self.abi
        for argument in abi.ports("Arg", self.kind, self.handle):
            array = inputs[abi.get("odla_GetValueId", ctypes.c_char_p(), argument).value.decode()]
            abi.call("odla_SetRuntimeShape", self.context, argument, array.shape)
            abi.call("odla_BindToArgument", argument, array.ctypes, self.context)

    def run(self) -> None:
        if self.execute(*self.arguments):
            self.abi.call(self.execute.__name__, *self.arguments)

    def store(self, path: Path) -> None:
        """Compiles the computation, and stores its executable."""
        abi = self.abi
        executable = abi.get("odla_CompileComputation", ctypes.c_void_p(), self.handle, None)
        abi.call("odla_StoreExecutable", abi.location(path), executable)

    def output(self, value: Any) -> np.ndarray:
        abi = self.abi
        found = abi.get("odla_GetRuntimeValueType", abi.ValueType(), self.context, value)
        element = abi.ENUMS["odla_element_type"][found.element_type].removeprefix("ODLA_")
        array = np.empty(found.shape.dims[: found.shape.size], element.lower())
        abi.call("odla_GetValueData", value, array.ctypes, self.context)
        return array

    def outputs(self) -> list[np.ndarray]:
        return [self.output(value) for value in self.abi.ports("Output", self.kind, self.handle)]


def load_odla(model: Path, inputs: Arrays, threads: int) -> Loaded:
    loaded = Odla(model, threads)
    loaded.bind(inputs)
    return Loaded(loaded.run, loaded.outputs)


@dataclass
class Engine:
    # What to import before the clock starts.
    module: str
    load: Callable[[Path, Arrays, int], Loaded]


OURS, REFERENCE = "odla-rs", "ONNX Runtime"
ENGINES = {
    OURS: Engine("abi", load_odla),
    REFERENCE: Engine("onnxruntime", load_onnxruntime),
    "OpenVINO": Engine("openvino", load_openvino),
}
PEERS = [name for name in ENGINES if name != OURS]
