"""How far rounding alone can move each element of a segment's output.

An element is as uncertain as what it was computed from: a sum that cancels keeps the error of its terms, and a number
next to a tie may fall either way. No table of operators is needed to learn that. The segment runs with each of its
values moved at random by a little more than rounding moves it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .graph import Graph, Node
from .onnx_graph import opset_of
from .program import Program
from .runner import Values
from .tolerance import Finding, Tolerance, compare, describe, distances, leaves

JITTER = {"float64": 2.0**-46, "float32": 2.0**-17, "float16": 2.0**-9, "bfloat16": 2.0**-6}
"""By the coarsest type that a model computes in: the largest share by which a value is moved."""
SWAMPED = 0.1
"""A relative error that leaves nothing to judge by, where rounding explains it."""
_MOST_COUNT = 2.0**15  # Whole numbers up to here are likely counts or masks, which are exact.
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_INTERPOLATING = {"GridSample", "Resize", "RoiAlign", "Upsample"}
_COORDINATE_JITTER = 2.0**-21
_LAST_OPSET_WITH_GENERATORS = 21  # After it, the only random operator of ONNX Runtime is Dropout.
_MARGIN = 2
_MOST_SAMPLES = 48
_HOPELESS = 100  # Times the allowance. No further sample is that much larger for most elements.
# Kernels compute these to an absolute error, so that their small results have few digits.
SATURATING = {"Celu", "Elu", "Erf", "Gelu", "Mish", "Selu", "Sigmoid", "Softplus", "Tanh"}
SATURATION_ERROR = 4e-7


class _Jitter:
    """Makes the nodes that give `name`: `source * (1 + noise)`, with no noise where that is a small whole number."""

    def __init__(self, name: str, rng: np.random.Generator, opset: int) -> None:
        self._name, self._rng, self._opset = name, rng, opset
        self._made: list[onnx.NodeProto] = []

    def _node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self._made.append(helper.make_node(op, inputs, [f"{self._name}/jitter{len(self._made)}"], **attributes))
        return self._made[-1].output[0]

    def _number(self, value: float) -> str:
        return self._node("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def _noise(self, like: str, size: float) -> str:
        node, seed = self._node, int(self._rng.integers(1 << 24))
        if self._opset <= _LAST_OPSET_WITH_GENERATORS:
            return node("RandomUniformLike", like, low=-size, high=size, seed=float(seed))
        training = node("Constant", value=numpy_helper.from_array(np.array(True)))
        # That gives one size with either sign. Each value has its own, or their noises would often cancel.
        sizes = node("Expand", self._number(size * self._rng.uniform(0.3, 1)), node("Shape", like))
        return node("Sub", node("Dropout", sizes, self._number(0.5), training, seed=seed), sizes)

    def _coordinate_noise(self, single: str, image: str) -> str:
        """An interpolation rounds its coordinates, which are as large as the image, and so weighs pixels otherwise."""
        node = self._node
        extent = node("ReduceMax", node("Cast", node("Shape", image), to=TensorProto.FLOAT), keepdims=0)
        usual = node("ReduceMean", node("Abs", single), keepdims=0)
        return node("Mul", self._noise(single, _COORDINATE_JITTER), node("Mul", extent, usual))

    def nodes(self, maker: Node, source: str, dtype: np.dtype[Any], jitter: float) -> list[onnx.NodeProto]:
        node, wide = self._node, TensorProto.DOUBLE if dtype == np.float64 else TensorProto.FLOAT
        single = node("Cast", source, to=TensorProto.FLOAT)
        is_large = node("Less", self._number(_MOST_COUNT), node("Abs", single))
        is_inexact = node("Or", node("Less", node("Floor", single), single), is_large)
        noise = node("Mul", self._noise(single, jitter), node("Cast", is_inexact, to=TensorProto.FLOAT))
        factor = node("Add", node("Cast", noise, to=wide), node("Cast", self._number(1), to=wide))
        moved = node("Mul", node("Cast", source, to=wide), factor)
        if maker.op in _INTERPOLATING:
            moved = node("Add", moved, node("Cast", self._coordinate_noise(single, maker.inputs[0]), to=wide))
        node("Cast", moved, to=helper.np_dtype_to_tensor_dtype(dtype))
        self._made[-1].output[0] = self._name
        return self._made


class _Noise(Node):
    """Its generator must go on from run to run, and not start again as the model's own do."""

    @property
    def is_random(self) -> bool:
        return False


class Jittered:
    """Nodes that give other rounding errors in each run."""

    def __init__(self, graph: Graph, nodes: Sequence[Node], outputs: Sequence[str], jitter: float) -> None:
        self._graph, self._nodes, self._outputs, self._jitter = graph, nodes, outputs, jitter
        self._rng = np.random.default_rng(0)
        self._program: Program | None = None
        # Rounding cannot move an input of a segment across a threshold that it is compared with as it is.
        self._computed_on = {name for node in nodes if node.op not in _COMPARISONS for name in node.reads}

    def run(self, feed: Values, loose: Collection[str] = ()) -> Values:
        """The inputs in `loose` were computed apart from the original's, so their errors go by their usual size."""
        if self._program is None or any(node.is_random for node in self._nodes):
            self._program = Program(self._graph, self._with_noise(feed), self._outputs)
        moved = {name: self._moved(name, feed[name], name in loose) for name in self._program.inputs}
        return self._program.run(moved)

    def _moved(self, name: str, value: Any, is_loose: bool) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind != "f" or name not in self._graph.measured:
            return value
        if name not in self._computed_on and not is_loose and self._jitter <= JITTER["float32"]:
            return value
        with np.errstate(all="ignore"):
            sizes = np.abs(value.astype(np.float64))
            is_exact = ((value == np.trunc(value)) & (sizes <= _MOST_COUNT)) | ~np.isfinite(value)
            sizes = sizes + (np.median(sizes) if is_loose and sizes.size else 0)
            if self._jitter == JITTER["float16"]:  # Below its least normal number, its steps get no finer.
                sizes = np.maximum(sizes, np.finfo(np.float16).tiny)
            noise = self._rng.uniform(-self._jitter, self._jitter, value.shape) * sizes
            return np.where(is_exact, value, value + noise).astype(value.dtype)

    def _with_noise(self, feed: Values) -> list[Node]:
        plain = Program(self._graph, self._nodes, (name for node in self._nodes for name in node.outputs))
        dtypes = plain.find_dtypes(feed)
        nodes: list[Node] = []
        opset = opset_of(self._graph.file.model, "")
        for node in self._nodes:
            copy, added = onnx.NodeProto(), []
            copy.CopyFrom(node.proto)
            for port, name in enumerate(copy.output):
                dtype = dtypes.get(name, np.dtype(object))
                if dtype.name in JITTER and name in self._graph.measured:
                    copy.output[port] = f"{name}/exact"
                    added += _Jitter(name, self._rng, opset).nodes(node, copy.output[port], dtype, self._jitter)
            nodes += [Node(copy), *map(_Noise, added)]
        return nodes


def within_rounding(
    name: str, values: tuple[Any, Any], tolerance: Tolerance, sample: Callable[[], tuple[Any, Any]], patience: int
) -> Finding:
    """Compares the expected and the actual value, and allows each element what rounding moves it by.

    `sample` gives a value without jitter and with it. Sampling ends once `patience` in a row have explained nothing.
    """
    finding = compare(name, *values, tolerance)
    wanted, found = (dict(leaves(name, value)) for value in values)
    reach: dict[str, Any] = dict.fromkeys(wanted, 0.0)
    fruitless = 0
    for count in range(_MOST_SAMPLES):
        if not finding.faults or fruitless == patience:
            break
        plain, moved = (dict(leaves(name, value)) for value in sample())
        if list(map(describe, plain.values())) != list(map(describe, moved.values())):
            return Finding(np.inf)  # Even the shape depends on the last bit.
        if not finding.wrong or list(map(describe, plain.values())) != list(map(describe, wanted.values())):
            fruitless += 1
            continue
        reach = {key: np.maximum(reach[key], _MARGIN * distances(plain[key], moved[key])) for key in wanted}
        allowed = {key: replace(tolerance, slack=tolerance.slack + reach[key]) for key in wanted}
        findings = [compare(key, wanted[key], found[key], allowed[key]) for key in wanted]
        latest = max(findings, key=lambda each: each.wrong)
        fruitless, finding = 0 if latest.wrong < finding.wrong else fruitless + 1, latest
        if count and any(_is_hopeless(wanted[key], found[key], allowed[key]) for key in wanted):
            break
    return finding


def _is_hopeless(expected: Any, actual: Any, tolerance: Tolerance) -> bool:
    far = distances(expected, actual) > _HOPELESS * tolerance.bounds(expected)
    return bool(far.sum() > max(32, far.size // 2))
