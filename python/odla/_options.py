"""ONNX Runtime's options. Those that mean nothing here are accepted, and have no effect."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from .errors import Fail, Unsupported


class GraphOptimizationLevel(IntEnum):
    """Every level gives the same optimised model."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """Independent small steps run side by side in either."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """The order of steps is always the one that needs least memory."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise Fail(f"the options have no entry {key!r}")
    return entries[key]


@dataclass(slots=True)
class SessionOptions:
    """Only `intra_op_num_threads` has an effect. What would change results, or write a file, is refused."""

    #: The most threads for one run, or 0 for one on each core.
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Notes an entry. One that chooses other weights is refused."""
        if key == "session.model_external_initializers_file_folder_path":
            raise Unsupported(f"{key} is not supported: load the model by its path")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """The value that was noted."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect: each shape gets a plan of its own."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: each shape gets a plan of its own."""

    def add_initializer(self, *_: Any) -> NoReturn:
        """Is refused."""
        raise Unsupported("weights cannot be given as options: feed a default, or save the model")

    add_external_initializers = add_initializer
    add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Is refused."""
        raise Unsupported(f"{path} is for ONNX Runtime: ODLA_CONFIG can name extensions for odla")


@dataclass(slots=True)
class RunOptions:
    """Only `terminate` has an effect."""

    #: Once it is set, from any thread, the runs that have these options raise `Fail`.
    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Notes an entry."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """The value that was noted."""
        return _entry(self._entries, key)


def disable_telemetry_events() -> None:
    """Has no effect: odla reports to nobody."""


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: `ODLA_LOG` sets the level."""
