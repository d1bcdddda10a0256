"""The fixtures: clients that end their computation after each test, and seeded numbers."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import abi
import pytest
import reference
from client import MODES, Client


@pytest.fixture(params=MODES)
def odla(request: pytest.FixtureRequest) -> Iterator[Client]:
    """A client in each of the modes."""
    with closing(Client(request.param)) as client:
        yield client


@pytest.fixture
def compiled() -> Iterator[Client]:
    """A client in the most usual mode, for tests that gain nothing from the others."""
    with closing(Client()) as client:
        yield client


@pytest.fixture(autouse=True)
def _seeded() -> None:
    reference.reseed()


@pytest.fixture
def tested_device() -> Iterator[None]:
    """Makes the first GPU the current device, if ODLA_TEST_DEVICE asks for one."""
    name = "DEVICE_NVIDIA_GPU" if "ODLA_TEST_DEVICE" in os.environ else "DEVICE_DEFAULT"
    device = abi.get("odla_AllocateDevice", ctypes.c_void_p(), None, name, 0)
    abi.call("odla_SetCurrentDevice", device)
    yield
    abi.call("odla_DestroyDevice", device)


@pytest.fixture
def scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """Makes an empty folder the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def modules(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with the libraries of ctests/modules."""
    folder = tmp_path_factory.mktemp("modules")
    for name in ("extension", "tvm_module"):
        source, library = abi.ROOT / f"ctests/modules/{name}.c", folder / f"{name}.so"
        flags = ["-shared", "-fPIC", f"-I{abi.ROOT / 'include'}"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return folder
