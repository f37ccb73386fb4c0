"""Changing the width of floats."""

from functools import cache
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import helper

from .runner import Array

_LEAST_FOR_THE_RUNTIME = 1 << 13
_HALF_AND_SINGLE = {np.dtype(np.float16), np.dtype(np.float32)}


@cache
def _caster(source: np.dtype[Any], target: np.dtype[Any]) -> ort.InferenceSession:
    types = [helper.np_dtype_to_tensor_dtype(each) for each in (source, target)]
    x, y = ([helper.make_tensor_value_info(name, kind, None)] for name, kind in zip("xy", types, strict=True))
    graph = helper.make_graph([helper.make_node("Cast", ["x"], ["y"], to=types[1])], "cast", x, y)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 4
    return ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def converted(values: Array, dtype: Any) -> Array:
    """As `astype`, which converts float16 one element at a time, and takes ten times as long as the runtime."""
    if values.size >= _LEAST_FOR_THE_RUNTIME and {values.dtype, np.dtype(dtype)} == _HALF_AND_SINGLE:
        return _caster(values.dtype, np.dtype(dtype)).run(None, {"x": values})[0]
    with np.errstate(over="ignore"):
        return values.astype(dtype, copy=False)
