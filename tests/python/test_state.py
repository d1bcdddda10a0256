"""State that a context keeps, against ONNX Runtime with its outputs fed back by hand."""

import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from abi import OdlaError, call
from client import assert_close
from decoders import CACHES, GROUPS, SIZE, VOCABULARY, exported_decoder, fused_decoder
from models import assert_all_close, parse
from reference import ints, normal, onnxruntime_runner, uniform
from session import Array, Session

pytestmark = pytest.mark.usefixtures("tested_device")
DECODERS = {
    "fused": fused_decoder,
    "fused with a window": lambda: fused_decoder(window=5),
    "exported": exported_decoder,
    "exported with a window": lambda: exported_decoder(window=5),
    "spelled out": lambda: exported_decoder(spelled_out=True),
}


class Chat:
    """A decoder on kept state, each of whose steps is compared with ONNX Runtime's."""

    def __init__(self, model: onnx.ModelProto, session: Session | None = None, batch: int = 1):
        self.reference = onnxruntime_runner(model.SerializeToString())
        self.session = session or Session.load(model.SerializeToString())
        self.past = list(np.zeros((2, batch, GROUPS, 0, SIZE), np.float32))
        self.hidden: list[tuple[int, int]] = []
        for argument, empty in zip(self.session.arguments()[2:], self.past, strict=True):
            self.session.bind(argument, empty)
        self.session.keep_state(CACHES)

    def run(self, ids: Array) -> list[Array]:
        mask = np.ones((len(ids), self.past[0].shape[2] + ids.shape[1]), np.int64)
        for place in self.hidden:
            mask[place] = 0
        for argument, array in zip(self.session.arguments(), [ids, mask], strict=False):
            self.session.bind(argument, array)
        self.session.runner()()
        return [ids, mask]

    def say(self, *counts: int) -> None:
        for count in counts:
            ids = uniform(0, VOCABULARY, len(self.past[0]), count, dtype=np.int64)
            logits, *self.past = self.reference(self.run(ids) + self.past)
            assert_close(self.session.read(self.session.outputs()[0]), logits)
        assert_all_close(self.session.results()[1:], self.past)

    def truncate(self, length: int) -> None:
        call("odlax_TruncateState", self.session.context, length)
        self.past = [cache[:, :, :length] for cache in self.past]

    def close(self) -> None:
        self.session.close()


@pytest.mark.parametrize("form", DECODERS)
def test_a_cache_grows_is_cut_back_and_starts_again(form: str) -> None:
    with closing(Chat(DECODERS[form]())) as chat:
        chat.say(7, 1, 1, 3, 1, 250, 1, 1)
        chat.truncate(9)
        assert_all_close(chat.session.results()[1:], chat.past)
        chat.say(2, 1)
        call("odlax_ResetState", chat.session.context)
        chat.past = [cache[:, :, :0] for cache in chat.past]
        chat.say(1, 4, 1)


@pytest.mark.parametrize("form", ["exported", "spelled out"])
def test_padding_stays_hidden_in_a_batch(form: str) -> None:
    with closing(Chat(DECODERS[form](), batch=3)) as chat:
        chat.hidden = [(0, 1), (2, 2), (2, 3)]
        chat.say(5, 1, 2, 1)


@pytest.mark.parametrize("form", ["fused", "exported"])
def test_a_new_length_needs_no_new_plan(form: str) -> None:
    """The debug log lists each plan as it is made."""

    def plans(tokens: int) -> int:
        script = f"from test_state import *; Chat(DECODERS[{form!r}]()).say(4, *[1] * {tokens})"
        settings = {"ODLA_LOG": "debug", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-B", "-c", script]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
        return done.stderr.count(b"attention")

    assert plans(0) < plans(1) == plans(40)


@pytest.mark.parametrize("capacity", [0, 5, 8])
def test_a_sliding_cache_keeps_its_window(capacity: int) -> None:
    model = fused_decoder(window=5, slides=1).SerializeToString()
    reference, length = onnxruntime_runner(model), 0
    past = list(np.zeros((2, 1, GROUPS, max(capacity, 5), SIZE), np.float32))
    with closing(Session.load(model)) as session:
        empty = dict.fromkeys(CACHES.values(), past[0][:, :, :capacity])
        session.keep_state(CACHES)
        for count in 3, 1, 1, 1, 12, *[1] * 9, 2:
            length += count
            ids, mask = uniform(0, VOCABULARY, 1, count, dtype=int), np.ones((1, length), int)
            session.bind_by_id({"ids": ids, "mask": mask} | empty)
            session.runner()()
            logits, *past = reference([ids, mask, *past])
            found, keys, _ = session.results()
            assert_all_close([found, keys[:, :, :3]], [logits, past[0][:, :, :3]])


def test_a_failed_run_leaves_the_state() -> None:
    with closing(Chat(fused_decoder(positions=12))) as chat:
        chat.say(6, 1)
        for ids, message in [([VOCABULARY], "index 40"), ([1] * 6, "rotary tables")]:
            with pytest.raises(OdlaError, match=message):
                chat.run(np.array([ids]))
            chat.say(1)
        with pytest.raises(OdlaError, match="at most the state's 9, found 10"):
            chat.truncate(10)
        chat.say(2)


@pytest.mark.parametrize("mode", ["sequence", "parallel", "pipeline"])
def test_state_on_each_executor(mode: str) -> None:
    model = fused_decoder()
    session = Session.load(model.SerializeToString())
    call("odlax_Configure", session.handle, f'{{"execution_mode": "{mode}"}}')
    with closing(Chat(model, session)) as chat:
        chat.say(3, 1, 1, 2)


@pytest.mark.parametrize("form", ["fused", "exported"])
@pytest.mark.parametrize("kind", ["Computation", "Executable"])
def test_a_stored_decoder_keeps_state(form: str, kind: str, tmp_path: Path) -> None:
    model, path = DECODERS[form](), tmp_path / "stored"
    with closing(Session.load(model.SerializeToString())) as loaded:
        if kind == "Computation":
            loaded.store(path)
        else:
            with closing(loaded.compile()) as executable:
                executable.store(path)
    load = Session.load if kind == "Computation" else Session.load_executable
    with closing(Chat(model, load(path))) as chat:
        chat.say(5, 1, 1)


STREAM = """stream (float[1, 1, 4] x, float[1, 1, 3] h, int64[1] at) => (float[1, 1, 3] next, y) {
    all, next = GRU<hidden_size = 3>(x, w, r, "", "", h)
    y = Gather<axis = 2>(next, at)
}"""


def test_a_recurrent_state_is_replaced() -> None:
    model = parse(STREAM, w=normal(1, 9, 4), r=normal(1, 9, 3)).SerializeToString()
    reference, first = onnxruntime_runner(model), normal(1, 1, 3)
    with closing(Session.load(model)) as session:
        session.keep_state({"next": "h"})
        for _ in range(2):
            state = first
            for x in normal(4, 1, 1, 4):
                session.bind_by_id({"x": x, "h": first, "at": ints(3)})
                with pytest.raises(OdlaError, match="index 3"):
                    session.runner()()
                session.bind_by_id({"x": x, "h": first, "at": ints(2)})
                session.runner()()
                state, y = reference([x, state, ints(2)])
                assert_all_close(session.results(), [state, y])
            with pytest.raises(OdlaError, match="replaced by each run"):
                call("odlax_TruncateState", session.context, 0)
            call("odlax_ResetState", session.context)


def test_a_state_needs_one_type() -> None:
    model = parse(STREAM, w=normal(1, 9, 4), r=normal(1, 9, 3)).SerializeToString()
    with closing(Session.load(model)) as session:
        for argument, found in [("at", r"int64\[1\]"), ("x", r"float32\[1, 1, 4\]")]:
            with pytest.raises(OdlaError, match=rf"float32\[1, 1, 3\].*{found}"):
                session.keep_state({"next": argument})
