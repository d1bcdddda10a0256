"""The `odla` command, with NumPy to write its inputs and to read its outputs."""

import io
import json
import os
import pty
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper
from programs import ODLA, launch, odla, write_identity, write_model
from reference import normal
from session import Array

pytestmark = pytest.mark.usefixtures("scratch_folder")

LAYER = """layer (float[n, 16] x, float[8] shift) => (float[n, 8] y, int64[n] best) {
    product = MatMul(x, w)
    y = Add(product, shift)
    best = ArgMax<axis = 1, keepdims = 0>(y)
}"""


def odla_json(*arguments: object) -> Any:
    return json.loads(odla(*arguments, "--json"))


@pytest.fixture
def layer(scratch_folder: None) -> Array:
    """Writes the model, and its inputs in each form. Returns its first output."""
    x, w, shift = normal(3, 16), normal(16, 8), normal(8)
    write_model(LAYER, w=w)
    np.save("x.npy", x)
    np.save("s=1.npy", shift)
    np.savez("x.npz", x=x)
    np.savez_compressed("all.npz", shift=shift, x=x)
    return x @ w + shift


@pytest.mark.parametrize("inputs", ["all.npz", "shift=s=1.npy x=x.npy", "x.npz shift=s=1.npy"])
def test_run_saves_the_outputs(layer: Array, inputs: str) -> None:
    shown = odla("run", "model.onnx", *inputs.split(), "-o", "out.npz", "--threads", 2)
    saved = np.load("out.npz")
    assert list(saved) == ["y", "best"]
    assert_allclose(saved["y"], layer, atol=1e-5)
    assert_array_equal(saved["best"], layer.argmax(1), strict=True)
    assert shown.splitlines()[1].split() == ["best", "int64[3]", *map(str, layer.argmax(1))]


@pytest.mark.usefixtures("layer")
def test_run_without_inputs_says_what_the_model_takes() -> None:
    assert "input   x      float32[?, 16]" in odla("run", "model.onnx")
    first = odla_json("run", "model.onnx")["inputs"][0]
    assert first == {"name": "x", "type": "float32", "shape": [None, 16]}


@pytest.mark.usefixtures("layer")
def test_chosen_outputs_list_only_the_inputs_that_they_need() -> None:
    ports = odla_json("run", "model.onnx", "--outputs", "product")
    assert [port["name"] for port in ports["inputs"] + ports["outputs"]] == ["x", "product"]
    assert 'nearest is "product"' in odla("run", "model.onnx", "--outputs", "prodct", status=1)


def test_a_model_that_takes_nothing_runs() -> None:
    write_model("g () => (float y) { y = Neg(c) }", c=np.array(2, np.float32))
    odla("run", "model.onnx", "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), np.array(-2, np.float32), strict=True)


@pytest.mark.parametrize("code", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", *"efdU"])
def test_every_type_survives_in_every_order(code: str) -> None:
    x = np.array([["é", "", "a b"], ["長い", "x", "y"]]) if code == "U" else normal(2, 3) ** 2 * 20
    x = x.astype(code)
    write_identity(np.dtype(object) if code == "U" else x.dtype)
    for given in x, np.asfortranarray(x), x.astype(x.dtype.newbyteorder()), x[:0]:
        np.save("x.npy", given)
        odla("run", "model.onnx", "x.npy", "-o", "y.npy")
        assert_array_equal(np.load("y.npy"), given)
        assert np.load("y.npy").dtype.kind == x.dtype.kind


def test_bfloat16_is_saved_as_raw_bytes() -> None:
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)
    x = np.array([[1.5, -2.0]], dtype)
    np.save("x.npy", x)
    assert "1.5 -2.0" in odla("run", write_identity(dtype), "x.npy", "-o", "y.npy")
    assert np.load("y.npy").tobytes() == x.tobytes()


@pytest.mark.parametrize(
    ("x", "values"),
    [
        (np.array([[0.5, np.nan, -np.inf]]), [0.5, "NaN", "-inf"]),
        (np.array([[2**64 - 1]], np.uint64), [2**64 - 1]),
        (np.array([[True], [False]]), [True, False]),
    ],
)
def test_json_has_every_element(x: Array, values: list[object]) -> None:
    np.save("x.npy", x)
    [output] = odla_json("run", write_identity(x.dtype), "x.npy")["outputs"]
    assert (output["shape"], output["values"]) == (list(x.shape), values)


@pytest.mark.parametrize("x", [np.array([[1e300, 1e-300, 1 / 3]]), np.array([[0.1, 3e38]], "f4")])
def test_the_text_of_a_float_reads_back_exactly(x: Array) -> None:
    np.save("x.npy", x)
    shown = odla("run", write_identity(x.dtype), "x.npy").split("]")[1].split()
    assert [float(text) for text in shown] == [float(str(element)) for element in x.flat]


@pytest.mark.parametrize(("level", "warnings"), [("", 1), (" Off", 0), ("loud", 2), ("debug", 1)])
def test_the_log_level_is_read_as_in_the_library(level: str, warnings: int) -> None:
    config = "\x1b[2J.json"
    Path(config).write_text('{"thread": 1}')
    write_model("g (float[4] x) => (float[4] y) { y = Neg(x) }")
    command = [str(ODLA), "bench", "model.onnx", "--runs", "1"]
    environment = os.environ | {"ODLA_LOG": level, "ODLA_CONFIG": config}
    log = subprocess.run(command, env=environment, capture_output=True, check=True).stderr
    assert (log.count(b"[odla WARN]"), b"[odla DEBUG]" in log) == (warnings, level == "debug")
    assert b"\x1b" not in log


@pytest.mark.parametrize("name", ["../up", "/onnx::Add_1", "a=b", "é\x1b[2J\n\u202e"])
def test_names_stay_text(name: str) -> None:
    x = normal(1, 2)
    np.save("x.npy", x)
    model = write_identity(x.dtype, name)
    shown = [
        odla("run", model),
        odla("run", model, f"{name}=x.npy", "-o", "out.npz"),
        odla("run", model, "other=x.npy", status=1),
        odla("bench", model, "--runs", 1, "--profile"),
    ]
    assert all(line.isprintable() for text in shown for line in text.split("\n"))
    assert_array_equal(np.load("out.npz")[f"{name}/out"], x)
    assert sorted(map(str, Path().iterdir())) == ["model.onnx", "out.npz", "x.npy"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("run model.onnx x.npz", 1, 'nothing is given for "shift" float32[8]'),
        ("run model.onnx -o out.npz", 1, 'nothing is given for "x"'),
        ("run model.onnx z=x.npy", 1, 'named "z": the model takes "x" float32[?, 16], "shift"'),
        ("run model.onnx shift=x.npy", 1, "expected float32[8], found float32[3, 16]"),
        ("run model.onnx shift=double.npy", 1, "expected float32[8], found float64[8]"),
        ("run model.onnx x.npy", 1, "NAME=FILE.npy"),
        ("run model.onnx x=all.npz", 1, "without NAME="),
        ("run model.onnx all.npz x=x.npy", 1, 'input "x" is given twice'),
        ("run model.onnx x=absent.npy", 1, "absent.npy: No such file"),
        ("run model.onnx all.npz -o out.npy", 1, "the model has 2 outputs"),
        ("run model.onnx all.npz -o absent/out.npz", 1, "absent/out.npz has no such folder"),
        ("run model.onnx all.npz -o out.txt", 2, ".npz or .npy"),
        ("run absent.onnx", 1, "absent.onnx"),
        ("run x.npy", 1, "not an ONNX model"),
        ("model.onnx", 2, "use 'odla run model.onnx'"),
        ("bench.onnx x.npy", 2, "use 'odla run bench.onnx'"),
        ("bnch model.onnx", 2, "a similar subcommand exists: 'bench'"),
        ("bench model.onnx --tuning use_cache", 2, "--tuning use_cache needs --cache-file FILE"),
        ("bench model.onnx --tuning tune_and_cache", 2, "needs --cache-file FILE"),
        ("bench model.onnx --cache-file absent.json", 1, "--tuning tune_and_cache makes it"),
        ("bench model.onnx --threads 0", 2, "--threads"),
        ("bench model.onnx --seconds nan", 2, "--seconds"),
        ("bench model.onnx --shape 2xq", 2, "such as 1x128"),
        ("bench model.onnx --shape x=2x3", 1, "expected float32[?, 16], found float32[2, 3]"),
        ("bench model.onnx --shape 2x3", 1, "[2, 3] fits no input"),
        ("bench model.onnx --shape 1000000000000000x16", 4, 'input "x"'),
    ],
)
@pytest.mark.usefixtures("layer")
def test_mistakes_are_named(arguments: str, status: int, message: str) -> None:
    np.save("double.npy", np.zeros(8))
    assert message in odla(*arguments.split(), status=status)


@pytest.mark.parametrize("start", ["", "\n  ", "\ufeff"])
def test_a_tvm_graph_asks_for_its_library(start: str) -> None:
    Path("graph.json").write_text(start + '{"nodes": [], "arg_nodes": [], "heads": []}')
    assert "--tvm-library" in odla("run", "graph.json", status=1)


def test_tuning_flags_complete_each_other_and_the_configuration(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    text = "g (float[1, 24, 20, 20] x) => (y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
    model, cache = write_model(text, w=normal(24, 24, 3, 3)), Path("cache.json")

    def timed(config: object, *flags: object) -> int:
        Path("config.json").write_text(json.dumps({"build": {"tuning": config}}))
        monkeypatch.setenv("ODLA_CONFIG", "config.json")
        cache.unlink(missing_ok=True)
        return int(odla_json("compile", model, "-o", "m.odla", *flags)["timed_candidates"])

    assert timed({"mode": "tune_and_cache"}, "--cache-file", cache) > 0
    assert timed({"cache_file": str(cache)}, "--tuning", "tune_and_cache") > 0
    monkeypatch.delenv("ODLA_CONFIG")
    winners = json.loads(cache.read_text())
    for own in winners["machines"].values():
        own.update(dict.fromkeys(own, "winograd tile=2 rows=17 depth=32"))
    cache.write_text(json.dumps(winners))

    def blocks(*flags: object) -> list[object]:
        return [
            step["blocks"] for step in odla_json("inspect", model, "--runs", 1, *flags)["steps"]
        ]

    tuned = blocks("--tuning", "use_cache", "--cache-file", cache)
    assert blocks("--cache-file", cache) == tuned != blocks()
    assert blocks("--tuning", "disabled", "--cache-file", cache) == blocks()


@pytest.mark.parametrize(("rows", "unit"), [(1, "B"), (64, "KiB"), (1 << 15, "MiB")])
def test_a_size_has_the_unit_that_suits_it(rows: int, unit: str) -> None:
    text = "g (float[n, 16] x) => (y) { a = Softmax(x) y = ReduceMax(a) }"
    arguments = write_model(text), "--shape", f"{rows}x16", "--runs", 1
    expected = odla_json("bench", *arguments)["arena_bytes"] / 1024 ** "BKM".index(unit[0])
    for command in ("bench", "inspect"):
        [(number, found)] = re.findall(r"(?m)^arena +(\S+) (\w+)", odla(command, *arguments))
        assert (float(number), found) == (pytest.approx(expected, 1e-3), unit)


def test_an_unsupported_operator_has_its_own_status() -> None:
    model = write_model("g (float[1] x) => (float[1] y) { y = Frobnicate(x) }")
    assert "Frobnicate" in odla("run", model, status=3)


def saved(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def header(descr: str, *shape: int) -> bytes:
    file = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
    return file.getvalue()


BAD_ARRAYS = {
    "not a valid .npy": b"",
    "not a valid .npz": b"PK\x03\x04",
    "needs 16 bytes, found 15": saved(np.zeros((2, 2), np.float32))[:-1],
    "found 0": header("<f4", 10**6, 10**5),
    "0 bytes are not 1 strings": header("<U1000000000000", 1),
    "NumPy type <c8": saved(np.zeros(1, np.complex64)),
    "NumPy type |O": saved(np.array([None])),
    "record type": saved(np.zeros(1, "f4,i4")),
}


@pytest.mark.parametrize("message", BAD_ARRAYS)
def test_bad_arrays_are_refused(message: str) -> None:
    Path("x.npy").write_bytes(BAD_ARRAYS[message])
    assert message in odla("run", write_identity(np.dtype("f4")), "x.npy", status=1)


def test_a_shape_beyond_any_memory_is_refused() -> None:
    Path("x.npy").write_bytes(header("<f4", 2**40, 2**40))
    assert "too large" in odla("run", write_identity(np.dtype("f4")), "x.npy", status=4)


@pytest.mark.parametrize(("descr", "cap"), [("<f4", 200), (">f4", 500)])
def test_an_array_that_does_not_fit_has_the_status_for_memory(descr: str, cap: int) -> None:
    with open("x.npy", "wb") as file:
        file.truncate(file.write(header(descr, 64, 1 << 20)) + (256 << 20))
    model = write_identity(np.dtype("f4"))
    capped = f'ulimit -v {cap << 10} && exec "$@"'
    assert "x.npy" in launch(Path("sh"), "-c", capped, "sh", ODLA, "run", model, "x.npy", status=4)


@pytest.mark.parametrize(
    ("arguments", "rows"), [("", 1), ("--shape 5x16", 5), ("-s x=7,16", 7), ("x.npz", 3)]
)
@pytest.mark.usefixtures("layer")
def test_bench_makes_up_what_is_not_given(arguments: str, rows: int) -> None:
    report = odla_json("bench", "model.onnx", *arguments.split(), "--runs", 4, "-t", 2)
    assert [port["shape"] for port in report["inputs"]] == [[rows, 16], [8]]
    assert (report["runs"], report["threads"], report["profile"]) == (4, 2, None)
    assert 0 < report["min_seconds"] <= report["median_seconds"] <= report["p90_seconds"]


def test_a_profile_counts_the_work_of_one_run() -> None:
    text = """g (int64 turns, float[4, 16] x) => (float[4, 16] y) {
        y = Loop(turns, , x) <body = turn (int64 i, bool go, float[4, 16] a) => (on, b) {
            on = Identity(go)
            b = MatMul(a, w)
        }>
    }"""
    np.save("turns.npy", np.array(5))
    arguments = "bench", write_model(text, w=normal(16, 16)), "turns=turns.npy", "-p", "--runs", 3
    profile = odla_json(*arguments)["profile"]
    [step] = [step for step in profile["steps"] if step["flops"]]
    assert (step["source"], step["result"]) == ("b", "float32[4, 16]")
    assert (step["calls"], step["flops"]) == (5, 5 * 2 * 4 * 16 * 16)
    speed = step["flops"] / step["seconds"] / 1e9
    assert step["share_of_peak"] == pytest.approx(speed / profile["peak_gflops_per_second"])
    total = pytest.approx(profile["total"]["seconds"])
    assert sum(kernel["seconds"] for kernel in profile["kernels"]) == total
    assert odla(*arguments).count(step["kernel"]) == 2


def test_help_and_completions() -> None:
    overview = odla("--help")
    assert "Examples:" in overview
    commands = re.findall(r"(?m)^  (?!help)(\w+)", overview.split("Commands:")[1].split("\n\n")[0])
    assert {"run", "bench", "completions"} <= set(commands)
    assert all("Examples:" in odla(command, "--help") for command in commands)
    assert "--output <" in odla("run", "--help").split("Build options:")[0]
    assert "--profile" in odla("completions", "bash")


@pytest.mark.usefixtures("layer")
def test_long_work_shows_its_progress_on_a_terminal_alone() -> None:
    command = [str(ODLA), "bench", "model.onnx", "--seconds"]
    assert subprocess.run([*command, "0.3"], capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    with subprocess.Popen([*command, "30"], stdout=subprocess.PIPE, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while not re.search(rb"\rtiming\.\.\. \[#* +\] +\d+% [\d.]+ s", shown):
            shown += os.read(screen, 100)
        process.kill()
    os.close(screen)
