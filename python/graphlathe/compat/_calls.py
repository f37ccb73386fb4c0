"""What the drop-in modules share."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from .._errors import Error, usage_error
from .._native import Model


def refuse(tool: str, **given: object) -> None:
    """Raises for each of these arguments that asks for something: one that is not None, False or empty."""
    if names := [name for name, value in given.items() if value or type(value) is int]:
        message = f"graphlathe cannot honour {', '.join(names)} of {tool}"
        raise usage_error("unsupported-argument", message, "leave it out, or keep that tool for this call")


def rules_for(argument: str, names: Iterable[str], table: Mapping[str, Sequence[str]]) -> list[str]:
    """Our rules that do the work of another tool's passes."""
    rules: list[str] = []
    for name in names:
        if name not in table:
            message = f"graphlathe has nothing that it can switch off for {name!r} in {argument}"
            raise usage_error("unsupported-argument", message, f"it has for: {', '.join(table)}")
        rules += table[name]
    return rules


def parse_shapes(texts: Iterable[str]) -> dict[str, list[int]]:
    """From `name:1,3,224,224`, split at the last colon. The name may be left out."""
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition(":")
        try:
            shapes[name] = [int(size) for size in sizes.split(",") if sizes]
        except ValueError:
            raise usage_error("bad-argument", f"{text!r} is not as in name:1,3,224,224") from None
    return shapes


def load_arrays(texts: Iterable[str]) -> dict[str, Any]:
    """From `name:file.npy`."""
    arrays = {}
    for name, _, path in (text.rpartition(":") for text in texts):
        try:
            arrays[name] = np.load(path, allow_pickle=False)
        except (OSError, ValueError) as error:
            raise usage_error("bad-data", f"cannot read {path}: {error}") from None
    return arrays


def fill_inputs(
    model: Model, shapes: Mapping[str, Sequence[int]], given: Mapping[str, Any], fill: str, seed: int = 0
) -> dict[str, Any]:
    """Test inputs: those that are given, and for the others `fill` in the given shape, or with dynamic sizes 1."""
    rng = np.random.default_rng(seed)
    fills: dict[str, Callable[[list[int]], Any]] = {
        "random": rng.random,
        "ones": np.ones,
        "zeros": np.zeros,
        "arange": lambda shape: np.arange(np.prod(shape, dtype=int)).reshape(shape),
    }
    inputs = {value.name: value.descriptor for value in model.graph.inputs if not value.is_initializer}
    if unknown := shapes.keys() - inputs.keys() - ({""} if len(inputs) == 1 else set()):
        raise usage_error("unknown-input", f"the model has no input {min(unknown)!r}")
    if fill not in fills:
        raise usage_error("bad-argument", f"input_fill is one of {', '.join(fills)}, not {fill!r}")
    feed = dict(given)
    for name in (name for name in inputs if name not in given):
        shape = shapes.get(name, shapes.get("", inputs[name].shape or ()))
        feed[name] = np.asarray(
            fills[fill]([size if isinstance(size, int) else 1 for size in shape]), inputs[name].element_type.dtype
        )
    return feed


def warn_of(model: Model) -> Model:
    for diagnostic in model.summary.diagnostics if model.summary else ():
        warnings.warn(str(diagnostic), stacklevel=3)
    return model


def to_proto(model: Model) -> onnx.ModelProto:
    return onnx.load_from_string(model.to_bytes())


def run_command(main: Callable[[], None]) -> None:
    """Ends a failure with its diagnostics and the exit status of the `graphlathe` command."""
    try:
        main()
    except Error as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, ValueError) else 1)
