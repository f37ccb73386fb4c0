"""Timing whole processes, and printing Markdown.

A child's peak memory starts from its parent's, so whoever measures stays small: models are handled through `apart`.
"""

import multiprocessing
import os
import shutil
import signal
import statistics
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GRAPHLATHE = shutil.which("graphlathe", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The peers would compile their modules again in every run.
MOST_RUNS, SECONDS_FOR_REPEATS = 9, 3


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float
    failure: str = ""


def _run_once(command: list[str], limit: float) -> Cost:
    with tempfile.TemporaryFile() as log:
        to_log = [(os.POSIX_SPAWN_DUP2, log.fileno(), stream) for stream in (1, 2)]
        start = time.perf_counter()
        child = os.posix_spawnp(command[0], command, os.environ, file_actions=to_log)
        watchdog = threading.Timer(limit, os.kill, (child, signal.SIGKILL))
        watchdog.start()
        _, status, usage = os.wait4(child, 0)
        seconds = time.perf_counter() - start
        watchdog.cancel()
        log.seek(0)
        said = log.read().decode(errors="replace").strip().splitlines() or [""]
    code = os.waitstatus_to_exitcode(status)
    failure = f"over {limit:.0f} s" if seconds >= limit else f"exit {code}: {brief(said[-1])}" if code else ""
    return Cost(seconds, usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10), failure)


def measure(command: Sequence[object], folder: Path, limit: float = 300, *, replacing: bool = False) -> Cost:
    """The median wall time and the peak memory of a command that writes into `folder`.

    The folder starts empty each time. With `replacing`, it holds what the same command wrote, settled on the disk.
    """
    if command[0] is None:
        sys.exit("the graphlathe command is not installed: run `make setup`")
    costs: list[Cost] = []
    while len(costs) < MOST_RUNS and sum(cost.seconds for cost in costs) < SECONDS_FOR_REPEATS:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        if replacing:
            _run_once(list(map(str, command)), limit)
            os.sync()
        costs.append(_run_once(list(map(str, command)), limit))
        if costs[-1].failure:
            return costs[-1]
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.mib for cost in costs))


def files_of(path: Path) -> list[Path]:
    return [each for each in path.rglob("*") if each.is_file()] if path.is_dir() else [path]


def megabytes(path: Path) -> float:
    return sum(file.stat().st_size for file in files_of(path)) / 1e6


def warm(path: Path) -> None:
    """Reads it once, so that the first tool does not pay for the disk."""
    for file in files_of(path):
        with file.open("rb") as stream:
            while stream.read(1 << 20):
                pass


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def brief(text: object) -> str:
    return " ".join(str(text).replace("|", " ").split())[-100:]


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def geometric_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value]
    return statistics.geometric_mean(known) if known else None


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def row(*cells: object) -> None:
    print("|", " | ".join(map(_cell, cells)), "|", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))
