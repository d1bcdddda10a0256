"""Checks gradients against PyTorch's, and times a training step of ResNet-18 beside PyTorch."""

import argparse
import copy
import ctypes
import io
import sys
import time
import warnings
from collections.abc import Callable
from statistics import median
from typing import Any

import abi
import numpy as np
import timm
import torch
from session import Session
from torch import nn
from torch.nn import functional

# A gradient's greatest error, over the greatest element of any gradient of its layer.
TOLERANCE = 1e-4
RATE, MOMENTUM = 0.01, 0.9


class Classifier(nn.Module):
    """A network and its loss, which becomes the first output of the exported model."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(self.network(x), labels)


class TransformerBlock(nn.Module):
    """Embeddings, causal attention, a feed-forward layer and their norms, then a classifier."""

    def __init__(self, tokens: int, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.embed = heads, nn.Embedding(tokens, width)
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.classify = nn.Linear(width, 10)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens)
        parts = self.project(self.norms[0](x)).chunk(3, -1)
        q, k, v = (part.reshape(*tokens.shape, self.heads, -1).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        scores: torch.Tensor = self.classify((x + self.feed(self.norms[1](x))).mean(1))
        return scores


def small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
        *(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1, groups=32)),
        *(nn.SiLU(), nn.Conv2d(32, 48, 3, 2, 1), nn.GroupNorm(4, 48), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(48 * 4 * 4, 10)),
    )


class Ours:
    """A module as a computation in which its weights and statistics are variables."""

    def __init__(self, module: nn.Module, batch: tuple[torch.Tensor, ...]) -> None:
        file = io.BytesIO()
        # Left to fold constants, the exporter would merge the batch norms into the weights.
        options: dict[str, Any] = {"do_constant_folding": False, "dynamo": False}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(copy.deepcopy(module).eval(), batch, file, **options)
        self.session = Session.load_trainable(file.getvalue(), ["network.*"])
        self.loss, self.train = self.session.outputs()[0], self.session.runner("COMPUTE_TRAINING")
        for argument, tensor in zip(self.session.arguments(), batch):
            self.session.bind(argument, tensor.numpy())

    def step(self) -> float:
        self.train()
        return float(self.session.read(self.loss))


def randomised(network: nn.Module) -> Classifier:
    """The exporter would share vectors that start equal, and zeros would hide errors."""
    with torch.no_grad():
        for tensor in network.state_dict().values():
            if tensor.dim() == 1:
                tensor += 0.1 * torch.rand_like(tensor)
    return Classifier(network).train()


def gradient_error(network: nn.Module, x: torch.Tensor) -> float:
    module, batch = randomised(network), (x, torch.randint(10, [len(x)]))
    ours = Ours(module, batch)
    abi.call("odla_DifferentiateComputation", ours.session.handle)
    ours.step()
    module(*batch).backward()
    errors = []
    for name, weights in module.named_parameters():
        # The gradient of a bias before a batch norm is rounding alone.
        layer = module.get_submodule(name.rpartition(".")[0])
        size = max(np.abs(np.asarray(each.grad)).max() for each in layer.parameters())
        found = ours.session.read(abi.get("odla_FindValueById", abi.Value(), f"{name}:grad"))
        errors.append(np.abs(found - np.asarray(weights.grad)).max() / size)
    return float(np.max(errors))


def torch_step(
    module: nn.Module, batch: tuple[torch.Tensor, ...], layout: Any
) -> Callable[[], float]:
    module, x = copy.deepcopy(module).to(memory_format=layout), batch[0].to(memory_format=layout)
    optimiser = torch.optim.SGD(module.parameters(), RATE, MOMENTUM)

    def step() -> float:
        optimiser.zero_grad()
        loss = module(x, batch[1])
        loss.backward()
        optimiser.step()
        return float(loss.detach())

    return step


def time_steps(threads: int, laps: int) -> bool:
    """Prints a row, and says whether the losses of the first steps agree."""
    module = randomised(timm.create_model("resnet18", zero_init_last=False))
    batch = torch.randn(8, 3, 224, 224), torch.randint(1000, [8])
    ours = Ours(module, batch)
    abi.call("odlax_Configure", ours.session.handle, f'{{"threads": {threads}}}')
    rate = abi.call("odla_CreateConstant", ("FLOAT32", ()), ctypes.byref(ctypes.c_float(RATE)))
    abi.call("odlax_MinimizeWithSgd", ours.loss, rate, MOMENTUM, 0)
    torch.set_num_threads(threads)
    layouts = torch.contiguous_format, torch.channels_last
    steps = [ours.step, *(torch_step(module, batch, layout) for layout in layouts)]
    # The second loss shows the first update. Later ones drift apart with rounding.
    losses = np.array([[step(), step()] for step in steps])
    times = np.empty((laps, len(steps)))
    for lap, engine in np.ndindex(times.shape):
        # The threads of the last engine get time to fall asleep.
        time.sleep(0.05)
        start = time.perf_counter()
        steps[engine]()
        times[lap, engine] = time.perf_counter() - start
    speed = min(median(times[:, peer] / times[:, 0]) for peer in (1, 2))
    cells = " | ".join(f"{1e3 * median(column):.0f}" for column in times.T)
    print(f"| {threads} | {cells} | {speed:.2f}x |", flush=True)
    agree = np.allclose(losses, losses[1], rtol=5e-3)
    if not agree:
        print(f"error: the losses differ: {losses.tolist()}", file=sys.stderr)
    return bool(agree)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark-training", description=__doc__)
    add = parser.add_argument
    add("--threads", type=int, nargs="*", default=[1, 2], metavar="N", help="default: 1 2")
    add("--laps", type=int, default=7, metavar="N", help="steps that are timed (7)")
    options = parser.parse_args()
    torch.manual_seed(0)
    errors = {
        "small CNN": gradient_error(small_cnn(), torch.randn(4, 3, 32, 32)),
        "transformer block": gradient_error(
            TransformerBlock(50, 64, 4), torch.randint(50, [4, 24])
        ),
    }
    print("| gradients of | greatest error |\n| --- | ---: |")
    print(*(f"| {name} | {error:.0e} |" for name, error in errors.items()), "", sep="\n")
    print("| threads | odla-rs ms | PyTorch ms | channels-last PyTorch ms | over the faster |")
    print("| --- | ---: | ---: | ---: | ---: |")
    agree = [time_steps(threads, options.laps) for threads in options.threads]
    print(f"\nPyTorch {torch.__version__}")
    sys.exit(not (all(agree) and all(error <= TOLERANCE for error in errors.values())))


if __name__ == "__main__":
    main()
