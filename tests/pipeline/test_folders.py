"""Shipping a folder of models, as Hugging Face exports one."""

import os

import onnx
import pytest
from oracle import assert_same_results, operators, parse
from verifying import normal, with_weights

import graphlathe as gl

MODELS = ["decoder.onnx", "onnx/encoder.onnx"]
OTHERS = ["config.json", "tokenizer/vocab.txt"]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def export(tmp_path):
    folder = tmp_path / "export"
    for name in OTHERS + MODELS:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    text = "g (float[n,32] x) => (float[n,32] y) { a = Neg(x) b = Neg(a) y = MatMul(b, w) }"
    onnx.save(with_weights(text, w=normal(32, 32)), folder / MODELS[1])
    outside = {"save_as_external_data": True, "location": "decoder.onnx_data"}
    onnx.save(with_weights(text, w=normal(32, 32, seed=1)), folder / MODELS[0], **outside)
    return folder


def test_every_model_is_done_and_the_rest_is_copied(cli, export, tmp_path):
    summary = cli.json("ship", export, "-o", f"{tmp_path}/out/")
    assert [each["file"] for each in summary["models"]] == MODELS
    assert all(each["verification"]["ok"] for each in (summary, *summary["models"]))
    assert (summary["before"]["nodes"], summary["after"]["nodes"]) == (6, 2)
    written = contents(tmp_path / "out")
    assert written.keys() == {*MODELS, *OTHERS, "decoder.onnx.data"}
    assert all(written[name] == name.encode() for name in OTHERS)
    for name in MODELS:
        assert_same_results(export / name, tmp_path / "out" / name)
    assert sorted(os.listdir(tmp_path)) == ["export", "out"]


def test_python_gives_a_summary_of_each(export, tmp_path):
    summary = gl.ship(export, tmp_path / "out", verify=False)
    assert [(each.file, each.after.nodes) for each in summary.models] == [(name, 1) for name in MODELS]
    assert all(str(each) in str(summary) for each in summary.models)


def test_an_earlier_result_and_the_input_itself_are_replaced(cli, export, tmp_path):
    for output in (tmp_path / "out", tmp_path / "out", export):
        cli("simplify", export, "-o", output)
        assert operators(output / MODELS[0]) == {"MatMul": 1}
    assert contents(export) == contents(tmp_path / "out")


def test_one_bad_model_leaves_all_as_it_was(cli, export, tmp_path):
    cli("simplify", export, "-o", tmp_path / "out")
    onnx.save(parse("g (float[1,4] x) => (float[1,4] y) { y = Softmax<axis = 0>(x) }"), export / MODELS[1])
    before = contents(tmp_path)
    for output in ("out", "new"):
        assert MODELS[1] in cli("simplify", export, "-o", tmp_path / output, "--dynamic-batch", status=1).stderr
    assert contents(tmp_path) == before and sorted(os.listdir(tmp_path)) == ["export", "out"]


def test_other_files_are_never_lost(cli, export, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert "notes.txt" in cli("simplify", export, "-o", tmp_path / "out", status=1).stderr
    cli("simplify", export, "-o", tmp_path / "out/notes.txt", status=1)
    cli("simplify", export, "-o", tmp_path, status=1)
    cli("simplify", export, "-o", export / "inner", status=2)
    assert contents(tmp_path) == before


def test_only_a_model_has_data_beside_it(cli, export, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/config.json.data").write_text("mine")
    assert "config.json.data" in cli("simplify", export, "-o", tmp_path / "out", status=1).stderr


def test_the_current_folder_is_not_replaced(cli, export, tmp_path):
    before = contents(tmp_path)
    for here in (export, export / "onnx"):
        assert "from outside" in cli("simplify", export, "-o", export, cwd=here, status=2).stderr
    assert contents(tmp_path) == before
    cli("simplify", ".", "-o", "../out", cwd=export)


def test_links_of_a_model_cache_become_files(cli, export, tmp_path):
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(export / MODELS[1])
    (tmp_path / "snapshot/config.json").symlink_to(export / OTHERS[0])
    cli("simplify", tmp_path / "snapshot", "-o", tmp_path / "out")
    assert {path.name: path.is_symlink() for path in (tmp_path / "out").iterdir()} == {
        "model.onnx": False,
        "config.json": False,
    }


def test_what_a_folder_cannot_have(cli, export, tmp_path):
    assert "no .onnx file" in cli("ship", export / "tokenizer", "-o", tmp_path / "out", status=1).stderr
    for options in ({"key": gl.keygen()}, {"report": tmp_path / "report.html"}):
        with pytest.raises(gl.UsageError):
            gl.ship(export, tmp_path / "out", **options)
    assert os.listdir(tmp_path) == ["export"]
