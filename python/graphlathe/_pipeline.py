"""The pipeline, with different stages switched on."""

from __future__ import annotations

import json
import os
import tempfile
from typing import TYPE_CHECKING

from . import _native
from ._errors import usage_error
from ._loading import LoadKeywords, Path, Source, load, to_content
from ._native import Model
from ._options import (
    ConvertKeywords,
    ShipKeywords,
    SimplifyKeywords,
    VerifyKeywords,
    convert_options,
    refuse_unknown,
    select,
    ship_options,
    simplify_options,
)
from ._summary import ModelInfo, Summary, Verification, read_summary, read_verification

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _with_summary(model: Model, findings: tuple[tuple[str, str], list[str]]) -> Model:
    model.summary = read_summary(*findings)
    return model


def simplify(model: Source, **options: Unpack[SimplifyKeywords]) -> Model:
    """A simplified copy of an ONNX model, whose `summary` says what was done.

    The options are those of `graphlathe simplify`: input_shapes (by input name), math, opset, rules (files),
    only_rules, enable_rules, disable_rules, freeze_initializers, distinct_dims, empty_inputs, inline_functions, dtype
    and threads.
    """
    refuse_unknown("simplify", options, SimplifyKeywords)
    return _with_summary(*_native.simplify(load(model), simplify_options(options)))


def convert(model: Source, **options: Unpack[ConvertKeywords]) -> Model:
    """A TensorFlow or TFLite model as simplified ONNX, whose `summary` says what was done.

    The options are those of `load` and `simplify`, and inputs_as_nchw, outputs_as_nchw and dequantize.
    """
    refuse_unknown("convert", options, ConvertKeywords)
    loaded = load(model, **select(options, LoadKeywords))
    return _with_summary(*_native.convert(loaded, convert_options(options), simplify_options(options)))


def info(model: Source, **options: Unpack[LoadKeywords]) -> ModelInfo:
    """The inputs, outputs, operators, size and FLOPs of a model of any format."""
    found, text = _native.info(load(model, **options))
    return ModelInfo(**json.loads(found), _text=text)


def _as_file(model: Source, scratch: str, name: str) -> Path:
    """Runtimes are in another process, so a model in memory goes to a file in `scratch`."""
    if isinstance(model, str | os.PathLike):
        return model
    path = os.path.join(scratch, name)
    if not isinstance(model, Model):
        with open(path, "wb") as file:
            file.write(to_content(model))
    elif model.format == "onnx":
        model.save(path)
    else:
        raise usage_error(
            "bad-argument", "a TensorFlow or TFLite model runs only from its file: pass the path or bytes"
        )
    return path


def verify(original: Source, result: Source, **options: Unpack[VerifyKeywords]) -> Verification:
    """Runs a model of any format on its own runtime and the ONNX model `result` on ONNX Runtime, and compares them.

    The answer is true only where they gave the same results. The options are those of `graphlathe verify`: data (a
    path, arrays by input name, or a list of such sets), rtol, atol and timeout; and those of `load`, inputs_as_nchw and
    outputs_as_nchw, as the result was made with them.
    """
    refuse_unknown("verify", options, VerifyKeywords)
    with tempfile.TemporaryDirectory() as scratch:
        files = _as_file(original, scratch, "original"), _as_file(result, scratch, "result")
        found, text = _native.verify(*files, ship_options(options, scratch))
    return read_verification(json.loads(found), text)


def ship(model: Source, output: Path, *, verify: bool = True, **options: Unpack[ShipKeywords]) -> Summary:
    """Checks, converts, simplifies, protects and verifies a model of any format, and writes it to `output`.

    Raises, and writes nothing, where the result differs or cannot be verified. The options are those of `convert` and
    `verify`, external_data and report. With a key, a password or recipients the file is sealed; with obfuscate (a
    ratio) or a predicate it is obfuscated first.
    """
    refuse_unknown("ship", options, ShipKeywords)
    with tempfile.TemporaryDirectory() as scratch:
        stages = ship_options(options, scratch)
        if not verify:
            stages.verify = None
        return read_summary(*_native.ship(_as_file(model, scratch, "model"), output, stages))
