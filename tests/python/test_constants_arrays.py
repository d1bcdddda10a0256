"""Constants arrays, whose files are safetensors."""

import ctypes
import json
from pathlib import Path
from typing import Any

import pytest
from abi import OdlaError, call


def read_safetensors(path: Path) -> dict[str, Any]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    return {
        name: (entry["dtype"], entry["shape"], contents[start:][slice(*entry["data_offsets"])])
        for name, entry in json.loads(contents[8:start]).items()
    }


def test_constants_arrays_are_safetensors(tmp_path: Path) -> None:
    header = json.dumps(
        {
            "größe": {"dtype": "I8", "shape": [3], "data_offsets": [0, 3]},
            "w": {"dtype": "F32", "shape": [2, 2], "data_offsets": [3, 19]},
        }
    ).encode()
    source, copy, array = tmp_path / "a", tmp_path / "b", ctypes.c_void_p()
    source.write_bytes(len(header).to_bytes(8, "little") + header + bytes(range(19)))
    call("odla_LoadConstantsArray", str(source), ctypes.byref(array))
    call("odla_StoreConstantsArray", str(copy), array)
    assert read_safetensors(copy) == read_safetensors(source)
    with pytest.raises(OdlaError, match="no such folder"):
        call("odla_StoreConstantsArray", str(tmp_path / "none" / "c"), array)
    call("odla_DestroyConstantsArray", array)
    with pytest.raises(OdlaError, match="ODLA_INVALID_PARAM"):
        call("odla_StoreConstantsArray", str(copy), array)
    source.write_bytes(source.read_bytes()[:-1])
    with pytest.raises(OdlaError, match="not a whole safetensors file"):
        call("odla_LoadConstantsArray", str(source), ctypes.byref(array))
    call("odla_CreateConstantsArray", ctypes.byref(array))
    call("odla_StoreConstantsArray", str(copy), array)
    call("odla_DestroyConstantsArray", array)
    assert read_safetensors(copy) == {}
