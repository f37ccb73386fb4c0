"""A TFLite model on LiteRT.

A float model runs on the built-in kernels. A quantised one runs on the reference kernels, and on the other kernel sets
too, since how far those are apart is the measure of how far the result may be.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from .runner import Array, KeptTensor, Port, Runner, Selection, UnverifiedError, Values
from .tflite_floats import with_floats

_TYPES, _OPERATORS = schema.TensorType, schema.BuiltinOperator
_TYPE_NAMES = {number: name.lower() for name, number in vars(_TYPES).items() if name.isupper()}
_NARROW = ("int4", "int8", "uint8", "int16", "uint16")
# Where an LSTM has a peephole, a projection and a layer normalisation.
_LSTM_EXTRAS = (10, 16, 21)
# Their quantised kernels give the real result, rounded. Others use tables or fixed-point series.
_EXACT_NAMES = "ADD AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL SUB TRANSPOSE_CONV"
_EXACT = {getattr(_OPERATORS, name) for name in _EXACT_NAMES.split()}


def _items(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def _quantization(tensor: Any) -> tuple[float, int] | None:
    parameters = tensor.Quantization()
    if _TYPE_NAMES[tensor.Type()] not in _NARROW or not parameters or not any(_items(parameters, "Scale")):
        return None
    return parameters.Scale(0), parameters.ZeroPoint(0) if parameters.ZeroPointLength() else 0


def _is_fixed_point(code: int, operands: dict[int, Any]) -> bool:
    """Whether LiteRT approximates a function in integers, which the result computes in floats."""
    if 0 not in operands or not _quantization(operands[0]):
        return False
    is_wide = operands[0].Type() == _TYPES.INT16
    if code in (_OPERATORS.LSTM, _OPERATORS.UNIDIRECTIONAL_SEQUENCE_LSTM):
        return is_wide or any(port in operands for port in _LSTM_EXTRAS)
    return is_wide and code in (_OPERATORS.LOGISTIC, _OPERATORS.SOFTMAX, _OPERATORS.TANH)


class _File:
    """What a file says of the subgraph that is run."""

    def __init__(self, path: str, wanted: str) -> None:
        self.content = Path(path).read_bytes()
        self.model = schema.Model.GetRootAs(self.content, 0)
        signatures = {(each.SignatureKey() or b"").decode(): each for each in _items(self.model, "SignatureDefs")}
        if wanted and wanted not in signatures:
            raise UnverifiedError(f'the original has no signature "{wanted}"', f"it has: {', '.join(signatures)}")
        self.key = wanted or "serving_default"
        signature = signatures.get(self.key)
        self.index = index = signature.SubgraphIndex() if signature else 0
        self.subgraph = self.model.Subgraphs(index)
        self.inputs: list[int] = _items(self.subgraph, "Inputs")
        self.outputs: list[int] = _items(self.subgraph, "Outputs")
        # LiteRT runs a subgraph other than the first only through its signature, and by that one's names.
        self.aliases: list[dict[int, str]] = [
            {entry.TensorIndex(): entry.Name().decode() for entry in _items(signature, side)}
            for side in (("Inputs", "Outputs") if index else ())
        ]
        self._survey()

    def _code(self, operator: Any) -> int:
        entry = self.model.OperatorCodes(operator.OpcodeIndex())
        return int(max(entry.BuiltinCode(), entry.DeprecatedBuiltinCode()))

    def _survey(self) -> None:
        self.has_state = self.has_hybrids = self.has_steps = self.has_custom = False
        self.has_fixed_point = self.picks_elements = self.has_flex = False
        self.float_steps: dict[int, float] = {}
        for subgraph in _items(self.model, "Subgraphs"):
            tensors = _items(subgraph, "Tensors")
            self.has_state |= any(tensor.IsVariable() for tensor in tensors)
            for operator in _items(subgraph, "Operators"):
                code, results = self._code(operator), _items(operator, "Outputs")
                operands = {port: tensors[index] for port, index in enumerate(_items(operator, "Inputs")) if index >= 0}
                self.has_state |= code == _OPERATORS.ASSIGN_VARIABLE
                is_flex = (self.model.OperatorCodes(operator.OpcodeIndex()).CustomCode() or b"").startswith(b"Flex")
                self.has_flex |= is_flex
                self.has_custom |= code == _OPERATORS.CUSTOM and not is_flex
                self.picks_elements |= code == _OPERATORS.STRIDED_SLICE
                self.has_fixed_point |= _is_fixed_point(code, operands)
                for tensor in operands.values() if results else ():
                    self._survey_operand(tensor, code, results[0], tensors[results[0]].Type() == _TYPES.FLOAT32)

    def _survey_operand(self, tensor: Any, code: int, result: int, gives_floats: bool) -> None:
        self.has_hybrids |= bool(tensor.Quantization() and tensor.Quantization().DetailsType())
        if not (quantization := _quantization(tensor)):
            return
        buffer = self.model.Buffers(tensor.Buffer())
        is_constant = bool(buffer.DataLength() or buffer.Size())
        self.has_steps |= not is_constant
        self.has_hybrids |= is_constant and gives_floats and code != _OPERATORS.DEQUANTIZE
        if gives_floats and not is_constant:
            self.float_steps[result] = quantization[0]

    def quantised_values(self) -> Iterator[tuple[int, str, tuple[float, int], bool]]:
        """Of each that the subgraph computes: its index, name and quantisation, and whether its kernel is exact."""
        for operator in _items(self.subgraph, "Operators"):
            for index in _items(operator, "Outputs"):
                tensor = self.subgraph.Tensors(index)
                if quantization := _quantization(tensor):
                    is_exact = self._code(operator) in _EXACT and tensor.Type() != _TYPES.INT16
                    yield index, (tensor.Name() or b"").decode(errors="replace"), quantization, is_exact

    def ports(self) -> tuple[list[Port], list[Port]]:
        taken: dict[str, int] = {}

        def port(index: int, fallback: str) -> Port:
            tensor = self.subgraph.Tensors(index)
            name = stem = (tensor.Name() or b"").decode(errors="replace") or fallback
            while name in taken:
                taken[stem] += 1
                name = f"{stem}_{taken[stem]}"
            taken[name] = 0
            kind, quantization = _TYPE_NAMES[tensor.Type()], _quantization(tensor)
            shape = _items(tensor, "ShapeSignature") or _items(tensor, "Shape")
            # A float that is computed from quantised values is judged by the coarsest of those.
            step = self.float_steps.get(index, max(self.float_steps.values(), default=0.0)) if "float" in kind else 0.0
            dims = tuple(size if size >= 0 else None for size in shape)
            return Port(
                name, np.dtype(object if kind == "string" else kind), dims, quantization, 1 if quantization else step
            )

        return [port(index, "input") for index in self.inputs], [port(index, "output") for index in self.outputs]


def _in_pieces(content: bytes, resolver: Any) -> Any:
    try:
        from .tflite_flex import Pieces
    except ImportError:
        install = f'install it with: {sys.executable} -m pip install "graphlathe[all]"'
        raise UnverifiedError("the original has Flex operators, which only TensorFlow runs", install) from None
    return Pieces(content, resolver)


class _Kernels:
    """The model on one kernel set. Feeds and results are lists."""

    def __init__(self, file: _File, content: bytes, resolver: Any) -> None:
        self._file, self._content, self._resolver = file, content, resolver
        # A delegate computes its inner values out of sight.
        self._keeps_tensors = file.has_steps and not file.aliases and resolver != OpResolverType.AUTO
        self._pieces = _in_pieces(content, resolver) if file.has_flex else None
        self._keeps_tensors &= not self._pieces
        self.restart()

    def restart(self) -> None:
        if self._pieces:
            return self._pieces.restart()
        self._interpreter = Interpreter(
            model_content=self._content,
            experimental_op_resolver_type=self._resolver,
            experimental_preserve_all_tensors=self._keeps_tensors,
            num_threads=1,
        )
        self._shapes: list[tuple[int, ...]] | None = None

    def run(self, feed: list[Array]) -> list[Array]:
        if self._pieces:
            return self._pieces.run(self._file.index, feed)
        file, interpreter = self._file, self._interpreter
        if file.aliases:
            named = {file.aliases[0][index]: array for index, array in zip(file.inputs, feed, strict=True)}
            results = interpreter.get_signature_runner(file.key)(**named)
            return [np.asarray(results[file.aliases[1][index]]) for index in file.outputs]
        if self._shapes != (shapes := [array.shape for array in feed]):
            self._shapes = None
            for index, shape in zip(file.inputs, shapes, strict=True):
                interpreter.resize_tensor_input(index, np.array(shape, np.int32))
            interpreter.allocate_tensors()
            self._shapes = shapes
        for index, array in zip(file.inputs, feed, strict=True):
            interpreter.set_tensor(index, np.char.encode(array.astype(str)) if array.dtype == object else array)
        interpreter.invoke()
        return [np.asarray(interpreter.get_tensor(index)) for index in file.outputs]

    def kept_tensors(self) -> Iterator[KeptTensor]:
        for index, name, (scale, zero_point), is_exact in self._file.quantised_values() if self._keeps_tensors else ():
            with contextlib.suppress(ValueError):  # It is empty.
                yield KeptTensor(
                    name, scale, self._interpreter.get_tensor(index).astype(np.int32) - zero_point, is_exact
                )


def _if_it_loads(file: _File, resolver: Any, rewrite: Callable[[bytes], bytes] = bytes) -> list[_Kernels]:
    """To leave out a kernel set that lacks an operator only makes the comparison stricter."""
    try:
        return [_Kernels(file, rewrite(file.content), resolver)]
    except (RuntimeError, ValueError):
        return []


def _distance(first: Array, second: Array) -> float:
    if first.shape != second.shape or first.dtype.kind not in "iuf" or second.dtype.kind not in "iuf":
        return 0.0
    gaps = np.abs(first.astype(np.float64) - second)
    return float(gaps[np.isfinite(gaps)].max(initial=0))


class LiteRtRunner(Runner):
    def __init__(self, path: str, selection: Selection) -> None:
        self.runtime = f"LiteRT {version('ai-edge-litert')}"
        self._file = file = _File(
            path, selection.signature or selection.result_metadata.get("graphlathe.signature", "")
        )
        self.inputs, self.outputs = file.ports()
        self.states = selection.states()
        self._spread: dict[str, float] = {}

        builtin = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        # Only the default delegate has MediaPipe's operators.
        sets = [_Kernels(file, file.content, OpResolverType.AUTO if file.has_custom else builtin)]
        if file.has_steps:
            reference, delegated = OpResolverType.BUILTIN_REF, OpResolverType.AUTO
            sets = [*_if_it_loads(file, reference), *sets, *_if_it_loads(file, delegated)]
        # LiteRT rounds what the result keeps in floats: the inputs of a hybrid operator, functions in fixed point,
        # and all of a dequantised model.
        if file.has_hybrids:
            sets += _if_it_loads(file, builtin, partial(with_floats, activations=False))
        self._kernels, self._deciding = sets, sets[0]
        self._in_floats: list[_Kernels] = []
        if file.has_fixed_point or (file.has_steps and not selection.result_is_quantised):
            self._in_floats = _if_it_loads(file, builtin, partial(with_floats, activations=True))

    def reset(self) -> None:
        if self._file.has_state:
            for kernels in (*self._kernels, *self._in_floats):
                kernels.restart()

    def _run_in_floats(self, kernels: _Kernels, feed: list[Array]) -> list[Array]:
        reals = [
            np.asarray((array - np.float32(port.quantization[1])) * port.quantization[0], np.float32)
            if port.quantization
            else array
            for port, array in zip(self.inputs, feed, strict=True)
        ]
        return [
            array / port.quantization[0] + port.quantization[1] if port.quantization else array
            for port, array in zip(self.outputs, kernels.run(reals), strict=True)
        ]

    def run(self, feed: Values) -> Values:
        arrays = [np.asarray(feed[port.name]) for port in self.inputs]
        if self._file.picks_elements and not all(array.size for array in arrays):
            raise ValueError("LiteRT does not check the indices of a STRIDED_SLICE into an empty tensor")
        runs, failures = [], []
        for kernels in self._kernels:
            try:
                runs.append(kernels.run(arrays))
                self._deciding = kernels if len(runs) == 1 else self._deciding
            except (RuntimeError, ValueError) as error:
                failures.append(error)
        if not runs:
            raise failures[0]
        for kernels in self._in_floats:
            with contextlib.suppress(RuntimeError, ValueError):
                runs.append(self._run_in_floats(kernels, arrays))
        self._spread = {
            port.name: max(_distance(first[index], second[index]) for first in runs for second in runs)
            for index, port in enumerate(self.outputs)
        }
        decoded = (np.char.decode(array).astype(object) if array.dtype.kind == "S" else array for array in runs[0])
        return {port.name: array for port, array in zip(self.outputs, decoded, strict=True)}

    def spread(self) -> dict[str, float]:
        return self._spread

    def kept_tensors(self) -> list[KeptTensor]:
        return list(self._deciding.kept_tensors())


def open_runner(path: str, selection: Selection) -> Runner:
    return LiteRtRunner(path, selection)
