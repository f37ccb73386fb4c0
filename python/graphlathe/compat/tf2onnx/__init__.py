"""In place of tf2onnx: see its module `convert`."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # `convert` is imported late, since `python -m` warns of a module that is there before it runs.
    if name == "convert":
        return importlib.import_module(".convert", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
