"""Starts the tritonserver of the nvidia-pytriton wheel on loopback. The benchmark uses it too.

ODLA_TRITON_BACKEND names libtriton_odla.so.
"""

import importlib.util
import os
import re
import socket
import subprocess
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

PROTOCOLS = {"http": http, "grpc": grpc}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Client:
    """Calls the server over one of the protocols, from one thread."""

    def __init__(self, protocol: str, port: int) -> None:
        self.module = PROTOCOLS[protocol]
        self.own = self.module.InferenceServerClient(f"127.0.0.1:{port}")

    def infer(self, model: str, feed: Mapping[str, Any], *names: str, **options: Any) -> list[Any]:
        """The outputs with these names."""
        inputs = [
            self.module.InferInput(name, list(x.shape), np_to_triton_dtype(x.dtype))
            for name, x in feed.items()
        ]
        for own, x in zip(inputs, feed.values()):
            own.set_data_from_numpy(x)
        outputs = [self.module.InferRequestedOutput(name) for name in names]
        result = self.own.infer(model, inputs, outputs=outputs, **options)
        return [result.as_numpy(name) for name in names]


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    ports: dict[str, int]
    repository: Path

    def client(self, protocol: str = "grpc") -> Client:
        return Client(protocol, self.ports[protocol])

    def add(self, name: str, files: Mapping[str, bytes], config: str = 'backend: "odla"') -> None:
        """Puts a model in the repository, and loads it."""
        (self.repository / name / "1").mkdir(parents=True)
        (self.repository / name / "config.pbtxt").write_text(config)
        for file, contents in files.items():
            (self.repository / name / "1" / file).write_bytes(contents)
        self.client().own.load_model(name)

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) / 1024


def _backends(wheel: Path, folder: Path) -> None:
    """Ours, and the wheel's own for models in Python."""
    for name in "odla", "python":
        (folder / name).mkdir(parents=True)
    (folder / "odla/libtriton_odla.so").symlink_to(
        Path(os.environ["ODLA_TRITON_BACKEND"]).resolve()
    )
    stubs = wheel / "python_backend_stubs" / sysconfig.get_python_version()
    for file in [*(wheel / "backends/python").iterdir(), *stubs.iterdir()]:
        (folder / "python" / file.name).symlink_to(file)


@contextmanager
def running(folder: Path) -> Iterator[Server]:
    """A server with an empty repository. It must still be alive at the end, and exit cleanly."""
    package = importlib.util.find_spec("pytriton")
    assert package and package.origin
    wheel, ports = (
        Path(package.origin).parent / "tritonserver",
        {name: free_port() for name in PROTOCOLS},
    )
    _backends(wheel, folder / "backends")
    (folder / "models").mkdir()
    flags = [f"--model-repository={folder}/models", f"--backend-directory={folder}/backends"]
    flags += ["--model-control-mode=explicit", "--allow-metrics=false", "--exit-timeout-secs=5"]
    for name, port in ports.items():
        flags += [f"--{name}-address=127.0.0.1", f"--{name}-port={port}"]
    libraries = [sysconfig.get_config_var("LIBDIR"), wheel.parents[1] / "nvidia_pytriton.libs"]
    paths = {"LD_LIBRARY_PATH": ":".join(map(str, libraries))}
    with open(folder / "log", "w") as log:
        command = [str(wheel / "bin/tritonserver"), *flags]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | paths)
    try:
        server = Server(process, ports, folder / "models")
        while not _is_ready(server):
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.1)
        yield server
    finally:
        process.terminate()
        status = process.wait(60)
    assert status == 0, (folder / "log").read_text()


def _is_ready(server: Server) -> bool:
    try:
        return all(server.client(name).own.is_server_ready() for name in PROTOCOLS)
    except (InferenceServerException, OSError):
        return False
