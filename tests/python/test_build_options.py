"""The build options and the look inside, through `odla run`, `odla compile` and `odla inspect`."""

import json
import os
import re
from collections.abc import Iterator
from functools import partial
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import odla, write_model
from reference import normal, run_onnxruntime
from session import Array

NET = """net (float[1, 24, 20, 20] x, float[1, 24, 20, 20] other) => (float[480, 70] y) {
    [left] l = Conv<pads = [1, 1, 1, 1]>(x, w)
    [norm] n = BatchNormalization(l, s, s, s, s)
    [relu] a = Relu(n)
    [right] r = Conv(other, v)
    [pool] p = MaxPool<kernel_shape = [1, 1]>(r)
    [both] b = Mul(a, p)
    [rows] f = Flatten<axis = 3>(b)
    [dense] y = MatMul(f, m)
}"""
TUNE = ["--tuning", "tune_and_cache", "--cache-file", "tuning.json"]
USE_CACHE = ["--tuning", "use_cache", "--cache-file", "tuning.json"]


@pytest.fixture(autouse=True)
def net(scratch_folder: None, monkeypatch: pytest.MonkeyPatch) -> None:
    """Writes the model, its inputs, and in y.npy what ONNX Runtime makes of them."""
    monkeypatch.setenv("ODLA_NUM_THREADS", "2")
    weights = {"w": normal(24, 24, 3, 3) / 15, "v": normal(24, 24, 1, 1) / 5, "m": normal(20, 70)}
    model = write_model(NET, s=normal(24) ** 2 + 1, **weights)
    inputs = [normal(1, 24, 20, 20), normal(1, 24, 20, 20)]
    np.savez("in.npz", x=inputs[0], other=inputs[1])
    np.save("y.npy", run_onnxruntime(model.read_bytes(), inputs)[0])


def run(*flags: object, model: str = "model.onnx") -> dict[str, Array]:
    odla("run", model, "in.npz", "-o", "out.npz", *flags)
    return dict(np.load("out.npz"))


def inspect(*flags: object, model: str = "model.onnx") -> Any:
    """The compilation info, once the result with these flags has been checked."""
    assert_allclose(run(*flags, model=model)["y"], np.load("y.npy"), atol=2e-3)
    return json.loads(odla("inspect", model, "--runs", 1, "--json", *flags))


def compile_model(*flags: object) -> int:
    """Stores model.odla, and says how many candidates were timed."""
    report = json.loads(odla("compile", "model.onnx", "-o", "model.odla", "--json", *flags))
    assert report["bytes"] == Path("model.odla").stat().st_size
    return int(report["timed_candidates"])


def step_of(info: Any, node: str) -> Any:
    steps = [step for step in info["steps"] if node in [step["name"], *step["fused"]]]
    return max(steps, key=lambda step: step["flops"])


def hinted(**hints: object) -> list[str]:
    return ["--hints", json.dumps(hints)]


def test_the_info_describes_the_plan() -> None:
    info = inspect()
    steps, tensors = info["steps"], info["tensors"]
    left = step_of(info, "left")
    assert left["kernel"].endswith("+bias+activation") and left["fused"] == ["norm", "relu"]
    assert all(step_of(info, node) for node in re.findall(r"\[([a-z]+)\] ", NET))
    assert all(step["seconds"] > 0 for step in steps)
    assert info["weight_bytes"] == pytest.approx(4 * (24 * 24 * 10 + 24 + 20 * 70), abs=32)
    read = {tensors[at]["allocation"]: tensors[at]["shape"] for at in left["inputs"]}
    assert read == {"arena": [1, 20, 20, 24], "constant": [24], "packed": [24, 24, 3, 3]}
    assert [tensor["name"] for tensor in tensors if tensor["name"]] == ["x", "other", "y"]
    spans = [(edge["from"], edge["to"], edge["tensor"]) for edge in info["edges"]]
    assert {first for first, _, _ in spans} == set(range(len(steps) - 1))
    for index in range(len(steps)):
        alive = [tensors[at] for at in {at for first, last, at in spans if first <= index <= last}]
        ends = [(each["offset"], each["offset"] + each["bytes"]) for each in alive]
        bounds = [bound for pair in sorted(ends) for bound in pair] + [info["arena_bytes"]]
        assert bounds == sorted(bounds), "tensors that are alive together overlap"


def test_the_switches_change_the_steps() -> None:
    unfused = inspect("--no-fusing")
    assert [step_of(unfused, node)["name"] for node in ("norm", "relu")] == ["norm", "relu"]
    assert not any("+" in step["kernel"] for step in unfused["steps"])
    unpacked = inspect("--no-optimize-data")
    assert step_of(unpacked, "left")["kernel"].startswith("conv unpacked")
    assert "packed" not in {tensor["allocation"] for tensor in unpacked["tensors"]}


def test_debug_and_outputs_give_inner_values() -> None:
    every = run("--debug")
    assert list(every) == ["y", "x", "other", *"lnarpbf"]
    assert_array_equal(every["a"], np.maximum(every["n"], 0))
    np.savez("in.npz", x=every["x"])
    chosen = run("--outputs", "a", "--outputs", "l")
    assert list(chosen) == ["a", "l"]
    assert_allclose(chosen["a"], every["a"], atol=1e-4)


@pytest.mark.parametrize(
    ("hint", "kernel", "blocks"),
    [
        ("direct", "conv direct", {}),
        ("winograd_2x2", "conv winograd", {"tile": 2}),
        ("winograd_4x4", "conv winograd", {"tile": 4}),
    ],
)
def test_a_hint_picks_the_kernel(hint: str, kernel: str, blocks: dict[str, int]) -> None:
    flags = hinted(left={"kernel": hint, "core": 0}, dense={"kernel": "reference"})
    info = inspect(*flags)
    assert step_of(info, "left")["kernel"].startswith(kernel)
    assert step_of(info, "left")["blocks"] == blocks
    assert "reference MatMul" in [step["kernel"] for step in info["steps"]]
    tuned = step_of(inspect(*flags, *TUNE), "left")
    assert tuned["kernel"].startswith(kernel) and blocks.items() <= tuned["blocks"].items()


def test_hints_order_and_place_steps() -> None:
    for first, then in ("relu", "pool"), ("pool", "relu"):
        info = inspect(*hinted(**{then: {"after": [first]}}))
        assert info["steps"].index(step_of(info, first)) < info["steps"].index(step_of(info, then))
    info = inspect(*hinted(relu={"core": 0}, right={"core": 1}, dense={"core": 1}))
    assert step_of(info, "dense")["cores"] == [1]
    assert any(step["cores"] == [0, 1] for step in info["steps"])


def test_a_hint_starts_a_stage(monkeypatch: pytest.MonkeyPatch) -> None:
    Path("config.json").write_text('{"execution_mode": "pipeline"}')
    monkeypatch.setenv("ODLA_CONFIG", "config.json")
    info = inspect(*hinted(both={"stage": 1}))
    stages = [step_of(info, node)["stage"] for node in ("left", "pool", "both", "dense")]
    assert stages == [0, 0, 1, 1]
    backwards = hinted(left={"stage": 1}, dense={"stage": 0})
    assert 'its hint puts "dense" in stage 0' in odla("inspect", "model.onnx", *backwards, status=1)


@pytest.mark.parametrize(
    ("node", "hint", "message"),
    [
        ("lefft", {"core": 0}, 'the nearest is "left"'),
        ("left", {"kernel": "fast"}, 'found "fast"'),
        ("left", {"kernal": "direct"}, "unknown field `kernal`"),
        ("right", {"kernel": "winograd"}, 'expected a kernel of ["direct"]'),
        ("dense", {"kernel": "direct"}, "needs a convolution"),
        ("rows", {"core": 0}, "has no step"),
        ("left", {"core": 2}, "expected a core below 2"),
        ("left", {"stage": 1}, "needs a pipeline"),
        ("left", {"after": ["nothing"]}, 'has the id "nothing"'),
        ("left", {"after": ["dense"]}, '"dense" cannot run before "left"'),
    ],
)
def test_a_bad_hint_is_named(node: str, hint: object, message: str) -> None:
    error = odla("compile", "model.onnx", "-o", "model.odla", *hinted(**{node: hint}), status=1)
    assert (f'the hint for "{node}"' in error or f'"hints": "{node}"' in error) and message in error
    assert not Path("model.odla").exists()


def choices(info: Any) -> list[Any]:
    return [(step["kernel"], step["blocks"], step["fused"]) for step in info["steps"]]


def test_tuning_is_done_once_and_travels_with_the_executable() -> None:
    assert compile_model(*TUNE) > 20
    kept = Path("tuning.json").read_text()
    assert compile_model(*TUNE) == compile_model(*USE_CACHE) == 0
    assert Path("tuning.json").read_text() == kept
    tuned, fresh = inspect(*USE_CACHE), run(*USE_CACHE)
    assert all(step_of(tuned, node)["blocks"] for node in ("left", "right", "dense"))
    Path("tuning.json").unlink()
    assert choices(inspect(model="model.odla")) == choices(tuned)
    assert_array_equal(run(model="model.odla")["y"], fresh["y"])
    assert not Path("tuning.json").exists()


def test_a_cache_is_followed_only_where_it_names_a_candidate() -> None:
    compile_model(*TUNE)
    cache = json.loads(Path("tuning.json").read_text())
    [(machine, winners)] = cache["machines"].items()

    def left_with(machine: str, winner: str) -> Any:
        cache["machines"] = {machine: dict.fromkeys(winners, winner)}
        Path("tuning.json").write_text(json.dumps(cache))
        return step_of(inspect(*USE_CACHE), "left")["blocks"]

    winner = "winograd tile=2 rows=17 depth=32"
    assert left_with(machine, winner) == {"tile": 2, "rows": 17, "depth": 32}
    assert left_with(machine, "winograd tile=3 rows=99999999 depth=1") == {}
    assert left_with("another CPU", winner) == {}
    assert compile_model(*TUNE) > 0
    assert set(json.loads(Path("tuning.json").read_text())["machines"]) == {machine, "another CPU"}


def test_bad_files_and_flags_lose_nothing() -> None:
    refused = partial(odla, "compile", "model.onnx", "-o", "model.odla", status=1)
    assert "tuning.json: the file does not exist" in refused(*USE_CACHE)
    Path("tuning.json").write_text('{"notes": "mine"}')
    assert 'expected the "format"' in refused(*TUNE)
    assert Path("tuning.json").read_text() == '{"notes": "mine"}'
    assert "cannot be made" in refused("--graph-dumps-dir", "in.npz")
    compile_model()
    assert "has been compiled" in odla("inspect", "model.odla", "--debug", status=1)


NASTY = '../</script><img src=x onerror=alert(1)><!-- "]; a -> b [x="\\N &lt; \n {info}\\'


@pytest.fixture
def nasty_names() -> None:
    model = onnx.load("model.onnx")
    model.graph.node[0].name = model.graph.node[-1].output[0] = model.graph.output[0].name = NASTY
    onnx.save(model, "model.onnx")


@pytest.mark.usefixtures("nasty_names")
def test_dumps_follow_each_pass_and_keep_names_as_text() -> None:
    odla("compile", "model.onnx", "-o", "model.odla", "--graph-dumps-dir", "a/b")
    names = sorted(os.listdir("a/b"))
    assert names[:2] == ["0-00-source.dot", "0-00-source.txt"] and os.listdir("a") == ["b"]
    assert all(re.fullmatch(r"0-\d\d-[a-z]+\.(dot|txt)", name) for name in names)
    first, last = (Path("a/b", names[at]).read_text() for at in (1, -1))
    assert "packed" not in first and "packed float32[24, 24, 3, 3]" in last
    assert all(re.match("input |%|output ", line) for line in last.splitlines())
    for name in names[::2]:
        bare = re.sub(r'"([^"\\]|\\.)*"( \+ )?', "", Path("a/b", name).read_text())
        statement = r"(\w+ -> )?\w+ \[[\w=, ]*\];"
        assert all(re.fullmatch(statement, line) for line in bare.splitlines()[1:-1])


class Page(HTMLParser):
    """The elements of a page, and the text of each that has an id."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.elements: list[tuple[str, dict[str, str | None]]] = []
        self.texts: dict[str | None, str] = {}
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data: str) -> None:
        if self.elements:
            self.texts.setdefault(self.elements[-1][1].get("id"), data)

    def attributes(self) -> Iterator[str]:
        return (name for _, attributes in self.elements for name in attributes)


@pytest.mark.usefixtures("nasty_names")
def test_the_page_stands_alone_and_keeps_names_as_text() -> None:
    shown = odla("inspect", "model.onnx", "--runs", 1, "--html", "page.html", "--json")
    page = Page("page.html")
    assert json.loads(page.texts["info"]) == json.loads(shown)
    assert step_of(json.loads(shown), NASTY)["flops"] > 0
    assert [tag for tag, _ in page.elements].count("script") == 2
    assert not {"src", "href", "onerror"} & set(page.attributes())
    assert "\\n {info}" in odla("inspect", "model.onnx", "--runs", 1)
