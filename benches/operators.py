"""Times each ONNX operator beside ONNX Runtime, and prints the worst ratios first."""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter, process_time, sleep
from typing import Any

import numpy as np
import odla
import onnxruntime
from onnx import helper, numpy_helper, parser
from operator_cases import FAMILIES, SIZES, Case
from session import Array

LAP_SECONDS, LAPS = 0.005, 9
TOLERANCE = 1e-3
RANDOM = ("Random", "Bernoulli", "Multinomial")


def model_of(case: Case) -> tuple[bytes, dict[str, Array]]:
    """The model, and its inputs."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(case.inputs)]
    arrays = {name: np.array(x, order="C") for name, x in zip(names, case.inputs) if name}
    given = {name: x for name, x in arrays.items() if int(name[1:]) in case.given}
    outputs = [f"y{at}" for at in range(case.results)]
    node = helper.make_node(case.operator, names, outputs, domain=case.domain, **case.attributes)
    graph = helper.make_graph(
        parser.parse_graph(f"g () => () {{ {case.nodes} }}").node or [node],
        case.operator,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in arrays.items() if name not in given],
    )
    ml_opset = 5 if case.operator == "TreeEnsemble" else 3
    opsets = [helper.make_opsetid("", case.opset), helper.make_opsetid("ai.onnx.ml", ml_opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), given


def runner(
    runtime: Any, model: bytes, inputs: dict[str, Array], threads: int
) -> Callable[[], list[Array]]:
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return partial(session.run, None, inputs)


def settle() -> None:
    """Waits until no thread spins, as those of an engine do for a while after a run."""
    spent = LAP_SECONDS
    while spent > LAP_SECONDS / 10:
        start = process_time()
        sleep(LAP_SECONDS)
        spent = process_time() - start


def seconds(run: Callable[[], object]) -> float:
    if os.environ["ODLA_NUM_THREADS"] != "1":
        settle()
    run()  # The other engine has just had the caches.
    count, start = 0, perf_counter()
    while (spent := perf_counter() - start) < LAP_SECONDS:
        run()
        count += 1
    return spent / count


def agree(found: Array | list[dict[Any, float]], expected: Array) -> bool:
    if isinstance(found, list):
        return found == list(expected)
    if found.shape != expected.shape or found.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, TOLERANCE, TOLERANCE * abs(expected).mean())


def measure(case: Case, threads: int) -> list[float]:
    """Our speed over the peer's, and the seconds of each."""
    model, inputs = model_of(case)
    runs = [runner(runtime, model, inputs, threads) for runtime in (odla, onnxruntime)]
    if not case.operator.startswith(RANDOM) and not all(map(agree, *(run() for run in runs))):
        sys.exit(f"{case.operator} {case.note}: the results differ")
    laps = [[seconds(run) for run in runs] for _ in range(1 + LAPS)][1:]
    return [median(other / own for own, other in laps), *map(median, zip(*laps))]


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("operators", nargs="*", help="those to time, if not all")
    arguments.add_argument("--threads", type=int, default=1)
    options = arguments.parse_args()
    os.environ["ODLA_NUM_THREADS"] = str(options.threads)
    rows = []
    for size, sides in SIZES.items():
        for case in (case for family in FAMILIES for case in family(*sides)):
            name = f"{case.operator} {case.note}".strip()
            if case.operator in (options.operators or [case.operator]):
                try:
                    rows.append((measure(case, options.threads), name, size))
                except odla.Error:
                    raise
                except Exception as error:  # noqa: BLE001 (its errors share no other base)
                    print(f"ONNX Runtime does not run {name}: {str(error)[:120]}")
    print(f"{'operator':32}{'size':7}{'odla-rs µs':>12}{'peer µs':>12}{'speed':>8}")
    for (ratio, ours, theirs), name, size in sorted(rows):
        print(f"{name:32}{size:7}{ours * 1e6:12.1f}{theirs * 1e6:12.1f}{ratio:8.2f}")


if __name__ == "__main__":
    main()
