"""A full disk gives a clear error and loses nothing, and all goes on when there is room.

Each test runs itself again beside a small tmpfs, unless SMALL_DISK names a small filesystem.
"""

import concurrent.futures
import contextlib
import os
import sys
import tempfile
import threading
from pathlib import Path

import psycopg2
import pytest

from harness import Sidecar, run, wait_until
from plain import Plain, load_pgbench

NOISE = "CREATE TABLE noise AS SELECT sha512(int8send(g)) FROM generate_series(1::int8, 200000) g"
SUM = "SELECT sum(aid), sum(abalance) FROM pgbench_accounts"
MOUNT = "unshare", "-rm", "sh", "-ec", 'mount -t tmpfs -o size=200m none "$0"; exec "$@"'


@contextlib.contextmanager
def filled(disk):
    path = disk / "filler"
    with open(path, "wb", buffering=0) as file:
        for size in 1 << 20, 1024:
            with contextlib.suppress(OSError):
                while file.write(bytes(size)):
                    pass
    try:
        yield
    finally:
        path.unlink()


def the_sidecars(disk):
    sidecar = Sidecar(home=disk / "store")
    sidecar.expect("No space left")
    with sidecar, concurrent.futures.ThreadPoolExecutor() as pool:
        sidecar.init("t")
        compute = sidecar.compute("t").start(
            shared_buffers="64MB", autovacuum="off", wal_buffers="16MB"
        )
        load_pgbench(compute)
        compute.sql("UPDATE pgbench_accounts SET abalance = 1 WHERE aid % 100 = 0")
        for name in "small", "large":
            sidecar.branch(f"t/{name}", "t")
        large = sidecar.compute("t/large").start()
        large.sql(NOISE, "CREATE TABLE more AS TABLE noise")
        large.stop()
        compute.sql("VACUUM")
        compute.restart()

        with filled(disk):
            sidecar.kill()
            sidecar.up()
            commit = pool.submit(
                compute.sql, "CREATE TABLE late AS SELECT generate_series(1, 9000)"
            )
            wait_until(lambda: "No space left" in compute.log(), "the server says why it waits")
            assert "No space left" in sidecar.refused("branch", "create", "t/another")
            assert compute.sql(SUM) == [(5000050000, 1000)]
            sidecar.varve("branch", "delete", "t/small")
            assert not commit.done()
            sidecar.varve("branch", "delete", "t/large")
            commit.result(60)
        compute.rebuild()
        assert compute.value("SELECT count(*) FROM late") == 9000
        sidecar.varve("verify")


def history_fills_it(disk):
    sidecar = Sidecar("store.open_layer_size=4MB", home=disk / "store")
    sidecar.home.mkdir(0o700, exist_ok=True)
    (sidecar.home / "varve.log").symlink_to(sidecar.root / "log")  # So that no line is cut short.
    sidecar.expect("No space left")
    with sidecar, concurrent.futures.ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        sidecar.init("t")
        compute = sidecar.compute("t").start(shared_buffers="64MB", autovacuum="off")
        compute.sql(NOISE.replace("200000", "20000"), "CREATE TABLE count AS SELECT 0 AS rounds")
        rounds, enough = [], threading.Event()

        def churn():
            while not enough.is_set():
                compute.sql(
                    "UPDATE noise SET sha512 = sha512(sha512);"
                    "UPDATE count SET rounds = rounds + 1",
                    "VACUUM noise",
                )
                rounds.append(True)

        writer = pool.submit(churn)
        stack.callback(enough.set)
        wait_until(lambda: len(rounds) >= 20, "there is some history", timeout=120)
        with filled(disk):
            wait_until(lambda: "No space left" in compute.log(), "commits wait")
            acknowledged = len(rounds)
            sidecar.varve("export", "t", sidecar.servers / "exported")
            exported = Plain(sidecar, "exported").start()
            assert exported.value("SELECT rounds FROM count") >= acknowledged
            assert exported.value("SELECT count(*) FROM noise") == 20000
            enough.set()
            sidecar.varve("tenant", "set", "t", "retention=0")
            sidecar.varve("gc", "t")
            writer.result(60)
            compute.sql("CREATE TABLE more AS TABLE noise")
            compute.rebuild()
        assert compute.value("SELECT rounds FROM count") == len(rounds)
        sidecar.varve("verify")


def the_computes(disk):
    with Sidecar() as sidecar:
        sidecar.init("t")
        compute = sidecar.compute("t")
        compute.pgdata = disk / "pgdata"
        compute.start(varve__cache_size="100MB")
        load_pgbench(compute)
        compute.sql("VACUUM", "SELECT pg_switch_wal()")
        compute.restart()
        with compute.session() as session:
            session.sql("BEGIN; CREATE TABLE kept (filler text); COMMIT; CHECKPOINT")
            with filled(disk):
                assert session.sql(SUM) == [(5000050000, 0)]
                with pytest.raises(psycopg2.errors.DiskFull, match="No space left"):
                    session.sql(
                        "INSERT INTO kept SELECT repeat('x', 1000) FROM generate_series(1, 9000)"
                    )
            session.sql("INSERT INTO kept VALUES ('after')")
        compute.rebuild()
        assert compute.sql("TABLE kept") == [("after",)]


@pytest.mark.parametrize("story", [the_sidecars, history_fills_it, the_computes])
def test_a_full_disk(story, request):
    with tempfile.TemporaryDirectory(dir=os.environ.get("SMALL_DISK")) as disk:
        if "SMALL_DISK" in os.environ:
            return story(Path(disk))
        if run(*MOUNT, disk, "true", check=False).returncode != 0:
            pytest.skip("this user cannot mount a tmpfs")
        as_us = "unshare", f"--map-user={os.getuid()}", f"--map-group={os.getgid()}"
        again = sys.executable, "-m", "pytest", f"{__file__}::{request.node.name}"
        run(*MOUNT, disk, *as_us, *again, env={**os.environ, "SMALL_DISK": disk})
