"""Reading and writing ONNX files: odd content, external data, bad input, and faults on the way."""

import io
import os
import pickle
import resource
import shutil
import signal
import struct
import subprocess
import time
import zipfile

import numpy as np
import onnx
import oracle
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphlathe as gl


def weighted(seed=0, size=64, layers=2):
    rng = np.random.default_rng(seed)
    weights = [numpy_helper.from_array(rng.normal(0, 0.1, (size, size)).astype("f"), f"w{i}") for i in range(layers)]
    nodes = [helper.make_node("MatMul", [f"v{i}", f"w{i}"], [f"v{i + 1}"]) for i in range(layers)]
    ends = [helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, ["N", size]) for i in (0, layers)]
    graph = helper.make_graph(nodes, "g", ends[:1], ends[1:], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def save_external(model, path, location=None):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location=location or f"{path.name}.data")
    return path


def weights_of(path):
    return [numpy_helper.to_array(tensor).tobytes() for tensor in onnx.load(path).graph.initializer]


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


BAD_FILES = {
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


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_may_not_leave_the_folder(cli, tmp_path, how):
    model = onnx.load(save_external(weighted(), tmp_path / "in.onnx"), load_external_data=False)
    (folder := tmp_path / "inner").mkdir()
    (folder / "link").symlink_to(tmp_path / "in.onnx.data")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"relative": "../in.onnx.data", "absolute": str(tmp_path / "in.onnx.data")}.get(
            how, how
        )
    (folder / "in.onnx").write_bytes(model.SerializeToString())
    assert (
        "outside the model's folder" in cli("simplify", folder / "in.onnx", "-o", folder / "out.onnx", status=1).stderr
    )


def test_the_links_of_a_model_cache_work(cli, tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    save_external(weighted(), tmp_path / "snapshot/m.onnx")
    for name, blob in (("m.onnx", "aa"), ("m.onnx.data", "bb")):
        (tmp_path / "snapshot" / name).rename(tmp_path / "blobs" / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    cli("simplify", tmp_path / "snapshot/m.onnx", "-o", tmp_path / "out.onnx")
    oracle.assert_same_results(weighted(), tmp_path / "out.onnx")


def test_the_output_may_be_the_input(cli, tmp_path):
    source = save_external(weighted(), tmp_path / "m.onnx")
    cli("simplify", source, "-o", source)
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
    oracle.assert_same_results(weighted(), source)


def test_the_data_of_an_input_is_not_overwritten(cli, tmp_path):
    source = save_external(weighted(), tmp_path / "in.onnx", location="out.onnx.data")
    before = (tmp_path / "out.onnx.data").stat()
    cli("simplify", source, "-o", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_ino == before.st_ino
    assert weights_of(tmp_path / "out.onnx") == weights_of(source)


def test_a_source_that_changed_is_an_error(tmp_path):
    onnx.save(weighted(), tmp_path / "in.onnx")
    model = gl.load(tmp_path / "in.onnx")
    onnx.save(weighted(seed=1, size=32), tmp_path / "in.onnx")
    with pytest.raises(gl.Error, match="changed since it was loaded"):
        model.save(tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def command(source, result):
    return [shutil.which("graphlathe"), "simplify", str(source), "-o", str(result), "--quiet"]


def test_pipes_in_and_out():
    done = subprocess.run(
        command("/dev/stdin", "/dev/stdout"), input=weighted().SerializeToString(), capture_output=True, check=True
    )
    oracle.assert_same_results(weighted(), onnx.ModelProto.FromString(done.stdout))


def test_no_room_for_the_output(tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    onnx.save(weighted(), tmp_path / "in.onnx")
    (tmp_path / "out.onnx").write_bytes(b"old")
    done = subprocess.run(
        command(tmp_path / "in.onnx", tmp_path / "out.onnx"),
        preexec_fn=limit,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, (tmp_path / "out.onnx").read_bytes()) == (1, b"old")
    assert "cannot write" in done.stderr


def test_kills_and_rival_runs_leave_a_whole_model(tmp_path):
    sources = [save_external(weighted(seed, 256, 3 + seed), tmp_path / f"{seed}.onnx") for seed in (0, 1)]
    wholes = [weights_of(source) for source in sources]
    result = tmp_path / "out.onnx"
    start = time.perf_counter()
    subprocess.run(command(sources[0], result), check=True)
    duration = time.perf_counter() - start
    for step in range(30):
        runs = [subprocess.Popen(command(source, result)) for source in sources]
        time.sleep(duration * step / 15)
        for run in runs:
            run.kill()
            run.wait()
        # A killed run may leave the data with a second name, which onnx.load refuses; ONNX Runtime does not.
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("copy", "[01].*"))
        assert weights_of(tmp_path / "copy/out.onnx") in wholes
