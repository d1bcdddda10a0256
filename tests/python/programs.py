"""Runs programs as a user would, on models that are written in ONNX's text form."""

import importlib
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from abi import LIBRARY_PATH, ROOT
from models import parse
from reference import serialise
from session import Array

ODLA = LIBRARY_PATH.with_name("odla")


def write_model(graph_text: str, **constants: Array) -> Path:
    """Writes model.onnx in the working directory."""
    path = Path("model.onnx")
    onnx.save(parse(graph_text, 21, **constants), path)
    return path


def write_identity(dtype: np.dtype, name: str = "x") -> Path:
    """A model that gives its matrix `name` back as `name`/out."""
    element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    names = [name, f"{name}/out"]
    x, y = (onnx.helper.make_tensor_value_info(each, element, ["a", "b"]) for each in names)
    node = onnx.helper.make_node("Identity", names[:1], names[1:])
    path = Path("model.onnx")
    path.write_bytes(serialise(onnx.helper.make_graph([node], "identity", [x], [y])))
    return path


def launch(program: Path, *arguments: object, status: int = 0) -> str:
    """What a program prints: to standard output if it is to succeed, and else to standard error."""
    command = [str(word) for word in (program, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def odla(*arguments: object, status: int = 0) -> str:
    """Launches the command."""
    return launch(ODLA, *arguments, status=status)


def bench_module(name: str) -> Any:
    """Imports one of the benchmark's modules."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benches")
        return importlib.import_module(name)
