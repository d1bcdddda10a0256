"""Compares each model's arena with the largest set of values that are alive at once."""

import ctypes
import json
from pathlib import Path

import numpy as np
from engines import Odla

HEADING = ["model", "arena, KiB", "values and scratch", "ratio", "values alone", "ratio"]


def measure(model: Path, threads: int) -> list[str]:
    loaded, inputs = Odla(model, threads), dict(np.load(model.with_suffix(".npz")))
    loaded.bind(inputs)
    arguments = loaded.handle, loaded.context, "COMPUTE_DEFAULT", None
    report = json.loads(loaded.abi.get("odlax_DescribeArena", ctypes.c_char_p(), *arguments).value)
    loaded.abi.call("odla_DestroyComputation", loaded.handle)
    row = [model.stem, f"{report['bytes'] / 1024:.1f}"]
    for alive in report["peak_bytes"], report["peak_value_bytes"]:
        row += [f"{alive / 1024:.1f}", f"{report['bytes'] / alive:.3f}" if alive else ""]
    return row
