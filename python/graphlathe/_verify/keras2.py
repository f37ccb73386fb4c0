"""A file of Keras 2, brought to where Keras 3 loads it, and computes the same."""

import json
import os
import re
import shutil
import zipfile
from typing import Any

_HARD_SIGMOID = "hard_sigmoid_of_keras_2"
# Settings that Keras 3 no longer takes, with the value at which they do nothing.
_NEUTRAL = {"time_major": False, "softmax_robust_masking": False}
# The same by kind of layer, for those that it wrote and never used.
_KERNEL = "kernel_initializer", "kernel_regularizer", "kernel_constraint"
_UNUSED = {
    r"(Depthwise|Separable)Conv\dD": _KERNEL,
    "MultiHeadAttention": ("query_shape", "key_shape", "value_shape"),
}


def custom_objects(keras: Any) -> dict[str, Any]:
    """Keras 3 has another slope under the same name."""
    return {_HARD_SIGMOID: lambda x: keras.ops.clip(0.2 * x + 0.5, 0, 1)}


def _modernise(entry: dict[str, Any]) -> dict[str, Any]:
    kind, settings = entry.get("class_name"), entry.get("config")
    if not isinstance(kind, str) or not isinstance(settings, dict):
        return entry
    neutral = _NEUTRAL | {"groups": 1} if "Conv" in kind else _NEUTRAL
    dropped = [name for name, value in neutral.items() if settings.get(name) == value]
    dropped += [name for kinds, names in _UNUSED.items() if re.fullmatch(kinds, kind) for name in names]
    for name in dropped:
        settings.pop(name, None)
    for name in ("activation", "recurrent_activation"):
        if settings.get(name) == "hard_sigmoid":
            settings[name] = _HARD_SIGMOID
    if kind in ("GRU", "GRUCell"):
        settings.setdefault("reset_after", False)  # Files from before this setting; its default has changed since.
    if kind == "BatchNormalization" and isinstance(axes := settings.get("axis"), list) and len(axes) == 1:
        settings["axis"] = axes[0]
    layers = settings.get("layers") or [{}]
    for layer in layers[1:] if layers[0].get("class_name") == "InputLayer" else ():
        if layer["class_name"] != "InputLayer":
            layer["config"].pop("batch_input_shape", None)
    return entry


def _modernised(config: str | bytes) -> str:
    return json.dumps(json.loads(config, object_hook=_modernise))


def _is_keras_3(version: str | bytes) -> bool:
    return os.fsdecode(version).partition(".")[0] not in ("", "1", "2")


def _upgrade_archive(path: str) -> None:
    with zipfile.ZipFile(path) as old:
        if _is_keras_3(json.loads(old.read("metadata.json"))["keras_version"]):
            return
        with zipfile.ZipFile(f"{path}.new", "w") as new:
            new.writestr("config.json", _modernised(old.read("config.json")))
            for name in set(old.namelist()) - {"config.json"}:
                with old.open(name) as source, new.open(name, "w", force_zip64=True) as target:
                    shutil.copyfileobj(source, target)
    os.replace(f"{path}.new", path)


def upgrade(path: str) -> None:
    """Changes the file in place, unless it is Keras 3's."""
    import h5py

    if path.endswith(".keras"):
        return _upgrade_archive(path)
    with h5py.File(path, "r+") as file:
        if "model_config" in file.attrs and not _is_keras_3(file.attrs.get("keras_version", "")):
            config = file.attrs["model_config"] = _modernised(file.attrs["model_config"])
            if os.fsdecode(file.attrs.get("backend", "")) == "theano" and re.search(r'"class_name": "\w*Conv', config):
                raise ValueError("It was saved with Theano, whose convolutions flip their kernels")
