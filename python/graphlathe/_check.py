"""Checking a model, and cutting it."""

import os
from dataclasses import dataclass

from . import _native
from ._errors import Diagnostic
from ._loading import Names, Source, load, load_options, to_content, to_names
from ._native import Model


@dataclass(frozen=True)
class CheckResult:
    """All that `check` found. It is true if there is no error."""

    diagnostics: list[Diagnostic]
    """Errors first, then warnings."""
    remarks: list[str]
    """Facts that are no faults, such as the lowest version of a target."""

    @property
    def errors(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.severity == "error"]

    @property
    def warnings(self) -> list[Diagnostic]:
        return [each for each in self.diagnostics if each.severity == "warning"]

    @property
    def ok(self) -> bool:
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join([*map(str, self.diagnostics), *self.remarks]) or "no faults"


def check(
    model: Source,
    *,
    target: str = "",
    signature: str = "",
    tags: Names = (),
    inputs: Names = (),
    outputs: Names = (),
) -> CheckResult:
    """Every fault of a model, each with its place, even of a file that `load` refuses.

    `target` adds what that runtime refuses: `onnxruntime`, `openvino`, `opencv`, `tensorrt`, or `nnapi-1.0` to
    `nnapi-1.3`. The other keywords are those of `load`.
    """
    if isinstance(model, Model):
        loaded = load(model, signature=signature, tags=tags, inputs=inputs, outputs=outputs)
        return CheckResult(*_native.check_model(loaded, target))
    options = load_options(signature, tags, inputs, outputs)
    if isinstance(model, str | os.PathLike):
        return CheckResult(*_native.check_path(model, target, options))
    return CheckResult(*_native.check_bytes(to_content(model), target, options))


def extract(model: Source, inputs: Names = (), outputs: Names = ()) -> Model:
    """The part of an ONNX model that computes the values `outputs` from the values `inputs`, as a new model.

    Without `outputs` they are the model's own; without `inputs`, those of its own that are needed.
    """
    return _native.extract(load(model), to_names(inputs), to_names(outputs))
