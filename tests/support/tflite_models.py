"""Building TFLite models with LiteRT's own schema classes, and running them on its reference kernels."""

import json
from dataclasses import dataclass, replace

import flatbuffers
import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from oracle import assert_close, session, to_proto

import graphlathe as gl

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
Activation = schema.ActivationFunctionType

# The options table of each operator whose name does not give it away.
OPTIONS = {
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"], "Pool2D"),
    **dict.fromkeys(["MEAN", "SUM", *(f"REDUCE_{x}" for x in ("PROD", "MAX", "MIN", "ANY", "ALL"))], "Reducer"),
    "CONV_3D_TRANSPOSE": "Conv3D",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


@dataclass(frozen=True)
class Spec:
    """A tensor. `scale` and `zero` are numbers, or lists along `axis`. -1 in `shape` is a dynamic size."""

    dtype: object = "float32"
    shape: tuple | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    data: object = None
    role: str = "input"
    """What an operand of a single operator is: `input`, `constant`, `variable`, or `either` of the first two."""


def of(data, dtype=None, role="input", **quantization):
    """A tensor with data. Python's numbers become 32 bits wide."""
    array = np.asarray(data, dtype)
    if dtype is None and not isinstance(data, np.ndarray | np.generic) and array.dtype.kind in "if":
        array = array.astype(f"{array.dtype.kind}4")
    return Spec(array.dtype, array.shape, data=array, role=role, **quantization)


def constant(data, dtype=None, **quantization):
    return of(data, dtype, "constant", **quantization)


def type_number(dtype):
    name = dtype if dtype in ("resource", "int4", "string") else np.dtype(dtype).name
    return getattr(schema.TensorType, name.upper())


def options_of(name, values):
    stem = OPTIONS.get(name, name.replace("_", "")).lower()
    for union, suffix in ((schema.BuiltinOptions, ""), (schema.BuiltinOptions2, "2")):
        for kind, number in vars(union).items():
            if kind.lower() == f"{stem}options":
                table = getattr(schema, f"{kind}T")(**values)
                return {f"builtinOptions{suffix}Type": number, f"builtinOptions{suffix}": table}
    assert not values, f"{name} has no options"
    return {}


class Subgraph:
    """Tensors go by their indices."""

    def __init__(self, model):
        self.model, self.index = model, len(model.subgraphs)
        self.table = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.table)

    def tensor(self, spec, name=None):
        index = len(self.table.tensors)
        tensor = schema.TensorT(name=name or f"t{self.index}_{index}", type=type_number(spec.dtype), shape=[])
        if spec.shape is not None:
            tensor.hasRank, tensor.shape = True, [abs(size) for size in spec.shape]
            tensor.shapeSignature = list(spec.shape) if -1 in spec.shape else None
        if spec.scale is not None:
            scales = np.atleast_1d(spec.scale).tolist()
            zeros = np.broadcast_to(spec.zero, len(scales)).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zeros, quantizedDimension=spec.axis
            )
        tensor.isVariable = spec.role == "variable"
        if spec.role == "constant":
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(spec.data.tobytes(), np.uint8)))
        self.table.tensors.append(tensor)
        return index

    def input(self, spec, name=None):
        self.table.inputs.append(self.tensor(replace(spec, role="input"), name))
        return self.table.inputs[-1]

    def op(self, name, /, inputs, outputs=Spec(), custom=None, intermediates=(), **options):
        """An input is an index, a Spec or None. With `custom` options, `name` is that of a custom operator."""
        code = schema.BuiltinOperator.CUSTOM if custom is not None else getattr(schema.BuiltinOperator, name)
        version = 2 if name == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), name if custom is not None else None, version, code)
        )
        operands = [-1 if x is None else self.tensor(x) if isinstance(x, Spec) else x for x in inputs]
        results = [self.tensor(spec) for spec in ([outputs] if isinstance(outputs, Spec) else outputs)]
        fields = options_of(name, options) if custom is None else {"customOptions": list(custom)}
        fields["intermediates"] = [self.tensor(spec) for spec in intermediates]
        self.table.operators.append(schema.OperatorT(len(self.model.operatorCodes) - 1, operands, results, **fields))
        return results[0] if isinstance(outputs, Spec) else results

    def output(self, *tensors):
        self.table.outputs.extend(tensors)
        return self

    def subgraph(self):
        """A further subgraph of the same model."""
        return Subgraph(self.model)

    def to_bytes(self):
        return pack(self.model)


def new_model():
    """The first subgraph of an empty model."""
    return Subgraph(schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()]))


def pack(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def single(name, operands, outputs, options, dynamic=False):
    """A model of one operator, and its feed. With `dynamic`, sizes and `either` operands come when it runs."""
    graph, indices, feed = new_model(), [], []
    for spec in operands:
        if spec is None or spec.role in ("constant", "variable"):
            indices.append(spec)
        elif spec.role == "either" and not dynamic:
            indices.append(replace(spec, role="constant"))
        else:
            free = dynamic and spec.role == "input"
            indices.append(graph.input(replace(spec, shape=(-1,) * len(spec.shape)) if free else spec))
            feed.append(spec.data)
    results = graph.op(name, indices, outputs, **options)
    return graph.output(*np.atleast_1d(results).tolist()).to_bytes(), feed


class LiteRt:
    """Feeds and results are lists, in the model's order."""

    def __init__(self, model, reference=True, delegate=False):
        kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        kernels = OpResolverType.AUTO if delegate else kernels
        self.interpreter = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=1)
        self.shapes = None

    def run(self, feed):
        inputs = self.interpreter.get_input_details()
        if self.shapes != [array.shape for array in feed]:
            self.shapes = [array.shape for array in feed]
            for port, shape in zip(inputs, self.shapes, strict=True):
                self.interpreter.resize_tensor_input(port["index"], np.array(shape, np.int32))
            self.interpreter.allocate_tensors()
        for port, array in zip(inputs, feed, strict=True):
            self.interpreter.set_tensor(port["index"], array)
        self.interpreter.invoke()
        return [
            np.asarray(self.interpreter.get_tensor(port["index"])) for port in self.interpreter.get_output_details()
        ]


class Converted:
    """The same for the converted model, which must pass the full checker. It carries its state from run to run."""

    def __init__(self, model, optimise=False, **options):
        self.result = gl.convert(model, **options)
        self.proto = to_proto(self.result)
        onnx.checker.check_model(self.proto, full_check=True)
        self.session = session(self.proto, optimise)
        listed = {entry.key: entry.value for entry in self.proto.metadata_props}.get("graphlathe.state", "[]")
        self.links = json.loads(listed)
        ports = {port.name: port for port in self.proto.graph.input}
        self.state = {}
        for link in self.links:
            tensor = ports[link["input"]].type.tensor_type
            first = np.array(link["first"], onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            self.state[link["input"]] = np.resize(first, [dim.dim_value for dim in tensor.shape.dim])

    def run(self, feed):
        names = [port.name for port in self.proto.graph.input if port.name not in self.state]
        results = self.session.run(None, dict(zip(names, feed, strict=True)) | self.state)
        by_name = {port.name: value for port, value in zip(self.proto.graph.output, results, strict=True)}
        self.state = {link["input"]: by_name.pop(link["output"]) for link in self.links}
        return list(by_name.values())


def assert_within_steps(actual, expected, steps):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        assert np.abs(got.astype(np.int64) - wanted).max(initial=0) <= steps


def assert_converts(model, feeds, steps=None, tolerance=1e-5, reference=True, **options):
    """The converted model follows LiteRT through `feeds`, which are runs in a row. Returns it."""
    original, converted = LiteRt(model, reference), Converted(model, **options)
    for feed in feeds:
        if steps is None:
            assert_close(converted.run(feed), original.run(feed), tolerance, tolerance)
        else:
            assert_within_steps(converted.run(feed), original.run(feed), steps)
    return converted
