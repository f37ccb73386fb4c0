"""The request `export`: a Keras file, which holds the settings of layers and no graph, as a SavedModel."""

import os
import re
import sys
from typing import Any

from . import keras2
from .runner import UnverifiedError

_OLDEST_KERAS = 3, 12  # Before, the safe mode does not hold for `.h5` files.
_BY_HAND = 'if you trust the file, load it in Keras yourself, call model.export("folder"), and give that folder'


def _import_keras() -> Any:
    install = f'install it with: {sys.executable} -m pip install "graphlathe[tensorflow]"'
    os.environ["KERAS_BACKEND"] = "tensorflow"
    try:
        import keras
    except ImportError as error:
        raise UnverifiedError("this is a Keras file, which only Keras can read", str(error), install) from None
    if tuple(map(int, re.findall(r"\d+", keras.__version__)[:2])) < _OLDEST_KERAS:
        raise UnverifiedError(f"Keras {keras.__version__} is too old to load a file without running its code", install)
    return keras


def _cause(error: BaseException, path: str) -> str:
    """Keras wraps the error of a layer in others that quote the whole model, and goes on with advice for callers."""
    while (inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__)) is not None:
        error = inner
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).replace(path, "the file").split())
    return text.partition(". ")[0][:300] or type(error).__name__


def _port_name(wanted: str, taken: set[str]) -> str:
    """A name that TensorFlow takes in a signature, where it does not tell capitals from small letters."""
    name = re.sub(r"[^\w.-]", "_", wanted, flags=re.ASCII).lstrip("_-") or "input"
    while name.lower() in taken:
        name += "_"
    taken.add(name.lower())
    return name


def _write(keras: Any, model: Any, folder: str) -> None:
    """`model.export` would leave the layers that augment images on, and free a batch size that the model fixes."""
    import tensorflow as tf

    inputs = model.inputs[0] if isinstance(model, keras.Sequential) and len(model.inputs) == 1 else model.input
    taken: set[str] = set()
    specs = keras.tree.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype, _port_name(x.name, taken)), inputs)
    archive = keras.export.ExportArchive()
    for layer in model.layers:  # To track the model itself would trace it a second time.
        archive.track(layer)
    archive.add_endpoint("serve", lambda inputs: model(inputs, training=False), [specs])
    archive.write_out(folder, verbose=False)


def export(model: str, folder: str) -> None:
    """`model` is a copy, which may be changed."""
    keras = _import_keras()
    try:
        keras2.upgrade(model)
        loaded = keras.saving.load_model(model, keras2.custom_objects(keras), compile=False, safe_mode=True)
    except Exception as error:
        raise UnverifiedError(
            "Keras 3 does not load the file in its safe mode", _cause(error, model), _BY_HAND
        ) from None
    try:
        _write(keras, loaded, folder)
    except Exception as error:
        raise UnverifiedError("Keras cannot export the model", _cause(error, model), _BY_HAND) from None
