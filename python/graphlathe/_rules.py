"""The built-in rewrite rules, and checking one's own."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from . import _native
from ._errors import Diagnostic
from ._loading import Path

Level: TypeAlias = Literal["exact", "safe", "fast"]


@dataclass(frozen=True)
class RuleInfo:
    """A built-in rule or pass. Several may share a name, and are then selected together."""

    name: str
    number: int | None
    level: Level
    """The strictest `math` at which it fires."""
    on_request: bool
    """Whether it waits to be named in `enable_rules` or `only_rules`."""
    text: str
    """A rule as it is written, or a line about a pass."""


@dataclass(frozen=True)
class RuleCheck:
    """The findings about one rule."""

    name: str
    number: int | None
    text: str
    status: Literal["holds", "refuted", "unchecked"]
    """A rule is refuted if it is false, or falls short of the level that it claims."""
    level: Level | None
    """The strictest level that it meets; None if it is false or unchecked."""
    counterexample: tuple[str, ...]
    remarks: tuple[str, ...]
    """Where a rule that holds is not applied."""
    diagnostics: tuple[Diagnostic, ...]


def list_rules() -> list[RuleInfo]:
    """Every built-in rule and pass: the numbered identities by number, then the others by name."""
    return [RuleInfo(*row) for row in _native.list_rules()]


def check_rules(file: Path | None = None) -> list[RuleCheck]:
    """Evaluates both sides of each rule in `file`, or of each built-in one, on seeded samples.

    Raises `Error` if the file cannot be read or has mistakes of syntax, but not for a rule that is false.
    """
    return [RuleCheck(*row) for row in _native.check_rules(file)]
