"""The example for Ray, on a cluster of two nodes on loopback."""

import json
import os
import signal
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import odla
import onnxruntime
import pytest
import ray
from ray import serve
from ray.cluster_utils import Cluster
from triton_server import free_port

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import ray_cluster as example

MODEL = example.DIGITS / "digits.onnx"
IMAGES = np.random.default_rng(0).random((600, 64), np.float32)
DIGITS = onnxruntime.InferenceSession(MODEL).run(None, {"image": IMAGES})[0].argmax(axis=1)


@pytest.fixture(scope="module")
def session():
    # As when the example is the main program, no node can import it.
    ray.cloudpickle.register_pickle_by_value(example)
    node = {"num_cpus": 2, "object_store_memory": 200 << 20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        ray.init(address=cluster.address)
        assert [own["NodeManagerAddress"] for own in ray.nodes()] == ["127.0.0.1"] * 2
        yield odla.InferenceSession(MODEL, threads=1)
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_a_data_set_is_scored(session):
    rows = ray.data.from_items(
        [{"image": own, "place": at} for at, own in enumerate(IMAGES)], override_num_blocks=6
    )
    scored = {row["place"]: row["digit"] for row in example.score(session, rows).take_all()}
    assert scored == dict(enumerate(DIGITS))


def replicas():
    """The process and the node of each that is running."""
    details = serve.context._get_global_client().get_serve_details()
    [deployment] = details["applications"]["default"]["deployments"].values()
    return {
        own["pid"]: own["node_id"] for own in deployment["replicas"] if own["state"] == "RUNNING"
    }


def test_no_request_is_lost_when_a_replica_is_killed(session):
    port = free_port()
    serve.start(http_options={"host": "127.0.0.1", "port": port}, proxy_location="HeadOnly")
    example.deploy(session, replicas=3)
    before, opener = replicas(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert len(set(before.values())) == 2

    def post(images):
        with opener.open(f"http://127.0.0.1:{port}", json.dumps(images).encode(), 60) as reply:
            return json.load(reply)

    def ask(place):
        if place == len(IMAGES) // 3:
            os.kill(min(before), signal.SIGKILL)
        for _ in range(5):
            try:
                return post([IMAGES[place].tolist()])[0]
            except OSError:
                time.sleep(0.2)
        return None

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(len(IMAGES)))) == DIGITS.tolist()
    with pytest.raises(urllib.error.HTTPError) as refusal:
        post([[1, 2]])
    assert refusal.value.code == 400 and b"expected float32[?, 64]" in refusal.value.read()
    deadline = time.monotonic() + 120
    while len(replicas().keys() - {min(before)}) < 3:
        assert time.monotonic() < deadline, "the replica was not replaced"
        time.sleep(0.5)
    serve.shutdown()
