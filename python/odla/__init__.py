"""Runs ONNX models on CPUs and NVIDIA GPUs, behind ONNX Runtime's API.

>>> import odla
>>> session = odla.InferenceSession("model.onnx")
>>> outputs = session.run(None, {"image": image})
"""

from ._binding import IOBinding, OrtValue
from ._native import VERSION, Tensor
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
)
from ._ports import ModelMetadata, NodeArg
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, Profile
from .errors import Error, Fail, InvalidArgument, NoSuchFile, OutOfMemory, Unsupported

__version__ = VERSION

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "OutOfMemory",
    "Profile",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "Unsupported",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
