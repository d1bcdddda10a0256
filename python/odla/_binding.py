"""ONNX Runtime's `OrtValue` and `IOBinding`, over arrays, tensors and addresses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._arrays import Array
from ._native import Address, Tensor
from ._ports import tensor_type
from .errors import InvalidArgument

# By their codes in ONNX, from 1 on.
_ELEMENT_TYPES = """float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
    complex64 complex128 bfloat16"""


def _gpu(device_type: str, device_id: int) -> int | None:
    if device_type not in ("cpu", "cuda"):
        raise InvalidArgument(f'expected the device type "cpu" or "cuda", found {device_type!r}')
    return device_id if device_type == "cuda" else None


def _type_name(element_type: Any) -> str:
    if isinstance(element_type, int):
        return dict(enumerate(_ELEMENT_TYPES.split(), 1)).get(element_type, str(element_type))
    return str(np.dtype(element_type).name)


class OrtValue:
    """An array on the host, or a `Tensor` on a GPU."""

    def __init__(self, value: Array | Tensor) -> None:
        self.value = value

    @staticmethod
    def ortvalue_from_numpy(
        array: Array, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """The array itself if it is to stay on the host, and else a copy."""
        gpu = _gpu(device_type, device_id)
        if gpu is None:
            return OrtValue(array)
        dense = np.require(array, array.dtype.newbyteorder("="), "C")
        return OrtValue(Address(dense.ctypes.data, dense.dtype.name, dense.shape, None).copy(gpu))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Zeros."""
        zeros = np.zeros(shape, _type_name(element_type))
        return OrtValue.ortvalue_from_numpy(zeros, device_type, device_id)

    def numpy(self) -> Array:
        """Its array, or a copy of its tensor."""
        return self.value.numpy() if isinstance(self.value, Tensor) else self.value

    def shape(self) -> list[int]:
        """The size of each dimension."""
        return list(self.value.shape)

    def data_type(self) -> str:
        """Such as `tensor(float)`."""
        return tensor_type(str(self.value.dtype))

    def data_ptr(self) -> int:
        """The address of its first element."""
        return self.value.data_ptr() if isinstance(self.value, Tensor) else self.value.ctypes.data

    def device_name(self) -> str:
        """`"cpu"` or `"cuda"`."""
        return self.value.device.partition(":")[0] if isinstance(self.value, Tensor) else "cpu"

    def is_tensor(self) -> bool:
        """It always is."""
        return True

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return (np.array if copy else np.asarray)(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.value.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.value.__dlpack_device__()


class IOBinding:
    """The inputs and outputs of `InferenceSession.run_with_iobinding`.

    A `buffer_ptr` must be valid for its shape whenever the binding runs.
    """

    def __init__(self) -> None:
        self.inputs: dict[str, Any] = {}
        #: Where each output is written, or else the type of the device that it is wanted on.
        self.outputs: dict[str, OrtValue | Address | str] = {}
        self.results: list[Any] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Each run reads the array."""
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        """Each run reads the value."""
        self.inputs[name] = ortvalue.value

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Each run reads the memory."""
        gpu = _gpu(device_type, device_id)
        self.inputs[name] = Address(buffer_ptr, _type_name(element_type), shape, gpu)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Each run writes to the value."""
        self.outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] = (),
        buffer_ptr: int | None = None,
    ) -> None:
        """Each run writes to the memory or, without any, gives a new value."""
        gpu = _gpu(device_type, device_id)
        own = buffer_ptr and Address(buffer_ptr, _type_name(element_type), shape, gpu)
        self.outputs[name] = own or device_type

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order of binding. One that was bound by its address is a copy."""
        return [
            OrtValue(x.copy(None).numpy() if isinstance(x, Address) else x) for x in self.results
        ]

    def copy_outputs_to_cpu(self) -> list[Array]:
        """The same, as new arrays."""
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        """Forgets the inputs."""
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets the outputs."""
        self.outputs, self.results = {}, []

    def synchronize_inputs(self) -> None:
        """Has no effect: a run waits for CUDA's default stream."""

    def synchronize_outputs(self) -> None:
        """Has no effect: a run has ended when it returns."""
