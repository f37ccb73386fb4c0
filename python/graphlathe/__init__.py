"""Gets neural networks ready to ship: checks, converts, simplifies, protects and verifies them."""

from . import _native
from ._check import CheckResult, check, extract
from ._errors import Diagnostic, Error, UsageError
from ._loading import load
from ._merge import merge
from ._native import Graph, Model, Node, Value
from ._pipeline import compare, convert, info, ship, simplify, verify
from ._protect import Key, Obfuscation, keygen, obfuscate, seal, session, token, unlock
from ._rules import RuleCheck, RuleInfo, check_rules, list_rules
from ._summary import Comparison, ModelInfo, QuantizeSummary, Summary, Verification
from ._types import Descriptor, ElementType, Endpoint, Layout, Match, Quantization

__version__: str = _native.version

__all__ = [
    "CheckResult",
    "Comparison",
    "Descriptor",
    "Diagnostic",
    "ElementType",
    "Endpoint",
    "Error",
    "Graph",
    "Key",
    "Layout",
    "Match",
    "Model",
    "ModelInfo",
    "Node",
    "Obfuscation",
    "Quantization",
    "QuantizeSummary",
    "RuleCheck",
    "RuleInfo",
    "Summary",
    "UsageError",
    "Value",
    "Verification",
    "check",
    "check_rules",
    "compare",
    "convert",
    "extract",
    "info",
    "keygen",
    "list_rules",
    "load",
    "merge",
    "obfuscate",
    "seal",
    "session",
    "ship",
    "simplify",
    "token",
    "unlock",
    "verify",
]
