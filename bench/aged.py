"""A store with weeks behind it, and what GC costs."""

import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

from aging import OPTIONS, AgingStore
from getpage import Table, make_images
from harness import Compute, Sidecar, parse_lsn
from measure import (
    MB,
    Figures,
    await_rest,
    compare,
    compare_rounds,
    in_turn,
    memory,
    report,
    seconds,
)
from servers import new_compute

DAYS_KEPT = 0, 8, 30
# Reads would soon earn the pages images, but not on branches that only inherit them.
NOW, PAST = "t/now", "t/past"


def copy_store(sidecar: Sidecar, stack: ExitStack) -> Sidecar:
    """The copy is not started, and its GC will not run."""
    sidecar.varve("down")
    copy = Sidecar("gc.interval=1d")
    shutil.copytree(sidecar.home / "tenants", copy.home / "tenants")
    sidecar.up()
    stack.push(copy)
    return copy


def reopen(sidecar: Sidecar, *settings: str) -> float:
    """Returns the seconds that it then takes to open the branch."""
    sidecar.varve("down")
    sidecar.varve("up", *sidecar.options, *(f"-o{each}" for each in settings))
    return seconds(lambda: sidecar.status("t"))


def read_after_warming(table: Table) -> Figures:
    table.read("--seconds=0.3")
    return table.read()


def compare_reads(title: str, sides: dict[str, Callable[[], Figures]]) -> None:
    keys = "p50", "p99"

    def take() -> Figures:
        found = {side: read() for side, read in sides.items()}
        return {f"{title}, {s}: {key}": found[s][f"{key}_us"] for s in sides for key in keys}

    compare_rounds(take, *(("µs", *(f"{title}, {s}: {key}" for s in sides)) for key in keys))


def probes_at_p99(sidecar: Sidecar, read: Callable[[], object]) -> int:
    """The upper end of the histogram's bucket."""
    before = list(sidecar.activity().tenants[0].probes.counts) + [0] * 25
    read()
    counts = [a - b for a, b in zip(sidecar.activity().tenants[0].probes.counts, before)]
    return next(1 << n for n in range(25) if sum(counts[: n + 1]) >= 0.99 * sum(counts))


def report_reads(copies: dict[int, Sidecar], files: dict[str, int]) -> None:
    for name, number in files.items():
        fresh, old = (Table(copies[day], NOW, number) for day in (0, 30))
        past = Table(copies[30], PAST, number)
        tables = {"day 0": fresh, "day 30": old, "six days back": past}
        compare_reads(
            f"{name} pages", {k: partial(read_after_warming, t) for k, t in tables.items()}
        )
        report(f"{name} pages: probes, p99, at most", probes_at_p99(old.sidecar, old.read), "")


def report_short_of_memory(sidecar: Sidecar, files: dict[str, int]) -> None:
    limit = f"memory_limit={sidecar.status('t')['index_bytes'] // 2}"

    def read(number: int, *settings: str) -> Figures:
        reopen(sidecar, *settings)
        return read_after_warming(Table(sidecar, NOW, number))

    for name, number in files.items():
        sides: dict[str, Callable[[], Figures]] = {
            "indexes in memory": partial(read, number),
            "indexes twice memory_limit": partial(read, number, limit),
        }
        compare_reads(f"{name} pages", sides)


def report_footprint(copies: dict[int, Sidecar], number: int) -> None:
    def measure(sidecar: Sidecar) -> Figures:
        reopen(sidecar)
        Table(sidecar, NOW, number).read()
        status = sidecar.status("t")
        return {
            "RSS, MB": memory(sidecar) / MB,
            "layers": status["layers"],
            "layers, MB": status["layer_bytes"] / MB,
            "indexes, MB": status["index_bytes"] / MB,
            "indexes and summaries, MB": sidecar.activity().index_bytes / MB,
        }

    def open_ms(sidecar: Sidecar) -> float:
        return reopen(sidecar) * 1000

    compare("To open", "ms", {f"day {day}": partial(open_ms, copies[day]) for day in (8, 30)})
    found = in_turn({f"{day}": partial(measure, copies[day]) for day in (8, 30)}, rounds=5)
    for key, value in found["30"].items():
        report(f"day 30 against day 8: {key}", value, "", found["8"][key])


def aged() -> None:
    """30 days of skewed writes with a 7-day window, and 210 branches coming and going."""
    with Sidecar(*OPTIONS) as sidecar, ExitStack() as stack:
        store = AgingStore(sidecar, rows=300_000, commits_per_day=800, branches_per_day=7)
        files = {
            name: Table.find(store.compute, table).file_number
            for name, table in (("hot", "before"), ("untouched", "untouched"))
        }
        copies = {}
        rewritten = -sidecar.activity().rewritten_bytes
        first_lsn = parse_lsn(sidecar.status("t")["head_lsn"])
        for day in range(max(DAYS_KEPT) + 1):
            store.live_a_day()
            if day in DAYS_KEPT:
                store.check_the_past(min(day, 6))
                rewritten += sidecar.activity().rewritten_bytes
                copies[day] = copy_store(sidecar, stack)
        store.compute.stop()
        sidecar.varve("down")

        wal = (parse_lsn(store.days[-1].lsn) - first_lsn) / MB
        report("WAL taken in", wal, "MB")
        report("Written by compaction and GC", rewritten / MB, "MB", wal)
        for copy in copies.values():
            reopen(copy)
            copy.branch(NOW, "t")
        copies[30].branch(PAST, f"t@{store.days[-7].lsn}")
        report_reads(copies, files)
        report_footprint(copies, files["hot"])
        report_short_of_memory(copies[30], files)


def commit_times_ms(compute: Compute, goes_on: Callable[[], bool]) -> list[float]:
    times = []
    with compute.session() as session:
        while goes_on():
            times.append(seconds(lambda: session.sql("INSERT INTO feed VALUES (1)")) * 1000)
            time.sleep(0.002)
    return times


def idle_commit_times_ms(compute: Compute) -> list[float]:
    await_rest(compute.sidecar)
    deadline = time.monotonic() + 10
    return commit_times_ms(compute, lambda: time.monotonic() < deadline)


def gc_cost() -> None:
    """varve gc on 1 GB of random bytes: after 1% of the pages changed, and then beside commits."""
    with Sidecar() as sidecar:
        compute = new_compute(sidecar, "t")
        compute.sql("CREATE TABLE feed (id int)")
        make_images(compute, "big", 131072, fillfactor=90)
        change = "UPDATE big SET id = -id WHERE ctid = ANY (ARRAY(SELECT format('(%s,{})', g)::tid"
        change += " FROM generate_series(0, 131071, {}) g))"
        size, before = sidecar.store_bytes() / MB, sidecar.activity().rewritten_bytes
        compute.sql(change.format(1, 100))
        report("Its time", seconds(lambda: sidecar.varve("gc", "t")), "s")
        report("What it wrote", (sidecar.activity().rewritten_bytes - before) / MB, "MB", size)

        compute.sql(change.format(2, 3), "CHECKPOINT")
        earlier = idle_commit_times_ms(compute)
        with subprocess.Popen(["varve", "gc", "t"], env=sidecar.environment) as work:
            busy = commit_times_ms(compute, lambda: work.poll() is None)
        samples = busy, earlier, idle_commit_times_ms(compute)
        for name, index in ("p50", 49), ("p99", 98):
            during, *calm = (statistics.quantiles(each, n=100)[index] for each in samples)
            report(f"A commit while it rewrites everything, {name}", during, "ms", min(calm))


def gc_of_idle_branches() -> None:
    """2,000 branches, with no retention."""
    with Sidecar() as sidecar, ThreadPoolExecutor(2) as pool:
        sidecar.init("t")
        sidecar.varve("tenant", "set", "t", "retention=0")
        list(pool.map(lambda number: sidecar.branch(f"t/b{number}", "t"), range(2000)))
        before = sidecar.activity().branch_opens
        report("varve gc", seconds(lambda: sidecar.varve("gc", "t")), "s")
        report("Branches that it opened", sidecar.activity().branch_opens - before, "")


BENCHMARKS = (aged, gc_cost, gc_of_idle_branches)
