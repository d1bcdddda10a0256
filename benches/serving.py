"""Requests a second from Triton, with our backend and with ONNX Runtime behind the same server.

usage: serving.py MODEL.onnx [CLIENTS...]    The inputs are in MODEL.npz.

The wheel's server has no backend of ONNX Runtime's own, so that runs in its backend for Python, and
joins the requests of a batch as its own backend does. Both have one instance, and every core.
"""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from triton_server import Server, running

LAPS, SECONDS = 7, 2.0
PEER = """
import sys
sys.path += {paths!r}
import numpy as np, onnxruntime, triton_python_backend_utils as triton

class TritonPythonModel:
    def initialize(self, _):
        options = onnxruntime.SessionOptions()
        # Its threads would spin on the cores that the server and the clients need.
        options.add_session_config_entry("session.intra_op.allow_spinning", {spins!r})
        self.session = onnxruntime.InferenceSession({model!r}, options)

    def execute(self, requests):
        rows = lambda name: [triton.get_input_tensor_by_name(r, name).as_numpy() for r in requests]
        feed = {{port.name: rows(port.name) for port in self.session.get_inputs()}}
        [y] = self.session.run([{output!r}], {{name: np.concatenate(x) for name, x in feed.items()}})
        parts = np.split(y, np.cumsum([len(x) for x in next(iter(feed.values()))])[:-1])
        return [triton.InferenceResponse([triton.Tensor({output!r}, part)]) for part in parts]
"""


def throughput(server: Server, name: str, feed: dict[str, Any], output: str, clients: int) -> float:
    def load(_: int) -> int:
        client, count = server.client(), 0
        while time.perf_counter() < start + SECONDS:
            client.infer(name, feed, output)
            count += 1
        return count

    with ThreadPoolExecutor(clients) as pool:
        start = time.perf_counter()
        return sum(pool.map(load, range(clients))) / (time.perf_counter() - start)


def main(model: Path, counts: list[int]) -> None:
    feed = dict(np.load(model.with_suffix(".npz")))
    session = onnxruntime.InferenceSession(model)
    output, expected = session.get_outputs()[0].name, session.run(None, feed)[0]
    with tempfile.TemporaryDirectory() as folder, running(Path(folder)) as server:
        server.add("ours", {"model.onnx": model.read_bytes()})
        found = server.client("http").own.get_model_config("ours")
        config = (
            f'backend: "python" max_batch_size: {found["max_batch_size"]} dynamic_batching {{}}'
        )
        for side in "input", "output":
            entry = '{0} {{ name: "{name}" data_type: {data_type} dims: {dims} }}'
            config = " ".join([config, *(entry.format(side, **own) for own in found[side])])
        peers = {"spinning": "1", "sleeping": "0"}
        for name, spins in peers.items():
            code = PEER.format(
                model=str(model.resolve()), output=output, spins=spins, paths=sys.path
            )
            server.add(name, {"model.py": code.encode()}, config)
        names = ["ours", *peers]
        for name in names:
            np.testing.assert_allclose(
                server.client().infer(name, feed, output)[0], expected, 1e-3, 1e-3
            )
        print("| clients | odla-rs | ONNX Runtime | the same, not spinning | over the faster |")
        print("| ---: " * 5 + "|")
        for clients in counts:
            laps = [
                [throughput(server, name, feed, output, clients) for name in names]
                for _ in range(LAPS)
            ]
            rates = " | ".join(f"{rate:.1f}" for rate in np.median(laps, axis=0))
            speed = min(statistics.median(lap[0] / lap[peer] for lap in laps) for peer in (1, 2))
            print(f"| {clients} | {rates} | {speed:.2f}x |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), [int(count) for count in sys.argv[2:]] or [1, 4, 16])
