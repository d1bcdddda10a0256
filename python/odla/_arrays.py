"""The conversions for which the native half has no quick way."""

import importlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .errors import InvalidArgument

Array: TypeAlias = np.ndarray[Any, Any]


def dtype(name: str) -> np.dtype[Any] | None:
    """NumPy's type for one of the library's, if it has one."""
    if name != "bfloat16":
        return np.dtype(object if name == "string" else name)
    try:
        found: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return None
    return found


def _mismatch(name: str, declared: str, found: Array) -> InvalidArgument:
    shape = list(found.shape)
    return InvalidArgument(f'input "{name}": expected {declared}, found {found.dtype.name}{shape}')


def numbers(value: Any, wanted: np.dtype[Any], name: str, declared: str) -> Array:
    """A dense array. Python's own numbers are converted, and those that have a type must have ours."""
    try:
        has_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
        array = np.from_dlpack(value) if has_dlpack else np.asarray(value)
    except ValueError as error:
        raise InvalidArgument(f'input "{name}": expected {declared}: {error}') from error
    if isinstance(value, np.generic) or not isinstance(value, (list, tuple, int, float)):
        fits = array.dtype.newbyteorder("=") == wanted.newbyteorder("=")
    elif array.dtype.kind not in "biuf":
        fits = False
    elif wanted.kind in "biu":
        with np.errstate(invalid="ignore"):
            fits = np.array_equal(array.astype(wanted), array)
    else:
        fits = True
    if not fits:
        raise _mismatch(name, declared, array)
    return np.array(array, wanted, order="C")


def objects(value: Any) -> tuple[Sequence[int], list[Any]]:
    """The shape and the elements of what should be strings."""
    array = np.asarray(value, object)
    return array.shape, array.ravel().tolist()
