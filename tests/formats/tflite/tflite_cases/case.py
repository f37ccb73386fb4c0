"""What a case is, and the list of all."""

from dataclasses import dataclass

from tflite_models import Spec
from tflite_operands import like


@dataclass(frozen=True)
class Case:
    name: str
    operands: tuple
    outputs: object
    options: dict
    steps: int | None
    tolerance: float
    dynamic: bool
    reference: bool
    """Whether the oracle is the reference kernel, or the built-in one."""

    @property
    def stateful(self):
        return any(spec is not None and spec.role == "variable" for spec in self.operands)


CASES = []


def case(name, *operands, out=None, steps=None, tolerance=1e-5, dynamic=True, reference=True, **options):
    """The result is like the first operand unless `out` says otherwise. A quantised one may be one step off."""
    out = like(operands[0]) if out is None else out
    if steps is None and isinstance(out, Spec) and out.scale is not None:
        steps = 1
    CASES.append(Case(name, operands, out, options, steps, tolerance, dynamic, reference))
