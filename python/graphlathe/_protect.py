"""Keys, obfuscating, sealing, and opening what they protect.

A `key` is a `Key`, the path of a key file, that file's text, or the 32 bytes of a token.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from . import _native
from ._errors import Diagnostic, usage_error
from ._loading import Path, Source, load, to_content, to_names
from ._native import Key, Model

if TYPE_CHECKING:
    import onnxruntime

KeySource: TypeAlias = Key | Path | bytes
_TOKEN_SIZE = 32


@dataclass(frozen=True)
class Obfuscation:
    """What `obfuscate` did. Fields have the names of the command's JSON keys, and `str` gives the command's text."""

    gates: int
    operator_gates: int
    """Those whose sides differ in an operator, which may give the real one away."""
    covered_nodes: int
    eligible_nodes: int
    added_bytes: int
    guess_bits: int
    """A blind guess sets all gates right once in 2 to this power."""
    diagnostics: list[Diagnostic]
    _text: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return self._text


def _encoded(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")


def to_key(key: KeySource | None, password: str | bytes | None = None) -> Key | None:
    if password is not None:
        if key is not None:
            raise usage_error("bad-argument", "give a key or a password, not both")
        return _native.password_key(_encoded(password))
    if key is None or isinstance(key, Key):
        return key
    if isinstance(key, bytes):
        return _native.parse_key(key.hex().encode() if len(key) == _TOKEN_SIZE else key)
    if isinstance(key, str) and ("AGE-SECRET-KEY-" in key.upper() or _is_hex_token(key.strip())):
        return _native.parse_key(_encoded(key))
    if isinstance(key, str | os.PathLike):
        return _native.load_key(key)
    raise TypeError(f"a key is a graphlathe.Key, a path, the text of a key file or a token, not {type(key).__name__}")


def _is_hex_token(text: str) -> bool:
    return len(text) == 2 * _TOKEN_SIZE and set(text.lower()) <= set("0123456789abcdef")


def keygen(path: Path | None = None) -> Key:
    """A new key, an age identity. It is also written to `path`, if that is given, where no file may be yet."""
    key = _native.generate_key()
    if path is not None:
        key.save(path)
    return key


def obfuscate(
    model: Source,
    *,
    key: KeySource | None = None,
    password: str | bytes | None = None,
    predicate: str | None = None,
    ratio: str | float = "small",
    threads: int = 0,
) -> Model:
    """A standard ONNX model that gives wrong answers without its key. Its `obfuscation` says what was done.

    It takes a key or a password, a predicate such as `(x*x+x)%2==0`, or both. `ratio` is the share of eligible nodes
    to gate: small, medium, large or a number in (0, 1]. This deters, and is not encryption: see `seal`.
    """
    result, figures, text, warnings = _native.obfuscate(
        load(model), to_key(key, password), predicate or "", str(ratio), threads
    )
    result.obfuscation = Obfuscation(**json.loads(figures), diagnostics=warnings, _text=text)
    return result


def seal(
    model: Source,
    output: Path,
    *,
    key: KeySource | None = None,
    password: str | bytes | None = None,
    recipients: str | Iterable[str] = (),
    threads: int = 0,
) -> None:
    """Encrypts an ONNX model as an age file, for the holders of `key` and of the `recipients`' keys, or a password."""
    source = model if isinstance(model, str | os.PathLike) else load(model)
    _native.seal(source, output, to_key(key, password), to_names(recipients), threads)


def _in_memory(model: Source, options: _native.UnlockOptions) -> _native.UnlockedModel:
    if isinstance(model, str | os.PathLike):
        return _native.UnlockedModel.load(model, options)
    return _native.UnlockedModel.from_bytes(
        model.to_bytes() if isinstance(model, Model) else to_content(model), options
    )


@overload
def unlock(
    model: Source,
    output: None = None,
    *,
    key: KeySource | None = None,
    password: str | bytes | None = None,
    predicate: str | None = None,
    keep_gates: bool = False,
    threads: int = 0,
) -> Model: ...


@overload
def unlock(
    model: Source,
    output: Path,
    *,
    key: KeySource | None = None,
    password: str | bytes | None = None,
    predicate: str | None = None,
    keep_gates: bool = False,
    threads: int = 0,
) -> None: ...


def unlock(
    model: Source,
    output: Path | None = None,
    *,
    key: KeySource | None = None,
    password: str | bytes | None = None,
    predicate: str | None = None,
    keep_gates: bool = False,
    threads: int = 0,
) -> Model | None:
    """Undoes a seal, an obfuscation or both, and returns the model, or else writes it to `output`.

    With `keep_gates` only the seal is undone, and a predicate, if given, is bound.
    """
    options = _native.UnlockOptions(to_key(key, password), predicate or "", keep_gates, threads)
    if output is not None and isinstance(model, str | os.PathLike):
        _native.unlock_to_file(model, output, options)
        return None
    if isinstance(model, str | os.PathLike | Model):
        result = _native.unlock(model, options)
    else:
        result = load(_in_memory(model, options).onnx())
    if output is None:
        return result
    result.save(output, threads=threads)
    return None


def token(model: Source, *, key: KeySource | None = None, password: str | bytes | None = None) -> bytes:
    """The 32 bytes that a model obfuscated with this key takes as its uint8 input `graphlathe_token`."""
    secret = to_key(key, password)
    if secret is None:
        raise usage_error("key-needed", "a token is derived from a key or a password")
    return _native.token(unlock(model, key=secret, keep_gates=True), secret)


def session(
    model: Source,
    *,
    key: KeySource | None = None,
    password: str | bytes | None = None,
    predicate: str | None = None,
    **ort_options: Any,
) -> onnxruntime.InferenceSession:
    """Unlocks a model in memory and loads it into ONNX Runtime, where it is the original: no gates and no token.

    `ort_options`, such as `sess_options` and `providers`, go to `onnxruntime.InferenceSession`.
    """
    try:
        import onnxruntime
    except ImportError as error:
        raise usage_error("runtime-missing", "a session needs ONNX Runtime", "pip install onnxruntime") from error

    unlocked = _in_memory(model, _native.UnlockOptions(to_key(key, password), predicate or "", False, 0))
    data = unlocked.data()
    if data is None:
        content = unlocked.onnx()
        del unlocked  # One copy of the weights less while the runtime makes its own.
        return onnxruntime.InferenceSession(content, **ort_options)
    options = ort_options.pop("sess_options", None) or onnxruntime.SessionOptions()
    options.add_external_initializers_from_files_in_memory([unlocked.data_name], [data], [len(data)])
    result = onnxruntime.InferenceSession(unlocked.onnx(), options, **ort_options)
    result._graphlathe_data = unlocked  # The options point into it, and `set_providers` loads from them again.
    return result
