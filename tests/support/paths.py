"""Where things lie in the checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = ROOT / "tests"
PROTECTED = TESTS / "protected"  # Files of earlier releases, which are never made anew.
