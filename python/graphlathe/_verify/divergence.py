"""How far a result's outputs are from the original's, summed over samples."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from . import onnx_graph
from .runner import Array, Port, UnverifiedError, Values
from .tolerance import distances, is_inexact, leaves

WORST = 1e30  # For an error that is not finite.
_LOGITS = re.compile(r"logit", re.I)
_FEATURES = re.compile(r"embed|feature|hidden|pool|state|present|box|latent", re.I)
_LAYERS = {"Conv", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "QGemm", "QLinearMatMul"}
_AFTER_LAYERS = {
    *("Add", "Mul", "Div", "Cast", "Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze"),
    *("GlobalAveragePool", "QuantizeLinear", "DequantizeLinear"),
}
_SPREADS_OF_SCORES = 0.5, 30  # Outside these a softmax is flat or saturated, and would hide any error.
_LEAST_VOCABULARY = 1000
_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Scores:
    """An output that holds a score for each class or token."""

    axis: int
    are_probabilities: bool
    is_guessed: bool = False
    """Whether they may be no scores, or lie along another axis. What a softmax hides then counts too."""

    def logarithms(self, values: Array) -> Array:
        rows = np.moveaxis(values.astype(np.float32, copy=False), self.axis, -1).reshape(-1, values.shape[self.axis])
        if self.are_probabilities:
            rows = np.log(np.maximum(rows, _LEAST_PROBABILITY))
        rows = rows - rows.max(-1, keepdims=True)
        return rows - np.log(np.exp(rows).sum(-1, keepdims=True))

    def entropy(self, values: Array) -> float:
        with np.errstate(all="ignore"):
            logarithms = self.logarithms(values)
            return float(np.nan_to_num(-np.exp(logarithms) * logarithms).sum() / max(len(logarithms), 1))


def _ends_in_layer(model: onnx.ModelProto, name: str) -> bool:
    makers = {each: node for node in onnx_graph.nodes(model.graph) for each in node.output}
    while (node := makers.pop(name, None)) and node.op_type in _AFTER_LAYERS:
        name = next((each for each in node.input if each in makers and makers[each].op_type != "Constant"), "")
    return node is not None and node.op_type in _LAYERS


def _real(port: Port, values: Array) -> Array:
    return (
        (values - np.float32(port.quantization[1])) * np.float32(port.quantization[0]) if port.quantization else values
    )


def _class_axis(port: Port, shape: tuple[int, ...]) -> int:
    """The second or the last."""
    if len(shape) < 3:
        return -1
    declared = port.shape if port.shape and len(port.shape) == len(shape) else shape
    if isinstance(declared[1], int) != isinstance(declared[-1], int) and shape[1] > 1:
        return 1 if isinstance(declared[1], int) else -1
    return 1 if len(shape) > 3 and (shape[1] <= shape[-1] or shape[-1] == shape[-2]) else -1


def find_scores(model: onnx.ModelProto, port: Port, example: Any) -> Scores | None:
    """By the values that the output has, by its name, or by the layer that gives it."""
    if not isinstance(example, np.ndarray) or not example.ndim or not example.size:
        return None
    if not is_inexact((values := _real(port, example)).dtype) or values.dtype.kind == "c":
        return None
    values, axis = values.astype(np.float32), _class_axis(port, example.shape)
    for each in dict.fromkeys((-1, axis)):
        if values.shape[each] > 1 and values.min() >= 0 and np.allclose(values.sum(each), 1, atol=0.02):
            return Scores(each, are_probabilities=True)
    if values.shape[axis] < 2:
        return None
    if _LOGITS.search(port.name) or (values.max() <= 0 and np.allclose(np.exp(values).sum(axis), 1, atol=0.01)):
        is_sure = values.ndim < 3 or (axis == -1 and values.shape[-1] >= _LEAST_VOCABULARY)
        return Scores(axis, are_probabilities=False, is_guessed=not is_sure)
    is_one_row = values.size == values.shape[axis] * (len(values) if values.ndim > 1 else 1)
    if _FEATURES.search(port.name) or not (is_one_row or (values.ndim == 3 and values.shape[-1] >= _LEAST_VOCABULARY)):
        return None
    is_spread = _SPREADS_OF_SCORES[0] <= values.std(axis).mean() <= _SPREADS_OF_SCORES[1]
    is_likely = is_spread and _ends_in_layer(model, port.name)
    return Scores(axis, are_probabilities=False, is_guessed=True) if is_likely else None


class Divergence:
    """Of one output."""

    def __init__(self, port: Port, scores: Scores | None) -> None:
        self._port, self._scores = port, scores
        is_real = is_inexact(port.dtype) or port.quantization
        self.measure: Literal["kl", "mse", "mismatch"] = "kl" if scores else "mse" if is_real else "mismatch"
        self.rows = 0
        self._error = self._whole = self._agreeing = self._product = self._actual_square = 0.0
        self._shift = self._square = 0.0
        self._has_nan = False

    def add(self, expected: Any, actual: Any) -> None:
        wanted, found = dict(leaves("", expected)), dict(leaves("", actual))
        for key, array in wanted.items():
            a, b = _real(self._port, array), _real(self._port, found[key]) if key in found else None
            if b is None or b.shape != a.shape:
                self._add_missing(a)
            elif self._scores and a.size:
                self._add_scores(self._scores, a, b)
            elif self.measure == "mse":
                self._add_floats(a, b)
            else:
                self._error += float(np.count_nonzero(distances(a, b)))
                self._whole += a.size

    def _add_missing(self, expected: Array) -> None:
        """Another shape, as where a detector finds one more object, counts as wholly wrong."""
        size = (
            float(np.square(np.nan_to_num(np.abs(expected), posinf=0), dtype=float).sum())
            if self.measure == "mse"
            else 0
        )
        self._error += size or 1
        self._whole += size or 1

    def _add_scores(self, scores: Scores, expected: Array, actual: Array) -> None:
        with np.errstate(all="ignore"):
            a, b = scores.logarithms(expected), scores.logarithms(actual)
            if not (is_defined := ~np.isnan(a).any(-1)).all():
                a, b, self._has_nan = a[is_defined], b[is_defined], True
            chances = np.exp(a)
            self._error += float(np.where(chances > 0, chances * (a - b), 0).sum(dtype=float))
            if scores.is_guessed:
                old, new = (np.where(np.isfinite(expected), each, 0).astype(float) for each in (expected, actual))
                self._shift += float(np.square((new - old).mean(scores.axis)).sum())
                self._square += float(np.square(old).mean(scores.axis).sum())
        self._agreeing += float(np.count_nonzero(a.argmax(-1) == b.argmax(-1)))
        self._whole += len(a)
        self.rows += len(a)

    def _add_floats(self, expected: Array, actual: Array) -> None:
        is_finite = np.isfinite(expected)
        self._has_nan |= not is_finite.all()
        a, b = (each[is_finite].astype(complex if each.dtype.kind == "c" else float) for each in (expected, actual))
        with np.errstate(all="ignore"):
            self._error += np.vdot(a - b, a - b).real
            self._whole += np.vdot(a, a).real
            self._product += np.vdot(a, b).real
            self._actual_square += np.vdot(b, b).real

    @property
    def error(self) -> float:
        if self._has_nan and not self._whole:
            raise UnverifiedError(f'the original gives no finite "{self._port.name}" on these inputs')
        error = max(self._error, 0) / self._whole if self._whole else WORST * bool(self._error)
        error = max(error, self._shift / self._square if self._square else 0)
        return min(float(error), WORST) if np.isfinite(self._error) else WORST

    def reply(self) -> dict[str, Any]:
        lengths = float(np.sqrt(self._whole * self._actual_square))
        return {
            "name": self._port.name,
            "measure": self.measure,
            "error": self.error,
            "agreement": self._agreeing / self._whole if self._scores and self._whole else None,
            "cosine": float(self._product / lengths) if 0 < lengths < np.inf else None,
        }


class Divergences:
    """Of all outputs."""

    def __init__(self, ports: list[Port], scores: dict[str, Scores | None]) -> None:
        self.outputs = {port.name: Divergence(port, scores[port.name]) for port in ports}

    def add(self, expected: Values, actual: Values) -> None:
        for name, output in self.outputs.items():
            output.add(expected[name], actual[name])

    @property
    def error(self) -> float:
        return max((output.error for output in self.outputs.values()), default=0.0)
