"""From keyword arguments to the library's options. The keywords are the command's flags, with underscores."""

import difflib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native
from ._errors import usage_error
from ._loading import LoadKeywords, Names, Path, load_options, to_names
from ._protect import KeySource, to_key


class SimplifyKeywords(TypedDict, total=False):
    input_shapes: Mapping[str, Sequence[int | None]]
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


class InterfaceKeywords(LoadKeywords, total=False):
    inputs_as_nchw: Names
    outputs_as_nchw: Names


class ConvertKeywords(SimplifyKeywords, InterfaceKeywords, total=False):
    dequantize: bool


class VerifyKeywords(InterfaceKeywords, total=False):
    data: Path | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    rtol: float | None
    atol: float | None
    timeout: float
    empty_inputs: bool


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


def simplify_options(keywords: Mapping[str, Any]) -> _native.SimplifyOptions:
    level = keywords.get("math", "safe")
    if level not in _native.Math.__members__:
        raise usage_error("bad-argument", f"math is one of exact, safe, fast, not {level!r}")
    if keywords.get("dtype") not in (None, "fp16", "float16"):
        raise usage_error("bad-argument", f"dtype is fp16 or None, not {keywords['dtype']!r}")
    files, only = keywords.get("rules", ()), keywords.get("only_rules")
    options = _native.SimplifyOptions()
    options.input_shapes = [
        _native.InputShape(name, [-1 if size is None else int(size) for size in shape])
        for name, shape in (keywords.get("input_shapes") or {}).items()
    ]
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
    verify.python = sys.executable
    options = _native.ShipOptions()
    options.load = load_options(**select(keywords, LoadKeywords))
    options.convert = convert_options(keywords)
    options.simplify = simplify_options(keywords)
    options.save = _native.SaveOptions(keywords.get("external_data"), keywords.get("threads", 0))
    options.verify = verify
    options.report = keywords.get("report") or ""
    key, ratio = to_key(keywords.get("key"), keywords.get("password")), keywords.get("obfuscate")
    if ratio is not None or keywords.get("predicate"):
        options.obfuscate(key, keywords.get("predicate") or "", "small" if ratio is None else str(ratio))
    if (recipients := to_names(keywords.get("recipients", ()))) or key is not None:
        options.seal(key, recipients)
    return options
