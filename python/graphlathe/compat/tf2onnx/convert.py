"""In place of tf2onnx.convert: its `from_` functions, and `python -m graphlathe.compat.tf2onnx.convert`.

Only `from_keras`, `from_function` and `--keras` need TensorFlow, to trace the model.
"""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx

import graphlathe as gl
from graphlathe._errors import usage_error
from graphlathe._loading import Path, Source

from .._calls import refuse, run_command, to_proto, warn_of

__all__ = ["from_function", "from_graph_def", "from_keras", "from_tflite"]

Names: TypeAlias = Sequence[str] | None
Converted: TypeAlias = tuple[onnx.ModelProto, None]
"""The second is tf2onnx's storage for a `large_model`, which is not offered."""

_DEFAULT_OPSET = 15
_UNSUPPORTED = ("custom_ops", "custom_op_handlers", "custom_rewriter", "extra_opset", "target", "large_model")


def _rename(model: gl.Model, names: Mapping[str, str]) -> None:
    graph = model.graph
    outputs = list(zip(graph.outputs, graph.output_names, strict=True))
    for index in reversed(range(len(outputs))):
        graph.remove_output(index)
    inputs = [(value, names.get(value.name, value.name)) for value in graph.inputs]
    for index, (value, _) in enumerate(inputs):  # A new name may be another input's old one.
        value.name = f"input {index} being renamed"
    for value, name in inputs:
        value.name = name
    for value, name in outputs:
        graph.add_output(value, names.get(name, name))


def _convert(source: Source, given: Mapping[str, Any], names: Mapping[str, str], **selection: Any) -> gl.Model:
    """`given` holds a `from_` function's arguments; `names` are new ones for inputs and outputs."""
    refuse(
        "tf2onnx", **{name: given.get(name) for name in _UNSUPPORTED}, optimizers=given.get("optimizers") is not None
    )
    old_names = {new: old for old, new in names.items() if new not in names}
    layouts: dict[str, Any] = {
        side: [old_names.get(name, name) for name in given.get(side) or ()]
        for side in ("inputs_as_nchw", "outputs_as_nchw")
    }
    shapes = {old_names.get(name, name): shape for name, shape in (given.get("shape_override") or {}).items()}
    opset = given.get("opset")
    model = gl.convert(source, opset=opset or _DEFAULT_OPSET, input_shapes=shapes, **layouts, **selection)
    if opset and model.opset() != opset:
        raise usage_error("unsupported-argument", f"the model needs opset {model.opset()}, and {opset} was asked for")
    if names:
        _rename(model, names)
    return warn_of(model)


def _deliver(model: gl.Model, output_path: Path | None) -> Converted:
    if output_path:
        model.save(output_path)
    return to_proto(model), None


def _convert_traced(
    function: Any, signature: Sequence[Any], given: Mapping[str, Any], output_names: Names = None
) -> gl.Model:
    """Inputs are named as their specs are, and outputs after the keys of a dictionary, or by `output_names`."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def to_spec(each: Any) -> Any:
        return (
            each
            if isinstance(each, tf.TypeSpec) or not hasattr(each, "shape")
            else tf.TensorSpec(each.shape, each.dtype)
        )

    traced = function.get_concrete_function(*tf.nest.map_structure(to_spec, list(signature)))
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    inputs, outputs = ([tensor.name for tensor in tensors] for tensors in (frozen.inputs, frozen.outputs))
    specs = [each for each in tf.nest.flatten(traced.structured_input_signature) if isinstance(each, tf.TensorSpec)]
    names = {name: spec.name or name.removesuffix(":0") for name, spec in zip(inputs, specs, strict=True)}
    if isinstance(traced.structured_outputs, dict):
        output_names = sorted(traced.structured_outputs)  # The order in which TensorFlow flattens.
    if output_names and len(set(output_names)) == len(outputs):
        names |= dict(zip(outputs, output_names, strict=True))
    return _convert(frozen.graph.as_graph_def(), given, names, inputs=inputs, outputs=outputs)


def _convert_keras(model: Any, signature: Sequence[Any] | None, given: Mapping[str, Any]) -> gl.Model:
    import tensorflow as tf

    if signature is None:
        if not getattr(model, "inputs", None):
            raise usage_error("bad-argument", "this Keras model does not know its inputs: give input_signature")
        signature = [tf.TensorSpec(each.shape, each.dtype, each.name.removesuffix(":0")) for each in model.inputs]
    function = tf.function(lambda *inputs: model(inputs[0] if len(inputs) == 1 else list(inputs), training=False))
    last_layer = [model.layers[-1].name] if isinstance(model, tf.keras.Sequential) else None
    return _convert_traced(function, signature, given, getattr(model, "output_names", None) or last_layer)


def from_keras(
    model: Any,
    input_signature: Sequence[Any] | None = None,
    opset: int | None = None,
    custom_ops: Any = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None,
    extra_opset: Any = None,
    shape_override: Mapping[str, Sequence[int | None]] | None = None,
    target: Any = None,
    large_model: bool = False,
    output_path: Path | None = None,
    optimizers: Any = None,
) -> Converted:
    """A Keras model, in inference mode."""
    return _deliver(_convert_keras(model, input_signature, locals()), output_path)


def from_function(
    function: Any,
    input_signature: Sequence[Any] | None = None,
    opset: int | None = None,
    custom_ops: Any = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None,
    extra_opset: Any = None,
    shape_override: Mapping[str, Sequence[int | None]] | None = None,
    target: Any = None,
    large_model: bool = False,
    output_path: Path | None = None,
) -> Converted:
    """A `tf.function`, with its variables as they are now."""
    if input_signature is None:
        raise usage_error("bad-argument", "from_function needs input_signature")
    return _deliver(_convert_traced(function, input_signature, locals()), output_path)


def from_graph_def(
    graph_def: Any,
    name: str | None = None,
    input_names: Names = None,
    output_names: Names = None,
    opset: int | None = None,
    custom_ops: Any = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None,
    extra_opset: Any = None,
    shape_override: Mapping[str, Sequence[int | None]] | None = None,
    target: Any = None,
    large_model: bool = False,
    tensors_to_rename: Mapping[str, str] | None = None,
    output_path: Path | None = None,
) -> Converted:
    """A frozen GraphDef."""
    model = _convert(graph_def, locals(), tensors_to_rename or {}, inputs=input_names or (), outputs=output_names or ())
    model.graph.name = name or model.graph.name
    return _deliver(model, output_path)


def _convert_tflite(path: Path, given: Mapping[str, Any], inputs: Names, outputs: Names, **selection: Any) -> gl.Model:
    model = _convert(path, given, {}, **selection)
    return gl.extract(model, inputs or (), outputs or ()) if inputs or outputs else model


def from_tflite(
    tflite_path: Path,
    input_names: Names = None,
    output_names: Names = None,
    opset: int | None = None,
    custom_ops: Any = None,
    custom_op_handlers: Any = None,
    custom_rewriter: Any = None,
    inputs_as_nchw: Names = None,
    outputs_as_nchw: Names = None,
    extra_opset: Any = None,
    shape_override: Mapping[str, Sequence[int | None]] | None = None,
    target: Any = None,
    large_model: bool = False,
    output_path: Path | None = None,
) -> Converted:
    """A TFLite file."""
    return _deliver(_convert_tflite(tflite_path, locals(), input_names, output_names), output_path)


def _split_names(text: str) -> list[str]:
    """At the commas that are not within a shape, as in `x:0[1,-1,3],y:0`."""
    return [name.strip() for name in re.split(r",(?![^[]*\])", text)]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m graphlathe.compat.tf2onnx.convert", description="tf2onnx's command line."
    )
    source = parser.add_mutually_exclusive_group(required=True)
    for flags in (["--saved-model"], ["--graphdef", "--input"], ["--checkpoint"], ["--tflite"], ["--keras"]):
        source.add_argument(*flags, metavar="PATH")
    parser.add_argument("--output", metavar="PATH")
    for flag in ("inputs", "outputs", "tag", "inputs-as-nchw", "outputs-as-nchw", "rename-inputs", "rename-outputs"):
        parser.add_argument(f"--{flag}", type=_split_names, default=[], metavar="NAME,...")
    parser.add_argument("--signature_def", default="", metavar="NAME")
    parser.add_argument("--opset", type=int)
    parser.add_argument("--dequantize", action="store_true")
    parser.add_argument("--verbose", "-v", action="count", help="the summary is always printed")
    return parser


def _convert_by_flags(a: argparse.Namespace) -> gl.Model:
    if a.dequantize and not a.tflite:
        raise usage_error("bad-argument", "--dequantize applies to --tflite")
    if a.keras:
        import tensorflow as tf

        refuse("tf2onnx --keras", inputs=a.inputs, outputs=a.outputs, tag=a.tag, signature_def=a.signature_def)
        return _convert_keras(tf.keras.models.load_model(a.keras, compile=False), None, vars(a))
    if a.tflite:
        refuse("tf2onnx --tflite", tag=a.tag)
        return _convert_tflite(
            a.tflite, vars(a), a.inputs, a.outputs, signature=a.signature_def, dequantize=a.dequantize
        )
    source = a.checkpoint or a.saved_model or a.graphdef
    return _convert(source, vars(a), {}, signature=a.signature_def, tags=a.tag, inputs=a.inputs, outputs=a.outputs)


def main() -> None:
    a, others = _parser().parse_known_args()
    refuse("tf2onnx", **dict.fromkeys([word for word in others if word.startswith("-")] or others, True))
    model = _convert_by_flags(a)
    names: dict[str, str] = {}
    for old, new in (
        ([value.name for value in model.graph.inputs], a.rename_inputs),
        (model.graph.output_names, a.rename_outputs),
    ):
        if new and len(new) != len(old):
            raise usage_error("bad-argument", f"{len(new)} new names were given for: {', '.join(old)}")
        names.update(zip(old, new, strict=False))
    if names:
        _rename(model, names)
    if a.output:
        model.save(a.output)
    print(model.summary or gl.info(model))


if __name__ == "__main__":
    run_command(main)
