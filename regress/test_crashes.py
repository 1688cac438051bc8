"""kill -9 of any process loses no acknowledged commit."""

import itertools
import subprocess
import threading

import psycopg2
import pytest

from crashes import kill_everything, kill_postmaster, kill_sidecar
from harness import Sidecar, children, kill, run, wait_until
from plain import assert_balanced, wait_for_more

ROUNDS = 3


class Load:
    """pgbench, and a client that records each commit that it is told of. Both outlive crashes."""

    def __init__(self, compute):
        self.compute = compute
        self.acknowledged = []
        self.stopping = threading.Event()
        self.threads = [threading.Thread(target=job) for job in (self.pgbench, self.record)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self.threads:
            thread.join()

    def pgbench(self):
        while not self.stopping.is_set():
            with subprocess.Popen(
                ["pgbench", "-n", "-c3", "-T300", self.compute.url],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as process:
                while not self.stopping.wait(0.05) and process.poll() is None:
                    pass
                process.kill()

    def record(self):
        ids = itertools.count()
        while not self.stopping.wait(0.02):
            try:
                with self.compute.session() as session:
                    while not self.stopping.is_set():
                        session.sql(f"INSERT INTO ledger VALUES ({(each := next(ids))})")
                        self.acknowledged.append(each)
            except psycopg2.Error:
                pass

    def wait_for_progress(self):
        commits = len(self.acknowledged) + 150
        wait_until(lambda: len(self.acknowledged) >= commits, "commits go on")
        wait_for_more(self.compute, 50)


def kill_redo_workers(compute):
    kill(*wait_until(lambda: children(compute.sidecar.pid()), "there is a redo worker"))
    wait_until(lambda: children(compute.sidecar.pid()), "there is a new one")


def kill_backend(compute):
    epoch = compute.value("SELECT epoch FROM varve.status")
    kill(
        wait_until(
            lambda: compute.value(
                "SELECT min(pid) FROM pg_stat_activity WHERE application_name = 'pgbench'"
            ),
            "pgbench runs",
        )
    )
    wait_until(lambda: compute.sidecar.status("t")["epoch"] > epoch, "a new epoch begins")
    wait_until(compute.accepts_connections, "the server has restarted")


def check_bank(compute, acknowledged):
    assert set(acknowledged) <= {row[0] for row in compute.sql("SELECT id FROM ledger")}
    assert_balanced(compute)
    run("pg_amcheck", "--install-missing", "--heapallindexed", "-s", "public", compute.url)


@pytest.mark.parametrize(
    "crash", [kill_sidecar, kill_redo_workers, kill_backend, kill_postmaster, kill_everything]
)
def test_no_acknowledged_commit_is_lost(crash):
    with Sidecar("store.open_layer_size=1MB") as sidecar:
        sidecar.init("t")
        compute = sidecar.compute("t").start(varve__cache_size="2MB")
        compute.sql("CREATE EXTENSION varve", "CREATE TABLE ledger (id int PRIMARY KEY)")
        run("pgbench", "-i", "-s1", compute.url)
        with Load(compute) as load:
            for _ in range(ROUNDS):
                load.wait_for_progress()
                crash(compute)
            load.wait_for_progress()
        wait_until(
            lambda: not compute.value(
                "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"
            ),
            "it is idle",
        )
        check_bank(compute, load.acknowledged)
        assert "PANIC" not in compute.log()
        compute.rebuild()
        check_bank(compute, load.acknowledged)


@pytest.mark.parametrize(
    "settings", [{"fsync": "off"}, {"wal_sync_method": "open_datasync"}], ids=str
)
def test_commits_are_durable_where_postgres_would_not_sync(compute, settings):
    compute.restart(**settings)
    compute.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) AS id")
    compute.rebuild()
    assert compute.value("SELECT count(*) FROM t") == 1000


def test_wal_that_never_reached_the_sidecar_is_dropped(compute):
    compute.sql("CREATE TABLE t (id int)")
    with compute.session() as session:
        session.sql("INSERT INTO t VALUES (1)")
        compute.sidecar.varve("down")
        with pytest.raises(psycopg2.OperationalError):
            watcher = threading.Thread(
                target=lambda: (
                    wait_until(lambda: "to store WAL" in compute.log(), "the commit waits"),
                    compute.kill(),
                )
            )
            watcher.start()
            session.sql("INSERT INTO t VALUES (2)")
        watcher.join()
    compute.sidecar.up()
    compute.start()
    compute.sql("INSERT INTO t VALUES (3)")
    assert compute.sql("TABLE t") == [(1,), (3,)]
    compute.rebuild()
    assert compute.sql("TABLE t") == [(1,), (3,)]
