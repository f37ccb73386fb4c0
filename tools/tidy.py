"""Runs clang-tidy on the product's sources: python tools/tidy.py BUILD_FOLDER [PATH_PREFIX ...]

Most of its time goes into the standard library's headers, so the files of a folder are checked several at a time.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_FILES = 12
# What a file declares at its top level. Two files that have a name in common cannot be compiled as one.
DECLARED = re.compile(
    r"^(?:(?:class|struct|enum class|using) (\w+)|(?!namespace|template)\w[^(={\n]*[ *&](\w+) ?[(={])", re.M
)


@dataclass
class Batch:
    flags: list[str]
    files: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def batches(build: Path, prefixes: list[str]) -> list[Batch]:
    result: list[Batch] = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if not any(str(file).startswith(str(ROOT / prefix)) for prefix in prefixes):
            continue
        flags = re.findall(r"-isystem \S+|-(?:I|D|std=)\S+", shlex.join(shlex.split(entry["command"])))
        flags = [word for flag in flags for word in flag.split()]
        names = {name for match in DECLARED.findall(file.read_text()) for name in match if name}
        near = (each for each in result if each.files[0].parent == file.parent and each.flags == flags)
        batch = next((each for each in near if len(each.files) < MOST_FILES and not each.names & names), None)
        if batch is None:
            result.append(batch := Batch(flags))
        batch.files.append(file)
        batch.names |= names
    return sorted(result, key=lambda each: -len(each.files))


def check(files: list[Path], flags: list[str]) -> str:
    """What clang-tidy has to say; nothing if all is well."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        unit.write("".join(f'#include "{file}"\n' for file in files))
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", unit.name, "--", "-w", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
    if "clang-diagnostic-error" in done.stdout and len(files) > 1:
        return check(files[::2], flags) + check(files[1::2], flags)
    return (done.stdout or done.stderr) if done.returncode else ""


def main() -> int:
    work = batches(Path(sys.argv[1]), sys.argv[2:] or ["src", "python/src"])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = "".join(pool.map(lambda batch: check(batch.files, batch.flags), work))
    print(findings or f"clang-tidy: {sum(len(batch.files) for batch in work)} files, no findings")
    return 1 if findings or not work else 0


if __name__ == "__main__":
    sys.exit(main())
