"""A quantised TFLite model, rewritten to compute in floats. On LiteRT it shows how far quantisation moves a result."""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .runner import Array

_TYPES, _OPERATORS = schema.TensorType, schema.BuiltinOperator
_STORED: dict[int, Any] = {
    _TYPES.INT8: np.int8,
    _TYPES.UINT8: np.uint8,
    _TYPES.INT16: np.int16,
    _TYPES.INT32: np.int32,
    _TYPES.INT64: np.int64,
    _TYPES.INT4: np.uint8,
    _TYPES.INT2: np.uint8,
}
_PACKED_BITS = {_TYPES.INT4: 4, _TYPES.INT2: 2}


def _has_scale(tensor: Any) -> bool:
    scales = tensor.quantization.scale if tensor.quantization else None
    return tensor.type in _STORED and scales is not None and bool(np.any(scales))


def _integers(tensor: Any, data: Any) -> Array:
    stored = np.frombuffer(bytes(data), _STORED[tensor.type])
    if bits := _PACKED_BITS.get(tensor.type):
        stored = np.stack([stored << shift for shift in range(8 - bits, -1, -bits)], axis=1).view(np.int8) >> (8 - bits)
    return stored.ravel()[: int(np.prod(tensor.shape))].reshape(tensor.shape)


def _real_data(tensor: Any, data: Any, is_hybrid: bool) -> Array:
    stored, scales, zeros = _integers(tensor, data), tensor.quantization.scale, tensor.quantization.zeroPoint
    if tensor.type == _TYPES.UINT8 and is_hybrid:
        stored, zeros = stored.view(np.int8), [0]
    along = [-1 if axis == tensor.quantization.quantizedDimension else 1 for axis in range(len(tensor.shape))]
    along = along if -1 in along else [-1]
    steps = stored.astype(np.float64) - np.reshape(zeros, along)
    return np.asarray(steps * np.reshape(scales, along), np.float32)


class _Rewriter:
    def __init__(self, content: bytes) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)

    def code(self, operator: Any) -> int:
        entry = self.model.operatorCodes[operator.opcodeIndex]
        return int(max(entry.builtinCode, entry.deprecatedBuiltinCode))

    def operator(self, code: int, inputs: list[int], output: int) -> Any:
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        return schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, [output])

    def tensor(self, subgraph: Any, shape: Any, data: Array | None = None) -> int:
        subgraph.tensors.append(schema.TensorT(shape=shape, type=_TYPES.FLOAT32))
        if data is not None:
            subgraph.tensors[-1].buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)))
        return len(subgraph.tensors) - 1

    def real_blocks(self, subgraph: Any, tensor: Any) -> Array:
        table = subgraph.tensors[tensor.quantization.details.scales]
        scales = np.frombuffer(
            bytes(self.model.buffers[table.buffer].data), "f2" if table.type == _TYPES.FLOAT16 else "f4"
        )
        blocks = _integers(tensor, self.model.buffers[tensor.buffer].data).reshape(scales.size, -1)
        return np.asarray(blocks * scales.astype(np.float32)[:, None], np.float32)

    def widen_weights(self, subgraph: Any, operator: Any, everywhere: bool) -> None:
        first = subgraph.tensors[operator.outputs[0]] if len(operator.outputs) else None
        is_hybrid = first is not None and first.type == _TYPES.FLOAT32 and self.code(operator) != _OPERATORS.DEQUANTIZE
        is_hybrid &= all(
            self.model.buffers[subgraph.tensors[index].buffer].data is not None
            for index in operator.inputs
            if index >= 0 and _has_scale(subgraph.tensors[index])
        )
        operator.inputs = list(operator.inputs)
        for port, index in enumerate(operator.inputs):
            tensor = subgraph.tensors[index]
            data = self.model.buffers[tensor.buffer].data
            if index >= 0 and isinstance(getattr(tensor.quantization, "details", None), schema.BlockwiseQuantizationT):
                operator.inputs[port] = self.tensor(subgraph, tensor.shape, self.real_blocks(subgraph, tensor))
            elif index >= 0 and (is_hybrid or everywhere) and _has_scale(tensor) and data is not None and len(data):
                operator.inputs[port] = self.tensor(subgraph, tensor.shape, _real_data(tensor, data, is_hybrid))

    def saturating(self, subgraph: Any, operator: Any) -> list[Any]:
        """The operator, and after it a clamp to the range of each quantised result."""
        if self.code(operator) in (_OPERATORS.QUANTIZE, _OPERATORS.DEQUANTIZE):
            operator = self.operator(_OPERATORS.CAST, operator.inputs, operator.outputs[0])
        operator.outputs, operators = list(operator.outputs), [operator]
        for port, index in enumerate(operator.outputs):
            tensor = subgraph.tensors[index]
            if _has_scale(tensor):
                limits, parameters = np.iinfo(_STORED[tensor.type]), tensor.quantization
                ends = (np.array([limits.min, limits.max]) - parameters.zeroPoint[0]) * parameters.scale[0]
                low, high = (self.tensor(subgraph, [], np.asarray(end, np.float32)) for end in ends)
                operator.outputs[port], raised = (self.tensor(subgraph, tensor.shape) for _ in range(2))
                operators.append(self.operator(_OPERATORS.MAXIMUM, [operator.outputs[port], low], raised))
                operators.append(self.operator(_OPERATORS.MINIMUM, [raised, high], index))
        return operators

    def widen_activations(self, subgraph: Any) -> None:
        subgraph.operators = [new for old in subgraph.operators or [] for new in self.saturating(subgraph, old)]
        for tensor in subgraph.tensors:
            data = self.model.buffers[tensor.buffer].data
            if _has_scale(tensor) and (data is None or not len(data)):
                tensor.type, tensor.quantization = _TYPES.FLOAT32, None


def with_floats(content: bytes, activations: bool) -> bytes:
    """Widens the weights of hybrid operators; with `activations`, all that is quantised, inputs and outputs too."""
    rewriter = _Rewriter(content)
    for subgraph in rewriter.model.subgraphs:
        for operator in subgraph.operators or []:
            rewriter.widen_weights(subgraph, operator, activations)
        if activations:
            rewriter.widen_activations(subgraph)
    builder = flatbuffers.Builder(4 * len(content))
    builder.Finish(rewriter.model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
