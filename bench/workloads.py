"""A compute beside plain PostgreSQL, at pgbench's scale 100."""

import re
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import varve_pb2 as pb
from harness import Compute, Sidecar, parse_lsn, run
from measure import MB, Figures, compare, device_reads, in_turn, report, say, seconds
from servers import (
    Plain,
    database_bytes,
    direct_bindir,
    load_pgbench,
    new_compute,
    pgbench_compute,
    plain_server,
    psql,
    tps,
)

SCALE = 100
SEGMENT = 16 * MB
SCAN = "SELECT sum(abalance) FROM pgbench_accounts"
SERIAL = "SET max_parallel_workers_per_gather = 0"
PREWARM = "SELECT pg_prewarm(oid, 'read') FROM pg_class WHERE relname ~ '^pgbench_accounts'"
LINEITEM = """CREATE TABLE lineitem AS SELECT g / 4 AS orderkey, (random() * 4e5)::int AS partkey,
    (random() * 2e4)::int AS suppkey, g % 4 AS linenumber, (1 + random() * 49)::int AS quantity,
    (random() * 1e5)::numeric(15, 2) AS extendedprice, (random() / 10)::numeric(15, 2) AS discount,
    (random() / 12)::numeric(15, 2) AS tax, date '1992-01-02' + (random() * 2526)::int AS shipdate,
    'DELIVER IN PERSON'::char(25) AS shipinstruct, md5(g::text) AS comment
  FROM generate_series(1, 9200000) g"""
Q6 = """SELECT sum(extendedprice * discount) FROM lineitem
  WHERE shipdate >= '1994-01-01' AND shipdate < '1995-01-01'
    AND discount BETWEEN 0.05 AND 0.07 AND quantity < 24"""


def warm_tps(url: str, *options: str) -> float:
    psql(url, "CREATE EXTENSION IF NOT EXISTS pg_prewarm", PREWARM)
    return tps(url, *options)


def warm() -> None:
    """Loading, and then pgbench with 8 clients and all the data in the cache."""
    with Sidecar() as sidecar, plain_server() as plain:
        compute = new_compute(sidecar, "t")
        compute.restart(varve__cache_size="2GB")
        urls = {"plain": plain.url, "varve": compute.url}

        def load(url: str) -> float:
            taken = seconds(lambda: load_pgbench(url, SCALE))
            # Neither side's leftover work may fall into the other's turn.
            psql(url, "CHECKPOINT")
            sidecar.varve("compact", "t")
            run("sync")
            return SCALE * 100_000 / taken

        compare("pgbench -i", "row/s", {name: partial(load, url) for name, url in urls.items()})
        sides = {name: partial(warm_tps, url, "-S", "-T2") for name, url in urls.items()}
        compare("pgbench -S", "tps", sides)
        sidecar.branch("t/b", "t")
        other = sidecar.compute("t/b").start(**compute.settings, varve__shared_memory="off")
        urls["gRPC alone"] = other.url
        psql(other.url, PREWARM)
        run("sync")
        compare(
            "pgbench", "tps", {name: partial(warm_tps, url, "-T5") for name, url in urls.items()}
        )


def cold() -> None:
    """Reads with a cache of 2% of the data, against plain PostgreSQL 18 with direct I/O."""
    if (bindir := direct_bindir()) is None:
        return say("  Skipped: set DIRECT_PG_CONFIG to the pg_config of a PostgreSQL 18.")
    with Sidecar() as sidecar, plain_server(bindir) as direct:
        load_pgbench(direct.url, SCALE)
        direct.restart(debug_io_direct="data", shared_buffers="32MB")
        compute = pgbench_compute(sidecar, "t", SCALE)
        compute.sql("CHECKPOINT")
        cache_size = f"{database_bytes(compute) // 50 // MB}MB"
        compute.stop()
        sidecar.varve("compact", "t")
        urls = {"direct": direct.url}
        for name, branch, shared in (("shared memory", "t/a", "on"), ("gRPC", "t/b", "off")):
            sidecar.branch(branch, "t")
            settings = {"shared_buffers": "32MB", "varve.cache_size": cache_size}
            urls[name] = sidecar.compute(branch).start(**settings, varve__shared_memory=shared).url
        run("sync")

        def scan(statements: list[str], url: str) -> float:
            return SCALE * 100_000 / seconds(lambda: psql(url, *statements, SCAN))

        for title, statements in (("A scan", [SERIAL]), ("A parallel scan", [])):
            compare(
                title, "row/s", {name: partial(scan, statements, url) for name, url in urls.items()}
            )
        compare(
            "pgbench -S",
            "tps",
            {name: partial(tps, url, "-S", "-T1") for name, url in urls.items()},
        )


def run_q6(compute: Compute, readahead: str) -> Figures:
    def counts() -> Figures:
        return compute.sidecar.json("status")["io"] | device_reads(compute.sidecar.home)

    compute.sql("SELECT varve.evict()")
    before = counts()
    taken = seconds(lambda: compute.sql(SERIAL, f"SET varve.readahead TO {readahead}", Q6))
    found = {key: value - before[key] for key, value in counts().items()}
    mean_kb = found["device_bytes"] / 1024 / max(found["device_requests"], 1)
    return found | {"seconds": taken, "mean_kb": mean_kb}


def readahead() -> None:
    """A cold scan shaped like TPC-H's Q6, with read-ahead off and on."""
    with Sidecar() as sidecar:
        compute = new_compute(sidecar, "t")
        compute.sql(LINEITEM, "VACUUM ANALYZE lineitem", "CHECKPOINT")
        sidecar.varve("compact", "t")
        report("The table", compute.value("SELECT pg_relation_size('lineitem')") / MB, "MB")
        found = in_turn(
            {"off": partial(run_q6, compute, "0"), "on": partial(run_q6, compute, "DEFAULT")}
        )
        for key, name, unit in (
            ("seconds", "time", "s"),
            ("submissions", "submissions", ""),
            ("device_requests", "device requests", ""),
            ("mean_kb", "mean request size", "kB"),
            ("merges", "merges", ""),
        ):
            report(f"Off: {name}", found["off"][key], unit)
            report(f"On: {name}", found["on"][key], unit, found["off"][key])


def wal_requests(branch: pb.Branch, wal: Path, start: int, end: int) -> Iterator[object]:
    chunk = MB // 2
    for sequence, lsn in enumerate(range(start - start % chunk, end, chunk), 1):
        with open(wal / f"{1:08X}{lsn >> 32:08X}{lsn % 2**32 // SEGMENT:08X}", "rb") as segment:
            segment.seek(lsn % SEGMENT)
            data = segment.read(min(chunk, end + -end % 8192 - lsn))
        flush = lsn + chunk >= end
        yield pb.AppendWalRequest(branch=branch, sequence=sequence, lsn=lsn, data=data, flush=flush)


def time_ingest(sidecar: Sidecar, wal: Path, end: int) -> float:
    sidecar.branch("t/b", "t")
    branch = pb.Branch(tenant="t", branch="b")
    sidecar.rpc("Claim", [pb.ClaimRequest(branch=branch, token="a")], pb.ClaimResponse)
    begin = pb.BeginEpochRequest(branch=branch, token="a", next_token="b", server_id="c")
    (begun,) = sidecar.rpc("BeginEpoch", [begin], pb.BeginEpochResponse)
    branch.epoch, branch.id = begun.epoch, begun.branch_id
    requests = list(wal_requests(branch, wal, begun.head_lsn, end))

    def work() -> None:
        sidecar.rpc("AppendWal", requests, pb.AppendWalResponse)
        sidecar.flush("t", "b")

    taken = seconds(work)
    assert parse_lsn(sidecar.status("t/b")["flushed_lsn"]) >= end
    sidecar.varve("branch", "delete", "t/b", "--force")
    return taken


def time_recovery(plain: Plain, base: Path, wal: Path) -> float:
    """Redo alone: the checkpoint after it is not counted."""
    shutil.rmtree(plain.pgdata)
    shutil.copytree(base, plain.pgdata)
    shutil.copytree(wal, plain.pgdata / "pg_wal", dirs_exist_ok=True)
    (plain.pgdata / "recovery.signal").touch()
    run("sync")
    plain.start(restore_command="false", hot_standby="off")
    while not (plain.pgdata / "pg_wal" / "00000002.history").exists():
        run("pg_isready", "-d", plain.url, check=False)
    plain.stop()
    return float(re.findall(r"redo done at .* elapsed: ([\d.]+) s", plain.log())[-1])


def ingest() -> None:
    """The WAL of 400,000 pgbench transactions, without page images, as a compute writes it."""
    with Sidecar() as sidecar, plain_server() as plain:
        load_pgbench(plain.url, SCALE)
        plain.stop()
        base, wal = plain.root / "base", plain.root / "wal"
        shutil.copytree(plain.pgdata, base)
        sidecar.varve("init", "t", "--from", base)
        plain.start(full_page_writes="off", synchronous_commit="off", wal_keep_size="2GB")
        tps(plain.url, "-t50000")
        end = parse_lsn(psql(plain.url, "CHECKPOINT", "SELECT pg_current_wal_flush_lsn()"))
        plain.stop()
        shutil.move(plain.pgdata / "pg_wal", wal)
        size = (end - parse_lsn(sidecar.status("t")["head_lsn"])) / MB
        report("The WAL", size, "MB")
        sides = {
            "stock recovery": lambda: size / time_recovery(plain, base, wal),
            "into layers": lambda: size / time_ingest(sidecar, wal, end),
        }
        compare("Speed", "MB/s", sides)


BENCHMARKS = (warm, cold, readahead, ingest)
