"""Cold reads of a table as real ones are: filled by INSERT, partly updated, and vacuumed."""

import random
from functools import partial

from delay import delayed
from measure import MB, compare, report, say, seconds
from servers import direct_bindir, new_compute, plain_server, psql, tps

from harness import parse_lsn, run
from network import Listening

ROWS = 2_000_000
ROWS_IN_A_RANGE = 2000
LOAD = (
    "CREATE TABLE orders (id int PRIMARY KEY, customer int, total numeric, note text)",
    f"""INSERT INTO orders SELECT g, g::bigint * 7919 % {ROWS}, (random() * 1e4)::numeric(8, 2),
          md5(g::text) || repeat(' handle with care', 1 + g % 5)
        FROM generate_series(1, {ROWS}) g""",
    "CREATE INDEX ON orders (customer)",
    "UPDATE orders SET total = total + 1 WHERE id % 20 = 0",
    "VACUUM ANALYZE orders",
    "CHECKPOINT",
)
POINT_READ = f"\\set id random(1, {ROWS})\nSELECT total FROM orders WHERE id = :id\n"
# Shaped like TPC-H's Q1, Q3, Q6 and Q18: groups, a join, a filter, and the largest groups.
REPORTS = (
    "SELECT id % 6, count(*), sum(total), avg(total * 0.9) FROM orders GROUP BY 1",
    """SELECT a.id, sum(b.total) FROM orders a JOIN orders b ON b.customer = a.id
       WHERE a.total < 10 GROUP BY 1 ORDER BY 2 DESC LIMIT 10""",
    "SELECT sum(total) FROM orders WHERE total BETWEEN 500 AND 700 AND note LIKE '%a0%'",
    "SELECT customer / 100 FROM orders GROUP BY 1 ORDER BY sum(total) DESC LIMIT 100",
)
PREWARM = "SELECT pg_prewarm(oid, 'read') FROM pg_class WHERE relname ~ '^orders'"
DELAY = 0.00025
SERIAL = "SET max_parallel_workers_per_gather = 0"


def scan(url: str) -> float:
    return ROWS / seconds(lambda: psql(url, SERIAL, "SELECT sum(total) FROM orders"))


def scan_ranges(url: str) -> float:
    firsts = [random.randrange(ROWS - ROWS_IN_A_RANGE) for _ in range(5)]
    query = "SELECT sum(total) FROM orders WHERE customer >= {} AND customer < {}"
    queries = [query.format(first, first + ROWS_IN_A_RANGE) for first in firsts]
    by_index = "SET enable_bitmapscan = off; SET enable_seqscan = off"
    return len(firsts) * ROWS_IN_A_RANGE / seconds(lambda: psql(url, SERIAL, by_index, *queries))


def run_reports(url: str) -> float:
    return len(REPORTS) / seconds(lambda: psql(url, *REPORTS))


def ordinary() -> None:
    """Reads with a cache of 2% of an ordinary table, against PostgreSQL 18 with direct I/O."""
    if (bindir := direct_bindir()) is None:
        return say("  Skipped: set DIRECT_PG_CONFIG to the pg_config of a PostgreSQL 18.")
    with (
        Listening() as sidecar,
        plain_server(bindir) as direct,
        delayed(sidecar.address, DELAY) as far_away,
    ):
        compute = new_compute(sidecar, "t")
        for url in direct.url, compute.url:
            psql(url, *LOAD)
        size = compute.value("SELECT pg_total_relation_size('orders')")
        report("The table and its indexes", size / MB, "MB")
        direct.restart(debug_io_direct="data", shared_buffers="32MB")
        compute.restart(shared_buffers="32MB", varve__cache_size=f"{size // 50 // MB}MB")
        sidecar.varve("compact", "t")
        script = sidecar.root / "point_read.sql"
        script.write_text(POINT_READ)
        run("sync")
        # These earn their pages images, which the branch then inherits.
        first = [tps(url, "-f", str(script), "-T10") for url in (direct.url, compute.url)]
        report("Point reads, in the first 10 s", first[1], "tps", first[0])
        sidecar.varve("compact", "t")
        sidecar.branch("t/far", "t")
        guest = sidecar.guest(sidecar.token("t/far"))
        guest.environment["VARVE_ADDRESS"] = far_away
        distant = guest.compute("t/far").start(**compute.settings)
        sidecar.branch("t/grpc", "t")
        by_grpc = sidecar.compute("t/grpc").start(**compute.settings, varve__shared_memory="off")
        run("sync")

        def head() -> int:
            return parse_lsn(psql(compute.url, "SELECT pg_current_wal_insert_lsn()"))

        before = head()
        urls = {"direct": direct.url, "varve": compute.url}
        urls |= {"by gRPC alone": by_grpc.url, "with the delay": distant.url}
        for title, unit, work in (
            ("Point reads", "tps", lambda url: tps(url, "-f", str(script), "-T1")),
            ("Index range scans", "row/s", scan_ranges),
            ("A scan", "row/s", scan),
            ("Reports", "/s", run_reports),
        ):
            compare(title, unit, {name: partial(work, url) for name, url in urls.items()})
        report("WAL that those reads wrote", (head() - before) / MB, "MB")

        direct.restart(shared_buffers="128MB")
        compute.restart(shared_buffers="128MB", varve__cache_size="1GB")

        def warm_reads(url: str) -> float:
            psql(url, "CREATE EXTENSION IF NOT EXISTS pg_prewarm", PREWARM)
            return tps(url, "-f", str(script), "-T1")

        sides = {
            "plain": partial(warm_reads, direct.url),
            "varve": partial(warm_reads, compute.url),
        }
        compare("Point reads in the cache", "tps", sides)


BENCHMARKS = [ordinary]
