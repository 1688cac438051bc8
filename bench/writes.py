"""Writes, bulk loads and restarts, beside plain PostgreSQL with the same settings."""

import contextlib
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeAlias

from delay import delayed
from harness import Compute, Sidecar, run
from measure import MB, compare, report, seconds, written_bytes
from network import Listening
from ordinary import DELAY
from scale import HEAVY_WRITES, RARE_CHECKPOINTS, script_tps
from servers import STOCK, Plain, load_pgbench, new_compute, plain_server, psql, tps
from workloads import PREWARM

Server: TypeAlias = Plain | Compute
ROWS = 3_000_000
NOTES = f"""SELECT g, g::bigint * 7919 % {ROWS}, md5(g::text) || repeat(' with care', g % 9)
            FROM generate_series(1, {ROWS}) g"""


@contextlib.contextmanager
def both_servers(scale: int, **settings: object) -> Iterator[dict[str, Server]]:
    with Sidecar() as sidecar, plain_server() as plain:
        compute = new_compute(sidecar, "t")
        compute.restart(varve__cache_size="2GB", **settings)
        compute.starts_cold = False
        plain.restart(**settings)
        for url in (plain.url, compute.url) if scale else ():
            load_pgbench(url, scale)
        yield {"plain": plain, "varve": compute}


def settle(server: Server) -> None:
    """Neither side's leftover work may fall into the other's turn."""
    psql(server.url, "CHECKPOINT")
    if isinstance(server, Compute):
        server.sidecar.varve("compact", "t")
    run("sync")


def compare_settled(
    title: str, unit: str, servers: dict[str, Server], work: Callable[[Server], float]
) -> None:
    def turn(server: Server) -> float:
        figure = work(server)
        settle(server)
        return figure

    for server in servers.values():
        settle(server)
    compare(title, unit, {name: partial(turn, server) for name, server in servers.items()})


def sysbench(url: str, *words: str) -> str:
    host, port, user = psql(url, r"\echo :HOST :PORT :USER").split()
    server = f"--pgsql-host={host}", f"--pgsql-port={port}", f"--pgsql-user={user}"
    test = "oltp_read_write", "--db-driver=pgsql", "--pgsql-db=postgres", "--table-size=2000000"
    return str(run("sysbench", *test, *server, *words).stdout)


def sysbench_tps(url: str) -> float:
    output = sysbench(url, "--threads=8", "--time=3", "run")
    return float(re.findall(r"transactions: +\d+ +\(([\d.]+)", output)[0])


def oltp() -> None:
    """sysbench's oltp_read_write on two million rows that are all in the cache."""
    with both_servers(0) as servers:
        for server in servers.values():
            sysbench(server.url, "prepare")
            settle(server)
        compare("sysbench", "tps", {n: partial(sysbench_tps, s.url) for n, s in servers.items()})


def frequent_checkpoints() -> None:
    """pgbench -N at scale 100, with max_wal_size=256MB."""
    with both_servers(100, max_wal_size="256MB") as servers:
        compare_settled("pgbench -N", "tps", servers, lambda server: tps(server.url, "-N", "-T10"))


def heavy_writes() -> None:
    """20 scattered updates and 75 kB of inserts a transaction, with rare checkpoints."""

    def work(server: Server) -> float:
        psql(server.url, "DROP TABLE IF EXISTS feed", "CREATE TABLE feed (pad text)")
        return script_tps(server.url, HEAVY_WRITES, "-c4", "-t1800")

    with both_servers(40, **RARE_CHECKPOINTS) as servers:
        compare_settled("Transactions", "tps", servers, work)


def loading() -> None:
    """COPY of three million ordinary rows, and an index on them."""
    with both_servers(0) as servers:
        file = servers["plain"].pgdata.parent / "rows"
        psql(servers["plain"].url, f"COPY ({NOTES}) TO '{file}'")

        def copy(server: Server) -> float:
            psql(server.url, "DROP TABLE IF EXISTS t", "CREATE TABLE t (a int, b int, c text)")
            return ROWS / seconds(lambda: psql(server.url, f"COPY t FROM '{file}'"))

        def index(server: Server) -> float:
            psql(server.url, "DROP INDEX IF EXISTS i", "VACUUM t")
            return ROWS / seconds(lambda: psql(server.url, "CREATE INDEX i ON t (b)"))

        compare_settled("COPY", "row/s", servers, copy)
        compare_settled("CREATE INDEX", "row/s", servers, index)

        compute = servers["varve"]
        assert isinstance(compute, Compute)
        before = written_bytes(compute.sidecar)
        copy(compute)
        settle(compute)
        written = written_bytes(compute.sidecar) - before
        size = compute.value("SELECT pg_table_size('t')")
        report("The sidecar's writes for a COPY, against the table", written / MB, "MB", size / MB)


def tps_beside_new_connections(url: str) -> float:
    with ThreadPoolExecutor() as pool:
        newcomers = pool.submit(tps, url, "-N", "-C", "-c1", "-R40", "-T2")
        figure = tps(url, "-N", "-T2")
        newcomers.result()
    return figure


def far_writes() -> None:
    """Writes of a server that has 0.25 ms of delay each way to its sidecar, at scale 20."""
    with (
        Listening() as sidecar,
        plain_server() as plain,
        delayed(sidecar.address, DELAY) as far_away,
    ):
        load_pgbench(plain.url, 20)
        load_pgbench(new_compute(sidecar, "t").url, 20)
        sidecar.branch("t/far", "t")
        guest = sidecar.guest(sidecar.token("t/far"))
        guest.environment["VARVE_ADDRESS"] = far_away
        distant = guest.compute("t/far").start(**{**STOCK, "varve.cache_size": "2GB"})
        psql(distant.url, "CREATE EXTENSION pg_prewarm", PREWARM)
        sidecar.varve("compact", "t")
        run("sync")
        urls = {"plain": plain.url, "with the delay": distant.url}
        for title, work in (
            ("pgbench", lambda url: tps(url, "-T2")),
            ("Beside new connections", tps_beside_new_connections),
            ("pgbench -C", lambda url: tps(url, "-C", "-T2")),
        ):
            compare(title, "tps", {name: partial(work, url) for name, url in urls.items()})


def first_row_after_a_crash(server: Server) -> float:
    update = "UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid % 4 = 0"
    psql(server.url, "VACUUM pgbench_accounts", "CHECKPOINT", update)
    server.stop("--immediate")

    def start() -> None:
        server.start()
        psql(server.url, "SELECT abalance FROM pgbench_accounts WHERE aid = 4")

    return 1 / seconds(start)


def restarts() -> None:
    """At pgbench's scale 40: a crash after an UPDATE of a million rows, and a clean restart."""
    with both_servers(40) as servers:
        compare_settled("Starts after a crash", "/s", servers, first_row_after_a_crash)
        compute = servers["varve"]

        def reads(stop: str | None) -> float:
            if stop is not None:
                compute.stop(*stop.split())
                compute.start()
            return tps(compute.url, "-S", "-T10")

        psql(compute.url, "CREATE EXTENSION pg_prewarm")
        psql(compute.url, "SELECT pg_prewarm(oid, 'read') FROM pg_class WHERE relname ~ '^pgbench'")
        stops = {"before": None, "after a restart": "", "after a crash": "--immediate"}
        compare("pgbench -S", "tps", {name: partial(reads, stop) for name, stop in stops.items()})


BENCHMARKS = (oltp, frequent_checkpoints, heavy_writes, loading, far_writes, restarts)
