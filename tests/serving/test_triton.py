"""The backend in a real Triton server. TRITON_REQUESTS sets the length of the run under load."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import odla
import pytest
from onnx import numpy_helper, parser
from triton_server import PROTOCOLS, running
from tritonclient.utils import InferenceServerException as Refusal

RANDOM = np.random.default_rng(0)
TABLE, WEIGHTS = RANDOM.standard_normal((2, 64, 64), np.float32)
EMBED = "g (int64[n,len] ids) => (float[n,len,64] y) { e = Gather(table, ids) y = MatMul(e, w) }"
JOIN = """g (float[n] past, int64[m] ids) => (float[?] all, float total)
    { x = Gather(table, ids) all = Concat <axis=0> (past, x) total = ReduceSum <keepdims=0> (all) }"""
ADD = "g (float[n,2] before, float[n,2] x) => (float[n,2] after, float[n,2] y) { after = Add(before, x) y = Neg(after) }"


def model(text, **weights):
    own = parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    own.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return {"model.onnx": own.SerializeToString()}


def config(rest="", **parameters):
    entry = 'parameters {{ key: "{}" value {{ string_value: {!r} }} }}'
    return " ".join(
        [
            'backend: "odla"',
            rest,
            *(entry.format(key, json.dumps(own)) for key, own in parameters.items()),
        ]
    )


def floats(*values):
    return np.array(values, np.float32)


def assert_embedded(client, name, ids):
    np.testing.assert_allclose(
        client.infer(name, {"ids": ids}, "y")[0], TABLE[ids] @ WEIGHTS, 1e-4, 1e-4
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running(tmp_path_factory.mktemp("triton")) as own:
        own.add("embed", model(EMBED, table=TABLE, w=WEIGHTS))
        yield own


@pytest.fixture(params=PROTOCOLS)
def client(server, request):
    return server.client(request.param)


def test_the_configuration_is_completed_from_the_model(server, client):
    found = server.client("http").own.get_model_config("embed")
    ports = [
        (own["name"], own["data_type"], own["dims"]) for own in found["input"] + found["output"]
    ]
    assert ports == [("ids", "TYPE_INT64", [-1]), ("y", "TYPE_FP32", [-1, 64])]
    assert found["max_batch_size"] == 4 and "dynamic_batching" in found
    assert_embedded(client, "embed", RANDOM.integers(0, 64, (3, 5)))


def test_a_stored_executable_is_served_and_instances_share_its_weights(server):
    w = RANDOM.standard_normal((4096, 2048), np.float32)
    files = model("g (float[n,4096] x) => (float[n,2048] y) { y = MatMul(x, w) }", w=w)
    stored = {"model.odla": odla.InferenceSession(files["model.onnx"]).to_bytes()}
    for name, own in {"wide": files, "stored": stored}.items():
        before, x = server.resident_mib(), RANDOM.standard_normal((1, 4096), np.float32)
        server.add(name, own, config("instance_group { count: 6 kind: KIND_CPU }"))
        with ThreadPoolExecutor(6) as pool:
            for [y] in pool.map(
                lambda own, x=x: server.client().infer(own, {"x": x}, "y"), [name] * 24
            ):
                np.testing.assert_allclose(y, x @ w, 1e-3, 1e-3)
        assert server.resident_mib() - before < 3 * w.nbytes / 2**20


def test_strings_bools_and_scalars(server):
    text = "g (string[?] s, bool c) => (string[?] t, bool d) { t = StringConcat(s, s) d = Not(c) }"
    server.add("text", model(text))
    for client in map(server.client, PROTOCOLS):
        feed = {"s": np.array(["é\0a".encode(), b""], object), "c": np.array([True])}
        t, d = client.infer("text", feed, "t", "d")
        assert (t.tolist(), d.tolist()) == (["é\0aé\0a".encode(), b""], [False])
        with pytest.raises(Refusal, match='"s": string 1 is not UTF-8'):
            client.infer("text", feed | {"s": np.array([b"a", b"\xff"], object)}, "t")


def test_a_batch_gives_each_request_its_own_answer_or_error(server):
    patient = "max_batch_size: 8 dynamic_batching { max_queue_delay_microseconds: 20000000 }"
    server.add("patient", model(EMBED, table=TABLE, w=WEIGHTS), config(patient))
    text = "g (float[n,2] x) => (float[n,2] y) { y = Softmax <axis=0> (x) }"
    server.add("across", model(text), config(patient))

    def ask(place):
        client = server.client()
        if place == 3:
            with pytest.raises(Refusal, match="index 64 is out of range"):
                client.infer("patient", {"ids": np.array([[64]])}, "y")
        else:
            assert_embedded(client, "patient", np.array([[place]]))
        assert client.infer("across", {"x": floats([place, 1])}, "y")[0].tolist() == [[1, 1]]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ask, range(8)))
    [counts] = server.client("http").own.get_inference_statistics("patient")["model_stats"]
    assert (counts["execution_count"], counts["inference_stats"]["fail"]["count"]) == (1, 1)


def test_sequences_keep_their_own_state(server):
    files = model(JOIN, table=np.arange(10, dtype=np.float32))
    server.add(
        "join",
        files,
        config("instance_group { count: 2 kind: KIND_CPU }", keep_state={"all": "past"}),
    )
    for client in map(server.client, PROTOCOLS):

        def step(name, index, client=client, **options):
            past = {"past": options.pop("past")} if "past" in options else {}
            feed = {"ids": np.array([index])} | past
            return client.infer("join", feed, "total", sequence_id=name, **options)[0].item()

        assert step(1, 2, past=floats(100), sequence_start=True) == 102
        assert step("b", 3, past=floats(), sequence_start=True) == 3
        with pytest.raises(Refusal, match="index 10 is out of range"):
            step(1, 10)
        with pytest.raises(Refusal, match="only a sequence's first request"):
            step(1, 1, past=floats(0))
        assert [step(1, 4), step("b", 5, sequence_end=True), step(1, 1, sequence_end=True)] == [
            106,
            8,
            107,
        ]
        with pytest.raises(Refusal, match='"past"'):
            step(1, 1, sequence_start=True)
        with pytest.raises(Refusal, match="start it again"):
            step(1, 1, sequence_end=True)


def test_a_fixed_state_starts_as_zeros_and_abandoned_sequences_harm_no_other(server):
    direct = (
        "max_batch_size: 2 sequence_batching { max_sequence_idle_microseconds: 1000000 direct {} }"
    )
    server.add("add", model(ADD), config(direct, keep_state={"after": "before"}))
    client, x = server.client(), {"x": floats([1, 2])}
    client.infer("add", x, "y", sequence_id=9, sequence_start=True)
    turns = 1
    for other in 1, 2, 3:
        assert client.infer("add", x, "y", sequence_id=other, sequence_start=True)[0].tolist() == [
            [-1, -2]
        ]
        for _ in range(8):
            time.sleep(0.2)
            turns += 1
            assert client.infer("add", x, "y", sequence_id=9)[0].tolist() == [[-turns, -2 * turns]]
    client.infer("add", x, "y", sequence_id=9, sequence_end=True)


@pytest.mark.parametrize(
    ("files", "text", "message"),
    [
        ({"other.onnx": b""}, config(), "has none of"),
        ({"model.onnx": b"GGUF\3"}, config(), "it is a GGUF file"),
        (
            model(ADD),
            config('input { name: "z" data_type: TYPE_FP32 dims: 1 }'),
            'no input is named "z"',
        ),
        (
            model(ADD),
            config('input { name: "x" data_type: TYPE_FP64 dims: [1, 2] }'),
            "float32.*TYPE_FP64",
        ),
        (
            model(ADD),
            config('output { name: "y" data_type: TYPE_FP32 dims: [1, 3] }'),
            r"\[\?, 2\].*\[1, 3\]",
        ),
        (model(ADD), config(config={"precision": "low"}), "low"),
        (model(ADD), config(config={"extensions": ["x.so"]}), "extensions"),
        (model(ADD), config(keep_state={"after": "z"}), 'no input is named "z"'),
        (
            model(ADD),
            config("dynamic_batching {}", keep_state={"after": "before"}),
            "needs sequence_batching",
        ),
    ],
)
def test_a_bad_model_is_refused_with_its_cause(server, files, text, message):
    with pytest.raises(Refusal, match=message):
        server.add(f"bad{len(os.listdir(server.repository))}", files, text)
    assert_embedded(server.client(), "embed", np.array([[1]]))


def test_sixteen_clients_get_their_own_answers_and_memory_stays_flat(server):
    def load(seed, count):
        client, random = server.client(list(PROTOCOLS)[seed % 2]), np.random.default_rng(seed)
        for turn in range(count):
            ids = random.integers(0, 64, random.integers(1, [4, 4]))
            if turn % 10:
                assert_embedded(client, "embed", ids)
                continue
            wrong = [{"ids": ids + 64}, {"ids": ids[0]}, {"ids": ids.astype(np.int32)}, {"id": ids}]
            with pytest.raises(Refusal):
                client.infer("embed", wrong[turn // 10 % 4], "y")
        client.own.close()

    requests, sizes = int(os.environ.get("TRITON_REQUESTS", "6400")), []
    with ThreadPoolExecutor(16) as pool:
        for lap in range(5):
            list(pool.map(load, range(16 * lap, 16 * lap + 16), [requests // 80] * 16))
            sizes.append(server.resident_mib())
    print("resident MiB after each fifth:", sizes)
    assert sizes[-1] - sizes[1] < 8
