"""Initializers that are inputs too: constants, until they are bound by id or made static."""

import os

import numpy as np
import odla
import onnx
import onnxruntime as ort
import pytest
from abi import OdlaError, call
from models import assert_all_close, parse
from reference import normal
from session import Session, pointer_to, value_id

TEXT = """g (float[n,32] x, float[32,32] w, float[32] gain) => (float[n,32] y)
    { square = Mul(gain, gain) scaled = Mul(w, square) y = MatMul(x, scaled) }"""


def layer(x, w, gain):
    return [x @ (w * gain**2)]


@pytest.mark.parametrize("executor", ["sequence", "parallel", "pipeline"])
def test_each_run_replaces_what_it_is_fed(executor):
    x, own = normal(2, 32), {"w": normal(32, 32), "gain": normal(32)}
    source = parse(TEXT, **own).SerializeToString()
    ours, theirs = odla.InferenceSession(source, executor=executor), ort.InferenceSession(source)
    assert [port.name for port in ours.get_inputs()] == ["x"]
    assert [(port.name, port.shape) for port in ours.get_overridable_initializers()] == [
        ("w", [32, 32]),
        ("gain", [32]),
    ]
    for names in [], ["gain"], ["gain"], ["w", "gain"], ["w"], []:
        feed = {"x": x} | {name: normal(*own[name].shape) for name in names}
        assert_all_close(ours.run(None, feed), theirs.run(None, feed))


def test_a_default_costs_no_step_and_before_version_4_is_none():
    model = parse(TEXT, w=normal(32, 32), gain=normal(32))
    session = odla.InferenceSession(model.SerializeToString())
    session.run(None, {"x": normal(2, 32)})
    assert len(session.compilation_info()["steps"]) == 1
    model.ir_version = 3
    assert odla.InferenceSession(model.SerializeToString()).get_overridable_initializers() == []


def test_defaults_are_bound_by_id_made_static_and_stored(tmp_path):
    x, w, gain, other, louder = (
        normal(2, 32),
        normal(32, 32),
        normal(32),
        normal(32, 32),
        normal(32),
    )
    computation = Session.load(parse(TEXT, w=w, gain=gain).SerializeToString())
    session = computation.compile()
    computation.close()

    def run(session):
        session.bind_by_id({"x": x})
        session.runner()()
        return session.results()

    assert list(map(value_id, session.arguments())) == ["x"]
    call("odla_BindToArgumentById", "gain", pointer_to(louder), session.context)
    assert_all_close(run(session), layer(x, w, louder))
    call("odlax_SetStaticArgument", session.handle, "w", pointer_to(other))
    assert_all_close(run(session), layer(x, other, louder))
    session.drop_context()
    assert_all_close(run(session), layer(x, other, gain))
    session.store(tmp_path / "m.odla")
    session.close()
    assert_all_close(
        odla.InferenceSession(tmp_path / "m.odla").run(None, {"x": x}), layer(x, other, gain)
    )


def test_a_default_that_decides_a_shape_cannot_overrun_a_buffer():
    model = parse(
        "g (float[1] x, int64[1] size) => (float[?] y) { y = Expand(x, size) }", size=np.array([2])
    )
    session, size, room = (
        Session.load(model.SerializeToString()),
        np.array([9]),
        np.zeros(9, np.float32),
    )
    session.bind_by_id({"x": np.ones(1, np.float32)})
    call("odla_BindToArgumentById", "size", pointer_to(size), session.context)
    session.runner()()
    assert session.results()[0].tolist() == [1] * 9
    session.bind_output(session.outputs()[0], room)
    with pytest.raises(OdlaError, match="2 elements"):
        session.runner()()
    assert not room[2:].any()
    session.close()


@pytest.mark.parametrize("changed", ["m.onnx", "m.data"])
def test_the_file_may_be_deleted_but_not_changed(tmp_path, changed):
    x, w, gain, path = normal(2, 32), normal(32, 32), normal(32), tmp_path / "m.onnx"
    onnx.save(parse(TEXT, w=w, gain=gain), path, save_as_external_data=True, location="m.data")
    session = odla.InferenceSession(path)
    os.utime(tmp_path / changed, (0, 0))
    with pytest.raises(odla.InvalidArgument, match="has changed since it was loaded"):
        session.run(None, {"x": x, "gain": gain})
    assert_all_close(session.run(None, {"x": x}), layer(x, w, gain))
    onnx.save(parse(TEXT, w=w, gain=gain), path)
    session = odla.InferenceSession(path)
    path.unlink()
    assert_all_close(session.run(None, {"x": x, "gain": 2 * gain}), layer(x, w, 2 * gain))
