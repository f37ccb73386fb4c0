"""Runs fuzz targets, one after the other, and lists what they found. The exit status is 1 if they found anything."""

import argparse
import hashlib
import json
import os
import re
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

TARGETS = ["onnx", "graphdef", "pbtxt", "variables", "tflite", "rules", "predicates", "sealed"]
LIMITS = ["-timeout=10", "-rss_limit_mb=2500", "-malloc_limit_mb=512", "-max_len=65536"]
# With so many edges, keeping up the entropic schedule would take nine tenths of the time.
OPTIONS = ["-entropic=0", "-reload=0", "-print_final_stats=1", "-report_slow_units=1000"]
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


def fuzz(program: Path, folder: Path, target: str, seconds: float) -> Counter:
    """Starts it again after each crash, until it has had `seconds` of the processor."""
    corpus, findings = folder / "corpus" / target, folder / "findings" / target
    findings.mkdir(parents=True, exist_ok=True)
    command = [program, f"--target={target}", f"--findings={findings}", f"-artifact_prefix={findings}/", corpus]
    totals, start = Counter(), cpu_seconds()
    while totals["seconds"] < seconds:
        time = f"-max_total_time={int(seconds - totals['seconds']) + 1}"
        with (folder / f"{target}.log").open("w+", errors="replace") as log:
            status = subprocess.run(
                [*command, *LIMITS, *OPTIONS, time], stderr=log, env=SANITIZERS | os.environ
            ).returncode
            log.seek(0)
            text = log.read()
        totals["seconds"] = round(cpu_seconds() - start)
        totals["runs"] += sum(map(int, re.findall(r"number_of_executed_units: (\d+)", text)))
        totals["edges"] = max([totals["edges"], *map(int, re.findall(r" cov: (\d+)", text))])
        if status != 0:
            totals["crashes"] += 1
            keep_crash(text, corpus, findings)
    return totals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="lathe_fuzz")
    parser.add_argument("folder", type=Path, help="has corpus/, which grows, and gets findings/")
    parser.add_argument("targets", nargs="*", default=TARGETS, help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=float, default=600, help="of processor time for each target")
    arguments = parser.parse_args()
    for target in arguments.targets:
        print(target, json.dumps(fuzz(arguments.program, arguments.folder, target, arguments.seconds)), flush=True)
    found = sorted(path for target in arguments.targets for path in arguments.folder.glob(f"findings/{target}/*.txt"))
    for path in found:
        print(f"{path.with_suffix('')}: {path.read_text(errors='replace').splitlines()[0]}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
