"""Races the CUDA backend against torch.compile in a CUDA graph. docs/gpu.md has the method."""

import argparse
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from ctypes import c_void_p
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import abi
import timm
import torch
import torch._inductor.config
import transformers
from session import Session
from torch import Tensor, nn

Run = Callable[[], object]
LAPS, RUNS_IN_LAP, TOKENS = 15, 20, 128
IMAGE_MODELS = {
    "resnet50": "resnet50",
    "mobilenetv2": "mobilenetv2_100",
    "vit-base": "vit_base_patch16_224",
}
# The layers and the width of each.
ENCODERS = {"bert-base": (12, 768), "minilm": (6, 384)}
# The relative error against float32 beyond which a result is wrong.
LIMITS = {"exact": 1e-4, "fp16": 3e-2}


class Case(NamedTuple):
    model: str
    precision: str
    batch: int


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
        self.bert = transformers.BertModel(transformers.BertConfig(**sizes), False)

    def forward(self, words: Tensor) -> Any:
        return self.bert(words).last_hidden_state


def build(case: Case) -> tuple[nn.Module, Tensor]:
    """A float32 network with random weights, and an input."""
    torch.manual_seed(0)
    if case.model in ENCODERS:
        return Encoder(*ENCODERS[case.model]).eval(), torch.randint(30000, (case.batch, TOKENS))
    network = timm.create_model(IMAGE_MODELS[case.model])
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.uniform_(layer.weight, 0.2, 0.6)
    # Without measured statistics, values would fade from layer to layer.
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, 224, 224)], network)
    return network.eval(), torch.randn(case.batch, 3, 224, 224)


def load(network: nn.Module, sample: Tensor, precision: str) -> Session:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(network, (sample,), path, external_data=False, verbose=False)
        session = Session.load(path)
    configuration = json.dumps({"device": "cuda", "precision": precision})
    abi.call("odlax_Configure", session.handle, configuration)
    return session


def our_run(session: Session, x: Tensor, y: Tensor) -> Run:
    """Reads and writes PyTorch's own memory on the GPU."""
    abi.call("odla_BindToArgument", session.arguments()[0], c_void_p(x.data_ptr()), session.context)
    abi.call("odla_BindToOutput", session.outputs()[0], c_void_p(y.data_ptr()), session.context)
    return session.runner()


def peer_run(network: nn.Module, x: Tensor, precision: str) -> Run:
    """In float16 or with TF32, frozen, with channels last, and replayed as a graph."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch._inductor.config.freezing = True
    dtype = torch.float16 if precision == "fp16" else torch.float32
    if x.is_floating_point():
        x = x.to(dtype, memory_format=torch.channels_last)
    compiled = torch.compile(network.to(dtype, memory_format=torch.channels_last))
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            compiled(x)
    side.synchronize()
    with torch.cuda.graph(graph):
        compiled(x)

    # The graph does not keep its input or its weights alive.
    def run(_kept: object = (x, compiled)) -> None:
        graph.replay()
        torch.cuda.synchronize()

    return run


def seconds(run: Run) -> float:
    times = []
    for _ in range(RUNS_IN_LAP):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times)


@torch.no_grad()
def race(case: Case, ready: Any, turn: AbstractContextManager[Any]) -> str:
    """All cases compile side by side. Then they take turns, on a GPU that is otherwise idle."""
    torch.set_num_threads(1)
    try:
        network, x = build(case)
        session = load(network, x, case.precision)
        torch.backends.cudnn.allow_tf32 = False
        network, x = network.cuda(), x.cuda()
        expected = network(x)
        y = torch.zeros_like(expected, memory_format=torch.contiguous_format)
        torch.cuda.synchronize()
        ours = our_run(session, x, y)
        ours()
        error = float((y - expected).norm() / expected.norm())
        if not error < LIMITS[case.precision]:
            raise ArithmeticError(f"the relative error is {error:.1e}")
        peer = peer_run(network, x, case.precision)
    finally:
        ready.wait()
    with turn:
        laps = [(seconds(ours), seconds(peer)) for _ in range(LAPS)]
    own, other = (1e3 * median(times) for times in zip(*laps, strict=True))
    return f"{own:8.3f} {other:8.3f} {median(b / a for a, b in laps):6.2f} {error:8.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="run race", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {[*IMAGE_MODELS, *ENCODERS]}")
    models = parser.parse_args().models or [*IMAGE_MODELS, *ENCODERS]
    kinds = [("fp16", 1), ("fp16", 32), ("exact", 1)]
    cases = [Case(model, *kind) for kind in kinds for model in models]
    context = multiprocessing.get_context("spawn")
    print(f"{'':28} {'ours, ms':>8} {'peer, ms':>8} {'speed':>6} {'error':>8}")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        ready, turn = manager.Barrier(len(cases)), manager.Lock()
        races = [pool.submit(race, case, ready, turn) for case in cases]
        for case, outcome in zip(cases, races, strict=True):
            title = f"{case.model} {case.precision}, batch {case.batch}"
            print(f"{title:28} {outcome.exception() or outcome.result()}", flush=True)
    raise SystemExit(any(outcome.exception() for outcome in races))


if __name__ == "__main__":
    main()
