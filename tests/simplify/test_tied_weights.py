"""A table that is also stored transposed, as the last layer of a language model."""

import numpy as np
import oracle
import pytest
from verifying import normal, with_weights

import graphlathe as gl

TABLE = normal(300, 16)
HEADS = {"MatMul": "y = MatMul(h, head)", "Gemm": "y = Gemm(h, head)"}


def language_model(head, last=HEADS["MatMul"]):
    text = f"g (int64[n] ids) => (float[n,300] y) {{ e = Gather(table, ids) h = Tanh(e) {last} }}"
    return with_weights(text, table=TABLE, head=np.ascontiguousarray(head))


@pytest.mark.parametrize("last", HEADS.values(), ids=HEADS)
def test_it_is_stored_once(last):
    result = gl.simplify(original := language_model(TABLE.T, last))
    assert result.summary.after.weight_bytes == TABLE.nbytes
    oracle.assert_same_results(original, result)
    assert not gl.simplify(result.to_bytes()).summary.rewrites


@pytest.mark.parametrize("place", [(0, 0), (15, 299)])
def test_one_other_element_keeps_both(place):
    head = TABLE.T.copy()
    head[place] = np.nextafter(head[place], np.float32(9))
    assert gl.simplify(language_model(head)).summary.after.weight_bytes == 2 * TABLE.nbytes


def test_it_ships_in_less_precision_too(tmp_path):
    for options, share in (({}, 1), ({"dtype": "fp16"}, 0.5), ({"quantize": "int8"}, 0.5)):
        summary = gl.ship(language_model(TABLE.T), tmp_path / "out.onnx", **options)
        assert summary.after.weight_bytes <= share * TABLE.nbytes
