"""ONNX files as people have them, and files that are damaged or are something else."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from abi import OdlaError
from client import Client, assert_close
from models import check, parse, run_model
from onnx import TensorProto, helper, numpy_helper
from reference import ints, normal, uniform

LINEAR = "g (float[n, 16] x) => (float[n, 32] y) { y = MatMul(x, w) }"


def save_external(folder: Path, model: onnx.ModelProto) -> Path:
    folder.mkdir()
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin")
    return folder / "m.onnx"


def refused(client: Client, model: onnx.ModelProto | bytes | Path, message: str) -> None:
    with pytest.raises(OdlaError, match=message):
        client.load(model.SerializeToString() if isinstance(model, onnx.ModelProto) else model)


def test_external_data_behind_the_links_of_a_cache(compiled: Client, tmp_path: Path) -> None:
    x, w = normal(2, 16), normal(16, 32)
    blobs = save_external(tmp_path / "blobs", parse(LINEAR, w=w)).parent
    (snapshot := tmp_path / "snapshots/модель/onnx").mkdir(parents=True)
    for name, blob in [("m.onnx", "1"), ("w.bin", "2")]:
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    compiled.load(snapshot / "m.onnx")
    for target in blobs.iterdir():
        target.write_bytes(b"")
    assert_close(compiled.infer([x])[0], x @ w)


@pytest.mark.parametrize("location", ["w.bin", "linked/w.bin"])
@pytest.mark.parametrize("target", ["a/inner", "a-outer"])
def test_links_to_external_data_must_stay_in_the_folder(
    compiled: Client, tmp_path: Path, location: str, target: str
) -> None:
    x, w = normal(2, 16), normal(16, 32)
    path = save_external(tmp_path / "a", parse(LINEAR, w=w))
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    (folder := tmp_path / target).mkdir()
    path.with_name("w.bin").rename(folder / "w.bin")
    path.with_name("w.bin").symlink_to(folder / "w.bin")
    path.with_name("linked").symlink_to(folder)
    (tmp_path / "alias").symlink_to("a")
    for given in (path, tmp_path / "alias/m.onnx"):
        if folder.parent == path.parent:
            compiled.load(given)
            assert_close(compiled.infer([x])[0], x @ w)
        else:
            refused(compiled, given, "a link leads out of the model's folder, to .*a-outer/w.bin")


def test_bad_external_data(compiled: Client, tmp_path: Path) -> None:
    path = save_external(tmp_path / "a", parse(LINEAR, w=normal(16, 32)))
    data, model = path.with_name("w.bin"), onnx.load(path, load_external_data=False)
    refused(compiled, model, "loaded by its path")
    for location in ["../a/w.bin", str(data)]:
        model.graph.initializer[0].external_data[0].value = location
        path.with_name("other.onnx").write_bytes(model.SerializeToString())
        refused(compiled, path.with_name("other.onnx"), "must be relative and without `..`")
    data.write_bytes(bytes(100))
    refused(compiled, path, r"w\.bin: the file is truncated: expected 2048 bytes, found 100")
    data.unlink()
    refused(compiled, path, r"ODLA_FILE_NOT_EXIST.*w\.bin")


@pytest.mark.parametrize("name", ["FLOAT", "DOUBLE", "FLOAT16", "INT8", "INT64", "UINT32", "BOOL"])
def test_initializers_as_lists_that_are_inputs_too(name: str) -> None:
    code = getattr(TensorProto, name)
    values = ints(0, 1, 100).astype(helper.tensor_dtype_to_np_dtype(code))
    model = parse(f"g ({name.lower()}[3] w) => ({name.lower()}[3] y) {{ y = Identity(w) }}")
    model.graph.initializer.append(helper.make_tensor("w", code, [3], values))
    assert_close(run_model(model.SerializeToString(), [])[0], values)


def test_a_sparse_initializer() -> None:
    for indices in [ints(1, 40), np.array([[0, 1], [15, 8]])]:
        model = parse(LINEAR)
        parts = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(indices)
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [16, 32]))
        check(model, [normal(2, 16)])


@pytest.mark.parametrize("code", [17, 18, 19, 20, 21, 22, 23, 25, 26])
def test_every_value_of_the_narrow_types(compiled: Client, code: int) -> None:
    count = 256 if code <= 20 else 511
    size = count if code <= 20 else 256 if code <= 23 else 128
    weights = TensorProto(name="w", data_type=code, dims=[count], raw_data=bytes(range(size)))
    model = parse("g () => (float[n] y) { y = DequantizeLinear(w, scale) }", scale=np.array(2, "f"))
    model.graph.initializer.append(weights)
    expected = 2 * numpy_helper.to_array(weights).astype("f")
    np.testing.assert_array_equal(compiled.run_model(model.SerializeToString(), [])[0], expected)
    model.graph.node[0].op_type = "Add"
    refused(compiled, model, "ODLA_UNSUPPORTED_DATATYPE.*narrow type")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"PK\x03\x04\0\0\x08\x08" + bytes(40), "PyTorch"),
        (pickle.dumps({"weight": [1.0]}, 2), "PyTorch"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"\x7fELF\x02\x01\x01", "a shared library"),
        (b'{"nodes": []}', "odlax_LoadTvmModule"),
        (b"some plain text", "not an ONNX model"),
    ],
)
def test_other_files(compiled: Client, tmp_path: Path, contents: bytes, message: str) -> None:
    (path := tmp_path / "m.onnx").write_bytes(contents)
    refused(compiled, path, rf"m\.onnx: .*{message}")
    refused(compiled, contents, message)


def test_a_missing_file_and_a_folder(compiled: Client, tmp_path: Path) -> None:
    refused(compiled, tmp_path / "m.onnx", r"ODLA_FILE_NOT_EXIST.*m\.onnx")
    refused(compiled, tmp_path, "found a directory")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", 'a cycle: node "y" reads "a"'),
        ("y = Add(x, nowhere)", 'node "y" .Add.: "nowhere" is not an input'),
        ("a = Neg(x)", 'outputs: "y" is not'),
        ("y = Neg(x) y = Abs(x)", '"y" is defined twice'),
        ("a = Foo(x) b = local.Bar(a) y = Foo(b)", 'Foo .nodes "a", "y".; local.Bar .node "b"'),
        ("y = MatMul(x, x)", 'node "y" .MatMul.: .* found 3 and 2'),
        ("y = Concat(x, x)", "attribute axis is missing"),
        ("y = Softmax<axis = 1.5>(x)", "attribute axis: expected an integer"),
        ("y = Cast<to = 14>(x)", "complex64"),
        ("y = SequenceConstruct(x)", 'output "y": expected a tensor, found a sequence'),
    ],
)
def test_bad_graphs(compiled: Client, nodes: str, message: str) -> None:
    refused(compiled, parse(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}"), message)


def test_data_that_does_not_fit_its_shape(compiled: Client) -> None:
    model = parse(LINEAR, w=normal(16, 32))
    model.graph.initializer[0].dims[:] = [1 << 20, 1 << 20]
    refused(compiled, model, 'tensor "w": .* needs 4398046511104 bytes of data, found 2048')


def test_limits(compiled: Client) -> None:
    refused(compiled, parse(LINEAR, 99, w=normal(16, 32)), "opset 99")
    refused(compiled, parse(f"g (float[{'1,' * 40}1] x) => (x) {{}}"), "rank of 41")
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    endless = f"g (float x) => (y) {{ y = local.f(x) }} {header} f (a) => (b) {{ b = local.f(a) }}"
    refused(compiled, parse(endless), "nest above the limit")


def test_damaged_models_are_refused_or_loaded_without_a_fault(compiled: Client) -> None:
    text = """g (float[1, 2, 6, 6] x) => (float[] y) {
        a = Conv<pads = [1, 1, 1, 1], strides = [2, 1]>(x, w)
        b, at = MaxPool<kernel_shape = [2, 2]>(a)
        c = Reshape(b, shape)
        y = Softmax<axis = 1>(c)
    }"""
    model = parse(text, w=normal(2, 2, 1, 1), shape=ints(0, -1))
    del model.opset_import[1:]
    source = model.SerializeToString()
    for end in range(len(source)):
        refused(compiled, source[:end], "empty|truncated")
    for at, byte in uniform(0, 1, 2000, 2) * [len(source), 256]:
        try:
            compiled.load(source[: int(at)] + bytes([int(byte)]) + source[int(at) + 1 :])
        except OdlaError as error:
            assert "ODLA_INTERNAL" not in str(error)
    check(model, [normal(1, 2, 6, 6)])
