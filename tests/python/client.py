"""A client of the C API that speaks numpy."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from abi import ENUMS, Value, ValueType, call, location, parameter_types, ports

Array: TypeAlias = np.ndarray[Any, Any]

FLOATS: list[Any] = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
SIGNED: list[Any] = [np.int8, np.int16, np.int32, np.int64]
INTEGERS: list[Any] = [*SIGNED, np.uint8, np.uint16, np.uint32, np.uint64]
_NAMES = {np.dtype(t): np.dtype(t).name.upper() for t in [*FLOATS, *INTEGERS, bool]}
_NAMES[np.dtype(object)] = "STRING"
_DTYPES = {f"ODLA_{name}": dtype for dtype, name in _NAMES.items()}
_TOLERANCES = {"FLOAT64": 1e-6, "FLOAT32": 1e-4, "FLOAT16": 4e-3, "BFLOAT16": 3e-2}
_GUARD = 64

# How the arrays that an operator is given become values.
MODES = {
    "arguments": "each is an argument",
    "weights": "the first is an argument and the others are constants",
    "batch": "as weights, and the first dimension of the argument is left open",
    "interpret": "there is no computation, and each call is evaluated at once",
}


def element_type(dtype: Any) -> str:
    return _NAMES[np.dtype(dtype)]


def _buffer(array: Array) -> Any:
    if array.dtype == object:
        return (ctypes.c_char_p * array.size)(*(text.encode() for text in array.flat))
    return ctypes.create_string_buffer(array.tobytes())


def _decode(buffer: Any, dtype: Any, shape: Sequence[int]) -> Array:
    count = int(np.prod(shape))
    if dtype == np.dtype(object):
        pointers = (ctypes.c_char_p * count).from_buffer(buffer)
        return np.char.decode(np.array(pointers[:], bytes)).astype(object).reshape(shape)
    return np.frombuffer(buffer, dtype, count).reshape(shape)


def assert_close(found: Array, expected: Array, dtype: Any = None) -> None:
    """The shapes and types must be equal, and floats as close as their type allows."""
    expected = np.asarray(expected).astype(dtype or expected.dtype)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if tolerance := _TOLERANCES.get(element_type(found.dtype)):
        np.testing.assert_allclose(
            found.astype(float), expected.astype(float), tolerance, tolerance
        )
    else:
        np.testing.assert_array_equal(found, expected)


class Client:
    """Builds and runs one computation at a time. `client.Add(a, b)` calls odla_Add."""

    def __init__(self, mode: str = "weights") -> None:
        self.mode, self.compute_mode = mode, "COMPUTE_INFERENCE"
        self._computation = ctypes.c_void_p()
        self._context = ctypes.c_void_p()
        self._arguments: list[tuple[Value, Array]] = []

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        function = f"odla_{operator}"

        def apply(*given: Any) -> Any:
            self._begin()
            pairs = zip(parameter_types(function) + [""] * len(given), given, strict=False)
            return call(function, *(self._operand(*pair) for pair in pairs))

        return apply

    def _operand(self, c_type: str, given: Any) -> Any:
        if c_type == "odla_values":
            return [self._operand("odla_value", item) for item in given]
        if c_type != "odla_value" or not isinstance(given, np.ndarray | np.generic):
            return given
        if self.mode == "arguments" or not self._arguments:
            return self.argument(np.asarray(given), [0] if self.mode == "batch" else [])
        return self.constant(np.asarray(given))

    def _begin(self) -> None:
        if self.mode != "interpret" and not self._computation:
            call("odla_CreateComputation", ctypes.byref(self._computation))

    def argument(self, array: Array, open_axes: Sequence[int] = ()) -> Value:
        """A value that will be bound to `array`. The sizes of `open_axes` are declared as -1."""
        self._begin()
        value: Value
        if self.mode == "interpret":
            value = call("odla_CreateValue", (element_type(array.dtype), array.shape))
            call("odla_SetValueData", value, _buffer(array))
        else:
            dims = [-1 if axis in open_axes else size for axis, size in enumerate(array.shape)]
            value = call("odla_CreateArgument", (element_type(array.dtype), dims))
        self._arguments.append((value, array))
        return value

    def constant(self, array: Array) -> Value:
        value: Value = self.CreateConstant((element_type(array.dtype), array.shape), _buffer(array))
        return value

    def variable(self, array: Array, value_id: str) -> Value:
        value: Value = self.CreateVariable((element_type(array.dtype), array.shape), value_id)
        call("odla_SetValueData", value, _buffer(array))
        return value

    def variables(self) -> dict[str, Array]:
        """The elements of each variable, by its id."""
        count, value, name, found = ctypes.c_uint32(), Value(), ctypes.c_char_p(), {}
        call("odlax_GetNumOfVariables", self._computation, ctypes.byref(count))
        for index in range(count.value):
            call("odlax_GetVariableByIdx", self._computation, index, ctypes.byref(value))
            call("odla_GetValueId", value, ctypes.byref(name))
            found[(name.value or b"").decode()] = self._read(value)
        return found

    def differentiate(self) -> None:
        call("odla_DifferentiateComputation", self._computation)

    def rebind(self, argument: Value, array: Array) -> None:
        """Gives an argument other data for the runs that follow."""
        self._arguments = [(v, array if v is argument else old) for v, old in self._arguments]

    def execute(self, outputs: Sequence[Value], bind: bool = True) -> list[Array]:
        """Runs with the outputs unbound, and with `bind` again into guarded buffers."""
        if self.mode == "interpret":
            return [self._read(output) for output in outputs]
        if not self._context:
            call("odla_CreateContext", ctypes.byref(self._context))
        buffers = [_buffer(array) for _, array in self._arguments]
        for (value, array), buffer in zip(self._arguments, buffers, strict=True):
            call("odla_SetRuntimeShape", self._context, value, array.shape)
            call("odla_BindToArgument", value, buffer, self._context)
        self._execute()
        results = [self._read(output) for output in outputs]
        if bind:
            self._check_bound(outputs, results)
        return results

    def _execute(self) -> None:
        call("odla_ExecuteComputation", self._computation, self._context, self.compute_mode)

    def _read(self, output: Value) -> Array:
        found = ValueType()
        if self._context:
            call("odla_GetRuntimeValueType", self._context, output, found)
        else:
            call("odla_GetValueType", output, found)
        dtype = _DTYPES[ENUMS["odla_element_type"][found.element_type]]
        shape = found.shape.dims[: found.shape.size]
        buffer = ctypes.create_string_buffer(int(np.prod(shape)) * dtype.itemsize)
        call("odla_GetValueData", output, buffer, self._context)
        return _decode(buffer, dtype, shape)

    def _check_bound(self, outputs: Sequence[Value], results: list[Array]) -> None:
        buffers = [np.full(result.nbytes + 2 * _GUARD, 0xA5, np.uint8) for result in results]
        for output, buffer in zip(outputs, buffers, strict=True):
            start = ctypes.c_void_p(buffer.ctypes.data + _GUARD)
            call("odla_BindToOutput", output, start, self._context)
        self._execute()
        for result, buffer in zip(results, buffers, strict=True):
            assert (buffer[:_GUARD] == 0xA5).all() and (buffer[-_GUARD:] == 0xA5).all()
            assert_close(_decode(buffer[_GUARD:], result.dtype, result.shape), result)
        call("odla_DestroyContext", self._context)
        self._context = ctypes.c_void_p()

    def run(self, results: Value | Sequence[Value], bind: bool = True) -> list[Array]:
        """Makes `results` the outputs, computes them and ends the computation."""
        outputs = [results] if isinstance(results, Value) else results
        for output in outputs:
            call("odla_SetValueAsOutput", output)
        arrays = self.execute(outputs, bind)
        self.close()
        return arrays

    def check(self, results: Any, expected: Any, dtype: Any = None, bind: bool = True) -> None:
        """Compares one result with an array, or several with a list, after a cast to `dtype`."""
        wanted = [expected] if isinstance(results, Value) else expected
        for found, array in zip(self.run(results, bind), wanted, strict=True):
            assert_close(found, array, dtype)

    def load(self, model: bytes | Path) -> None:
        """Makes an ONNX model the computation."""
        self.close()
        call("odla_LoadComputation", location(model), ctypes.byref(self._computation))

    def load_trainable(self, model: bytes | Path, names: Sequence[str]) -> None:
        """Like `load`, with variables for the weights that have these names."""
        self.close()
        texts = (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
        result = ctypes.byref(self._computation)
        call("odlax_LoadTrainableComputation", location(model), texts, len(names), result)

    def store(self, target: Any) -> None:
        """Writes the computation as ONNX, to a path or a ctypes buffer."""
        call("odla_StoreComputation", location(target), self._computation)

    def infer(self, inputs: Iterable[Array], bind: bool = False) -> list[Array]:
        """Computes the outputs of a loaded model."""
        self._arguments = list(zip(self._ports("Arg"), inputs, strict=True))
        return self.execute(self._ports("Output"), bind)

    def run_model(self, model: bytes, inputs: Iterable[Array], bind: bool = False) -> list[Array]:
        """Loads an ONNX model and computes its outputs."""
        self.load(model)
        arrays = self.infer(inputs, bind)
        self.close()
        return arrays

    def _ports(self, side: str) -> list[Value]:
        return ports(side, "Computation", self._computation)

    def close(self) -> None:
        """Ends the computation, so that the next call starts another."""
        if self._context:
            call("odla_DestroyContext", self._context)
        if self._computation:
            call("odla_DestroyComputation", self._computation)
        self._computation, self._context, self._arguments = ctypes.c_void_p(), ctypes.c_void_p(), []
