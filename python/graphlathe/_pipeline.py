"""The pipeline, with different stages switched on."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import usage_error
from ._loading import LoadKeywords, Path, Source, load, load_options, to_content
from ._native import Model
from ._options import (
    CompareKeywords,
    ConvertKeywords,
    ShipKeywords,
    SimplifyKeywords,
    VerifyKeywords,
    compare_options,
    convert_options,
    refuse_unknown,
    select,
    ship_options,
    simplify_options,
)
from ._summary import Comparison, ModelInfo, Summary, Verification, read_comparison, read_summary, read_verification

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_BYTES_IN_ONE_FILE = 1_900_000_000  # A larger model needs a data file, and so a folder.


def _with_summary(model: Model, findings: tuple[tuple[str, str], list[str]]) -> Model:
    model.summary = read_summary(*findings)
    return model


def _scratch_for(options: Mapping[str, Any]) -> contextlib.AbstractContextManager[str]:
    return contextlib.nullcontext("") if options.get("calibration") is None else tempfile.TemporaryDirectory()


def simplify(model: Source, **options: Unpack[SimplifyKeywords]) -> Model:
    """A simplified copy of an ONNX model, whose `summary` says what was done.

    The options are those of `graphlathe simplify`: input_shapes (by input name), math, opset, rules (files),
    only_rules, enable_rules, disable_rules, freeze_initializers, distinct_dims, empty_inputs, inline_functions, dtype,
    threads, quantize, calibration (a path, or any iterable of arrays by input name), max_error, keep_float, timeout,
    target, dynamic_batch, rename (new names by old ones) and fold_limit.
    A metric gets the original's and the result's outputs on one sample, by name, and returns that sample's error.
    """
    refuse_unknown("simplify", options, SimplifyKeywords)
    with _scratch_for(options) as scratch:
        return _with_summary(*_native.simplify(load(model), simplify_options(options, scratch)))


def convert(model: Source, **options: Unpack[ConvertKeywords]) -> Model:
    """A TensorFlow or TFLite model as simplified ONNX, whose `summary` says what was done.

    The options are those of `load` and `simplify`, and inputs_as_nchw, outputs_as_nchw and dequantize.
    """
    refuse_unknown("convert", options, ConvertKeywords)
    loaded = load(model, **select(options, LoadKeywords))
    with _scratch_for(options) as scratch:
        return _with_summary(*_native.convert(loaded, convert_options(options), simplify_options(options, scratch)))


def info(model: Source, **options: Unpack[LoadKeywords]) -> ModelInfo:
    """The inputs, outputs, operators, size and FLOPs of a model of any format."""
    found, text = _native.info(load(model, **options))
    return ModelInfo(**json.loads(found), _text=text)


@contextlib.contextmanager
def _as_file(model: Source) -> Iterator[Path]:
    """Runtimes are in another process, so a model in memory goes to a file. That has no name to be left behind."""
    if isinstance(model, str | os.PathLike):
        yield model
    elif isinstance(model, Model) and model.format != "onnx":
        raise usage_error(
            "bad-argument", "a TensorFlow or TFLite model runs only from its file: pass the path or bytes"
        )
    elif isinstance(model, Model) and info(model).weight_bytes > _MOST_BYTES_IN_ONE_FILE:
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := os.path.join(folder, "model"))
            yield path
    else:
        with tempfile.TemporaryFile() as file:
            file.write(model.to_bytes() if isinstance(model, Model) else to_content(model))
            file.seek(0)
            yield f"/dev/fd/{file.fileno()}"


def verify(original: Source, result: Source, **options: Unpack[VerifyKeywords]) -> Verification:
    """Runs a model of any format on its own runtime and the ONNX model `result` on ONNX Runtime, and compares them.

    The answer is true only where they gave the same results. The options are those of `graphlathe verify`: data (a
    path, arrays by input name, or a list of such sets), rtol, atol, timeout and empty_inputs; and those of `load`,
    inputs_as_nchw, outputs_as_nchw, input_shapes, rename and target, as the result was made with them.
    """
    refuse_unknown("verify", options, VerifyKeywords)
    with tempfile.TemporaryDirectory() as scratch, _as_file(original) as path:
        second = result if isinstance(result, str | os.PathLike) else load(result)
        found, text = _native.verify(path, second, ship_options(options, scratch))
    return read_verification(json.loads(found), text)


def compare(original: Source, result: Source, **options: Unpack[CompareKeywords]) -> Comparison:
    """The error, size and latency of the ONNX model `result` beside a model of any format, with no verdict.

    The options are those of `graphlathe compare`: data (a path, or any iterable of arrays by input name) and timeout;
    a metric, as for `simplify`; and those of `load`, inputs_as_nchw and outputs_as_nchw, as the result was made with.
    """
    refuse_unknown("compare", options, CompareKeywords)
    with tempfile.TemporaryDirectory() as scratch, _as_file(original) as first, _as_file(result) as second:
        selection = load_options(**select(options, LoadKeywords))
        found, text = _native.compare(
            first, second, compare_options(options, scratch), selection, convert_options(options)
        )
    return read_comparison(json.loads(found), text)


def ship(model: Source, output: Path, *, verify: bool = True, **options: Unpack[ShipKeywords]) -> Summary:
    """Checks, converts, simplifies, protects and verifies a model of any format, and writes it to `output`.

    Raises, and writes nothing, where the result differs or cannot be verified. The options are those of `convert` and
    `verify`, external_data and report. With a key, a password or recipients the file is sealed; with obfuscate (a
    ratio) or a predicate it is obfuscated first. Of a folder that is no SavedModel, each `.onnx` file is shipped and
    the others are copied, and `output` is a folder.
    """
    refuse_unknown("ship", options, ShipKeywords)
    with tempfile.TemporaryDirectory() as scratch, _as_file(model) as path:
        stages = ship_options(options, scratch)
        if not verify:
            stages.verify = None
        return read_summary(*_native.ship(path, output, stages))
