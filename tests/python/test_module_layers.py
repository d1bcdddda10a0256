"""Imports follow the layers of docs/architecture.md."""

import re
from pathlib import Path

import abi
import pytest

SOURCES = abi.ROOT / "src"
# Each uses only those after it. The fronts do not use one another.
FRONTS = ["api", "ffi"]
LAYERS = ["runtime", "formats", "compile", "plan", "ops", "graph", "tensor", "error", "sys"]
MODULES = FRONTS + LAYERS


def modules_named(file: Path, root: str) -> set[str]:
    """The first names of the paths in `file` that start with `root`, grouped ones too."""
    code = re.sub(r"//.*", "", file.read_text())
    paths = re.findall(rf"(?<![\w:]){root}(\{{[^;]*|\w+)", code)
    return {name for path in paths for name in re.findall(r"(?:^|[{,])\s*(\w+)", path)}


def test_every_module_has_a_layer() -> None:
    assert {path.stem for path in SOURCES.iterdir()} == {*MODULES, "bin", "lib"}


@pytest.mark.parametrize("module", MODULES)
def test_a_module_uses_only_those_below_it(module: str) -> None:
    below = LAYERS[LAYERS.index(module) :] if module in LAYERS else [module, *LAYERS]
    files = [*SOURCES.glob(f"{module}.rs"), *SOURCES.glob(f"{module}/**/*.rs")]
    assert files
    for file in files:
        depth = len(file.relative_to(SOURCES).parts) - (file.name == "mod.rs")
        used = modules_named(file, "crate::") | modules_named(file, "super::" * depth)
        assert used & set(MODULES) <= set(below), file


def test_locks_are_those_that_survive_a_fork() -> None:
    # No child waits for these: a fork takes them, they are only tried, or they serve one run or
    # the threads of one process.
    exempt = {"runtime/process.rs", "runtime/micro.rs", "runtime/executor/mod.rs"}
    exempt |= {"plan/kernels/failure.rs", "plan/outside/tvm/parallel.rs"}
    lock = re.compile(r"once_cell|std::sync::[^;]*\b(Mutex|RwLock|Condvar|Once|OnceLock|LazyLock)")
    files = [file for file in SOURCES.glob("**/*.rs") if lock.search(file.read_text())]
    names = {str(file.relative_to(SOURCES)) for file in files}
    assert {name for name in names if not name.startswith(("sys/", "bin/"))} <= exempt


def test_the_command_uses_only_the_rust_api() -> None:
    files = list(SOURCES.glob("bin/**/*.rs"))
    used = {name for file in files for name in modules_named(file, "odla_rs::")}
    assert "Computation" in used
    assert not used & set(MODULES)
    assert not any(modules_named(file, "odla_kernels::") for file in files)
