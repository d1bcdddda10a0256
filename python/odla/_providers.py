"""ONNX Runtime's execution providers, as devices and precisions."""

import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from . import _native
from .errors import InvalidArgument

Options: TypeAlias = Mapping[Any, Any]
Provider: TypeAlias = str | tuple[str, Options]

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_PRECISIONS = {"trt_fp16_enable": "fp16", "trt_bf16_enable": "bf16"}


def get_all_providers() -> list[str]:
    """The providers that have a meaning here. The first two are the same backend."""
    return [TENSORRT, CUDA, CPU]


def get_available_providers() -> list[str]:
    """Those that this machine has. Asking opens no GPU, so the process can still fork."""
    has_driver = any(Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg"))
    return [CUDA, CPU] if has_driver else [CPU]


def get_device() -> str:
    """`"GPU"` if the machine has NVIDIA's driver, and else `"CPU"`."""
    return "GPU" if CUDA in get_available_providers() else "CPU"


def show_packages() -> None:
    """Tells the library where this interpreter has NVIDIA's packages."""
    found = importlib.util.find_spec("nvidia")
    for folder in found and found.submodule_search_locations or []:
        _native.search_packages(str(Path(folder).parent))


def choices(
    providers: Sequence[Provider], options: Sequence[Options] | None
) -> list[dict[str, str]]:
    """The keys of the configuration for each provider to try. The CPU is the last."""
    if options is not None and len(options) != len(providers):
        raise InvalidArgument(
            f"expected options for {len(providers)} providers, found {len(options)}"
        )
    found = []
    for place, provider in enumerate(providers):
        name, own = (provider, {}) if isinstance(provider, str) else provider
        own = {**own, **(options[place] if options else {})}
        if name == CPU:
            break
        if name not in (CUDA, TENSORRT):
            warnings.warn(f"odla has no provider {name!r}, and skips it", stacklevel=3)
            continue
        keys = {"device": f"cuda:{own.get('device_id', 0)}"}
        for flag, precision in _PRECISIONS.items():
            if str(own.get(flag)).lower() in ("1", "true"):
                keys["precision"] = precision
        found.append(keys)
    return [*found, {"device": "cpu"}]
