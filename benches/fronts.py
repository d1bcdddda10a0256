"""Times interpret mode, export and the command, each beside what ONNX Runtime offers for the job.

usage: fronts.py [MODEL.onnx...]    The inputs are in MODEL.npz. Each engine has one thread.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime
from abi import bound, call
from operator_cases import SIZES, Case, normal
from operators import LAPS, model_of, runner, seconds
from session import Array, Session, pointer_to

Run = Callable[[], object]
# A name, our way and the peer's.
Race = tuple[str, Run, Run]

PEER_COMMAND = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
numpy.savez(sys.argv[3], *session.run(None, dict(numpy.load(sys.argv[2]))))
"""


def calls(c: int, s: int) -> Iterator[tuple[Case, str, Callable[..., list[Any]]]]:
    """A node, the call that equals it, and how that takes the node's inputs."""
    x, rows, pads, ones = normal(1, c, s, s), normal(s, 8 * c), {"pads": [1] * 4}, [1, 1]
    yield Case("Relu", [x]), "Relu", lambda x: [x]
    yield Case("Add", [x, x], given=(0, 1)), "Add", lambda a, b: [a, b]
    yield Case("Softmax", [rows]), "Softmax", lambda x: [x, -1]
    yield (
        Case("MaxPool", [x], {"kernel_shape": [2, 2], "strides": [2, 2]}),
        "MaxPool",
        lambda x: [x, "CHANNELS_FIRST", [2, 2], [2, 2], [0, 0], [0, 0], (1, c, s // 2, s // 2)],
    )
    yield (
        Case("Conv", [x, normal(c, c, 3, 3)], pads),
        "Conv",
        lambda x, w: [x, "CHANNELS_FIRST", 1, w, "OIS", ones, ones, ones, ones, None, (1, c, s, s)],
    )
    yield (
        Case("Gemm", [rows, normal(8 * c, 8 * c)]),
        "Gemm",
        lambda x, w: [x, False, w, False, 1, 0, None, rows.shape],
    )


def value_of(array: Array, is_constant: bool) -> Any:
    if is_constant:
        return call("odla_CreateConstant", ("FLOAT32", array.shape), pointer_to(array))
    value = call("odla_CreateValue", ("FLOAT32", array.shape))
    call("odla_SetValueData", value, pointer_to(array))
    return value


def interpreted() -> Iterator[Race]:
    """The peer has no such mode, so it runs a session of the one node."""
    for size, sides in SIZES.items():
        for case, name, arguments in calls(*sides):
            values = [value_of(x, at not in case.given) for at, x in enumerate(case.inputs)]
            ours = bound(f"odla_{name}", *arguments(*values), "result")
            theirs = runner(onnxruntime, *model_of(case), 1)
            np.testing.assert_allclose(Session().read(ours()), theirs()[0], 1e-3, 1e-3)
            yield f"interpret {name}, {size}", ours, theirs


def export(model: Path, target: Path) -> None:
    session = Session.load(model)
    session.store(target)
    session.close()


def on_files(model: Path, folder: Path) -> Iterator[Race]:
    copy, inputs, outputs = folder / "copy.onnx", model.with_suffix(".npz"), folder / "outputs.npz"
    yield (
        f"load and export {model.stem}",
        partial(export, model, copy),
        lambda: onnx.save(onnx.load(model), copy),
    )
    command = Path(os.environ["ODLA_LIBRARY"]).with_name("odla")
    start = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    yield (
        f"odla run {model.stem}",
        partial(start, [command, "run", model, inputs, "--output", outputs]),
        partial(start, [sys.executable, "-c", PEER_COMMAND, model, inputs, outputs]),
    )


def main(models: list[Path]) -> None:
    os.environ["ODLA_NUM_THREADS"] = "1"
    print("| way in | odla-rs µs | peer µs | speed |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for races in [interpreted(), *(on_files(model, Path(folder)) for model in models)]:
            for name, *runs in races:
                laps = [[seconds(run) for run in runs] for _ in range(LAPS)]
                times = " | ".join(f"{time * 1e6:,.1f}" for time in np.median(laps, axis=0))
                speed = median(other / own for own, other in laps)
                print(f"| {name} | {times} | {speed:.2f}x |", flush=True)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
