"""Includes point one way, as docs/architecture.md lists the folders."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_folder_includes_only_earlier_rows():
    rows = re.findall(r"^\| (`src/.*?) \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    level = {folder: index for index, row in enumerate(rows) for folder in re.findall(r"`src/(\w+)`", row)}
    assert set(level) == {folder.name for folder in (ROOT / "src").iterdir()}
    wrong = [
        f"{file.relative_to(ROOT)} includes {included}/"
        for folder in level
        for file in (ROOT / "src" / folder).rglob("*.*")
        for included in re.findall(r'^#include "(\w+)/', file.read_text(), re.M)
        if included in level and included != folder and level[included] >= level[folder]
    ]
    assert not wrong
