"""Imports follow the layers of docs/architecture.md."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import abi
import pytest

SOURCES = abi.ROOT / "src"
# Each uses only those after it. The fronts do not use one another.
FRONTS = ["api", "ffi"]
LAYERS = ["odla", "serve", "session", "formats", "engine", "backend", "plan", "passes"]
LAYERS += ["ops", "graph", "tensor", "error", "sys", "distinct"]
MODULES = FRONTS + LAYERS


def modules_named(file: Path, root: str) -> set[str]:
    """The first names of the paths in `file` that start with `root`, grouped ones too."""
    code = re.sub(r"//.*", "", file.read_text())
    paths = re.findall(rf"(?<![\w:]){root}(\{{[^;]*|\w+)", code)
    return {name for path in paths for name in re.findall(r"(?:^|[{,])\s*(\w+)", path)}


def files_of(module: Path) -> list[Path]:
    return [*module.parent.glob(f"{module.stem}.rs"), *module.with_suffix("").glob("**/*.rs")]


def test_every_module_has_a_layer() -> None:
    assert {path.stem for path in SOURCES.iterdir()} == {*MODULES, "bin", "command", "lib"}


@pytest.mark.parametrize("module", MODULES)
def test_a_module_uses_only_those_below_it(module: str) -> None:
    below = LAYERS[LAYERS.index(module) :] if module in LAYERS else [module, *LAYERS]
    files = files_of(SOURCES / module)
    assert files
    for file in files:
        depth = len(file.relative_to(SOURCES).parts) - (file.name == "mod.rs")
        used = modules_named(file, "crate::") | modules_named(file, "super::" * depth)
        assert used & set(MODULES) <= set(below), file


@pytest.mark.parametrize("module", FRONTS + LAYERS[: LAYERS.index("backend")])
def test_nothing_above_the_backends_names_the_kernels(module: str) -> None:
    assert not [file for file in files_of(SOURCES / module) if "odla_kernels" in file.read_text()]


@pytest.mark.parametrize("layer", ["odla", "serve", "session", "engine"])
def test_the_modules_of_a_layer_form_no_cycle(layer: str) -> None:
    folder = SOURCES / layer
    names = {path.stem for path in folder.iterdir()} - {"mod"}
    imports: dict[str, set[str]] = {name: set() for name in names}
    for name, used in imports.items():
        for file in files_of(folder / name):
            depth = len(file.relative_to(folder).parts) - (file.name == "mod.rs")
            used |= modules_named(file, "super::" * depth) | modules_named(
                file, f"crate::{layer}::"
            )
        # What the layer re-exports would hide where it comes from.
        assert used <= names, name
        used.discard(name)
    assert any(imports.values())
    TopologicalSorter(imports).prepare()


def test_locks_are_those_that_survive_a_fork() -> None:
    # No child waits for these: a fork takes them, they are only tried, or they serve one run or
    # the threads of one process.
    exempt = {"odla/micro.rs", "serve/sync.rs", "backend/cpu/kernels/failure.rs"}
    exempt |= {"backend/external/tvm/parallel.rs"}
    lock = re.compile(r"once_cell|std::sync::[^;]*\b(Mutex|RwLock|Condvar|Once|OnceLock|LazyLock)")
    files = [file for file in SOURCES.glob("**/*.rs") if lock.search(file.read_text())]
    names = {str(file.relative_to(SOURCES)) for file in files}
    assert {name for name in names if not name.startswith(("sys/", "command/"))} <= exempt


@pytest.mark.parametrize("front", ["src/command", "python/src", "triton/src"])
def test_the_other_fronts_use_only_the_rust_api(front: str) -> None:
    files = list((abi.ROOT / front).glob("**/*.rs"))
    root = "crate::" if front == "src/command" else "odla_rs::"
    used = {name for file in files for name in modules_named(file, root)}
    assert "Computation" in used
    assert not used & set(MODULES)
    assert not any(modules_named(file, "odla_kernels::") for file in files)
