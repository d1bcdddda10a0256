"""Checks modules of TVM's graph executor against TVM, and times them side by side.

    ODLA_LIBRARY=target/release/libodla_rs.so python benches/tvm_modules.py FOLDER [THREADS]

Each folder in FOLDER has graph.json, lib.so and model.params, and input-NAME.npy for each input.
A request takes the caller's inputs and fills the caller's outputs; a run does neither.
This needs a C compiler, and a Python with TVM 0.19 or older.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))

LAPS = 61
LAP_SECONDS = 0.002
Arrays = list[np.ndarray[Any, Any]]


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def dl_tensor(array: np.ndarray[Any, Any]) -> Any:
    code = {"i": 0, "u": 1, "f": 2, "b": 6}[array.dtype.kind]
    shape = (ctypes.c_int64 * array.ndim)(*array.shape)
    described = (array.ctypes.data, (1, 0), array.ndim, code, 8 * array.itemsize, 1, shape)
    return ctypes.byref(DLTensor(*described))


def inputs_of(folder: Path) -> dict[str, Any]:
    return {path.stem.removeprefix("input-"): np.load(path) for path in folder.glob("input-*.npy")}


# Each engine has a process, since a module's library calls back whichever host loaded it last.
# There, these are the calls that make a "request" and a "run", and the objects that they point to.
CALLS: dict[str, list[list[Any]]] = {}
KEPT: list[object] = []


def seconds(helper: str, what: str, times: int) -> float:
    """The time that the calls take in a loop in C, after as long a loop to warm up."""
    words = [word for call in CALLS[what] for word in [*call, *[0] * 6][:7]]
    table = (ctypes.c_void_p * len(words))(*(ctypes.cast(word, ctypes.c_void_p) for word in words))
    repeat, count = ctypes.CDLL(helper).repeat, ctypes.c_size_t(len(CALLS[what]))
    repeat(ctypes.c_size_t(times), table, count)
    start = perf_counter()
    status = repeat(ctypes.c_size_t(times), table, count)
    elapsed = perf_counter() - start
    assert status == 0, f"a {what} returned {status}"
    return elapsed / times


def tvm_results(folder: Path) -> tuple[Arrays, Arrays]:
    """Every argument of the graph, weights too, and every output."""
    import tvm
    from tvm.contrib import graph_executor

    def packed(name: str, index: int = 0, array: Any = None) -> list[Any]:
        function, address = module.module[name], ctypes.c_void_p()
        if array is not None:
            address = ctypes.cast(array.handle, ctypes.c_void_p)
        values, codes = (ctypes.c_int64 * 2)(index, address.value or 0), (ctypes.c_int * 2)(0, 7)
        KEPT.append((function, array))
        count, result = 0 if array is None else 2, [(ctypes.c_int64 * 1)() for _ in range(2)]
        return [tvm._ffi.base._LIB.TVMFuncCall, function.handle, values, codes, count, *result]

    text, library = (folder / "graph.json").read_text(), str(folder / "lib.so")
    module = graph_executor.create(text, tvm.runtime.load_module(library), tvm.cpu())
    module.load_params((folder / "model.params").read_bytes())
    inputs = {module.get_input_index(k): tvm.nd.array(v) for k, v in inputs_of(folder).items()}
    module.run(**inputs_of(folder))
    arguments = [module.get_input(at).numpy() for at in range(len(json.loads(text)["arg_nodes"]))]
    outputs = [module.get_output(at).numpy() for at in range(module.get_num_outputs())]
    CALLS["run"] = [packed("run")]
    CALLS["request"] = [
        *(packed("set_input", *given) for given in inputs.items()),
        packed("run"),
        *(packed("get_output", at, tvm.nd.array(array)) for at, array in enumerate(outputs)),
    ]
    return arguments, outputs


def as_computation(folder: Path, config: str, outputs: Arrays) -> None:
    import abi
    from session import Session

    files = (folder / name for name in ("graph.json", "lib.so", "model.params"))
    session = Session.load_tvm_module(*files)
    abi.call("odlax_Configure", session.handle, config)
    session.bind_by_id(inputs_of(folder))
    for output, array in zip(session.outputs(), outputs, strict=True):
        session.bind_output(output, array)
    run = session.runner("COMPUTE_INFERENCE")
    run()
    mode = abi.ENUMS["odla_compute_mode"].index("ODLA_COMPUTE_INFERENCE")
    execute = abi.LIBRARY.odla_ExecuteComputation
    CALLS["request"] = [[execute, session.handle, session.context, mode]]
    KEPT.append(session)


def as_standalone(folder: Path, arguments: Arrays, outputs: Arrays) -> None:
    import abi

    library, path = abi.LIBRARY, bytes(folder / "lib.so")
    library.UTVMRuntimeDSOModuleCreate.restype = library.UTVMRuntimeCreate.restype = abi.Value
    text = (folder / "graph.json").read_bytes()
    module = library.UTVMRuntimeDSOModuleCreate(path, ctypes.c_size_t(len(path)))
    runtime = library.UTVMRuntimeCreate(text, ctypes.c_size_t(len(text)), module)
    for index, array in enumerate(arguments):
        library.UTVMRuntimeSetInput(runtime, index, dl_tensor(array))
    library.UTVMRuntimeRun(runtime)
    for index, array in enumerate(outputs):
        library.UTVMRuntimeGetOutput(runtime, index, dl_tensor(array))
    CALLS["run"] = [[library.UTVMRuntimeRun, runtime]]


def odla_verdict(folder: Path, arguments: Arrays, expected: Arrays) -> str:
    """Runs the module in each way, and says whether every output has TVM's bits."""
    import abi

    found = [[np.zeros_like(array) for array in expected] for _ in range(3)]
    try:
        as_computation(folder, '{"execution_mode": "pipeline", "ipu_num": 3}', found[0])
        as_computation(folder, "{}", found[1])
    except abi.OdlaError as error:
        return str(error)
    as_standalone(folder, arguments, found[2])
    pairs = [pair for outputs in found for pair in zip(outputs, expected, strict=True)]
    return "equal" if all(a.tobytes() == b.tobytes() for a, b in pairs) else "DIFFERENT"


def alone(engine: ProcessPoolExecutor, other: ProcessPoolExecutor, *lap: Any) -> float:
    """The `seconds` of one engine while the other, whose idle workers would spin, is stopped."""
    process = other.submit(os.getpid).result()
    os.kill(process, signal.SIGSTOP)
    try:
        return engine.submit(seconds, *lap).result()
    finally:
        os.kill(process, signal.SIGCONT)


def compare(folder: Path, tvm: ProcessPoolExecutor, odla: ProcessPoolExecutor, helper: str) -> str:
    """Prints the row of one module, and gives its verdict."""
    verdict = odla.submit(odla_verdict, folder, *tvm.submit(tvm_results, folder).result()).result()
    if verdict != "equal":
        print(f"| {folder.name} | {verdict} | | | | |")
        return verdict
    times, cells = max(1, int(LAP_SECONDS / alone(tvm, odla, helper, "run", 20))), []
    for what in ("request", "run"):
        ours, theirs = [], []
        for _ in range(LAPS):
            ours.append(alone(odla, tvm, helper, what, times))
            theirs.append(alone(tvm, odla, helper, what, times))
        ratio = median(a / b for a, b in zip(ours, theirs, strict=True))
        cells += [f"{1e6 * median(theirs):.2f}", f"{ratio:.2f}"]
    print(f"| {folder.name} | {verdict} | {' | '.join(cells)} |", flush=True)
    return verdict


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    threads = sys.argv[2] if len(sys.argv) == 3 else str(len(os.sched_getaffinity(0)))
    os.environ.update(TVM_NUM_THREADS=threads, ODLA_NUM_THREADS=threads, ODLA_LOG="off")
    folders = sorted(path.parent for path in Path(sys.argv[1]).absolute().glob("*/graph.json"))
    tvm, odla = (ProcessPoolExecutor(1, get_context("spawn")) for _ in range(2))
    with tempfile.TemporaryDirectory() as scratch, tvm, odla:
        helper, source = f"{scratch}/repeat.so", Path(__file__).with_name("repeat.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", helper, source], check=True)
        print("| module | outputs | TVM's request, µs | ours / TVM | TVM's run, µs | ours / TVM |")
        print("| --- | --- | --- | --- | --- | --- |")
        verdicts = [compare(folder, tvm, odla, helper) for folder in folders]
    sys.exit(not verdicts or "DIFFERENT" in verdicts)


if __name__ == "__main__":
    main()
