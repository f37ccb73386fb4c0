"""The examples of the README, of each page under docs/ and of `--help` work, and the links lead somewhere.

A page's code blocks are taken in order, in one folder that has the files of `documented_files.py`:

- a line that starts with `graphlathe` or `python -m graphlathe` is run, and one with `make` names a target;
- a `python` block is run, and may use `gl`, `np` and `onnxruntime`;
- a `cpp` or `c` block that starts with `#include` is compiled; any other is an excerpt of the sources;
- a block whose first line is `# NAME.rules` is that file.
"""

import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import onnxruntime
import pytest
from documented_files import Stock
from paths import ROOT

import graphlathe as gl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)

# What an application with ONNX Runtime would have declared. The runtime's headers are not in its wheel.
STAND_INS = {
    "cpp": """#include <cstddef>
        namespace Ort { struct Env {}; struct SessionOptions {};
                        struct Session { Session(const Env&, const void*, std::size_t, const SessionOptions&); }; }
        extern Ort::Env env; extern Ort::SessionOptions options;""",
    "c": """#include <stdio.h>
        extern struct { void* (*CreateSessionFromArray)(void*, const void*, size_t, void*, void**); }* ort;
        extern void *env, *options, *session, *status; extern const char* key_text;""",
}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return Stock(tmp_path_factory.mktemp("stock"))


class Reader:
    """Follows examples as a user would, in one folder."""

    def __init__(self, folder, stock, cli):
        self.folder, self.stock = folder, stock
        self.names = {"gl": gl, "np": np, "onnxruntime": onnxruntime}
        programs = [os.path.dirname(cli.path), os.path.dirname(sys.executable), os.environ["PATH"]]
        self.environment = os.environ | {"PATH": os.pathsep.join(programs)}

    def call(self, command, **options):
        done = subprocess.run(
            command, shell=True, cwd=self.folder, env=self.environment, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"

    def type(self, line):
        if line.startswith(("graphlathe ", "python -m graphlathe")):
            self.stock.supply(line, self.folder)
            self.call(line.replace("age1...", gl.keygen().public_key))
        elif target := re.match(r"make (\w+)", line):
            assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text(), line

    def compile(self, language, code):
        includes, body = re.fullmatch(r"((?:#include .*\n)+)((?s:.*))", code).groups()
        program = f"{includes}{STAND_INS[language]}\nint main(void) {{\n{body}}}\n"
        compiler = "c++ -x c++ -std=c++20" if language == "cpp" else "cc -x c"
        self.call(f"{compiler} -Wall -Wextra -Werror -Wno-unused -fsyntax-only -I'{ROOT}/include' -", input=program)

    def follow(self, language, code):
        if language == "python":
            self.stock.supply(code, self.folder)
            exec(code, self.names)
        elif language in STAND_INS and code.startswith("#include"):
            self.compile(language, code)
        elif language in STAND_INS:
            assert_is_an_excerpt(code)
        elif file := re.match(r"# (\w+\.rules)\n", code):
            (self.folder / file[1]).write_text(code)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                self.type(line)


def assert_is_an_excerpt(code):
    sources = "".join("".join(path.read_text() for path in (ROOT / "src").rglob("*.cpp")).split())
    missing = [line for line in code.splitlines() if "".join(line.partition("//")[0].split()) not in sources]
    assert not missing


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, stock, cli):
    monkeypatch.chdir(tmp_path)
    reader = Reader(tmp_path, stock, cli)
    for language, code in FENCE.findall(page.read_text()):
        reader.follow(language, textwrap.dedent(code))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text()))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / (path or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_readme_leads_to_each_page():
    assert set(PAGES[1:]) <= {ROOT / link.partition("#")[0] for link in links(PAGES[0])}


def test_each_command_has_help_with_an_example(tmp_path, stock, cli):
    reader = Reader(tmp_path, stock, cli)
    (tmp_path / "my.rules").write_text("Abs(Neg(A)) = Abs(A)")
    commands = [[name] for name in re.findall(r"^  ([a-z]+)  ", cli("--help").stdout, re.M)]
    assert len(commands) >= 12
    for command in [*commands, ["rules", "list"], ["rules", "check"]]:
        examples = cli(*command, "--help").stdout.partition("Example:\n")[2].strip().splitlines()
        assert examples and all(line.strip().startswith(" ".join(["graphlathe", *command])) for line in examples)
        if command == ["keygen"]:
            (tmp_path / "model.key").unlink(missing_ok=True)
        for line in examples:
            reader.type(line.strip())
