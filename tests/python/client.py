"""Builds computations from numpy arrays in each of several modes, and checks their results."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from abi import Value, call, parameter_types
from session import Array, Session, decode, element_type, pointer_to, value_id

_TOLERANCES = {"FLOAT64": 1e-6, "FLOAT32": 1e-4, "FLOAT16": 4e-3, "BFLOAT16": 3e-2}
_GUARD = 64

# How the arrays that an operator is given become values.
MODES = {
    "arguments": "each is an argument",
    "weights": "the first is an argument and the others are constants",
    "batch": "as weights, and the first dimension of the argument is left open",
    "interpret": "there is no computation, and each call is evaluated at once",
}


def _copy(array: Array) -> Any:
    """The library gets no array from which a test computes what it expects."""
    return pointer_to(np.array(array))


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
        self.session = Session()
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
        if self.mode != "interpret" and not self.session.handle:
            self.session = Session.create()

    def argument(self, array: Array, open_axes: Sequence[int] = ()) -> Value:
        """A value that will be bound to `array`. The sizes of `open_axes` are declared as -1."""
        self._begin()
        value: Value
        if self.mode == "interpret":
            value = call("odla_CreateValue", (element_type(array.dtype), array.shape))
            call("odla_SetValueData", value, _copy(array))
        else:
            dims = [-1 if axis in open_axes else size for axis, size in enumerate(array.shape)]
            value = call("odla_CreateArgument", (element_type(array.dtype), dims))
        self._arguments.append((value, array))
        return value

    def constant(self, array: Array) -> Value:
        value: Value = self.CreateConstant((element_type(array.dtype), array.shape), _copy(array))
        return value

    def variable(self, array: Array, name: str) -> Value:
        value: Value = self.CreateVariable((element_type(array.dtype), array.shape), name)
        call("odla_SetValueData", value, _copy(array))
        return value

    def variables(self) -> dict[str, Array]:
        """The elements of each variable, by its id."""
        return {value_id(value): self.session.read(value) for value in self.session.variables()}

    def differentiate(self) -> None:
        call("odla_DifferentiateComputation", self.session.handle)

    def rebind(self, argument: Value, array: Array) -> None:
        """Gives an argument other data for the runs that follow."""
        self._arguments = [(v, array if v is argument else old) for v, old in self._arguments]

    def execute(self, outputs: Sequence[Value], bind: bool = True) -> list[Array]:
        """Runs with the outputs unbound, and with `bind` again into guarded buffers."""
        if self.mode == "interpret":
            return [self.session.read(output) for output in outputs]
        for value, array in self._arguments:
            self.session.bind(value, np.array(array))
        self._execute()
        results = [self.session.read(output) for output in outputs]
        if bind:
            self._check_bound(outputs, results)
        return results

    def _execute(self) -> None:
        run = self.session.runner(self.compute_mode)
        run()

    def _check_bound(self, outputs: Sequence[Value], results: list[Array]) -> None:
        buffers = [np.full(result.nbytes + 2 * _GUARD, 0xA5, np.uint8) for result in results]
        for output, buffer in zip(outputs, buffers, strict=True):
            self.session.bind_output(output, buffer[_GUARD:])
        self._execute()
        for result, buffer in zip(results, buffers, strict=True):
            assert (buffer[:_GUARD] == 0xA5).all() and (buffer[-_GUARD:] == 0xA5).all()
            assert_close(decode(buffer[_GUARD:], result.dtype, result.shape), result)
        self.session.drop_context()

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
        self.session = Session.load(model)

    def load_trainable(self, model: bytes | Path, names: Sequence[str]) -> None:
        """Like `load`, with variables for the weights that have these names."""
        self.close()
        self.session = Session.load_trainable(model, names)

    def load_executable(self, stored: bytes | Path) -> None:
        """Puts a stored executable in the place of the computation."""
        self.close()
        self.session = Session.load_executable(stored)

    def store(self, target: Any) -> None:
        """Writes the computation as ONNX, to a path or a ctypes buffer."""
        self.session.store(target)

    def infer(self, inputs: Iterable[Array], bind: bool = False) -> list[Array]:
        """Computes the outputs of a loaded model."""
        self._arguments = list(zip(self.session.arguments(), inputs, strict=True))
        return self.execute(self.session.outputs(), bind)

    def run_model(self, model: bytes, inputs: Iterable[Array], bind: bool = False) -> list[Array]:
        """Loads an ONNX model and computes its outputs."""
        self.load(model)
        arrays = self.infer(inputs, bind)
        self.close()
        return arrays

    def close(self) -> None:
        """Ends the computation, so that the next call starts another."""
        self.session.close()
        self.session, self._arguments = Session(), []
