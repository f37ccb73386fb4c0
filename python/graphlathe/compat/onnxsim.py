"""In place of onnxsim: `simplify(model)`, and `python -m graphlathe.compat.onnxsim IN OUT [check_n]`."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

import graphlathe as gl
from graphlathe._errors import usage_error
from graphlathe._loading import Source

from ._calls import fill_inputs, load_arrays, parse_shapes, refuse, rules_for, run_command, to_proto, warn_of

__all__ = ["simplify"]

_NO_LIMIT = "1.5GB"
_OPTIMIZERS = {
    "eliminate_common_subexpression": ["common-subexpressions"],
    "eliminate_duplicate_initializer": ["equal-weights"],
    "eliminate_if_with_const_cond": ["known-branch"],
    "eliminate_shape_gather": ["shape-arithmetic"],
    "eliminate_shape_op": ["shape-arithmetic"],
    "eliminate_slice_after_shape": ["shape-arithmetic"],
    "fuse_add_bias_into_conv": ["fold-scale-and-bias"],
    "fuse_bn_into_conv": ["fold-batch-norm"],
    "fuse_matmul_add_bias_into_gemm": ["matmul-add-to-gemm"],
    "fuse_pad_into_conv": ["fold-pad"],
    "fuse_pad_into_pool": ["fold-pad"],
    "fuse_qkv": ["pack-attention-heads"],
    "fuse_transpose_into_gemm": ["transpose-into-gemm"],
}

Shapes = Mapping[Any, Sequence[int]]


def _named(shapes: Shapes | None) -> dict[str, Sequence[int]]:
    """onnxsim takes None as the name of the only input."""
    return {name or "": shape for name, shape in (shapes or {}).items()}


def _without_outputs(model: gl.Model, unused: Sequence[str]) -> gl.Model:
    model = model.clone()
    for name in unused:
        if name not in model.graph.output_names:
            raise usage_error("unknown-output", f"the model has no output {name!r}")
        model.graph.remove_output(model.graph.output_names.index(name))
    return model


def _simplify(model: Source, a: argparse.Namespace) -> tuple[gl.Model, bool]:
    """`a` holds the arguments of `simplify`."""
    refuse(
        "onnxsim",
        skip_shape_inference=a.skip_shape_inference,
        custom_lib=a.custom_lib,
        tensor_size_threshold=a.tensor_size_threshold != _NO_LIMIT,
        initializers_as_constants=not a.initializers_as_constants,
    )
    original = _without_outputs(gl.load(model), a.unused_output) if a.unused_output else model
    skipped = [*(a.skipped_optimizers or ()), *["fuse_bn_into_conv"] * bool(a.skip_fuse_bn)]
    folding = ["fold-constants"]
    result = gl.simplify(
        original,
        input_shapes=_named(a.overwrite_input_shapes or a.input_shapes),
        opset=onnx.defs.onnx_opset_version() if a.target_opset_version == "latest" else a.target_opset_version,
        only_rules=None if a.perform_optimization else [] if a.skip_constant_folding else folding,
        disable_rules=rules_for("skipped_optimizers", skipped, _OPTIMIZERS) + folding * bool(a.skip_constant_folding),
        freeze_initializers=not a.mutable_initializer,
        inline_functions=a.inline_functions,
    )
    if not a.check_n:
        return warn_of(result), True
    chosen = a.test_input_shapes or a.input_data or a.input_fill != "random"
    data = fill_inputs(result, _named(a.test_input_shapes), a.input_data or {}, a.input_fill) if chosen else None
    verification = gl.verify(original, result, data=data, rtol=a.check_rtol, atol=a.check_atol)
    if not verification:
        print(verification, file=sys.stderr)
    return warn_of(result), verification.ok


def simplify(
    model: Source,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes | None = None,
    test_input_shapes: Shapes | None = None,
    skipped_optimizers: Sequence[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Mapping[str, Any] | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Sequence[str] | None = None,
    tensor_size_threshold: str = _NO_LIMIT,
    mutable_initializer: bool = False,
    *,
    initializers_as_constants: bool = True,
    inline_functions: bool = False,
    input_shapes: Shapes | None = None,
    target_opset_version: int | str | None = None,
    check_rtol: float | None = None,
    check_atol: float | None = None,
    input_fill: str = "random",
    output_path: str | None = None,
    **others: Any,
) -> tuple[onnx.ModelProto, bool]:
    """The simplified model, and whether it passed the check that any `check_n` above 0 asks for.

    As in onnxsim, dynamic shapes and subgraphs are handled whatever `dynamic_input_shape` and `include_subgraph` say.
    """
    arguments = argparse.Namespace(**locals())
    refuse("onnxsim", **{name: value is not None for name, value in others.items()})
    result, ok = _simplify(model, arguments)
    if output_path and ok:
        result.save(output_path)
    return to_proto(result), ok


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m graphlathe.compat.onnxsim", description="onnxsim's command line.")
    add = parser.add_argument
    add("input_model")
    add("output_model")
    add("check_n", nargs="?", type=int, default=0, help="above 0 to verify the result")
    add("--overwrite-input-shape", "--input-shape", nargs="+", default=[], metavar="NAME:1,3,224,224")
    add("--test-input-shape", nargs="+", default=[], metavar="NAME:1,3,224,224")
    add("--input-data-path", nargs="+", default=[], metavar="NAME:FILE.npy")
    add("--input-fill", default="random")
    add("--check-rtol", type=float)
    add("--check-atol", type=float)
    add("--skip-optimization", "--skip-optimizer", nargs="*", metavar="NAME", help="with no name, all of them")
    add("--unused-output", nargs="+", metavar="NAME")
    add("--no-large-tensor", dest="tensor_size_threshold", nargs="?", const="1KB", default=_NO_LIMIT)
    add("--target-opset", dest="target_opset_version", type=lambda text: text if text == "latest" else int(text))
    add("--initializers-as-non-constants", dest="initializers_as_constants", action="store_false")
    add("--custom-lib")
    add("-v", "--version", action="version", version=f"graphlathe {gl.__version__}")
    switches = "skip-fuse-bn", "skip-constant-folding", "skip-shape-inference", "mutable-initializer"
    for switch in (*switches, "inline-functions", "save-as-external-data"):
        add(f"--{switch}", action="store_true")
    for switch in ("enable-fuse-bn", "dynamic-input-shape", "include-subgraph"):
        add(f"--{switch}", action="store_true", help="always so, as in onnxsim")
    return parser


def main() -> None:
    a = _parser().parse_args()
    a.perform_optimization, a.skipped_optimizers = a.skip_optimization != [], a.skip_optimization
    a.overwrite_input_shapes, a.input_shapes = parse_shapes(a.overwrite_input_shape), None
    a.test_input_shapes = parse_shapes(a.test_input_shape)
    a.input_data = load_arrays(a.input_data_path)
    result, ok = _simplify(a.input_model, a)
    if not ok:
        sys.exit("the check failed, and nothing was written")
    result.save(a.output_model, external_data=a.save_as_external_data or None)
    print(result.summary)


if __name__ == "__main__":
    run_command(main)
