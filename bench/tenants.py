"""Several tenants on one sidecar."""

import contextlib
import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import varve_pb2 as pb
from getpage import CHAIN_PAGES, Table, fio, make_images
from harness import Sidecar, pg_config, run
from measure import (
    MB,
    Figures,
    compare_rounds,
    cpu_seconds,
    has_disk_space,
    medians,
    memory,
    report,
    say,
    seconds,
)
from servers import new_compute


def new_table(sidecar: Sidecar, tenant: str, pages: int = CHAIN_PAGES) -> Table:
    compute = new_compute(sidecar, tenant)
    table = make_images(compute, "images", pages)
    compute.stop()
    return table


def restart(sidecar: Sidecar, *settings: str) -> None:
    sidecar.varve("down")
    sidecar.varve("up", *(f"-o{each}" for each in settings))


@contextlib.contextmanager
def flood(table: Table, url: str | None = None) -> Iterator[None]:
    """A scan, 256 pages ahead, and perhaps a server that writes as fast as it can."""
    words = table.sidecar.socket, table.tenant, table.file_number, "--scan", "--depth=256"
    script = table.sidecar.root / "flood.sql"
    script.write_text(
        "TRUNCATE sink; INSERT INTO sink SELECT repeat('x', 1900) FROM generate_series(1, 10000);"
    )
    commands = [["page_bench", *map(str, words), "--seconds=600"]]
    if url:
        commands.append(["pgbench", "-n", "-T600", "-f", str(script), url])
    floods = [subprocess.Popen(each, stdout=subprocess.DEVNULL) for each in commands]
    try:
        yield
    finally:
        for each in floods:
            each.kill()
            each.wait()


def read_beside_floods(quiet: Table, noisy: Table, writer_url: str) -> Figures:
    def read(when: str) -> Figures:
        found = medians([quiet.read("--seconds=0.4") for _ in range(3)])
        return {
            f"p99 {when}": found["p99_us"],
            f"p50 {when}": found["p50_us"],
            f"fio's p99 {when}": fio(quiet.sidecar.root / "fio", 1)["p99_us"],
        }

    found = read("alone")
    with flood(noisy):
        found |= read("beside a scan")
    with flood(noisy, writer_url):
        found |= read("beside a flood")
    noisy.sidecar.varve("compact", noisy.tenant)
    return found


def fairness() -> None:
    """Single reads beside a flood, weights, limits, and what the scheduler costs."""
    with Sidecar() as sidecar:
        quiet, noisy = new_table(sidecar, "quiet"), new_table(sidecar, "noisy")
        writer = sidecar.compute("noisy").start(shared_buffers="128MB", varve__cache_size="256MB")
        writer.sql(
            "CREATE TABLE sink (filler text); ALTER TABLE sink ALTER filler SET STORAGE PLAIN"
        )

        for setting in "on", "off":
            say(f"  With io.scheduler={setting}:")
            restart(sidecar, f"io.scheduler={setting}")
            compare_rounds(
                partial(read_beside_floods, quiet, noisy, writer.url),
                *(
                    ("µs", f"{what} alone", f"{what} beside a scan", f"{what} beside a flood")
                    for what in ("p99", "p50", "fio's p99")
                ),
            )
        writer.stop()

        def alone(setting: str) -> Figures:
            restart(sidecar, f"io.scheduler={setting}")
            return {
                f"p50, {setting}": quiet.read()["p50_us"],
                f"depth 32, {setting}": quiet.read("--depth=32")["per_second"],
            }

        say("  A lone tenant, with the scheduler off and on:")
        compare_rounds(
            lambda: alone("off") | alone("on"),
            ("µs", "p50, off", "p50, on"),
            ("/s", "depth 32, off", "depth 32, on"),
        )
        report_shares(quiet, noisy)


def report_shares(first: Table, second: Table) -> None:
    sidecar = first.sidecar
    sidecar.varve("tenant", "set", first.tenant, "weight=3")
    with ThreadPoolExecutor() as pool:
        heavy, light = pool.map(
            lambda each: each.read("--depth=128", "--seconds=5"), (first, second)
        )
    report("weights of 3 and 1", heavy["per_second"], "/s", light["per_second"])

    def moved() -> tuple[int, int]:
        found = next(each for each in sidecar.activity().tenants if each.tenant == first.tenant)
        return sum(each.operations for each in found.io), sum(each.bytes for each in found.io)

    for which, (setting, limit) in enumerate([("max_iops", 2000), ("max_bandwidth", 20 * MB)]):
        sidecar.varve("tenant", "set", first.tenant, "max_iops=0", f"{setting}={limit}")
        before = moved()[which]
        taken = seconds(lambda: first.read("--depth=32", "--seconds=5"))
        report(f"{setting}, against its limit", (moved()[which] - before) / taken, "/s", limit)


def clone_tenants(sidecar: Sidecar, count: int) -> list[str]:
    """Each is imported by itself from one stopped cluster."""
    cluster = sidecar.root / "cluster"
    run(f"{pg_config('--bindir')}/initdb", "-N", "-E", "UTF8", "--locale=C", cluster)
    names = [f"t{number}" for number in range(count)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda name: sidecar.varve("init", name, "--from", cluster), names))
    return names


def idle_tenants() -> None:
    """1,000 clusters that nobody uses, and then some that are used."""
    if not has_disk_space(12):
        return
    with Sidecar() as sidecar:
        names = clone_tenants(sidecar, 1000)
        sidecar.varve("down")
        report("from a restart to ready", seconds(sidecar.up), "s")
        report("and then a status of all of them", seconds(lambda: sidecar.varve("status")), "s")
        before = cpu_seconds(sidecar)
        time.sleep(30)
        report("CPU", (cpu_seconds(sidecar) - before) / 30 * 100, "%")
        report("RSS", memory(sidecar) / MB, "MB")
        index_hits(sidecar, names[:100])


def index_hits(sidecar: Sidecar, names: list[str]) -> None:
    """All their indexes are twice the budget, and a third of them are active."""
    total = sum(sidecar.status(name)["index_bytes"] for name in names)
    restart(sidecar, f"memory_limit={total // 2}")
    page = [pb.PageId(file=pb.RelationFork(tablespace=1664, relation=1262))]

    def read_us(name: str, requests: int = 1) -> float:
        request = pb.GetPageRequest(branch=pb.Branch(tenant=name), pages=page)
        return (
            seconds(lambda: sidecar.rpc("GetPage", [request] * requests, pb.GetPageResponse)) * 1e6
        )

    closed = statistics.median(map(read_us, names))
    active = names[: len(names) // 3]

    def index_counts() -> tuple[int, int]:
        tenants = [each for each in sidecar.activity().tenants if each.tenant in active]
        return sum(each.index_uses for each in tenants), sum(each.index_misses for each in tenants)

    for when in "from their first reads", "after that":
        uses_before, misses_before = index_counts()
        for name in active * 10:
            read_us(name, 500)
        uses, misses = index_counts()
        missed = (misses - misses_before) / (uses - uses_before)
        report(f"the active tenants' index hit rate, {when}", 100 * (1 - missed), "%")
    report("indexes in memory, against all", sidecar.activity().index_bytes / MB, "MB", total / MB)
    warm = statistics.median(map(read_us, active))
    report("a read on a new connection", warm, "µs")
    report(
        "the same with its index dropped",
        statistics.median(map(read_us, names[len(active) :][:20])),
        "µs",
        warm,
    )
    report("the same with its branch closed", closed, "µs", warm)


BENCHMARKS = [fairness, idle_tenants]
