"""From keyword arguments to the library's options. The keywords are the command's flags, with underscores."""

import difflib
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native
from ._errors import usage_error
from ._loading import LoadKeywords, Names, Path, load_options, to_names
from ._protect import KeySource, to_key

Samples = Path | Mapping[str, Any] | Iterable[Mapping[str, Any]]
Metric = Callable[[dict[str, Any], dict[str, Any]], float]

_MODES = ("auto", "int8", "int8-static", "int8-weights", "int4-weights")


class FittingKeywords(TypedDict, total=False):
    input_shapes: Mapping[str, Sequence[int | None]]
    rename: Mapping[str, str]
    target: Literal["onnxruntime", "openvino", "opencv", "tensorrt"] | None


class SimplifyKeywords(FittingKeywords, total=False):
    dynamic_batch: bool
    fold_limit: int | None
    math: Literal["exact", "safe", "fast"]
    opset: int | None
    rules: Path | Iterable[Path]
    only_rules: Names | None
    enable_rules: Names
    disable_rules: Names
    freeze_initializers: bool
    distinct_dims: bool
    empty_inputs: bool
    inline_functions: bool
    dtype: Literal["fp16", "float16"] | None
    threads: int
    quantize: Literal["auto", "int8", "int8-static", "int8-weights", "int4-weights"] | None
    calibration: Samples | None
    max_error: float | None
    keep_float: Names
    metric: Metric | None
    timeout: float


class InterfaceKeywords(LoadKeywords, total=False):
    inputs_as_nchw: Names
    outputs_as_nchw: Names


class ConvertKeywords(SimplifyKeywords, InterfaceKeywords, total=False):
    dequantize: bool


class VerifyKeywords(InterfaceKeywords, FittingKeywords, total=False):
    data: Path | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    rtol: float | None
    atol: float | None
    timeout: float
    empty_inputs: bool


class CompareKeywords(InterfaceKeywords, total=False):
    data: Samples | None
    metric: Metric | None
    timeout: float


class ShipKeywords(ConvertKeywords, VerifyKeywords, total=False):
    external_data: bool | None
    report: Path | None
    key: KeySource | None
    password: str | bytes | None
    recipients: str | Iterable[str]
    obfuscate: str | float | None
    predicate: str | None


def refuse_unknown(function: str, keywords: Mapping[str, Any], known: Any) -> None:
    """`known` is one of the classes above."""
    for name in keywords.keys() - known.__annotations__.keys():
        hint = "".join(
            f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known.__annotations__, 1)
        )
        raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")


def select(keywords: Mapping[str, Any], wanted: Any) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name in wanted.__annotations__}


def _samples_path(samples: Any, scratch: str) -> Path:
    """Arrays by input name, or any iterable of such sets, go to a folder in `scratch`, one set at a time."""
    if samples is None or isinstance(samples, str | os.PathLike):
        return samples or ""
    import numpy as np

    from ._verify.data import UNNAMED, write_arrays

    os.mkdir(folder := os.path.join(scratch, "samples"))
    is_stacked = isinstance(samples, Mapping | np.ndarray)
    for index, feed in enumerate([samples] if is_stacked else samples):
        named = feed.items() if isinstance(feed, Mapping) else [(UNNAMED, feed)]
        arrays = {name if is_stacked else f"0/in/{name}": np.asarray(value) for name, value in named}
        write_arrays(os.path.join(folder, f"{index:09}.npz"), arrays)
    if not os.listdir(folder):
        raise usage_error("bad-data", "the iterable gave no samples")
    return folder


def _set_measuring(options: _native.QuantizeOptions | _native.CompareOptions, keywords: Mapping[str, Any]) -> None:
    def on_files(*paths: Path) -> float:
        import numpy as np

        with np.load(paths[0]) as original, np.load(paths[1]) as result:
            return float(keywords["metric"](dict(original), dict(result)))

    options.python, options.timeout = sys.executable, keywords.get("timeout", options.timeout)
    if keywords.get("metric") is not None:
        options.set_metric(on_files)


def _quantize_options(keywords: Mapping[str, Any], scratch: str) -> _native.QuantizeOptions | None:
    if (mode := keywords.get("quantize")) is None:
        for name in ("calibration", "max_error", "keep_float", "metric"):
            if keywords.get(name) is not None and not (name == "keep_float" and not keywords[name]):
                raise usage_error("bad-argument", f"{name} applies only with quantize")
        return None
    if mode not in _MODES:
        raise usage_error("bad-argument", f"quantize is one of {', '.join(_MODES)}, not {mode!r}")
    options = _native.QuantizeOptions()
    options.set_mode(_MODES.index(mode))
    options.calibration = _samples_path(keywords.get("calibration"), scratch)
    options.max_error = keywords.get("max_error")
    options.keep_float = to_names(keywords.get("keep_float") or ())
    _set_measuring(options, keywords)
    return options


def compare_options(keywords: Mapping[str, Any], scratch: str) -> _native.CompareOptions:
    options = _native.CompareOptions()
    options.data = _samples_path(keywords.get("data"), scratch)
    _set_measuring(options, keywords)
    return options


def _set_fitting(options: _native.SimplifyOptions | _native.VerifyOptions, keywords: Mapping[str, Any]) -> None:
    options.input_shapes = [
        _native.InputShape(name, [-1 if size is None else int(size) for size in shape])
        for name, shape in (keywords.get("input_shapes") or {}).items()
    ]
    options.rename = dict(keywords.get("rename") or {})
    options.target = keywords.get("target") or ""


def simplify_options(keywords: Mapping[str, Any], scratch: str) -> _native.SimplifyOptions:
    level = keywords.get("math", "safe")
    if level not in _native.Math.__members__:
        raise usage_error("bad-argument", f"math is one of exact, safe, fast, not {level!r}")
    if keywords.get("dtype") not in (None, "fp16", "float16"):
        raise usage_error("bad-argument", f"dtype is fp16 or None, not {keywords['dtype']!r}")
    files, only = keywords.get("rules", ()), keywords.get("only_rules")
    options = _native.SimplifyOptions()
    _set_fitting(options, keywords)
    options.dynamic_batch = bool(keywords.get("dynamic_batch"))
    if (keywords.get("fold_limit") or 0) < 0:
        raise usage_error("bad-argument", "fold_limit is a number of bytes, and not negative")
    options.fold_limit = keywords.get("fold_limit")
    options.math = _native.Math[level]
    options.rules = _native.RuleSelection(
        [files] if isinstance(files, str | os.PathLike) else list(files),
        None if only is None else to_names(only),
        to_names(keywords.get("enable_rules", ())),
        to_names(keywords.get("disable_rules", ())),
    )
    options.opset = keywords.get("opset")
    options.freeze_initializers = bool(keywords.get("freeze_initializers"))
    options.distinct_dims = bool(keywords.get("distinct_dims"))
    options.empty_inputs = bool(keywords.get("empty_inputs"))
    options.inline_functions = bool(keywords.get("inline_functions"))
    if keywords.get("dtype"):
        options.use_float16()
    options.threads = keywords.get("threads", 0)
    options.quantize = _quantize_options(keywords, scratch)
    return options


def convert_options(keywords: Mapping[str, Any]) -> _native.ConvertOptions:
    options = _native.ConvertOptions()
    options.inputs_as_nchw = to_names(keywords.get("inputs_as_nchw", ()))
    options.outputs_as_nchw = to_names(keywords.get("outputs_as_nchw", ()))
    options.dequantize = bool(keywords.get("dequantize"))
    return options


def _data_file(data: Any, scratch: str) -> Path:
    """Arrays by input name, or several such sets, go to a file in `scratch`."""
    if data is None or isinstance(data, str | os.PathLike):
        return data or ""
    import numpy as np

    feeds = [data] if isinstance(data, Mapping) else data
    path = os.path.join(scratch, "data.npz")
    np.savez(path, **{f"{index}/in/{name}": value for index, feed in enumerate(feeds) for name, value in feed.items()})
    return path


def ship_options(keywords: Mapping[str, Any], scratch: str) -> _native.ShipOptions:
    verify = _native.VerifyOptions()
    verify.data = _data_file(keywords.get("data"), scratch)
    verify.rtol, verify.atol = keywords.get("rtol"), keywords.get("atol")
    verify.timeout = keywords.get("timeout", verify.timeout)
    verify.empty_inputs = bool(keywords.get("empty_inputs"))
    _set_fitting(verify, keywords)
    verify.python = sys.executable
    options = _native.ShipOptions()
    options.load = load_options(**select(keywords, LoadKeywords))
    options.convert = convert_options(keywords)
    options.simplify = simplify_options(keywords, scratch)
    options.save = _native.SaveOptions(keywords.get("external_data"), keywords.get("threads", 0))
    options.verify = verify
    options.report = keywords.get("report") or ""
    key, ratio = to_key(keywords.get("key"), keywords.get("password")), keywords.get("obfuscate")
    if ratio is not None or keywords.get("predicate"):
        options.obfuscate(key, keywords.get("predicate") or "", "small" if ratio is None else str(ratio))
    if (recipients := to_names(keywords.get("recipients", ()))) or key is not None:
        options.seal(key, recipients)
    return options
