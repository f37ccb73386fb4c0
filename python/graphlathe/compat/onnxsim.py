"""In place of onnxsim: `simplify(model)`, and `python -m graphlathe.compat.onnxsim IN OUT [check_n]`."""

import argparse
import re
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

# Keywords for what graphlathe does not do, with the values beside None that ask for nothing.
_HARMLESS: dict[str, tuple[Any, ...]] = {
    "certify": (False,),
    "check_gradients": (False,),
    "check_hazards": (False,),
    "extra_optimizers": ([],),
    "function_rewrite_rules": ([],),
    "gemm_fusion_backend": ("ort_cpu",),
    "gradient_precision": ("fp32",),
    "import_custom_schemas": (False, True),  # An operator of another domain needs no schema here.
    "merge_ort_profile": (False,),
    "providers": ([], ["CPUExecutionProvider"]),
    "range_opt": (False,),
}
_QUANTIZERS = {
    "dynamic-quantize": "int8",
    "static-quantize": "int8-static",
    "weight-only-quantize": "int8-weights",
    "weight-only-quantize-int4": "int4-weights",
    "weight-only-quantize-int8-block": "int8-weights",
}

Shapes = Mapping[Any, Sequence[int]]


def _bytes_in(size: str) -> int:
    """From `100KB` and the like. onnxsim's help also has `1M`."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([KMGT]?)B?", str(size).strip(), re.IGNORECASE)
    if not found:
        raise usage_error("bad-argument", f"{size!r} is no size, such as 100KB")
    return min(int(float(found[1]) * 1024 ** " KMGT".index(found[2].upper() or " ")), sys.maxsize)


def _refuse_unless_harmless(**keywords: Any) -> None:
    def asks(name: str, value: Any) -> bool:
        return value is not None and (list(value) if isinstance(value, tuple) else value) not in _HARMLESS.get(name, ())

    refuse("onnxsim", **{name: asks(name, value) for name, value in keywords.items()})


def _save(model: gl.Model, path: str, external_above: str | None) -> None:
    if external_above is None:
        model.save(path)
    else:
        model.save(path, external_data=gl.info(model).weight_bytes > min(_bytes_in(external_above), _bytes_in("1.9GB")))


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


def _simplify(model: Source, a: argparse.Namespace, **precision: Any) -> tuple[gl.Model, bool]:
    """`a` holds the arguments of `simplify`. As in onnxsim, the check comes before `precision` is reduced."""
    refuse(
        "onnxsim",
        skip_shape_inference=a.skip_shape_inference,
        custom_lib=a.custom_lib,
        initializers_as_constants=not a.initializers_as_constants,
    )
    original = _without_outputs(gl.load(model), a.unused_output) if a.unused_output else model
    skipped = [*(a.skipped_optimizers or ()), *["fuse_bn_into_conv"] * bool(a.skip_fuse_bn)]
    folding = ["fold-constants"]
    shapes = _named(a.overwrite_input_shapes or a.input_shapes)
    options: dict[str, Any] = {
        "input_shapes": shapes,
        "opset": onnx.defs.onnx_opset_version() if a.target_opset_version == "latest" else a.target_opset_version,
        "only_rules": None if a.perform_optimization else [] if a.skip_constant_folding else folding,
        "disable_rules": rules_for("skipped_optimizers", skipped, _OPTIMIZERS)
        + folding * bool(a.skip_constant_folding),
        "freeze_initializers": not a.mutable_initializer,
        "inline_functions": a.inline_functions,
        "fold_limit": _bytes_in(a.tensor_size_threshold),
    }
    result = gl.simplify(original, **options)
    tested = _named(a.test_input_shapes)
    if a.check_n:
        chosen = tested or a.input_data or a.input_fill != "random"
        data = fill_inputs(result, tested, a.input_data or {}, a.input_fill) if chosen else None
        verification = gl.verify(original, result, data=data, rtol=a.check_rtol, atol=a.check_atol, input_shapes=shapes)
        if not verification:
            print(verification, file=sys.stderr)
            return warn_of(result), False
    if precision.get("quantize") == "int8-static":
        if not a.input_data:
            print("calibrating on random inputs; `graphlathe ship --calibration` takes real ones", file=sys.stderr)
        seeds = range(a.calibration_samples)
        precision["calibration"] = [fill_inputs(result, tested, a.input_data, a.input_fill, seed) for seed in seeds]
    return warn_of(gl.simplify(original, **options, **precision) if any(precision.values()) else result), True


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
    external_data_threshold: str | None = None,
    **others: Any,
) -> tuple[onnx.ModelProto, bool]:
    """The simplified model, and whether it passed the check that any `check_n` above 0 asks for.

    As in onnxsim, dynamic shapes and subgraphs are handled whatever `dynamic_input_shape` and `include_subgraph` say.
    """
    arguments = argparse.Namespace(**locals())
    _refuse_unless_harmless(**others)
    result, ok = _simplify(model, arguments)
    if output_path and ok:
        _save(result, output_path, external_data_threshold)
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
    add("--external-data-threshold", metavar="SIZE")
    add("--certify", action=argparse.BooleanOptionalAction)
    add("--providers", nargs="+")
    modes = parser.add_mutually_exclusive_group()
    for flag, mode in _QUANTIZERS.items():
        modes.add_argument(f"--{flag}", dest="quantize", action="store_const", const=mode, help=f"as --quantize {mode}")
    add("--fp16-quantize", dest="dtype", action="store_const", const="fp16", help="as --dtype fp16")
    add("--calibration-samples", type=int, default=8, metavar="N")
    add("-v", "--version", action="version", version=f"graphlathe {gl.__version__}")
    switches = "skip-fuse-bn", "skip-constant-folding", "skip-shape-inference", "mutable-initializer"
    for switch in (*switches, "inline-functions", "save-as-external-data"):
        add(f"--{switch}", action="store_true")
    for switch in ("enable-fuse-bn", "dynamic-input-shape", "include-subgraph", "skip-schema-import"):
        add(f"--{switch}", action="store_true", help="always so")
    return parser


def main() -> None:
    a = _parser().parse_args()
    a.perform_optimization, a.skipped_optimizers = a.skip_optimization != [], a.skip_optimization
    a.overwrite_input_shapes, a.input_shapes = parse_shapes(a.overwrite_input_shape), None
    a.test_input_shapes = parse_shapes(a.test_input_shape)
    a.input_data = load_arrays(a.input_data_path)
    _refuse_unless_harmless(certify=a.certify, providers=a.providers)
    result, ok = _simplify(a.input_model, a, quantize=a.quantize, dtype=a.dtype)
    if not ok:
        sys.exit("the check failed, and nothing was written")
    if a.save_as_external_data:
        result.save(a.output_model, external_data=True)
    else:
        _save(result, a.output_model, a.external_data_threshold)
    print(result.summary)


if __name__ == "__main__":
    run_command(main)
