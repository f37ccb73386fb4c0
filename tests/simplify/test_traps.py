"""Tiny models that a careless optimiser gets wrong. traps/README.md says what is checked."""

from pathlib import Path

import pytest
from traps import run

TRAPS = sorted(Path(run.__file__).parent.glob("*.onnxtxt"))


@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_trap(trap, cli, tmp_path):
    run.check(trap, [cli.path, "simplify", "{in}", "-o", "{out}"], tmp_path)
