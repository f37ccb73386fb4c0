"""What a run found. Fields have the names of the command's JSON keys, and `str` gives the command's text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

from ._errors import Diagnostic
from ._protect import Obfuscation


@dataclass(frozen=True)
class ModelInfo:
    """A model in figures."""

    format: str
    opsets: dict[str, int]
    inputs: list[dict[str, str]]
    """The `name` and `type` of each input that the caller must feed."""
    outputs: list[dict[str, str]]
    operators: dict[str, int]
    """The nodes of each type, those of subgraphs and functions included. Constants are not nodes."""
    nodes: int
    parameters: int
    weight_bytes: int
    file_bytes: int
    flops: float | None
    """In one run, with each dynamic dimension 1; None where they were not counted."""
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Verification:
    """What comparing two models showed. It is true only where they gave the same results."""

    ok: bool
    outcome: Literal["same", "differs", "unverified"]
    runtime: str
    runs: int
    largest_error: float
    remarks: list[str]
    """What the comparison could not cover."""
    diagnostics: list[Diagnostic]
    _text: str = field(default="", repr=False, compare=False)
    segments: int = 0
    """How many changed parts of the model were compared, each by itself."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join([*map(str, self.diagnostics), *([self._text] if self.ok else [])])


@dataclass(frozen=True)
class Comparison:
    """A result beside its original, on the runtime's default settings."""

    error: float
    """The largest of the outputs' errors, or the mean of the user's metric."""
    outputs: list[dict[str, Any]]
    """The `name`, `measure` (`kl`, `mse` or `mismatch`), `error`, `agreement` and `cosine` of each."""
    samples: int
    inputs_made_up: bool
    bytes_before: int
    bytes_after: int
    seconds_before: float
    """Of one run, on one thread."""
    seconds_after: float
    on_one_token: bool
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class QuantizeSummary:
    """What quantising did."""

    mode: str
    layers: dict[str, int]
    """How many weights have each form."""
    budget: float
    comparison: Comparison | None
    """None where the result was not measured."""
    costliest: list[dict[str, Any]]
    """The `name`, `form` and `error` of the layers that cost the most accuracy, the worst first."""
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Summary:
    """What a run did."""

    before: ModelInfo
    after: ModelInfo
    rewrites: dict[str, int]
    """How often each rule and pass fired."""
    remarks: list[str]
    obfuscation: Obfuscation | None
    sealed: bool
    verification: Verification | None
    diagnostics: list[Diagnostic]
    _text: str = field(default="", repr=False, compare=False)
    quantization: QuantizeSummary | None = None
    models: list["Summary"] = field(default_factory=list)
    """Of a folder: the summary of each model. The figures above are then their sums."""
    file: str = ""
    """Of a model in a folder: its path there."""

    def __str__(self) -> str:
        return self._text


def read_diagnostics(entries: list[dict[str, Any]]) -> list[Diagnostic]:
    return [Diagnostic(**{**entry, "notes": tuple(entry["notes"])}) for entry in entries]


def read_verification(found: dict[str, Any], text: str) -> Verification:
    return Verification(**{**found, "diagnostics": read_diagnostics(found["diagnostics"]), "_text": text})


def read_comparison(found: dict[str, Any], text: str) -> Comparison:
    return Comparison(**{key: value for key, value in found.items() if key != "ok"}, _text=text)


def _read_quantization(found: dict[str, Any], text: str, comparison_text: str) -> QuantizeSummary:
    comparison = found["comparison"] and read_comparison(found["comparison"], comparison_text)
    return QuantizeSummary(**{**found, "comparison": comparison, "_text": text})


def read_summary(whole: tuple[str, str], parts: list[str]) -> Summary:
    """From its JSON and its text, and the texts of its parts."""
    return _read_summary(json.loads(whole[0]), iter([whole[1], *parts]))


def _read_summary(found: dict[str, Any], texts: Iterator[str]) -> Summary:
    text, before, after, obfuscation, verification, *quantization = islice(texts, 7)
    return Summary(
        ModelInfo(**found["before"], _text=before),
        ModelInfo(**found["after"], _text=after),
        found["rewrites"],
        found["remarks"],
        found["obfuscation"] and Obfuscation(**found["obfuscation"], diagnostics=[], _text=obfuscation),
        found["sealed"],
        found["verification"] and read_verification(found["verification"], verification),
        read_diagnostics(found["diagnostics"]),
        text,
        found["quantization"] and _read_quantization(found["quantization"], *quantization),
        [_read_summary(model, texts) for model in found["models"]],
        found["file"],
    )
