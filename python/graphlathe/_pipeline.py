"""The pipeline, with different stages switched on."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from . import _native
from ._loading import LoadKeywords, Source, load
from ._native import Model
from ._options import ConvertKeywords, SimplifyKeywords, convert_options, refuse_unknown, select, simplify_options
from ._summary import read_summary

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _with_summary(model: Model, findings: tuple[str, str]) -> Model:
    model.summary = read_summary(json.loads(findings[0]), findings[1])
    return model


def simplify(model: Source, **options: Unpack[SimplifyKeywords]) -> Model:
    """A simplified copy of an ONNX model, whose `summary` says what was done.

    The options are those of `graphlathe simplify`: input_shapes (by input name), math, opset, rules (files),
    only_rules, enable_rules, disable_rules, freeze_initializers, distinct_dims, inline_functions and threads; and
    max_rewrites, which stops after so many.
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
