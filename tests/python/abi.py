"""The library's functions over ctypes, with the types that its header declares.

ODLA_LIBRARY names the library. Without it, that is cargo's debug build.
"""

import ctypes
import os
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
_HEADER = re.sub(r"//.*", "", (ROOT / "include/ODLA/odla.h").read_text())
_TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
LIBRARY_PATH = Path(os.environ.get("ODLA_LIBRARY", _TARGET / "debug/libodla_rs.so")).absolute()
LIBRARY = ctypes.CDLL(str(LIBRARY_PATH))

ENUMS = {
    name: re.findall(r"\w+", members)
    for members, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", _HEADER, re.DOTALL)
}
_FUNCTIONS = {
    name: (returns, [" ".join(parameter.split()) for parameter in parameters.split(",")])
    for returns, name, parameters in re.findall(r"(?m)^(\w+) (odlax?_\w+)\(([^)]*)\);", _HEADER)
}


class Value(ctypes.c_void_p):
    """A handle to a value."""


class Shape(ctypes.Structure):
    _fields_ = (("size", ctypes.c_int32), ("dims", ctypes.c_int64 * 10))


class ValueType(ctypes.Structure):
    _fields_ = (("element_type", ctypes.c_uint32), ("shape", Shape))


class List(ctypes.Structure):
    """odla_values and odla_value_ids."""

    _fields_ = (("size", ctypes.c_size_t), ("items", Value * 64))


class Location(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_uint32), ("location", ctypes.c_char_p), ("size", ctypes.c_size_t))


_SCALARS: dict[str, Any] = {
    "odla_bool": ctypes.c_uint32,
    "odla_int32": ctypes.c_int32,
    "odla_uint32": ctypes.c_uint32,
    "odla_int64": ctypes.c_int64,
    "odla_size_t": ctypes.c_size_t,
    "odla_float32": ctypes.c_float,
}
_RETURNS: dict[str, Any] = {"odla_value": Value, "odla_values": List, "odla_status": ctypes.c_int}


class OdlaError(Exception):
    """A failed call. Its text starts with the status, if the call returns one."""


def parameter_types(function: str) -> list[str]:
    """The C type of each parameter, without `const`."""
    declared = _FUNCTIONS[function][1]
    return [re.sub(r"^const | ?\w+$", "", parameter) for parameter in declared]


def _to_c(c_type: str, given: Any) -> Any:
    """`given` as a `c_type`. An enum is named without `ODLA_`, and a type is (element, dims)."""
    if isinstance(given, ctypes.Structure):
        return ctypes.byref(given) if c_type.endswith("*") else given
    if c_type in ENUMS:
        return ENUMS[c_type].index(f"ODLA_{given}") if isinstance(given, str) else given
    if c_type in _SCALARS:
        return _SCALARS[c_type](given)
    if c_type == "odla_value_shape":
        return Shape(len(given or ()), tuple(given or ()))
    if c_type == "odla_value_type":
        return ValueType(_to_c("odla_element_type", given[0]), _to_c("odla_value_shape", given[1]))
    if c_type in ("odla_values", "odla_value_ids"):
        items = [ctypes.cast(_to_c("", item), Value) for item in given or ()]
        return List(len(items), tuple(items))
    if isinstance(given, list | tuple):
        element = c_type.removesuffix(" *")
        entries = [_to_c(element, entry) for entry in given]
        return (_SCALARS.get(element, ctypes.c_uint32) * len(entries))(*entries)
    if isinstance(given, float):
        return ctypes.c_double(given)
    return _interned(given) if isinstance(given, str) else given


@cache
def _interned(text: str) -> ctypes.c_char_p:
    return ctypes.c_char_p(text.encode())


def _resolve(function: str, arguments: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The function's symbol, and the arguments as its C types."""
    types = parameter_types(function)
    if types[-1] == "...":
        types[-1:] = [""] * (len(arguments) - len(types) + 1)
    padded = [*arguments, *[None] * (len(types) - len(arguments))]
    symbol = LIBRARY[function]
    symbol.restype = _RETURNS[_FUNCTIONS[function][0]]
    return symbol, tuple(_to_c(*pair) for pair in zip(types, padded, strict=True))


def call(function: str, *arguments: Any) -> Any:
    """Calls `function`, and raises OdlaError if it fails. Missing arguments are NULL or empty."""
    symbol, converted = _resolve(function, arguments)
    result = symbol(*converted)
    if isinstance(result, int):
        if result != 0:
            raise _failure(result)
        return None
    if isinstance(result, List):
        result = [Value(item.value) for item in result.items[: result.size]]
    if not result:
        raise OdlaError(_last_error())
    return result


def get(function: str, result: Any, *arguments: Any) -> Any:
    """Calls a function whose last parameter points to `result`, and returns that."""
    call(function, *arguments, ctypes.byref(result))
    return result


def prepare(function: str, *arguments: Any) -> Callable[[], None]:
    """A `call` of a function that returns a status, with the slow conversions done beforehand."""
    symbol, converted = _resolve(function, arguments)

    def prepared() -> None:
        if status := symbol(*converted):
            raise _failure(status)

    return prepared


def bound(function: str, *arguments: Any) -> Callable[[], Any]:
    """Likewise for any function. Its result is not checked."""
    symbol, converted = _resolve(function, arguments)
    return partial(symbol, *converted)


def location(place: Any) -> Location:
    """The location of a path, of bytes or of a ctypes buffer."""
    kinds = ENUMS["odla_resource_location_type"]
    if isinstance(place, Path):
        return Location(kinds.index("ODLA_LOCATION_PATH"), bytes(place), 0)
    start = ctypes.cast(place, ctypes.c_char_p)
    return Location(kinds.index("ODLA_LOCATION_MEMORY"), start, len(place))


def _failure(status: int) -> OdlaError:
    return OdlaError(f"{ENUMS['odla_status'][status]}: {_last_error()}")


def _last_error() -> str:
    LIBRARY.odlax_GetLastError.restype = ctypes.c_char_p
    return str(LIBRARY.odlax_GetLastError().decode())
