"""Gets neural networks ready to ship: checks, converts, simplifies, protects and verifies them."""

from . import _native
from ._errors import Diagnostic, Error, UsageError
from ._loading import load
from ._native import Model
from ._pipeline import convert, info, ship, simplify, verify
from ._protect import Key, Obfuscation, keygen, obfuscate, seal, session, token, unlock
from ._summary import ModelInfo, Summary, Verification

__version__: str = _native.version

__all__ = [
    "Diagnostic",
    "Error",
    "Key",
    "Model",
    "ModelInfo",
    "Obfuscation",
    "Summary",
    "UsageError",
    "Verification",
    "convert",
    "info",
    "keygen",
    "load",
    "obfuscate",
    "seal",
    "session",
    "ship",
    "simplify",
    "token",
    "unlock",
    "verify",
]
