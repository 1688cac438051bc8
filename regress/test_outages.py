"""While the sidecar is down, reads and commits wait, say why, and go on when it is back."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest

from harness import PG_MAJOR, children, is_alive, kill, pause, wait_until

READ = "SELECT count(*) FROM cold"
COMMIT = "INSERT INTO warm VALUES (1)"


class Outage:
    """Two sessions that have all they need in memory, but for the pages of table `cold`."""

    def __init__(self, compute, pool):
        self.compute, self.sidecar, self.pool = compute, compute.sidecar, pool
        compute.restart(autovacuum="off", shared_buffers="16MB")
        compute.sql(
            "CREATE TABLE cold AS SELECT generate_series(1, 50000) AS id",
            "CREATE TABLE warm (id int)",
            "SELECT varve.evict()",
        )
        self.session, self.watcher = compute.session(), compute.session()
        for statement in (COMMIT, READ + " WHERE ctid = '(0,1)'", "EXPLAIN " + READ):
            self.session.sql(statement)
        self.wait_event()
        self.connection()

    def wait_event(self, session=None):
        return self.watcher.value(
            f"""SELECT wait_event FROM pg_stat_activity
            WHERE pid = {(session or self.session).connection.info.backend_pid} AND state = 'active'
            UNION ALL SELECT NULL"""
        )

    def connection(self):
        return self.watcher.value("SELECT connection FROM varve.status")

    def begin(self, statement, event):
        """Starts a statement, and returns its future once it waits for the sidecar."""
        future = self.pool.submit(self.session.sql, statement)
        names = (event if PG_MAJOR >= 17 else "Extension", "WALWrite")
        wait_until(lambda: self.wait_event() in names, "it waits for the sidecar")
        return future


@pytest.fixture
def compute(compute, request):
    if hasattr(request, "param"):
        compute.restart(varve__shared_memory=request.param)
    return compute


on_both_transports = pytest.mark.parametrize("compute", ["on", "off"], indirect=True)


@pytest.fixture
def outage(compute):
    with ThreadPoolExecutor() as pool:
        made = Outage(compute, pool)
        with made.session, made.watcher:
            yield made
            compute.kill()


def test_read_waits_and_goes_on(outage):
    outage.sidecar.kill()
    read = outage.begin(READ, "VarveGetPage")
    pid = outage.session.connection.info.backend_pid
    wait_until(
        lambda: f'[{pid}] LOG:  varve: waiting for the sidecar at "{outage.sidecar.socket}"'
        in outage.compute.log(),
        "the log says why",
    )
    assert outage.connection() == "disconnected"
    outage.sidecar.up()
    assert read.result(60) == [(50000,)]
    assert outage.connection() == "connected"


def test_read_can_be_cancelled(outage):
    outage.sidecar.varve("down")
    read = outage.begin(READ, "VarveGetPage")
    outage.session.connection.cancel()
    with pytest.raises(psycopg2.errors.QueryCanceled):
        read.result(60)
    outage.sidecar.up()
    assert outage.session.value(READ) == 50000


def test_answer_to_a_cancelled_read_is_not_taken_for_the_next(outage):
    outage.session.sql("SET statement_timeout = '200ms'")
    pause(outage.sidecar.pid())
    try:
        with pytest.raises(psycopg2.errors.QueryCanceled):
            outage.session.sql("SELECT id FROM cold WHERE ctid = '(7,1)'")
    finally:
        os.kill(outage.sidecar.pid(), signal.SIGCONT)
    outage.session.sql("RESET statement_timeout")
    assert outage.session.value("SELECT id FROM cold WHERE ctid = '(9,1)'") == 9 * 226 + 1


def test_read_times_out_and_names_the_sidecar(outage):
    outage.session.sql("SET varve.timeout = '300ms'")
    outage.sidecar.varve("down")
    with pytest.raises(psycopg2.errors.IoError, match=f"sidecar at .{outage.sidecar.socket}"):
        outage.session.sql(READ)


@on_both_transports
def test_commit_is_not_acknowledged_without_the_sidecar(outage):
    outage.session.sql("SET varve.timeout = '1ms'")
    outage.sidecar.kill()
    commit = outage.begin(COMMIT, "VarveAppendWal")
    outage.session.connection.cancel()
    wait_until(lambda: "to store WAL" in outage.compute.log(), "the log says why")
    with pytest.raises(TimeoutError):
        commit.result(0.5)
    assert outage.watcher.value("SELECT count(*) FROM warm") == 1
    outage.sidecar.up()
    commit.result(60)
    outage.compute.rebuild()
    assert outage.compute.value("SELECT count(*) FROM warm") == 2


def test_waiting_backends_exit_when_the_postmaster_dies(outage):
    second = outage.compute.session()
    second.sql(f"BEGIN; {COMMIT}")
    outage.sidecar.kill()
    outage.begin(COMMIT, "VarveAppendWal")
    outage.pool.submit(second.sql, "COMMIT")
    wait_until(lambda: outage.wait_event(second) == "WALWrite", "one waits for another's lock")
    backends = children(outage.compute.pid())
    kill(outage.compute.pid())
    try:
        wait_until(lambda: not any(map(is_alive, backends)), "they are gone")
    finally:
        kill(*filter(is_alive, backends))
    outage.sidecar.up()
    assert outage.compute.start().value("SELECT count(*) FROM warm") == 1


def test_crash_restart_waits_for_the_sidecar(outage):
    compute = outage.compute
    outage.sidecar.kill()
    kill(outage.session.connection.info.backend_pid)
    wait_until(lambda: f"[{compute.pid()}] LOG:  varve: waiting" in compute.log(), "it waits")
    outage.sidecar.up()
    wait_until(compute.accepts_connections, "the server is back")
    assert compute.value(READ) == 50000


@on_both_transports
def test_record_that_spans_a_sidecar_restart_is_sent_again(compute):
    # WAL is synced at each segment's end, which here is in the middle of the record.
    with ThreadPoolExecutor() as pool, compute.session() as session:
        session.sql("CREATE TABLE t (id int)")
        emit = pool.submit(
            session.sql,
            """BEGIN; INSERT INTO t VALUES (1);
            SELECT pg_logical_emit_message(true, 'long', repeat('x', 200000000)); COMMIT""",
        )
        wait_until(
            lambda: len(list((compute.pgdata / "pg_wal").glob("0*"))) > 3 or emit.done(),
            "part of it has been sent",
        )
        compute.sidecar.kill()
        compute.sidecar.up()
        emit.result(120)
    compute.rebuild()
    assert compute.sql("TABLE t") == [(1,)]
