"""A TFLite model with Flex operators, which no Python package of LiteRT runs.

Each stretch of builtin operators runs on LiteRT, as a model of its own, and each Flex operator on TensorFlow. What
joins the pieces is done here: control flow, variables and tables.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

from .runner import Array

_OPERATORS = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}
_TYPES = {number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()}

Step = tuple[Callable[..., list[Any]], list[int], list[int]]
"""A function, the tensors that it takes, and those that it gives."""


def _indices(array: Any) -> list[int]:
    return [] if array is None else [int(each) for each in array]


def _to_tensorflow(value: Any) -> Any:
    return value if tf.is_tensor(value) else tf.constant(value, tf.string if value.dtype.kind in "OS" else None)


def _from_tensorflow(tensor: Any) -> Any:
    """Lists and tables stay TensorFlow's."""
    if tensor.dtype in (tf.variant, tf.resource):
        return tensor
    return np.array(tensor.numpy(), bytes if tensor.dtype == tf.string else None)


class _Flex:
    def __init__(self, operator: Any) -> None:
        # The vector's second item is declared a string, and is no text.
        encoded = flexbuffers.GetRoot(bytes(operator.customOptions)).AsVector[1].AsStringBytes
        self._node = tf.compat.v1.NodeDef.FromString(bytes(encoded))
        self._function: Any = None

    def _build(self, *inputs: Any) -> list[Any]:
        attributes = {name: value for name, value in self._node.attr.items() if not name.startswith("_")}
        return list(tf.compat.v1.get_default_graph().create_op(self._node.op, list(inputs), attrs=attributes).outputs)

    def __call__(self, *operands: Any) -> list[Any]:
        tensors = [_to_tensorflow(each) for each in operands]
        if self._function is None:
            specs = (tf.TensorSpec(None, each.dtype) for each in tensors)
            self._function = tf.function(self._build, autograph=False).get_concrete_function(*specs)
        try:
            return [_from_tensorflow(each) for each in self._function(*tensors)]
        except tf.errors.OpError as error:
            raise ValueError(error.message) from None


class _Stretch:
    """Builtin operators that follow one another."""

    def __init__(self, model: Any, subgraph: Any, operators: list[Any], resolver: Any) -> None:
        read = [index for each in operators for index in _indices(each.inputs) if index >= 0]
        self.outputs = [index for each in operators for index in _indices(each.outputs)]
        inner = [index for each in operators for index in _indices(each.intermediates)]
        numbers = {index: number for number, index in enumerate(dict.fromkeys(read + self.outputs + inner))}
        tensors = [copy.copy(subgraph.tensors[index]) for index in numbers]
        buffers = [schema.BufferT(), *(model.buffers[tensor.buffer] for tensor in tensors)]
        self.inputs = [
            index
            for index, tensor, buffer in zip(numbers, tensors, buffers[1:], strict=True)
            if index not in self.outputs + inner and not tensor.isVariable and not _holds_data(buffer)
        ]
        for number, tensor in enumerate(tensors, 1):
            tensor.buffer = number
        operators = [copy.copy(each) for each in operators]
        for each, side in itertools.product(operators, ("inputs", "outputs", "intermediates")):
            setattr(each, side, [numbers.get(index, -1) for index in _indices(getattr(each, side))])
        self._ports = [numbers[index] for index in self.inputs], [numbers[index] for index in self.outputs]
        graph = schema.SubGraphT(tensors=tensors, inputs=self._ports[0], outputs=self._ports[1], operators=operators)
        codes = [model.operatorCodes[each.opcodeIndex] for each in operators]
        for number, each in enumerate(operators):
            each.opcodeIndex = number
        builder = flatbuffers.Builder()
        builder.Finish(schema.ModelT(3, codes, [graph], buffers=buffers).Pack(builder), b"TFL3")
        content = bytes(builder.Output())
        self._interpreter = Interpreter(model_content=content, experimental_op_resolver_type=resolver, num_threads=1)
        self._shapes: list[tuple[int, ...]] | None = None

    def __call__(self, *operands: Array) -> list[Array]:
        interpreter, (inputs, outputs) = self._interpreter, self._ports
        if self._shapes != (shapes := [each.shape for each in operands]):
            self._shapes = None
            for number, shape in zip(inputs, shapes, strict=True):
                interpreter.resize_tensor_input(number, np.array(shape, np.int32))
            interpreter.allocate_tensors()
            self._shapes = shapes
        for number, array in zip(inputs, operands, strict=True):
            interpreter.set_tensor(number, array)
        interpreter.invoke()
        return [self._read(number) for number in outputs]

    def _read(self, number: int) -> Array:
        try:
            return np.asarray(self._interpreter.get_tensor(number))
        except ValueError:  # LiteRT gives no tensor that is empty.
            details = next(each for each in self._interpreter.get_output_details() if each["index"] == number)
            if details["shape"].all():
                raise
            return np.zeros(details["shape"], details["dtype"])


def _holds_data(buffer: Any) -> bool:
    return buffer.data is not None and len(buffer.data) > 0


def _constant(tensor: Any, buffer: Any) -> Array:
    data, shape = b"" if buffer.data is None else bytes(buffer.data), _indices(tensor.shape)
    if _TYPES[tensor.type] != "string":
        return np.frombuffer(data, _TYPES[tensor.type]).reshape(shape)
    offsets: list[int] = np.frombuffer(data, np.int32, int(np.prod(shape)) + 1, 4).tolist() if data else []
    return np.array([data[start:end] for start, end in itertools.pairwise(offsets)], bytes).reshape(shape)


class Pieces:
    def __init__(self, content: bytes, resolver: Any) -> None:
        self._model, self._resolver = schema.ModelT.InitFromPackedBuf(content, 0), resolver
        self._joints: dict[str, Callable[..., list[Any]]] = {
            "IF": self._branch,
            "WHILE": self._loop,
            "CALL_ONCE": self._call_once,
            "STABLEHLO_COMPOSITE": lambda options, *values: self._call(options.decompositionSubgraphIndex, *values),
            "VAR_HANDLE": lambda options: [(options.container, options.sharedName)],
            "READ_VARIABLE": lambda _, handle: [self._held[handle]],
            "ASSIGN_VARIABLE": lambda _, handle, value: self._hold(handle, value),
            "HASHTABLE": lambda options: [options.tableId],
            "HASHTABLE_IMPORT": lambda _, handle, *sides: self._hold(handle, dict(zip(*sides, strict=True))),
            "HASHTABLE_SIZE": lambda _, handle: [np.array([len(self._held[handle])])],
            "HASHTABLE_FIND": self._find,
        }
        self.restart()

    def restart(self) -> None:
        self._steps: dict[int, list[Step]] = {}
        self._held: dict[Any, Any] = {}
        self._called: set[int] = set()

    def run(self, index: int, feed: list[Array]) -> list[Array]:
        return self._call(index, *(np.char.encode(each.astype(str)) if each.dtype == object else each for each in feed))

    def _name(self, operator: Any) -> str:
        code = self._model.operatorCodes[operator.opcodeIndex]
        is_flex = (code.customCode or b"").startswith(b"Flex")
        return "FLEX" if is_flex else _OPERATORS[max(code.builtinCode, code.deprecatedBuiltinCode)]

    def _plan(self, subgraph: Any) -> Iterator[Step]:
        groups = itertools.groupby(subgraph.operators or (), lambda each: self._name(each) in {"FLEX", *self._joints})
        for stand_alone, operators in groups:
            if not stand_alone:
                stretch = _Stretch(self._model, subgraph, list(operators), self._resolver)
                yield stretch, stretch.inputs, stretch.outputs
                continue
            for each in operators:
                joint = self._joints.get(self._name(each))
                function = partial(joint, each.builtinOptions or each.builtinOptions2) if joint else _Flex(each)
                yield function, _indices(each.inputs), _indices(each.outputs)

    def _call(self, index: int, *arguments: Any) -> list[Any]:
        subgraph = self._model.subgraphs[index]
        if index not in self._steps:
            self._steps[index] = list(self._plan(subgraph))
        values = dict(zip(_indices(subgraph.inputs), arguments, strict=True))

        def value_of(number: int) -> Any:
            tensor = subgraph.tensors[number]
            return values[number] if number in values else _constant(tensor, self._model.buffers[tensor.buffer])

        for function, inputs, outputs in self._steps[index]:
            values.update(zip(outputs, function(*map(value_of, inputs)), strict=True))
        return [value_of(number) for number in _indices(subgraph.outputs)]

    def _branch(self, options: Any, condition: Array, *values: Any) -> list[Any]:
        return self._call(options.thenSubgraphIndex if condition.all() else options.elseSubgraphIndex, *values)

    def _loop(self, options: Any, *first: Any) -> list[Any]:
        values = list(first)
        while self._call(options.condSubgraphIndex, *values)[0].all():
            values = self._call(options.bodySubgraphIndex, *values)
        return values

    def _call_once(self, options: Any) -> list[Any]:
        if options.initSubgraphIndex not in self._called:
            self._called.add(options.initSubgraphIndex)
            self._call(options.initSubgraphIndex)
        return []

    def _hold(self, handle: Any, value: Any) -> list[Any]:
        self._held[handle] = value
        return []

    def _find(self, _options: Any, handle: int, keys: Array, default: Array) -> list[Array]:
        found = [self._held[handle].get(key, default.flat[0]) for key in keys.flat]
        return [np.array(found, bytes if default.dtype.kind == "S" else default.dtype).reshape(keys.shape)]
