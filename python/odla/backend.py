"""odla as a backend of `onnx.backend`, which needs the package `onnx`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._providers import CUDA, get_available_providers
from ._session import InferenceSession, Source
from .errors import InvalidArgument


class BackendRep(base.BackendRep):  # type: ignore[misc, unused-ignore]
    """A prepared model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """All outputs, for inputs by name, in order, or for the only one."""
        if not isinstance(inputs, Mapping):
            values = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
            names = [port.name for port in self.session.get_inputs()]
            if len(names) != len(values):
                raise InvalidArgument(f"expected the inputs {names}, found {len(values)}")
            inputs = dict(zip(names, values))
        return tuple(self.session.run(None, inputs))


class Backend(base.Backend):  # type: ignore[misc, unused-ignore]
    """Its devices are `"CPU"`, `"CUDA"` and `"CUDA:N"`."""

    @classmethod
    def prepare(
        cls, model: onnx.ModelProto | Source, device: str = "CPU", **keywords: Any
    ) -> BackendRep:
        """Compiles a model. The keywords are those of `InferenceSession`."""
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        for tolerance in ("rtol", "atol"):
            keywords.pop(tolerance, None)
        return BackendRep(InferenceSession(source, device=device.lower(), **keywords))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has it."""
        return device == "CPU" or device.startswith("CUDA") and CUDA in get_available_providers()


prepare, supports_device = Backend.prepare, Backend.supports_device
is_compatible, run_model = Backend.is_compatible, Backend.run_model
run = run_model
