"""In place of onnxslim: `slim(model, output_model)`, and `python -m graphlathe.compat.onnxslim IN [OUT]`."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

import graphlathe as gl
from graphlathe._errors import usage_error
from graphlathe._loading import Path, Source

from ._calls import fill_inputs, load_arrays, parse_shapes, refuse, rules_for, run_command, to_proto, warn_of

__all__ = ["slim"]

_OPTIMIZATIONS = {
    "constant_folding": ["fold-constants"],
    "subexpression_elimination": ["common-subexpressions"],
    "weight_tying": ["equal-weights", "tied-weights"],
}
_PATTERNS = {
    "FusionConvAdd": ["fold-scale-and-bias"],
    "FusionConvBN": ["fold-batch-norm"],
    "FusionConvMul": ["fold-scale-and-bias"],
    "FusionGelu": ["fuse-gelu"],
    "FusionGemm": ["matmul-add-to-gemm"],
    "FusionGemmAdd": ["fold-scale-and-bias"],
    "FusionGemmMul": ["fold-scale-and-bias"],
    "FusionPadConv": ["fold-pad"],
}
_TYPE_SUFFIXES = (":fp16", ":fp32", ":int32", ":bool")


def _cut(model: Source, inputs: Sequence[str], outputs: Sequence[str]) -> Source:
    if not inputs and not outputs:
        return model
    refuse(
        "onnxslim",
        **{"a type in inputs or outputs": any(name.endswith(_TYPE_SUFFIXES) for name in (*inputs, *outputs))},
    )
    return gl.extract(model, inputs, outputs)


def _passes(
    original: Source, result: gl.Model, inputs: Sequence[str], given_shapes: Mapping[str, Sequence[int]]
) -> bool:
    files = [text for text in inputs if text.endswith(".npy")]
    shapes = parse_shapes(text for text in inputs if text not in files)
    data = fill_inputs(result, shapes, load_arrays(files), "random") if inputs else None
    verification = gl.verify(original, result, data=data, input_shapes=given_shapes)
    if not verification:
        print(verification, file=sys.stderr)
    return verification.ok


def _slim(
    model: Source,
    *,
    model_check: bool = False,
    model_check_inputs: Sequence[str] | None = None,
    input_shapes: Sequence[str] | Mapping[str, Sequence[int]] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    dtype: str | None = None,
    skip_optimizations: Sequence[str] | None = None,
    skip_fusion_patterns: Sequence[str] | None = None,
    size_threshold: int | None = None,
    **others: Any,
) -> gl.Model | None:
    """None where the check fails."""
    refuse("onnxslim", **others)
    if dtype not in (None, "fp16", "fp32"):
        raise usage_error("bad-argument", f"dtype is fp16 or fp32, not {dtype!r}")
    skipped = set(skip_optimizations or ())
    original = _cut(model, inputs or (), outputs or ())
    shapes = input_shapes if isinstance(input_shapes, Mapping) else parse_shapes(input_shapes or ())
    result = gl.simplify(
        original,
        input_shapes=shapes,
        fold_limit=size_threshold,
        # What onnxslim calls fusion is all that is not one of its other passes.
        only_rules=rules_for("", _OPTIMIZATIONS.keys() - skipped, _OPTIMIZATIONS)
        if "graph_fusion" in skipped
        else None,
        disable_rules=rules_for("skip_optimizations", skipped - {"graph_fusion"}, _OPTIMIZATIONS)
        + rules_for("skip_fusion_patterns", skip_fusion_patterns or (), _PATTERNS),
        freeze_initializers=True,
        dtype="fp16" if dtype == "fp16" else None,
    )
    values = (*result.graph.inputs, *result.graph.initializers) if dtype == "fp32" else ()
    refuse(
        "onnxslim", **{"dtype fp32 on a float16 model": any(value.type_text.startswith("float16") for value in values)}
    )
    if model_check and not _passes(original, result, model_check_inputs or (), shapes):
        return None
    warn_of(result)
    return _with_half_ports(result) if dtype == "fp16" else result


def _with_half_ports(model: gl.Model) -> gl.Model:
    """onnxslim's float16 models take and give float16."""
    graph, single, half = model.graph, gl.ElementType.FLOAT32, gl.ElementType.FLOAT16

    def cast(value: gl.Value, to: gl.ElementType) -> gl.Value:
        return graph.add_node("Cast", [value], {"to": int(to)}).output()

    outputs = list(zip(graph.outputs, graph.output_names, strict=True))
    for index in reversed(range(len(outputs))):
        graph.remove_output(index)
    for value, name in outputs:
        graph.add_output(cast(value, half) if value.descriptor.element_type == single else value, name)
    for old in graph.inputs:  # All are made anew, so that they keep their order.
        name, kind = old.name, old.descriptor
        old.name = f"{name}/replaced"
        new = graph.add_input(name, half, kind.shape) if kind.element_type == single else graph.add_input(name, kind)
        old.replace_uses_with(cast(new, single) if kind.element_type == single else new)
        graph.remove_input(old)
    # The Casts at the ports cancel against those within. Whatever else the caller has skipped stays skipped.
    result = gl.simplify(model, only_rules=["cast-chain", "noop-cast"])
    result.summary = model.summary
    return result


def slim(
    model: Source | list[Source],
    output_model: Path | None = None,
    *,
    save_as_external_data: bool = False,
    inspect: bool = False,
    verbose: bool = False,
    **options: Any,
) -> onnx.ModelProto | None:
    """The simplified model; None where it is written to `output_model`, only inspected, or fails `model_check`."""
    if inspect or isinstance(model, list):
        for each in model if isinstance(model, list) else [model]:
            print(gl.info(each))
        return None
    result = _slim(model, **options)
    if result is not None and output_model:
        result.save(output_model, external_data=save_as_external_data or None)
    if result is not None and (output_model or verbose):
        print(result.summary)
    return None if result is None or output_model else to_proto(result)


def main() -> None:
    parser = argparse.ArgumentParser("python -m graphlathe.compat.onnxslim", description="onnxslim's command line.")
    parser.add_argument("input_model", nargs="+", help="then the output; with --inspect, any number of models")
    parser.add_argument("-v", "--version", action="version", version=f"graphlathe {gl.__version__}")
    lists = ("input-shapes", "inputs", "outputs", "model-check-inputs", "skip-optimizations", "skip-fusion-patterns")
    switches = ("model-check", "no-shape-infer", "save-as-external-data", "inspect", "dump-to-disk", "verbose")
    kinds: list[tuple[Sequence[str], dict[str, Any]]] = [
        (lists, {"nargs": "+"}),
        (switches, {"action": "store_true"}),
        (("dtype",), {}),
        (("size-threshold",), {"type": int}),
    ]
    for names, kind in kinds:
        for name in names:
            parser.add_argument(*dict.fromkeys([f"--{name}", f"--{name.replace('-', '_')}"]), **kind)
    options = vars(parser.parse_args())
    paths, external, inspect = (options.pop(name) for name in ("input_model", "save_as_external_data", "inspect"))
    del options["verbose"]  # The summary is always printed.
    if inspect:
        refuse("onnxslim", dump_to_disk=options["dump_to_disk"])
        slim(paths)
        return
    if len(paths) > 2:
        parser.error("give one model, and one output")
    if (result := _slim(paths[0], **options)) is None:
        sys.exit("the check failed, and nothing was written")
    if len(paths) == 2:
        result.save(paths[1], external_data=external or None)
    print(result.summary)


if __name__ == "__main__":
    run_command(main)
