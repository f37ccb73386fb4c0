"""Joining two models."""

from collections.abc import Iterable, Mapping

from . import _native
from ._loading import Source, load
from ._native import Model


def merge(first: Source, second: Source, connect: Mapping[str, str] | Iterable[tuple[str, str]] = ()) -> Model:
    """One ONNX model that runs `first` and then `second`, at the newer of their opsets.

    `connect` maps outputs of the first to inputs of the second. Without it, each output feeds the input of its name;
    failing that, the only output feeds the only input.
    """
    pairs = connect.items() if isinstance(connect, Mapping) else connect
    return _native.merge(load(first), load(second), list(pairs))
