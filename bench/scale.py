"""Many tables, many connections and much WAL, each beside its baseline."""

import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from harness import Compute, Sidecar, parse_lsn, run
from history import first_query
from measure import MB, await_rest, compare, ratio_of, report, seconds
from servers import Plain, load_pgbench, new_compute, plain_server, psql, tps

TABLES = 100_000
TABLES_TO_A_TURN = 10_000
RARE_CHECKPOINTS = {"shared_buffers": "1GB", "max_wal_size": "8GB", "checkpoint_timeout": "30min"}
HEAVY_WRITES = """UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = ANY (ARRAY(
  SELECT 1 + (random() * 3999999)::int FROM generate_series(1, 20)));
INSERT INTO feed SELECT repeat('x', 1500) FROM generate_series(1, 50);"""


def script_tps(url: str, script: str, *options: str) -> float:
    with tempfile.NamedTemporaryFile("w") as file:
        print(script, file=file, flush=True)
        return tps(url, "-f", file.name, *options)


def checkpoints() -> None:
    """A server that is tuned for rare checkpoints, with 650 MB of WAL in each turn."""
    with Sidecar() as sidecar:
        compute = new_compute(sidecar, "t")
        compute.restart(**RARE_CHECKPOINTS, varve__cache_size="1GB")
        load_pgbench(compute.url, 40)
        compute.sql("CREATE TABLE feed (pad text)")

        def turn(distance: str) -> float:
            compute.sql(
                f"ALTER SYSTEM SET varve.checkpoint_distance = '{distance}'",
                "SELECT pg_reload_conf()",
                "TRUNCATE feed",
                "CHECKPOINT",
            )
            sidecar.varve("compact", "t")
            run("sync")
            return script_tps(compute.url, HEAVY_WRITES, "-c4", "-t1800")

        compare("Writes", "tps", {each: partial(turn, each) for each in ("0", "256MB")})
        turn("256MB")
        head = parse_lsn(sidecar.status("t")["head_lsn"])
        points = [
            f"t@{n >> 32:X}/{n & 0xFFFFFFFF:X}" for n in range(head, head - 600 * MB, -50 * MB)
        ]
        worst = max(first_query(sidecar, point)[1] for point in points)
        report(f"A branch, to its first row: the worst of {len(points)} moments", worst, "s")


def create_tables(url: str, numbers: range) -> float:
    batch = """DO $$BEGIN FOR n IN {}..{} LOOP
        EXECUTE format('CREATE TABLE t%s (id int)', n); END LOOP; END$$"""
    batches = [batch.format(first, first + 999) for first in numbers[::1000]]
    return len(numbers) / seconds(lambda: psql(url, *batches))


def many_tables() -> None:
    """100,000 tables, and a cache of 8 GB."""
    with Sidecar() as sidecar, plain_server() as plain:
        compute = new_compute(sidecar, "t")
        compute.restart(varve__cache_size="8GB")
        urls = {"plain": plain.url, "varve": compute.url}
        for url in urls.values():
            load_pgbench(url, 50)
        rates: dict[str, list[float]] = {name: [] for name in urls}
        for first in range(0, TABLES, TABLES_TO_A_TURN):
            for name, url in urls.items():
                await_rest(sidecar)
                rates[name].append(create_tables(url, range(first, first + TABLES_TO_A_TURN)))
        ratio, margin = ratio_of(rates["varve"], rates["plain"])
        rate = statistics.geometric_mean(rates["varve"])
        report("Creating them", rate, "/s", rate / ratio, margin)
        await_rest(sidecar)
        for title, script in (
            ("TRUNCATE", "INSERT INTO t0 VALUES (1); TRUNCATE t0;"),
            ("Temporary tables", "CREATE TEMP TABLE passing (id int); DROP TABLE passing;"),
        ):
            compare(
                title,
                "/s",
                {n: partial(script_tps, u, script, "-c1", "-j1", "-T3") for n, u in urls.items()},
            )

        def start(server: Compute | Plain) -> float:
            server.stop()
            return seconds(server.start)

        compare("A start", "s", {"plain": partial(start, plain), "varve": partial(start, compute)})
        report("A branch, to its first row", first_query(sidecar, "t")[1], "s")


def many_connections() -> None:
    """pgbench with a connection for each transaction, and with 500 that stay."""
    with Sidecar() as sidecar, plain_server() as plain:
        compute = new_compute(sidecar, "t")
        compute.restart(max_connections=600, varve__cache_size="1GB")
        plain.restart(max_connections=600)
        urls = {"plain": plain.url, "varve": compute.url}
        for url in urls.values():
            load_pgbench(url, 20)
        await_rest(sidecar)
        for title, option in ("pgbench -C", "-C"), ("500 connections", "-c500"):
            compare(title, "tps", {n: partial(tps, url, option, "-T5") for n, url in urls.items()})
        with ThreadPoolExecutor() as pool:
            load, most = pool.submit(tps, compute.url, "-c500", "-T5"), 0
            while not wait([load], timeout=0.1).done:
                most = max(most, len(list(Path(f"/proc/{sidecar.pid()}/task").iterdir())))
        report("The sidecar's threads, with 500", most, "")


BENCHMARKS = (checkpoints, many_tables, many_connections)
