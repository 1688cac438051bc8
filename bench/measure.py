"""Taking and reporting measurements."""

import math
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from harness import Sidecar

MB = 1 << 20
ROUNDS = int(os.environ.get("ROUNDS", 3))
MARGIN = 0.03
SECONDS_TO_COMPARE = int(os.environ.get("SECONDS_TO_COMPARE", 120))

Figures = dict[str, float]

_reported: list[dict[str, object]] = []


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def report(
    name: str, value: float, unit: str, against: float | None = None, margin: float | None = None
) -> None:
    ratio = value / against if against else None
    _reported.append({"name": name, "value": value, "unit": unit, "ratio": ratio, "margin": margin})
    compared = (f"{ratio:8.3f}x" if ratio else "") + (f" ± {margin:.3f}" if margin else "")
    say(f"  {name:62}{value:11.2f} {unit:5}{compared}")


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


def ratio_of(values: list[float], baseline: list[float]) -> tuple[float, float]:
    """The geometric mean of each round's ratio, and half the width of its 95% interval."""
    logs = [math.log(value / base) for value, base in zip(values, baseline)]
    ratio = math.exp(statistics.mean(logs))
    student = 1.96 + 4.7 / (len(logs) - 1)  # At least Student's t, from three rounds on.
    return ratio, ratio * student * statistics.stdev(logs) / math.sqrt(len(logs))


def compare_rounds(take: Callable[[], Figures], *groups: tuple[str, ...]) -> None:
    """Takes rounds until each ratio is sure enough. A group is a unit, the name of a baseline, and
    those of the figures to report against it."""
    found: dict[str, list[float]] = defaultdict(list)
    pairs = [(found[name], found[baseline]) for _, baseline, *names in groups for name in names]
    deadline = time.monotonic() + SECONDS_TO_COMPARE

    def is_done() -> bool:
        return len(pairs[0][0]) >= max(ROUNDS, 3) and (
            time.monotonic() > deadline or all(ratio_of(*pair)[1] <= MARGIN for pair in pairs)
        )

    while not is_done():
        for name, value in take().items():
            found[name].append(value)
    for unit, baseline, *names in groups:
        report(baseline, statistics.geometric_mean(found[baseline]), unit)
        for name in names:
            ratio, margin = ratio_of(found[name], found[baseline])
            value = statistics.geometric_mean(found[name])
            report(name, value, unit, value / ratio, margin)


def compare(title: str, unit: str, sides: Mapping[str, Callable[[], float]]) -> None:
    """Reports each side against the first. They take turns."""
    order = list(sides)

    def take() -> Figures:
        found = {f"{title}: {name}": sides[name]() for name in order}
        order.reverse()  # Neither may always inherit the other's leftover work.
        return found

    compare_rounds(take, (unit, *(f"{title}: {name}" for name in sides)))


def memory(sidecar: Sidecar, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{sidecar.pid()}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024


def written_bytes(sidecar: Sidecar) -> int:
    lines = Path(f"/proc/{sidecar.pid()}/io").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("write_bytes"))


def cpu_seconds(sidecar: Sidecar) -> float:
    fields = Path(f"/proc/{sidecar.pid()}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def await_rest(sidecar: Sidecar) -> None:
    """So that the work that follows does not share the cores with what is left of the last."""
    before = -1.0
    while (used := cpu_seconds(sidecar)) - before > 0.02:
        before = used
        time.sleep(0.5)


def busy_seconds() -> float:
    """Of all the machine's cores."""
    user, nice, system, _, _, interrupts, soft = map(
        int, Path("/proc/stat").read_text().split()[1:8]
    )
    return (user + nice + system + interrupts + soft) / os.sysconf("SC_CLK_TCK")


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
