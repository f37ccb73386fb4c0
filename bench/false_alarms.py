"""Ships models under three sets of flags, and lists the runs that do not end with exit status 0."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import GRAPHLATHE, heading, row

FLAGS = {"none": [], "opset": ["--opset", "23"], "fp16": ["--opset", "23", "--dtype", "fp16"]}


def ship(model: Path, flags: list[str], folder: str) -> tuple[int, float, float, float, str]:
    """The exit status, wall and CPU seconds, peak MiB, and what was said."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        command = [GRAPHLATHE, "ship", model, "-o", f"{folder}/out.onnx", "--json", *flags]
        child = subprocess.Popen(command, stdout=log, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        found = json.loads(log.read() or '{"ok": false, "diagnostics": []}')
    if found["ok"]:
        said = [f"{found['verification']['segments']} segments", *found["verification"]["remarks"]]
    else:
        said = [text for each in found["diagnostics"][-1:] for text in (each["message"], *each["notes"])]
    cpu = usage.ru_utime + usage.ru_stime
    return os.waitstatus_to_exitcode(status), seconds, cpu, usage.ru_maxrss / 1024, "; ".join(said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--flags", choices=FLAGS, action="append", help="by default all")
    arguments = parser.parse_args()
    heading("`ship`", "model", "flags", "exit", "seconds", "CPU seconds", "peak MiB", "notes")
    statuses = []
    for model in arguments.models:
        for name in arguments.flags or FLAGS:
            with tempfile.TemporaryDirectory() as folder:
                status, *figures = ship(model, FLAGS[name], folder)
            row("/".join(model.parts[-2:]), name, status, *figures)
            statuses.append(status)
    print(f"\n{statuses.count(0)} of {len(statuses)} runs ended with 0.")


if __name__ == "__main__":
    main()
