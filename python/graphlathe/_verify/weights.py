"""Weights that differ where no input showed it, as in a row of a table that no token reached."""

from collections.abc import Sequence

from .graph import Node
from .pairing import Pairing
from .tolerance import Tolerance, agrees, is_inexact

# Each element of a float constant decides what these give on some input, so no right rewrite changes only that.
_DECIDED_BY_WEIGHTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
_BLOCK = 1 << 20


def differing_weights(pairing: Pairing, node: Node) -> Sequence[str]:
    """For a node of the result that is the original's, on the same inputs, but for one constant."""
    other = pairing.counterpart(node)
    if node.op not in {*_DECIDED_BY_WEIGHTS, "Gather"} or not other:
        return ()
    if not pairing.is_alike(node, other, in_any_version=True):  # Later opsets only gave these more types.
        return ()
    changed = [names for names in zip(node.inputs, other.inputs, strict=True) if not pairing.same_input(*names)]
    if (
        len(changed) != 1
        or changed[0][0] not in pairing.result.constants
        or changed[0][1] not in pairing.original.constants
    ):
        return ()
    name, twin = changed[0]
    actual = pairing.result.file.array(pairing.result.constants[name])
    expected = pairing.original.file.array(pairing.original.constants[twin])
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        return ()
    if name != node.inputs[0] if node.op == "Gather" else not is_inexact(actual.dtype):
        return ()
    if expected.size <= _BLOCK:
        return agrees(name, expected, actual, Tolerance()).faults
    rows = max(1, _BLOCK * len(expected) // expected.size)
    blocks = (
        (f"{name}[{at}:]", expected[at : at + rows], actual[at : at + rows]) for at in range(0, len(expected), rows)
    )
    return next(filter(None, (agrees(*block, Tolerance()).faults for block in blocks)), ())
