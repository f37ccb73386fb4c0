"""What graphlathe raises, and what it says in doing so."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """One finding about a model, a file or an argument."""

    severity: Literal["error", "warning"]
    code: str
    """Stable, such as `undefined-value`."""
    message: str
    place: str = ""
    """File, subgraph path, node and port."""
    notes: tuple[str, ...] = ()
    """Expected against found, and what to do."""

    def __str__(self) -> str:
        lines = [
            f"{self.severity}[{self.code}]: {self.message}",
            *([f"at {self.place}"] if self.place else []),
            *self.notes,
        ]
        return "\n  ".join("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)


class Error(Exception):
    """A model or a file is faulty, unsupported, or differs from its original."""

    def __init__(self, message: str, diagnostics: Sequence[Diagnostic] = ()) -> None:
        super().__init__(message)
        self.diagnostics = list(diagnostics)

    @property
    def code(self) -> str:
        """The code of the first error."""
        return next((each.code for each in self.diagnostics if each.severity == "error"), "")


class UsageError(Error, ValueError):
    """An argument cannot be right."""


def usage_error(code: str, message: str, *notes: str) -> UsageError:
    diagnostic = Diagnostic("error", code, message, notes=notes)
    return UsageError(str(diagnostic), [diagnostic])
