"""Taking and reporting measurements."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from harness import Sidecar

MB = 1 << 20
ROUNDS = int(os.environ.get("ROUNDS", 3))

Figures = dict[str, float]

_reported: list[dict[str, object]] = []


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def report(name: str, value: float, unit: str, against: float | None = None) -> None:
    ratio = value / against if against else None
    _reported.append({"name": name, "value": value, "unit": unit, "ratio": ratio})
    say(f"  {name:62}{value:11.2f} {unit:4}" + (f"{ratio:8.3f}x" if ratio else ""))


def take_figures() -> list[dict[str, object]]:
    taken = _reported[:]
    _reported.clear()
    return taken


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(samples: list[Figures]) -> Figures:
    return {key: statistics.median(each[key] for each in samples) for key in samples[0]}


def in_turn(sides: Mapping[str, Callable[[], Figures]], rounds: int = ROUNDS) -> dict[str, Figures]:
    """Runs the sides by turns, so that drift hits them alike, and returns each one's medians."""
    samples = [{name: side() for name, side in sides.items()} for _ in range(rounds)]
    return {name: medians([each[name] for each in samples]) for name in sides}


def compare(title: str, unit: str, sides: Mapping[str, Callable[[], float]]) -> None:
    """Reports each side against the first."""

    def as_figures(side: Callable[[], float]) -> Callable[[], Figures]:
        return lambda: {unit: side()}

    found = in_turn({name: as_figures(side) for name, side in sides.items()})
    first, *_ = sides
    for name in sides:
        against = None if name == first else found[first][unit]
        report(f"{title}: {name}", found[name][unit], unit, against)


def memory(sidecar: Sidecar, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{sidecar.pid()}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def cpu_seconds(sidecar: Sidecar) -> float:
    fields = Path(f"/proc/{sidecar.pid()}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def device_reads(path: Path) -> Figures:
    """The kernel's counts for the device that holds the path."""
    device = path.stat().st_dev
    counts = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    fields = counts.read_text().split() if counts.exists() else ["0"] * 3
    return {"device_requests": int(fields[0]), "device_bytes": int(fields[2]) * 512}


def has_disk_space(gigabytes: int) -> bool:
    enough = shutil.disk_usage(tempfile.gettempdir()).free >= gigabytes << 30
    if not enough:
        say(f"  Skipped: it needs {gigabytes} GB of free disk space.")
    return enough
