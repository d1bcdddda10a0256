"""The Python package, as ONNX Runtime's users call it, beside ONNX Runtime."""

import copy
import ctypes
import gc
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import odla
import onnxruntime as ort
import pytest
from abi import ROOT
from models import assert_all_close, parse
from nodes import node
from onnx import helper
from reference import normal

DIGITS = ROOT / "examples/digits/digits.onnx"
SUM = "g (float[n,3] x, float[3] b) => (float[n,3] y, float[n,3] z) { y = Add(x, b) z = Relu(y) }"


def both(model):
    source = model.SerializeToString()
    return odla.InferenceSession(source), ort.InferenceSession(source)


def test_a_program_for_onnx_runtime_runs_with_its_import_changed():
    def program(runtime):
        options = runtime.SessionOptions()
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1000 // 500, False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
        session = runtime.InferenceSession(DIGITS, sess_options=options, providers=providers)
        assert session.get_providers() == ["CPUExecutionProvider"]
        feed = {session.get_inputs()[0].name: np.load(DIGITS.with_suffix(".npy"))}
        return session.run(
            [port.name for port in session.get_outputs()], feed, runtime.RunOptions()
        )

    assert_all_close(program(odla), program(ort))


def test_ports_and_metadata_are_described_alike_and_survive_pickling():
    model = parse("""g (double[batch,?,2] x, string[1] s, int8 i) => (double[batch,?,2] y, string[1] t, int8 j)
        { y = Neg(x) t = Identity(s) j = Neg(i) }""")
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "négation", "of a graph"
    helper.set_model_props(model, {"classes": "a\nb"})
    ours, theirs = both(model)
    for session in ours, pickle.loads(pickle.dumps(ours)):
        for side in "get_inputs", "get_outputs":
            found, expected = (
                [(x.name, x.type, x.shape) for x in getattr(own, side)()]
                for own in (session, theirs)
            )
            assert found == expected
        for field, value in vars(session.get_modelmeta()).items():
            assert value == getattr(theirs.get_modelmeta(), field)


@pytest.mark.parametrize(
    "labels", [{"classlabels_int64s": [4, 9]}, {"classlabels_strings": ["a", "é"]}]
)
def test_a_zip_map_gives_dictionaries(labels):
    model, [scores] = node("ZipMap", normal(3, 2), domain="ai.onnx.ml", **labels)
    ours, theirs = both(model)
    for session in ours, pickle.loads(pickle.dumps(ours)):
        assert session.run(None, {"x0": scores}) == theirs.run(None, {"x0": scores})
        assert session.get_outputs()[0].type == theirs.get_outputs()[0].type
        assert session.get_modelmeta().custom_metadata_map == {}


def test_any_array_or_list_is_taken():
    ours, theirs = both(parse(SUM))
    x, b = normal(4, 3), normal(3)
    unaligned = np.frombuffer(b"_" + x.tobytes(), np.float32, offset=1).reshape(4, 3)
    for same in (
        np.asfortranarray(x),
        np.repeat(x, 2, 0)[::2],
        x.astype(">f4"),
        unaligned,
        x.tolist(),
    ):
        assert_all_close(
            ours.run(None, {"x": same, "b": tuple(b)}), theirs.run(None, {"x": x, "b": b})
        )
    assert ours.run(["z"], {"x": x[:0], "b": [1, 2, 3]})[0].shape == (0, 3)


def test_scalars_strings_and_bfloat16():
    text = """g (int64 n, bool c, string[?] s, bfloat16[2] h) => (int64 m, bool d, string[?] t, bfloat16[2] i)
        { m = Neg(n) d = Not(c) t = StringConcat(s, s) i = Neg(h) }"""
    session = odla.InferenceSession(parse(text).SerializeToString())
    h = np.array([1.5, -2], ml_dtypes.bfloat16)
    for s in ["é\0", ""], np.array(["é\0", ""], object), ["é\0".encode(), b""]:
        m, d, t, i = session.run(None, {"n": 2**62 + 1, "c": np.True_, "s": s, "h": h})
        assert (m.shape, int(m), d, t.tolist()) == ((), -(2**62) - 1, False, ["é\0é\0", ""])
        assert i.dtype == h.dtype and (i == -h).all()
    feed = {"n": 1, "c": True, "s": np.array(["a"]), "h": h}
    assert session.run(["t"], feed)[0].tolist() == ["aa"]
    for wrong, message in [
        ({"n": 1.5}, r"expected int64\[\], found float64"),
        ({"n": 2**63}, "expected int64"),
        ({"s": [1]}, "expected string"),
        ({"s": [b"\xff"]}, '"s".*utf-8'),
    ]:
        with pytest.raises(odla.InvalidArgument, match=message):
            session.run(None, feed | wrong)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (
            None,
            {"x": np.zeros((1, 3)), "b": [0] * 3},
            r"expected float32\[\?, 3\], found float64\[1, 3\]",
        ),
        (None, {"x": [[0] * 4], "b": [0] * 3}, r"expected float32\[\?, 3\], found float32\[1, 4\]"),
        (None, {"x": [[0], []], "b": [0] * 3}, '"x": expected float32'),
        (None, {"x": None, "b": [0] * 3}, '"x": expected float32'),
        (None, {"X": [[0] * 3]}, "no input is named 'X'.*\"x\" float32"),
        (None, {"x": [[0] * 3]}, 'lacks the inputs ."b" float32'),
        (["w"], {}, "no output is named 'w'.*\"y\" float32"),
        ("y", {}, "expected a list"),
    ],
)
def test_a_wrong_feed_shows_both_sides(names, feed, message):
    session = odla.InferenceSession(parse(SUM).SerializeToString())
    good = {"x": normal(2, 3), "b": normal(3)}
    session.run(None, good)
    with pytest.raises(ValueError, match=message):
        session.run(names, feed)
    assert_all_close(session.run(["y"], good), [good["x"] + good["b"]])


@pytest.mark.parametrize("size", [4, 100_000])
def test_results_are_the_callers_own(size):
    text = f"""g (float[{size}] x) => (float[{size}] y, float[{size}] same, float[{size}] twin, float[{size}] c)
        {{ y = Add(x, w) same = Identity(x) twin = Identity(y) c = Identity(w) }}"""
    w = normal(size)
    session, kept = odla.InferenceSession(parse(text, w=w).SerializeToString()), []
    for turn in range(6):
        x = normal(size)
        results, expected = session.run(None, {"x": x}), [x + w, x.copy(), x + w, w]
        if turn % 3 == 0:
            kept.append((results, expected))
            continue
        for found, wanted in zip(results, expected):
            np.testing.assert_array_equal(found, wanted)
            found[...] = np.nan
        assert not np.isnan(x).any()
    del session
    gc.collect()
    for results, expected in kept:
        assert_all_close(results, expected)


def test_outputs_are_written_in_place():
    session = odla.InferenceSession(parse(SUM).SerializeToString())
    x, b, y = normal(2, 3), normal(3), normal(2, 3)
    z, found = session.run(["z", "y"], {"x": x, "b": b}, out={"y": y})
    assert found is y
    assert_all_close([y, z], [x + b, np.maximum(x + b, 0)])
    frozen = np.broadcast_to(y, y.shape)
    for wrong in normal(1, 3), normal(3, 3), np.zeros((2, 3)), normal(3, 2).T, frozen, [0] * 6:
        with pytest.raises(odla.InvalidArgument, match='"y"'):
            session.run(None, {"x": x, "b": b}, out={"y": wrong})


def test_bindings_and_values_work_as_in_onnx_runtime():
    def program(runtime, session):
        binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_ortvalue_input("b", runtime.OrtValue.ortvalue_from_numpy(b))
        binding.bind_output("z")
        binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        z = binding.get_outputs()[0]
        assert (z.shape(), z.data_type(), z.device_name()) == ([2, 3], "tensor(float)", "cpu")
        feed = {"x": z, "b": runtime.OrtValue.ortvalue_from_numpy(b)}
        [again] = session.run_with_ort_values(["y"], feed)
        return [y, *binding.copy_outputs_to_cpu(), again.numpy(), *session.run(["y"], feed)]

    x, b, (ours, theirs) = normal(2, 3), normal(3), both(parse(SUM))
    assert_all_close(program(odla, ours), program(ort, theirs))
    binding = ours.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, 0)
    binding.bind_cpu_input("b", b)
    with pytest.raises(odla.InvalidArgument, match="NULL"):
        ours.run_with_iobinding(binding)


class Foreign:
    """An array of some other library, which may be too old for DLPack's versions."""

    def __init__(self, array, is_old=False):
        self.array, self.is_old = array, is_old
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, **options):
        if self.is_old and "max_version" in options:
            raise TypeError("max_version")
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("is_old", [False, True])
def test_dlpack_goes_in_and_out_without_copies(is_old):
    session = odla.InferenceSession(parse(SUM).SerializeToString())
    x, b, z = normal(2, 3), normal(6)[::2], normal(2, 3)
    owners = sys.getrefcount(x)
    feed = {"x": Foreign(x, is_old), "b": Foreign(b, is_old)}
    [y] = session.run(["y"], feed, out={"z": Foreign(z, is_old)}, dlpack=True)
    del feed
    assert sys.getrefcount(x) == owners
    assert (y.shape, y.dtype, y.device) == ((2, 3), "float32", "cpu")
    first, second = np.from_dlpack(Foreign(y, is_old)), np.from_dlpack(y)
    assert np.shares_memory(first, second) and not np.shares_memory(first, y.numpy())
    assert not np.shares_memory(first, np.from_dlpack(y, copy=True))
    assert_all_close(session.run(["y"], {"x": y, "b": b}), [x + b + b])
    del y, second
    assert_all_close([first, z], [x + b, np.maximum(x + b, 0)])
    with pytest.raises(odla.InvalidArgument, match="expected float32.*found float64"):
        session.run(None, {"x": Foreign(np.zeros((2, 3))), "b": b})


def test_state_is_kept_read_cut_and_reset():
    text = "g (float[n] past, float[m] x) => (float[?] all, float total) { all = Concat <axis=0> (past, x) total = ReduceSum <keepdims=0> (all) }"
    session = odla.InferenceSession(parse(text).SerializeToString(), keep_state={"all": "past"})
    assert session.run(None, {"past": [1], "x": [2]}) == [3]
    assert session.run(None, {"x": [3, 4]}) == [10]
    with pytest.raises(odla.InvalidArgument, match="reset_state"):
        session.run(None, {"past": [1], "x": [2]})
    other = copy.copy(session)
    assert other.run(None, {"past": [], "x": [7]}) == [7]
    session.get_state("past")[...] = 0
    session.truncate_state(3)
    assert session.run(["all"], {"x": [5]})[0].tolist() == [1, 2, 3, 5]
    session.reset_state()
    with pytest.raises(odla.InvalidArgument, match='lacks the inputs ."past"'):
        session.run(None, {"x": [2]})
    assert pickle.loads(pickle.dumps(session)).run(None, {"past": [4], "x": [2]}) == [6]


def test_a_stored_executable_loads_from_a_file_or_from_bytes(tmp_path):
    session, feed = odla.InferenceSession(DIGITS), {"image": normal(5, 64)}
    session.store(tmp_path / "m.odla")
    for source in tmp_path / "m.odla", session.to_bytes():
        options = odla.SessionOptions(intra_op_num_threads=1)
        loaded = odla.InferenceSession(source, options, executor="parallel", device="cpu")
        np.testing.assert_array_equal(loaded.run(None, feed), session.run(None, feed))
        with pytest.raises(odla.InvalidArgument, match="precision"):
            odla.InferenceSession(source, precision="bf16")


def test_what_would_change_results_is_honoured_or_refused(tmp_path):
    info = odla.InferenceSession(
        DIGITS, odla.SessionOptions(intra_op_num_threads=1)
    ).compilation_info()
    assert info["threads"] == 1
    with pytest.raises(odla.Unsupported):
        odla.SessionOptions().add_initializer("w", None)
    with pytest.raises(odla.Unsupported, match="store"):
        odla.InferenceSession(DIGITS, odla.SessionOptions(optimized_model_filepath="x.onnx"))
    with pytest.raises(AttributeError):
        odla.SessionOptions().intra_op_threads = 1
    with pytest.raises(FileNotFoundError, match="absent.onnx"):
        odla.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(odla.InvalidArgument, match="not an ONNX model"):
        odla.InferenceSession(b"GGUF\3")
    with pytest.raises(odla.Error, match="cuda:99"):
        odla.InferenceSession(DIGITS, device="cuda:99")
    providers = ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns(UserWarning) as warned:
        assert odla.InferenceSession(DIGITS, providers=providers).device == "cpu"
    assert "CoreML" in str(warned[0].message) and "cuda:99" in str(warned[1].message)


def test_a_notebook_shows_the_profile_and_names_stay_text():
    model = parse(SUM)
    model.graph.node[1].name = '"></iframe><script>alert(1)</script>'
    profile = odla.InferenceSession(model.SerializeToString()).profile(
        {"x": normal(2, 3), "b": [0] * 3}
    )
    assert "alert(1)" in profile.html and "<script>alert" not in profile.html
    assert profile._repr_html_().count("<") == 2


def test_the_package_is_the_command_too():
    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "odla", *arguments], capture_output=True, text=True, check=False
        )

    assert "probabilities" in command("run", DIGITS, DIGITS.with_suffix(".npy")).stdout
    assert [command(*line).returncode for line in (["run", "absent.onnx"], ["walk"])] == [1, 2]


def test_the_module_keeps_the_c_api_to_itself():
    module = ctypes.CDLL(odla._native.__file__)
    assert hasattr(module, "PyInit__native") and not hasattr(module, "odla_CreateComputation")
