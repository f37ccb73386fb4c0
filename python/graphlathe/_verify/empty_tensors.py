"""The two ways in which a result may fall short on empty tensors, unless `--empty-inputs` is given."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from .graph import Node
from .runner import Values

# ONNX Runtime's kernels that refuse an empty batch or sequence. The recurrent ones may end the process instead.
ABORTING = {"GRU", "LSTM", "RNN", "DynamicQuantizeLSTM"}
_REFUSING = {
    *("Attention", "GroupQueryAttention", "MultiHeadAttention", "RotaryEmbedding"),
    *("AveragePool", "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Resize"),
}


class ExcusedError(Exception):
    """The result cannot run on these empty inputs, and need not."""


def _is_batched_einsum(node: Node) -> bool:
    """ONNX Runtime divides by the size of the axes that both operands and the result have."""
    if node.op != "Einsum" or len(node.inputs) < 2:
        return False
    terms = re.split(",|->", node.proto.attribute[0].s.decode(errors="replace").replace(" ", ""))
    return bool(set.intersection(*map(set, terms)))


def aborting_operators(nodes: Iterable[Node]) -> set[str]:
    return {name for node in nodes for name in node.operators if name in ABORTING or _is_batched_einsum(node)}


def emptied_in(feed: Values) -> str:
    """For the user's data: `batch`, `sequence` or nothing. A cache, which may be empty, has three axes or more."""
    shapes = [value.shape for value in feed.values() if isinstance(value, np.ndarray) and not value.size]
    return "batch" if any(not shape[0] for shape in shapes) else "sequence" * any(len(shape) == 2 for shape in shapes)


class EmptyTensors:
    def __init__(self, are_required: bool) -> None:
        self.are_required = are_required
        self.remarks: dict[str, None] = {}
        self.emptied = ""
        """What is empty in the inputs that are being tried, if a kernel may refuse that: `batch` or `sequence`."""

    def _excuse(self, operator: str) -> None:
        if self.emptied and not self.are_required:
            remark = f"the result takes no empty {self.emptied}, which ONNX Runtime's {operator} refuses"
            self.remarks[f"{remark}; --empty-inputs keeps that working"] = None
            raise ExcusedError

    def avoid_abort(self, nodes: Iterable[Node]) -> None:
        for operator in sorted(aborting_operators(nodes)) if self.emptied else ():
            self._excuse(operator)

    def guard_original(self, node: Node, values: Values) -> None:
        """Raises in place of a kernel that would end the process."""
        read = (values.get(name) for name in node.reads)
        if self.emptied and any(isinstance(each, np.ndarray) and not each.size for each in read):
            for operator in aborting_operators([node]):
                raise ValueError(f"{operator} takes no empty {self.emptied}")

    def excuse_failure(self, error: Exception) -> None:
        """Raises `ExcusedError` if a kernel that is known for it has refused the empty inputs."""
        for operator in _REFUSING.intersection(re.findall(r"while running (\w+) node", str(error))):
            self._excuse(operator)

    def excuses_shape(self, expected: Any, actual: Any, operator: str) -> bool:
        """Whether both are empty, and one of them on two axes."""
        if self.are_required or not (isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)):
            return False
        if expected.size or actual.size or (expected.dtype, expected.ndim) != (actual.dtype, actual.ndim):
            return False
        if max(expected.shape.count(0), actual.shape.count(0)) < 2:
            return False
        remark = f"where a result of {operator} is empty on two axes, its other dimensions differ"
        self.remarks[f"{remark}; --empty-inputs keeps them"] = None
        return True
