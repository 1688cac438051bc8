"""Following a server, and replicas."""

import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from harness import Sidecar, run, wait_until
from measure import MB, Figures, in_turn, memory, report, seconds
from servers import load_pgbench, pgbench_compute, plain_server, psql


def follow() -> None:
    """The first copy of 1.5 GB, against pg_basebackup to the same disk."""
    with plain_server() as source:
        load_pgbench(source.url, 100)
        psql(source.url, "CHECKPOINT")
        size = int(psql(source.url, "SELECT sum(pg_database_size(oid)) FROM pg_database")) / MB

        def stock() -> Figures:
            target = Path(tempfile.mkdtemp())
            words = ["pg_basebackup", "-d", source.url, "-D", target, "-c", "fast", "--no-manifest"]
            taken = seconds(lambda: run(*words))
            shutil.rmtree(target)
            return {"speed": size / taken}

        def ours() -> Figures:
            with Sidecar() as sidecar:
                taken = seconds(lambda: sidecar.varve("follow", "f", source.url))
                peak = memory(sidecar, "VmHWM") / MB
                sidecar.varve("tenant", "delete", "f", "--yes")
            return {"speed": size / taken, "peak": peak}

        found = in_turn({"stock": stock, "ours": ours})
    report("pg_basebackup", found["stock"]["speed"], "MB/s")
    report("varve follow", found["ours"]["speed"], "MB/s", found["stock"]["speed"])
    report("the sidecar's peak RSS", found["ours"]["peak"], "MB")


def replica() -> None:
    """From a commit to its replay, with an 8 MB cache, under pgbench at scale 10 and VACUUM."""
    with Sidecar() as sidecar:
        primary = pgbench_compute(sidecar, "t", 10)
        standby = sidecar.compute("t").start("--replica")
        command = ["pgbench", "-n", "-c4", "-T20", primary.url]
        with primary.session() as writer, standby.session() as reader:

            def lag_ms(after: str) -> float:
                writer.sql(after)
                lsn = writer.value("SELECT pg_current_wal_flush_lsn()")
                replayed = f"SELECT pg_last_wal_replay_lsn() >= '{lsn}'"
                return 1000 * seconds(lambda: wait_until(lambda: reader.value(replayed), "replay"))

            usual, vacuumed = [], []
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as load:
                while load.poll() is None:
                    usual += [lag_ms("SELECT") for _ in range(100)]
                    vacuumed.append(lag_ms("VACUUM"))
    report("under pgbench, the median", statistics.median(usual), "ms")
    report("under pgbench, the worst", max(usual), "ms")
    report("just after a VACUUM of everything, the median", statistics.median(vacuumed), "ms")
    report("just after a VACUUM of everything, the worst", max(vacuumed), "ms")


BENCHMARKS = [follow, replica]
