"""Includes point one way, as docs/architecture.md lists the folders."""

import re

from paths import ROOT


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


def test_the_command_and_the_module_use_only_the_public_api():
    wrong = [
        f"{file.relative_to(ROOT)} includes {included}/"
        for folder in ("src/cli", "python/src")
        for file in (ROOT / folder).iterdir()
        for included in re.findall(r'^#include "(\w+)/', file.read_text(), re.M)
        if included not in ("graphlathe", "base", "cli")
    ]
    assert not wrong
