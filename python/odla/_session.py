"""The one class that loads and runs a model."""

import html
import json
import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import _native, _providers
from ._arrays import Array
from ._binding import IOBinding, OrtValue
from ._options import RunOptions, SessionOptions
from ._ports import ModelMetadata, NodeArg, node_arg
from .errors import Fail, InvalidArgument, Unsupported

Source: TypeAlias = str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Profile:
    """A page with the graph, the time of each step and the arena. A notebook shows it."""

    #: The page, which needs no other file.
    html: str

    def _repr_html_(self) -> str:
        style = "width:100%;height:48em;border:0"
        page = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return "<odla.Profile: a notebook shows it, and .html is its page>"


class InferenceSession:
    """A compiled model, which any number of threads may run.

    It can be pickled, as a stored executable, and `copy.copy` gives one that shares its weights. Both
    start without any state.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Sequence[_providers.Provider] | None = None,
        provider_options: Sequence[_providers.Options] | None = None,
        *,
        device: str | None = None,
        precision: Literal["exact", "high", "bf16", "fp16"] | None = None,
        threads: int | None = None,
        executor: Literal["sequence", "parallel", "pipeline"] | None = None,
        keep_state: Mapping[str, str] | None = None,
        config: Mapping[str, Any] | None = None,
        disabled_optimizers: Any = None,
        enable_fallback: bool = True,
    ) -> None:
        """Loads an ONNX model and compiles it, or loads a stored executable.

        Args:
            path_or_bytes: The file, or its contents.
            sess_options: ONNX Runtime's options.
            providers: ONNX Runtime's. The first that works is used, and else the CPU.
            provider_options: For each of them, such as `{"device_id": 1}`.
            device: `"cpu"`, `"cuda"` or `"cuda:N"`, in place of `providers` and with no fallback.
            precision: What may be given up for speed.
            threads: The most threads for one run.
            executor: Who runs the requests. `"parallel"` merges those of threads that are waiting.
            keep_state: For each output that is to be the next run's input, the name of that input.
            config: Any other keys of the configuration.
            disabled_optimizers: Has no effect.
            enable_fallback: Whether a provider that fails gives way to the next.
        """
        if not isinstance(path_or_bytes, (str, bytes, os.PathLike)):
            raise TypeError(f"expected a path or bytes, found {type(path_or_bytes).__name__}")
        options = sess_options or SessionOptions()
        if options.optimized_model_filepath:
            raise Unsupported("optimized_model_filepath is not supported: store() saves the result")
        if providers and device:
            raise InvalidArgument("expected providers or a device, found both")
        is_stored = _native.Model.is_stored(path_or_bytes)
        if not is_stored and threads is None and options.intra_op_num_threads > 0:
            threads = options.intra_op_num_threads
        keys = {"device": device, "precision": precision, "threads": threads}
        keys |= {"execution_mode": executor}
        if executor == "parallel":
            keys["batches_per_step"] = (config or {}).get("batches_per_step", 16)
        keys = {**(config or {}), **{key: own for key, own in keys.items() if own is not None}}
        _providers.show_packages()
        *preferred, last = _providers.choices(providers, provider_options) if providers else [{}]
        for choice in preferred:
            try:
                model = _load(path_or_bytes, {**choice, **keys}, is_stored)
                break
            except (Fail, InvalidArgument) as error:
                if not enable_fallback or f"the device {choice['device']}" not in str(error):
                    raise
                warnings.warn(f"the next provider is used: {error}", stacklevel=2)
        else:
            model = _load(path_or_bytes, {**last, **keys}, is_stored)
        is_file = not isinstance(path_or_bytes, bytes)
        title = os.path.basename(os.fsdecode(path_or_bytes)) if is_file else "model"
        self._adopt(model, options, dict(keep_state or {}), title)

    def _adopt(
        self, model: _native.Model, options: SessionOptions, state: dict[str, str], title: str
    ) -> None:
        self._model, self._options, self._state, self._title = model, options, state, title
        self._runner = _native.Runner(model, list(state.items()))
        self._metadata = ModelMetadata(*model.metadata())
        ports, pairs = model.ports(), self._metadata.custom_metadata_map
        maps = [name for name, *_, is_zip_map in ports[2] if is_zip_map]
        self._labels = {name: json.loads(pairs.pop(f"{name}.labels")) for name in maps}
        self._inputs, self._defaults, self._outputs = (
            [
                node_arg(name, element, shape, self._labels.get(name))
                for name, element, shape, _ in side
            ]
            for side in ports
        )

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        out: Mapping[str, Any] | None = None,
        dlpack: bool = False,
    ) -> list[Any]:
        """Computes outputs, without the interpreter's lock.

        Args:
            output_names: Those to return, or None for all that are not kept as state.
            input_feed: For each input an array, anything with DLPack, a list, a scalar or strings.
            run_options: Lets another thread end the run.
            out: Arrays, of NumPy or with DLPack, that outputs are written to in place.
            dlpack: Whether to give each result as a `Tensor`, which stays on its device.

        Returns:
            An array for each name. A `ZipMap` gives a list of dictionaries.
        """
        feed = input_feed if type(input_feed) is dict else dict(input_feed)
        rooms = None if out is None else dict(out)
        results = self._runner.run(output_names, feed, run_options, rooms, dlpack)
        if self._labels and not dlpack:
            names = output_names or [x.name for x in self._outputs if x.name not in self._state]
            for place, name in enumerate(names):
                if name in self._labels and name not in (rooms or ()):
                    scores = results[place].ravel().tolist()
                    results[place] = _native.zip_map(self._labels[name], scores)
        return results

    def io_binding(self) -> IOBinding:
        """One with nothing bound."""
        return IOBinding()

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Computes the outputs that are bound."""
        bound, iobinding.results = iobinding.outputs, []
        rooms = {name: own for name, own in bound.items() if not isinstance(own, str)}
        out = {name: own.value if isinstance(own, OrtValue) else own for name, own in rooms.items()}
        on_gpu = self._model.gpu() is not None and "cuda" in bound.values()
        results = self._runner.run(list(bound), iobinding.inputs, run_options, out, on_gpu)
        for place, result in zip(bound.values(), results):
            iobinding.results.append(result.numpy() if on_gpu and place == "cpu" else result)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, with the results on the host."""
        feed = {name: own.value for name, own in input_dict_ort_values.items()}
        return list(map(OrtValue, self._runner.run(output_names, feed, run_options, None, False)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Runs on another thread, which then calls `callback(results, user_data, error)`."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, error = self.run(output_names, feed, run_options), ""
            except Exception as raised:  # noqa: BLE001 - the callback is told of any
                results, error = [], str(raised)
            callback(results, user_data, error)

        threading.Thread(target=work).start()

    def get_inputs(self) -> list[NodeArg]:
        """What a run must be given."""
        return list(self._inputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """What it may be given too. The first run that replaces a set of them compiles again."""
        return list(self._defaults)

    def get_outputs(self) -> list[NodeArg]:
        """What a run gives."""
        return list(self._outputs)

    def get_modelmeta(self) -> ModelMetadata:
        """What the file says about its model."""
        return self._metadata

    def get_session_options(self) -> SessionOptions:
        """The options that it was made with."""
        return self._options

    def get_providers(self) -> list[str]:
        """The providers that it uses."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each of them."""
        gpu = self._model.gpu()
        on_gpu = {} if gpu is None else {_providers.CUDA: {"device_id": str(gpu)}}
        return {**on_gpu, _providers.CPU: {}}

    def disable_fallback(self) -> None:
        """Has no effect: a run never moves to another provider."""

    @property
    def device(self) -> str:
        """`"cpu"` or `"cuda:N"`."""
        gpu = self._model.gpu()
        return "cpu" if gpu is None else f"cuda:{gpu}"

    def keep_state(self, pairs: Mapping[str, str]) -> None:
        """Makes each output in `pairs` the next run's input of the name that it has there.

        Those inputs are fed to the first run alone. Any earlier pairs and their state are dropped.
        """
        self._runner = _native.Runner(self._model, list(pairs.items()))
        self._state = dict(pairs)

    def reset_state(self) -> None:
        """Drops the state, so that the next run is a first one."""
        self._runner.reset_state()

    def truncate_state(self, length: int) -> None:
        """Cuts each state that grows, such as a KV cache, back to its first positions."""
        self._runner.truncate_state(length)

    def get_state(self, input_name: str) -> Array:
        """A copy of what the next run reads as that input."""
        return self._runner.state(input_name)

    def store(self, path: str | os.PathLike[str]) -> None:
        """Writes a stored executable, whole or not at all. It loads at once, on any machine."""
        self._model.store(path)

    def to_bytes(self) -> bytes:
        """What `store` would write."""
        return self._model.to_bytes()

    def compilation_info(self) -> dict[str, Any]:
        """The steps that were planned last, their kernels and their tensors."""
        return dict(json.loads(self._model.info()))

    def profile(self, input_feed: Mapping[str, Any], runs: int = 10) -> Profile:
        """Times each step in so many runs. It needs every input, and leaves the state alone."""
        return Profile(self._runner.profile(dict(input_feed), self._title, runs))

    def __copy__(self) -> "InferenceSession":
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__)
        copy.keep_state(self._state)
        return copy

    def __getstate__(self) -> tuple[bytes, SessionOptions, dict[str, str], str]:
        return self.to_bytes(), self._options, self._state, self._title

    def __setstate__(self, state: tuple[bytes, SessionOptions, dict[str, str], str]) -> None:
        _providers.show_packages()
        self._adopt(_native.Model(state[0], None, "{}"), *state[1:])

    def __repr__(self) -> str:
        return f"<odla.InferenceSession {self._title!r} on {self.device}>"


def _load(source: Source, keys: dict[str, Any], is_stored: bool) -> _native.Model:
    device = keys.pop("device", None) if is_stored else None
    return _native.Model(source, device, json.dumps(keys, default=os.fspath))
