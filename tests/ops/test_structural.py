"""Structural operators beyond the backend tests: weights that are streamed from their file, and symbolic shapes."""

import itertools

import numpy as np
import onnx
import oracle
import pytest
from onnx import helper, numpy_helper

import graphlathe as gl

FAR = 2**63 - 1
LISTS = f"""<int64[2] starts = {{-1, 3}}, int64[2] ends = {{-{FAR}, 60}}, int64[2] axes = {{0, 2}},
    int64[2] steps = {{-2, 3}}, int64[6] pads = {{1, -2, 3, 0, 4, -1}}, int64[3] rows = {{5, -1, 5}},
    int64[2] sizes = {{20, 50}}, int64[3] twice = {{1, 2, 1}}>"""
MOVES = [
    *(f"y = Transpose<perm = {list(perm)}>(w)" for perm in itertools.permutations(range(3))),
    "y = Slice(w, starts, ends, axes, steps)",
    "t = Transpose(w)  s = Slice(t, starts, ends, axes, steps)  y = Transpose<perm = [0, 2, 1]>(s)",
    *(f"t = Slice(w, starts, ends, axes, steps)  y = Concat<axis = {axis}>(t, t)" for axis in range(3)),
    *(f"y = Gather<axis = {axis}>(w, rows)" for axis in range(3)),
    *(f'y = Pad<mode = "{mode}">(w, pads)' for mode in ("constant", "edge", "reflect")),
    "a, b = Split<axis = 1>(w, sizes)  y = Concat<axis = 1>(b, a)",
    "y = Tile(w, twice)",
]


def folded(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    graph = oracle.to_proto(gl.simplify(tmp_path / "model.onnx", only_rules=["fold-constants"])).graph
    assert [node.op_type for node in graph.node] in ([], ["Identity"])
    return numpy_helper.to_array(max(graph.initializer, key=lambda tensor: len(tensor.dims)))


def with_weights(body, weights):
    model = oracle.parse(f"g () => (float[?,?,?] y) {LISTS} {{ {body} }}", opset=21)
    model.graph.output[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(weights.dtype)
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


@pytest.mark.parametrize("body", MOVES)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int64"])
def test_moving_weights(body, dtype, tmp_path):
    model = with_weights(body, np.random.default_rng(0).integers(0, 255, (67, 70, 65)).astype(dtype))
    oracle.assert_close(folded(model, tmp_path), oracle.run(model, {})[0], 0, 0)


@pytest.mark.parametrize(
    ("shape", "element"),
    [((1100, 3, 700), "FLOAT"), ((33, 35, 37), "INT4"), ((33, 35, 37), "COMPLEX128"), ((3, 35, 37), "STRING")],
    ids=["several slabs", "half bytes", "widest", "strings"],
)
def test_transposing_any_weights(shape, element, tmp_path):
    numbers = np.random.default_rng(0).integers(-8, 8, shape)
    dtype = helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, element))
    weights = (numbers.astype(str) if element == "STRING" else numbers).astype(dtype)
    result = folded(with_weights("y = Transpose(w)", weights), tmp_path)
    assert result.dtype == dtype
    assert np.array_equal(result, weights.T)


def inferred_shape(body):
    model = oracle.parse(
        f"""g (float[B,S,8] x) => (float[] y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] rest = {{-1}}, int64[1] eight = {{8}},
         int64[1] far = {{{FAR}}}>
        {{ b = Shape<end = 1>(x)  s = Shape<start = 1, end = 2>(x)  {body} }}"""
    )
    dims = oracle.to_proto(gl.simplify(model, only_rules=[])).graph.output[0].type.tensor_type.shape.dim
    return [dim.dim_param if dim.dim_param in ("B", "S") else dim.dim_value or None for dim in dims]


@pytest.mark.parametrize("target", ["m, n, k", "n, k, m", "zero, k, m"])
def test_a_target_entry_may_copy_a_dimension_where_two_are_empty(target):
    model = oracle.parse(
        f"""g (float[N,M,K] x) => (int64[1] first, int64[1] last) <int64[1] zero = {{0}}> {{
        n = Shape<end = 1>(x)  m = Shape<start = 1, end = 2>(x)  k = Shape<start = 2>(x)
        t = Concat<axis = 0>({target})  r = Reshape(x, t)  first = Shape<end = 1>(r)  last = Shape<start = 2>(r) }}"""
    )
    feeds = [{"x": np.zeros(shape, np.float32)} for shape in [(2, 3, 4), (0, 3, 0), (0, 0, 4)]]
    oracle.assert_same_results(model, gl.simplify(model), feeds)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("t = Concat<axis = 0>(b, rest, eight)  y = Reshape(x, t)", ["B", "S", 8]),
        ("f = Flatten<axis = 2>(x)  t = Concat<axis = 0>(b, s, eight)  y = Reshape(f, t)", ["B", "S", 8]),
        # Where S is 0, the target copies B, and the result is [B, 0].
        ("t = Concat<axis = 0>(s, rest)  y = Reshape(x, t)", [None, None]),
        ("t = Concat<axis = 0>(s, b, rest)  y = Reshape<allowzero = 1>(x, t)", ["S", "B", 8]),
        # Where B and S are both 0, ONNX Runtime makes 1 of the -1.
        ("t = Concat<axis = 0>(b, rest, eight)  y = Reshape<allowzero = 1>(x, t)", ["B", None, 8]),
        ("t = Concat<axis = 0>(rest, s, eight)  y = Reshape<allowzero = 1>(x, t)", ["B", "S", 8]),
        ("h = Mul(b, eight)  t = Concat<axis = 0>(h, rest)  y = Reshape(x, t)", [None, "S"]),
        ("y = Slice(x, zero, s, one)", ["B", "S", 8]),
        ("y = Slice(x, zero, b, one)", ["B", None, 8]),
        ("y = Slice(x, rest, far, one)", ["B", None, 8]),
        ("t = Concat<axis = 0>(b, one, one)  y = Expand(x, t)", ["B", "S", 8]),
        ("t = Concat<axis = 0>(s, one, one)  y = Expand(x, t)", [None, "S", 8]),
    ],
)
def test_symbolic_shapes(body, shape):
    assert inferred_shape(body) == shape
