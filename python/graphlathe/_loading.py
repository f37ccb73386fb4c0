"""From whatever stands for a model to a `Model`."""

import os
import sys
from collections.abc import Iterable
from typing import Protocol, TypeAlias, TypedDict, runtime_checkable

from . import _native
from ._errors import usage_error
from ._native import Model


@runtime_checkable
class Message(Protocol):
    """An `onnx.ModelProto` or a `tf.GraphDef`, without importing either."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | bytes | bytearray | memoryview | Message | Model
Names: TypeAlias = str | int | Iterable[str | int]


class LoadKeywords(TypedDict, total=False):
    signature: str
    tags: Names
    inputs: Names
    outputs: Names


def to_names(names: Names) -> list[str]:
    """One name is a list of one, not of its letters."""
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def load_options(signature: str = "", tags: Names = (), inputs: Names = (), outputs: Names = ()) -> _native.LoadOptions:
    return _native.LoadOptions(signature, to_names(tags), to_names(inputs), to_names(outputs), sys.executable)


def to_content(model: bytes | bytearray | memoryview | Message) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if isinstance(model, Message):
        return model.SerializeToString()
    raise TypeError(f"a model is a path, bytes, an onnx.ModelProto or a graphlathe.Model, not {type(model).__name__}")


def load(model: Source, *, signature: str = "", tags: Names = (), inputs: Names = (), outputs: Names = ()) -> Model:
    """Reads an ONNX, TensorFlow, Keras or TFLite model, whichever the content is. A `Model` is returned as it is.

    `signature` and `tags` choose within a SavedModel or a TFLite file; `inputs` and `outputs` name tensors of a
    TensorFlow graph, as in `x:0[1,-1,3]`.
    """
    if isinstance(model, Model):
        if signature or tags or inputs or outputs:
            raise usage_error("bad-argument", "signature, tags, inputs and outputs apply when a model is loaded")
        return model
    options = load_options(signature, tags, inputs, outputs)
    if isinstance(model, str | os.PathLike):
        return _native.load_path(model, options)
    return _native.load_bytes(to_content(model), options)
