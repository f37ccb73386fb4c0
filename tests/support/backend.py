"""ONNX's own backend node tests."""

import os
import pickle
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from paths import ROOT

CACHE = ROOT / "build" / f"backend-cases-{onnx.__version__}-{np.__version__}.pickle"


@dataclass
class Case:
    name: str
    encoded: bytes
    inputs: list
    outputs: list
    rtol: float
    atol: float

    def model(self):
        return onnx.load_from_string(self.encoded)

    def opset(self):
        return next((each.version for each in self.model().opset_import if each.domain in ("", "ai.onnx")), 99)

    def with_constant_inputs(self):
        """None unless all inputs are tensors."""
        model = self.model()
        if not all(value.type.HasField("tensor_type") for value in model.graph.input):
            return None
        for value, data in zip(model.graph.input, self.inputs, strict=True):
            model.graph.initializer.append(numpy_helper.from_array(data, value.name))
        del model.graph.input[:]
        model.ir_version = max(model.ir_version, 4)
        return model


def as_arrays(data):
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    if isinstance(data, list | tuple):
        return [as_arrays(item) for item in data]
    return None if data is None else np.asarray(data)


@cache
def cases():
    if not CACHE.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            from onnx.backend.test.case.node import collect_testcases

            rows = [
                (case.name, case.model.SerializeToString(), *as_arrays(case.data_sets[0]), case.rtol, case.atol)
                for case in collect_testcases()
            ]
        CACHE.parent.mkdir(exist_ok=True)
        staged = CACHE.with_suffix(f".{os.getpid()}")  # Several workers may get here at once.
        staged.write_bytes(pickle.dumps(rows))
        staged.replace(CACHE)
    return [Case(*row) for row in pickle.loads(CACHE.read_bytes())]
