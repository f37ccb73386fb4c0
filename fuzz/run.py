"""Runs fuzz targets, one after the other, and lists what they found. The exit status is 1 if they found anything."""

import argparse
import hashlib
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

TARGETS = ["onnx", "graphdef", "pbtxt", "variables", "tflite", "rules", "predicates", "sealed"]
LIMITS = ["-timeout=10", "-rss_limit_mb=2500", "-malloc_limit_mb=512", "-max_len=65536"]
# With so many edges, keeping up the entropic schedule would take nine tenths of the time.
OPTIONS = ["-entropic=0", "-reload=0", "-report_slow_units=1000"]
# Recording where each block was allocated takes much of the time. Replaying a finding gives that in full.
SANITIZERS = {"ASAN_OPTIONS": "malloc_context_size=0:quarantine_size_mb=16:handle_abort=1"}


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def keep_crash(log: str, corpus: Path, findings: Path) -> None:
    """Keeps one input for each stack, and takes it out of the corpus, where it would stop every run."""
    written = re.search(r"Test unit written to (\S+)", log)
    if not written:
        sys.exit(f"the fuzzer failed:\n{log[-3000:]}")
    crash = Path(written[1])
    (corpus / hashlib.sha1(crash.read_bytes()).hexdigest()).unlink(missing_ok=True)
    report = log[max(log.rfind("ERROR: ") - 300, 0) :]
    stack = re.findall(r"#\d+ .* in ((?:\S+ )?lathe::[\w:]+)", report)[:3]
    kept = findings / f"{crash.name.split('-')[0]}-{hashlib.sha1(str(stack).encode()).hexdigest()[:16]}"
    crash.replace(kept)
    kept.with_suffix(".txt").write_text(" < ".join(stack) + "\n" + report)


def run_for(seconds: int, command: list[str | Path], log: Path) -> int:
    """libFuzzer's own limit is on the time of the clock, which says little on a busy machine."""

    def set_limits() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    with log.open("w") as stream, tempfile.TemporaryDirectory() as scratch:
        environment = SANITIZERS | os.environ | {"TMPDIR": scratch}
        return subprocess.run(command, stderr=stream, env=environment, preexec_fn=set_limits).returncode


def fuzz(program: Path, folder: Path, target: str, seconds: int) -> Counter:
    """Starts it again after each crash, until it has had `seconds` of the processor."""
    corpus, findings, log = folder / "corpus" / target, folder / "findings" / target, folder / f"{target}.log"
    findings.mkdir(parents=True, exist_ok=True)
    command = [program, f"--target={target}", f"--findings={findings}", f"-artifact_prefix={findings}/", corpus]
    totals, start = Counter(), cpu_seconds()
    while totals["seconds"] < seconds:
        status = run_for(seconds - totals["seconds"], [*command, *LIMITS, *OPTIONS], log)
        text = log.read_text(errors="replace")
        progress = re.findall(r"^#(\d+)\t.* cov: (\d+)", text, re.MULTILINE)
        runs, edges = map(int, progress[-1]) if progress else (0, 0)
        totals["seconds"] = round(cpu_seconds() - start)
        totals["runs"] += runs
        totals["edges"] = max(totals["edges"], edges)
        if status == -signal.SIGXCPU:
            break
        totals["crashes"] += 1
        keep_crash(text, corpus, findings)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="lathe_fuzz")
    parser.add_argument("folder", type=Path, help="has corpus/, which grows, and gets findings/")
    parser.add_argument("targets", nargs="*", default=TARGETS, help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="of processor time for each target")
    arguments = parser.parse_args()
    for target in arguments.targets:
        print(target, json.dumps(fuzz(arguments.program, arguments.folder, target, arguments.seconds)), flush=True)
    found = sorted(path for target in arguments.targets for path in arguments.folder.glob(f"findings/{target}/*.txt"))
    for path in found:
        print(f"{path.with_suffix('')}: {path.read_text(errors='replace').splitlines()[0]}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
