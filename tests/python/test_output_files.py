"""Every file is written whole or not at all, and none takes the place of one that is read."""

import ctypes
import io
import json
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from abi import OdlaError, call, get
from client import Client
from models import parse
from numpy.testing import assert_allclose
from programs import ODLA, launch, odla
from reference import normal
from test_extensions import write_module

LINEAR = "g (float[64, 16] x) => (float[64, 32] y) { y = MatMul(x, w) }"
TUNE = "--tuning tune_and_cache --cache-file"

# Each file that the command can write, and the arguments that ask for it.
WRITERS = {
    "out.npz": "run m.onnx x.npy -o out.npz",
    "out.npy": "run m.onnx x.npy -o out.npy",
    "out.odla": "compile m.onnx -o out.odla",
    "out.html": "inspect m.onnx --runs 1 --html out.html",
    "0-00-source.txt": "run m.onnx x.npy --graph-dumps-dir .",
    "tuning.json": f"run m.onnx x.npy {TUNE} tuning.json",
}
OLD = b" \n"


@pytest.fixture(autouse=True)
def linear(scratch_folder: None) -> None:
    """Writes m.onnx with its weights in m.data, its input x.npy, and its result y.npy."""
    x, w = normal(64, 16), normal(16, 32)
    onnx.save(parse(LINEAR, w=w), "m.onnx", save_as_external_data=True, location="m.data")
    np.save("x.npy", x)
    np.save("y.npy", x @ w)


def contents() -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def shell(script: str, arguments: str, status: int = 0) -> str:
    """Launches a script in which "$@" is the command."""
    return launch(Path("sh"), "-c", script, "sh", ODLA, *arguments.split(), status=status)


def assert_refused(arguments: str, message: str) -> None:
    before = contents()
    assert message in odla(*arguments.split(), status=1)
    assert contents() == before


def configure(monkeypatch: pytest.MonkeyPatch, config: object) -> None:
    Path("config.json").write_text(json.dumps(config))
    monkeypatch.setenv("ODLA_CONFIG", "config.json")


@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        ("compile m.onnx -o ./m.onnx", "the model m.onnx"),
        ("compile m.onnx -o m.data", "the weights m.data"),
        ("compile m.onnx -o soft", "the weights m.data"),
        ("compile m.onnx -o hard", "the weights m.data"),
        ("compile m.onnx -o here/m.data", "the weights m.data"),
        ("inspect m.onnx --html m.data", "the weights m.data"),
        ("inspect m.odla --html m.odla", "the model m.odla"),
        ("run m.onnx x=x.npy -o x.npy", "the input x.npy"),
        ("compile m.onnx -o config.json", "the configuration config.json"),
        ("compile m.onnx --hints hints.json -o hints.json", "the hints hints.json"),
        ("compile m.onnx --tuning use_cache --cache-file empty -o empty", "the tuning cache empty"),
        (f"compile m.onnx {TUNE} new -o here/new", "the output here/new"),
        (f"compile m.onnx {TUNE} new -o dangling", "the output dangling"),
        ("compile m.onnx --graph-dumps-dir d -o d/0-00-source.txt", "the output d/0-00-source.txt"),
        ("bench m.onnx --graph-dumps-dir dumps", "the weights m.data"),
    ],
)
def test_no_output_replaces_another_file_of_the_command(
    monkeypatch: pytest.MonkeyPatch, arguments: str, victim: str
) -> None:
    odla("compile", "m.onnx", "-o", "m.odla")
    configure(monkeypatch, {})
    Path("hints.json").write_text("{}")
    Path("empty").touch()
    Path("dumps").mkdir()
    os.link("m.data", "hard")
    links = {"soft": "m.data", "here": ".", "dangling": "new", "dumps/0-00-source.txt": "../m.data"}
    for link, target in links.items():
        os.symlink(target, link)
    assert_refused(arguments, f"would replace {victim}")


def test_no_output_replaces_native_code(monkeypatch: pytest.MonkeyPatch, modules: Path) -> None:
    shutil.copytree(modules, "lib")
    write_module()
    # The magic number of a params file, a reserved field, and no names or tensors.
    np.array([0xF7E58D4F05049CB7, 0, 0, 0], "<u8").tofile("params")
    module = "compile graph.json --tvm-library lib/tvm_module.so --tvm-params params -o"
    for name in ["graph.json", "lib/tvm_module.so", "params"]:
        assert_refused(f"{module} {name}", f"the output {name} would replace")
    odla(*module.split(), "module.odla")
    assert_refused("compile module.odla --trust -o lib/tvm_module.so", "would replace the library")
    monkeypatch.setenv("LD_LIBRARY_PATH", "lib")
    for flag in ["--extension lib/extension.so", "--extension extension.so", ""]:
        configure(monkeypatch, {"extensions": [] if flag else ["lib/extension.so"]})
        assert_refused(f"compile m.onnx {flag} -o lib/extension.so", "would replace the library")


def test_no_output_replaces_what_the_configuration_loads(monkeypatch: pytest.MonkeyPatch) -> None:
    onnx.save(parse(LINEAR, w=normal(16, 32)), "other.onnx")
    configure(monkeypatch, {"load_onnx": True, "load_onnx_path": "m.onnx"})
    assert_refused("compile other.onnx -o m.data", "would replace the weights m.data")


@pytest.mark.parametrize("name", ["m.onnx", "m.data", "x.npy", "config.json", "empty"])
def test_a_saved_model_replaces_nothing_that_is_read(
    monkeypatch: pytest.MonkeyPatch, name: str
) -> None:
    configure(monkeypatch, {"save_model": True, "save_model_path": name})
    Path("empty").touch()
    before = contents()
    log = shell('"$@" 2>&1', "run m.onnx x.npy --tuning use_cache --cache-file empty")
    assert f"the saved model {name} would replace" in log
    assert contents() == before


def test_the_library_does_not_save_over_the_model_that_it_loads(compiled: Client) -> None:
    before = contents()
    compiled.load(parse(LINEAR, w=normal(16, 32)).SerializeToString())
    keys = {"load_onnx": True, "load_onnx_path": "m.onnx"}
    keys |= {"save_model": True, "save_model_path": "./m.onnx"}
    call("odlax_Configure", compiled.session.handle, json.dumps(keys))
    assert_allclose(compiled.infer([np.load("x.npy")])[0], np.load("y.npy"), atol=1e-4)
    assert contents() == before


def test_an_entry_of_the_engine_cache_gives_way_to_an_input(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.setenv("ENGINE_CACHE_PATH", "cache")
    odla("run", "m.onnx", "x.npy")
    [entry] = Path("cache").iterdir()
    shutil.copy("x.npy", entry)
    odla("run", "m.onnx", entry)
    assert entry.read_bytes() == Path("x.npy").read_bytes()


@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_leaves_the_earlier_file(name: str) -> None:
    Path(name).write_bytes(OLD)
    before = contents()
    log = shell('trap "" XFSZ; ulimit -f 0; "$@" 2>&1 || true', WRITERS[name])
    assert f"{name} cannot be written" in log
    assert contents() == before


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_replaced_behind_its_links_and_keeps_its_mode(name: str) -> None:
    Path("store").mkdir()
    os.symlink("store/link", name)
    os.symlink("file", "store/link")
    shell('umask 027; "$@"', WRITERS[name])
    file = Path("store/file")
    assert stat.S_IMODE(file.stat().st_mode) == 0o640
    owner = (1, 2) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(file, *owner)
    for mode in [0o600, 0o666]:
        file.write_bytes(OLD)
        file.chmod(mode)
        with file.open("rb") as reader:
            shell('umask 027; "$@"', WRITERS[name])
            assert reader.read() == OLD != file.read_bytes()
        found = file.stat()
        assert (stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid) == (mode, *owner)
    assert Path(name).is_symlink() and sorted(os.listdir("store")) == ["file", "link"]


@pytest.mark.parametrize("kind", ["computation", "constants", "trace"])
def test_the_c_api_writes_in_the_same_way(compiled: Client, kind: str) -> None:
    (file := Path("file")).write_bytes(OLD)
    file.chmod(0o600)
    os.symlink(file, "link")
    with file.open("rb") as reader:
        if kind == "computation":
            compiled.load(Path("m.onnx"))
            compiled.store(Path("link"))
        elif kind == "constants":
            array = get("odla_CreateConstantsArray", ctypes.c_void_p())
            call("odla_StoreConstantsArray", "link", array)
            call("odla_DestroyConstantsArray", array)
        else:
            trace = get("odla_CreateDeviceTrace", ctypes.c_void_p())
            call("odlax_StoreDeviceTrace", "link", trace)
            call("odla_ReleaseDeviceTrace", trace)
        assert reader.read() == OLD != file.read_bytes()
    assert Path("link").is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o600


def test_what_cannot_be_written_stays() -> None:
    os.symlink("loop", "loop")
    assert_refused("compile m.onnx -o loop", "loop cannot be written")
    assert_refused("compile m.onnx -o .", ". is a directory")
    assert_refused("compile m.onnx -o absent/", "absent/ cannot be written")
    (protected := Path("out.odla")).write_bytes(OLD)
    protected.chmod(0o444)
    as_user = "setpriv --bounding-set -dac_override" if os.geteuid() == 0 else ""
    assert "Permission denied" in shell(f'{as_user} "$@"', WRITERS["out.odla"], status=1)
    assert protected.read_bytes() == OLD


SYNC_LOGGER = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int fsync(int descriptor) {
  char link[64];
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return dprintf(2, "%s %d\\n", realpath(link, NULL), access("out.odla", F_OK) == 0) < 0;
}
"""


def test_the_file_is_synced_before_it_gets_its_name_and_the_folder_after() -> None:
    Path("logger.c").write_text(SYNC_LOGGER)
    launch(Path("cc"), "-shared", "-fPIC", "-o", "logger.so", "logger.c")
    Path("store").mkdir()
    os.symlink("store/file", "out.odla")
    log = shell('LD_PRELOAD=./logger.so "$@" 2>&1 >/dev/null', WRITERS["out.odla"])
    first, second = log.splitlines()
    folder = Path("store").resolve()
    assert first.startswith(f"{folder}/.odla-") and first.endswith(" 0")
    assert second == f"{folder} 1"


@pytest.mark.parametrize("name", ["out.npz", "out.npy", "out.odla"])
def test_a_fifo_is_written_in_place(name: str) -> None:
    os.mkfifo(name)
    # While this end is open, the reader neither waits for the command nor misses it.
    with ThreadPoolExecutor() as pool, open(name, "r+b", 0) as held, open(name, "rb") as reader:
        received = pool.submit(reader.read)
        try:
            odla(*WRITERS[name].split())
        finally:
            held.close()
        sent = received.result()
    assert Path(name).is_fifo()
    if name == "out.odla":
        Path("copy.odla").write_bytes(sent)
        odla("run", "copy.odla", "x.npy", "-o", "copy.npy")
        sent = Path("copy.npy").read_bytes()
    found = np.load(io.BytesIO(sent))
    assert_allclose(found["y"] if name == "out.npz" else found, np.load("y.npy"), atol=1e-4)


def test_a_device_takes_any_number_of_outputs(monkeypatch: pytest.MonkeyPatch) -> None:
    # The device is a terminal of our own, which no fault could replace.
    screen, terminal = os.openpty()
    device = Path(os.ttyname(terminal))
    onnx.save(parse("g () => (float y) { y = Neg(c) }", c=normal()), "small.onnx")
    configure(monkeypatch, {"save_model": True, "save_model_path": str(device)})
    os.symlink(device, "out.npy")
    assert "WARN" not in shell('"$@" 2>&1', "run small.onnx -o out.npy")
    shown = b""
    while b"NUMPY" not in shown:
        shown += os.read(screen, 4096)
    assert b"odla-rs" in shown and device.is_char_device()
    os.close(terminal)
    os.close(screen)


@pytest.mark.parametrize("script", ['"$@" | cat >>log', '"$@" >>log'])
def test_standard_output_gets_the_file_and_no_report(script: str) -> None:
    Path("log").write_bytes(OLD)
    shell(script, "inspect m.onnx --runs 1 --html /dev/fd/1")
    found = Path("log").read_bytes()
    assert found.startswith(OLD + b"<!doctype html>") and found.endswith(b"</html>\n")


def test_an_open_file_without_a_name_is_written_by_its_descriptor() -> None:
    odla("compile", "m.onnx", "-o", "out.odla")
    with open(os.memfd_create("executable"), "rb") as file:
        command = [str(ODLA), "compile", "m.onnx", "-o", f"/dev/fd/{file.fileno()}"]
        subprocess.run(command, pass_fds=[file.fileno()], capture_output=True, check=True)
        assert file.read() == Path("out.odla").read_bytes()


def test_the_weights_of_a_large_export_replace_no_other_file(compiled: Client) -> None:
    """A model was renamed, and its weights still have the name that the export would give."""
    model = parse("g (int64[1] i) => (float[1] y) { y = Gather(w, i) }")
    count = 1 << 29
    weights = model.graph.initializer.add(name="w", data_type=1, dims=[count], data_location=1)
    weights.external_data.add(key="location", value="big.onnx.data")
    Path("renamed.onnx").write_bytes(model.SerializeToString())
    (data := Path("big.onnx.data")).touch()
    os.truncate(data, 4 * count)
    compiled.load(Path("renamed.onnx"))
    before = data.stat().st_ino
    with pytest.raises(OdlaError, match=r"big\.onnx\.data, which is not the external data of"):
        compiled.store(Path("big.onnx"))
    assert data.stat().st_ino == before and not Path("big.onnx").exists()
    os.symlink("one.onnx", "one.onnx.data")
    with pytest.raises(OdlaError, match="would replace the saved model"):
        compiled.store(Path("one.onnx"))
