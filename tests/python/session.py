"""Loads, binds and runs models through the C API, with numpy. The benchmarks use it too."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import ml_dtypes
import numpy as np
from abi import ENUMS, Value, ValueType, call, get, location, prepare

Array: TypeAlias = np.ndarray[Any, Any]

FLOATS: list[Any] = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
SIGNED: list[Any] = [np.int8, np.int16, np.int32, np.int64]
INTEGERS: list[Any] = [*SIGNED, np.uint8, np.uint16, np.uint32, np.uint64]
_NAMES = {np.dtype(t): np.dtype(t).name.upper() for t in [*FLOATS, *INTEGERS, bool]}
_NAMES[np.dtype(object)] = "STRING"
_DTYPES = {f"ODLA_{name}": dtype for dtype, name in _NAMES.items()}


def element_type(dtype: Any) -> str:
    return _NAMES[np.dtype(dtype)]


def pointer_to(array: Array) -> Any:
    """Points to the elements and keeps them alive. Contiguous numbers are not copied."""
    if array.dtype == object:
        return (ctypes.c_char_p * array.size)(*(text.encode() for text in array.flat))
    return np.asarray(array, order="C").ctypes


def decode(buffer: Any, dtype: Any, shape: Sequence[int]) -> Array:
    """The array whose elements the library has written to `buffer`."""
    count = int(np.prod(shape))
    if dtype == np.dtype(object):
        pointers = (ctypes.c_char_p * count).from_buffer(buffer)
        return np.char.decode(np.array(pointers[:], bytes)).astype(object).reshape(shape)
    return np.frombuffer(buffer, dtype, count).reshape(shape)


def value_id(value: Value) -> str:
    return (get("odla_GetValueId", ctypes.c_char_p(), value).value or b"").decode()


class Session:
    """A "Computation" or an "Executable", and a context for it, which is made when first needed.

    Without a handle, it reads the values of interpret mode.
    """

    def __init__(self, handle: ctypes.c_void_p | None = None, kind: str = "Computation") -> None:
        self.handle, self.kind = handle, kind
        self._context: ctypes.c_void_p | None = None
        self._bound: dict[tuple[str, int | None], Any] = {}

    @classmethod
    def create(cls) -> Self:
        """An empty computation, to which operators are then added."""
        return cls(get("odla_CreateComputation", ctypes.c_void_p()))

    @classmethod
    def load(cls, model: bytes | Path) -> Self:
        """The computation of an ONNX model."""
        return cls(get("odla_LoadComputation", ctypes.c_void_p(), location(model)))

    @classmethod
    def load_trainable(cls, model: bytes | Path, names: Sequence[str]) -> Self:
        """Like `load`, with variables for the weights that have these names."""
        texts = (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
        arguments = location(model), texts, len(names)
        return cls(get("odlax_LoadTrainableComputation", ctypes.c_void_p(), *arguments))

    @classmethod
    def load_executable(cls, stored: bytes | Path) -> Self:
        handle = get("odla_LoadExecutable", ctypes.c_void_p(), location(stored), None)
        return cls(handle, "Executable")

    @classmethod
    def load_tvm_module(cls, graph: Path, library: Path, weights: Path) -> Self:
        files = map(str, (graph, library, weights))
        return cls(get("odlax_LoadTvmModule", ctypes.c_void_p(), *files))

    def compile(self) -> Self:
        """The executable of the computation."""
        handle = get("odla_CompileComputation", ctypes.c_void_p(), self.handle, None)
        return type(self)(handle, "Executable")

    def store(self, target: Any) -> None:
        """Writes a computation as ONNX, or an executable, to a path or a ctypes buffer."""
        call(f"odla_Store{self.kind}", location(target), self.handle)

    def arguments(self) -> list[Value]:
        return self._listed(f"odla_GetNumOfArgsFrom{self.kind}", f"odla_GetArgFrom{self.kind}ByIdx")

    def outputs(self) -> list[Value]:
        kind = self.kind
        return self._listed(f"odla_GetNumOfOutputsFrom{kind}", f"odla_GetOutputFrom{kind}ByIdx")

    def variables(self) -> list[Value]:
        return self._listed("odlax_GetNumOfVariables", "odlax_GetVariableByIdx")

    def _listed(self, count: str, by_index: str) -> list[Value]:
        indices = range(get(count, ctypes.c_uint32(), self.handle).value)
        return [get(by_index, Value(), self.handle, index) for index in indices]

    @property
    def context(self) -> ctypes.c_void_p:
        if self._context is None:
            self._context = get("odla_CreateContext", ctypes.c_void_p())
        return self._context

    def bind(self, argument: Value, array: Array) -> None:
        call("odla_SetRuntimeShape", self.context, argument, array.shape)
        self._bind("odla_BindToArgument", argument, array)

    def bind_by_id(self, inputs: Mapping[str, Array]) -> None:
        """Binds every argument to the array that has its id."""
        for argument in self.arguments():
            self.bind(argument, inputs[value_id(argument)])

    def bind_output(self, output: Value, array: Array) -> None:
        """Runs will write into `array`, which must be contiguous."""
        self._bind("odla_BindToOutput", output, array)

    def _bind(self, function: str, value: Value, array: Array) -> None:
        pointer = pointer_to(array)
        call(function, value, pointer, self.context)
        self._bound[function, value.value] = pointer

    def keep_state(self, pairs: Mapping[str, str]) -> None:
        """Makes each output the next run's argument, by their ids."""
        ports = {value_id(port): port for port in self.arguments() + self.outputs()}
        for output, argument in pairs.items():
            call("odlax_KeepState", self.context, ports[output], ports[argument])

    def runner(self, mode: str = "COMPUTE_DEFAULT") -> Callable[[], None]:
        """A function that makes one run, cheaply enough to be timed. An executable has no mode."""
        if self.kind == "Executable":
            return prepare("odla_LaunchExecutable", self.handle, self.context)
        return prepare("odla_ExecuteComputation", self.handle, self.context, mode)

    def describe_arena(self) -> str:
        """The JSON that describes the arena of a computation, for the shapes that are bound."""
        arguments = self.handle, self.context, "COMPUTE_DEFAULT", None
        return str(get("odlax_DescribeArena", ctypes.c_char_p(), *arguments).value.decode())

    def read(self, value: Value) -> Array:
        """A copy of the value's elements."""
        if self._context:
            found = get("odla_GetRuntimeValueType", ValueType(), self._context, value)
        else:
            found = get("odla_GetValueType", ValueType(), value)
        dtype = _DTYPES[ENUMS["odla_element_type"][found.element_type]]
        shape = found.shape.dims[: found.shape.size]
        buffer = ctypes.create_string_buffer(int(np.prod(shape)) * dtype.itemsize)
        call("odla_GetValueData", value, buffer, self._context)
        return decode(buffer, dtype, shape)

    def results(self) -> list[Array]:
        """The outputs of the last run."""
        return [self.read(output) for output in self.outputs()]

    def drop_context(self) -> None:
        """Forgets the bindings and the results."""
        if self._context:
            call("odla_DestroyContext", self._context)
        self._context, self._bound = None, {}

    def close(self) -> None:
        self.drop_context()
        if self.handle:
            call(f"odla_Destroy{self.kind}", self.handle)
        self.handle = None
