"""Reading and writing ONNX files: odd content, external data and bad input."""

import io
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import onnx
import oracle
import pytest
from onnx import TensorProto, helper, numpy_helper
from weighted import save_external, weighted, weights_of

import graphlathe as gl


def round_trip(model):
    return onnx.ModelProto.FromString(gl.load(model).to_bytes())


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")])  # noqa: SIM118
def test_every_element_type_is_written_back_equal(name, raw):
    number = TensorProto.DataType.Value(name)
    values = np.resize(np.array([1, 0.5, 1, 2, 1] if "FLOAT" in name else [1, 0, 1, 1, 0]), 1001)
    array = values.astype(helper.tensor_dtype_to_np_dtype(number))
    model = weighted()
    model.graph.initializer.append(
        numpy_helper.from_array(array, "t") if raw else helper.make_tensor("t", number, [1001], array)
    )
    assert round_trip(model) == model


def test_a_faulty_attribute_is_reported_at_each_node_that_has_it():
    model = oracle.parse("g (float[4] x) => (float[4] y) { a = Elu<alpha = 0.5>(x)  y = Elu<alpha = 0.5>(a) }")
    for node in model.graph.node:
        node.attribute[0].ClearField("type")
    assert [each.code for each in gl.check(model).diagnostics] == ["attribute-type"] * 2


def test_what_is_not_understood_is_carried_through():
    model = weighted()
    model.doc_string, model.graph.doc_string, model.graph.node[0].doc_string = "model", "graph", "node"
    helper.set_model_props(model, {"labels": "größe"})
    model.graph.input[0].type.denotation = "IMAGE"
    model.graph.node[0].MergeFromString(b"\xfa\x07\x03new")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(
            numpy_helper.from_array(np.ones(2, "f"), "s"), numpy_helper.from_array(np.array([1, 5])), [2, 4]
        )
    )
    assert round_trip(model) == model
    simplified = oracle.to_proto(gl.simplify(model))
    assert (simplified.metadata_props, simplified.graph.node[0]) == (model.metadata_props, model.graph.node[0])


def test_public_models_are_written_back_equal(public):
    for path in sorted((public / "onnx").glob("*.onnx")):
        assert onnx.ModelProto.FromString(gl.load(path).to_bytes()).graph == onnx.load(path).graph, path.name


def test_large_weights_are_scaled_on_their_way_to_the_file(cli, tmp_path):
    model = weighted(size=600, layers=1)
    model.graph.initializer.append(numpy_helper.from_array(np.linspace(-2, 2, 600, dtype="f"), "scale"))
    model.graph.node[0].output[0] = "product"
    model.graph.node.append(helper.make_node("Mul", ["product", "scale"], ["v1"]))
    onnx.save(model, tmp_path / "in.onnx")
    for threads in (1, 3):
        cli("simplify", tmp_path / "in.onnx", "-o", tmp_path / f"{threads}.onnx", "--threads", threads)
    assert (tmp_path / "1.onnx").read_bytes() == (tmp_path / "3.onnx").read_bytes()
    assert oracle.operators(tmp_path / "1.onnx") == {"MatMul": 1}
    oracle.assert_same_results(model, tmp_path / "1.onnx", atol=1e-4)


def test_a_long_chain_needs_no_stack():
    model = weighted(layers=1)
    names = ["v0", *(f"t{i}" for i in range(30_000)), "v1"]
    nodes = [helper.make_node("Tanh", [a], [b]) for a, b in zip(names, names[1:], strict=False)]
    model.graph.ClearField("node")
    model.graph.node.extend(reversed(nodes))
    assert [node.output[0] for node in round_trip(model).graph.node] == names[1:]


def changed(edit):
    model = weighted()
    edit(model)
    return model.SerializeToString()


def torch_archive():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}")
    return buffer.getvalue()


def tar_archive():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("BERT/model.onnx"))
    return buffer.getvalue()


BAD_FILES = {
    "tar": (tar_archive(), "a tar archive"),
    "server": (b"Entry not found", "a short text"),
    "key": (b"# public key: age1\nAGE-SECRET-KEY-1\n", "a key file"),
    "empty": (b"", "is empty"),
    "truncated": (weighted().SerializeToString()[:5000], "truncated"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
    "html": (b"\xef\xbb\xbf\r\n<!DOCTYPE html>\n<html>", "HTML"),
    "torch": (torch_archive(), "PyTorch"),
    "old torch": (pickle.dumps({"w": 1}, protocol=2), "PyTorch"),
    "safetensors": (struct.pack("<Q", 8) + b'{"a":{}}', "safetensors"),
    "noise": (np.random.default_rng(0).bytes(4000), "not an ONNX"),
    "cycle": (changed(lambda m: m.graph.node[0].input.__setitem__(0, "v2")), "cycle"),
    "undefined": (
        changed(lambda m: m.graph.node[1].input.__setitem__(1, "ghost")),
        '"ghost" is used, but nothing defines it',
    ),
    "defined twice": (changed(lambda m: m.graph.node[0].output.__setitem__(0, "w1")), "defined twice"),
    "short tensor": (changed(lambda m: setattr(m.graph.initializer[0], "raw_data", b"1234")), "does not fit its shape"),
    "huge tensor": (changed(lambda m: m.graph.initializer[0].dims.extend([2**40, 2**40])), "no tensor can have"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_bad_input_is_named_and_the_output_survives(cli, tmp_path, name):
    content, cause = BAD_FILES[name]
    (tmp_path / "in.onnx").write_bytes(content)
    (tmp_path / "out.onnx").write_bytes(b"old")
    assert cause in cli("simplify", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", status=1).stderr
    assert (tmp_path / "out.onnx").read_bytes() == b"old"
    assert sorted(os.listdir(tmp_path)) == ["in.onnx", "out.onnx"]


def test_every_truncation_is_refused():
    whole = weighted(size=4).SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(gl.Error) as caught:
            gl.load(whole[:length])
        assert caught.value.code in ("truncated-file", "empty-file", "missing-opset"), length


def test_external_data_in_means_external_data_out(cli, tmp_path):
    source = save_external(weighted(), tmp_path / "in größe.onnx")
    cli("simplify", source, "-o", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 2000
    assert weights_of(tmp_path / "out.onnx") == weights_of(source)
    oracle.assert_same_results(weighted(), tmp_path / "out.onnx")


@pytest.mark.parametrize(
    ("damage", "cause"), [(os.remove, "is missing"), (lambda path: os.truncate(path, 20_000), "too short")]
)
def test_missing_or_short_external_data(cli, tmp_path, damage, cause):
    source = save_external(weighted(), tmp_path / "in.onnx")
    damage(tmp_path / "in.onnx.data")
    assert cause in cli("simplify", source, "-o", tmp_path / "out.onnx", status=1).stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("version", [1, 2])
def test_the_first_ir_versions_are_read_as_the_third(cli, tmp_path, version):
    model = weighted()
    model.ir_version, model.opset_import[0].version = version, 7
    onnx.save(model, tmp_path / "in.onnx")
    assert "old-ir-version" in cli("simplify", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx").stderr
    oracle.assert_same_results(model, tmp_path / "out.onnx")
    model.ClearField("opset_import")
    assert round_trip(model).opset_import[0].version == 1


def constant(*numbers):
    return helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(np.array(numbers, "f"), "c"))


SLOPPY_CONSTANTS = {
    "two values": lambda g: g.node[0].attribute.insert(0, helper.make_attribute("value_float", 7.0)),
    "one value twice": lambda g: g.node[0].attribute.extend(constant(3, 4).attribute),
    "an input": lambda g: g.node[0].input.append("nowhere"),
    "an initializer's name": lambda g: g.initializer.append(constant(3, 4).attribute[0].t),
    "a later one's name": lambda g: g.node.extend([constant(3, 4), constant(5, 6)]),
}


@pytest.mark.parametrize("name", SLOPPY_CONSTANTS)
def test_constants_are_read_as_onnx_runtime_reads_them(name):
    model = oracle.parse("g (float[2] x) => (float[2] y) { c = Constant <value = float[2] {1, 2}> ()  y = Add(x, c) }")
    SLOPPY_CONSTANTS[name](model.graph)
    oracle.assert_same_results(model, gl.load(model))
    oracle.assert_same_results(model, gl.simplify(model))
    assert gl.check(model).errors
