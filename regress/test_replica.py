"""varve start --replica: a hot standby on the branch's own pages."""

import threading

import psycopg2
import pytest

from harness import disk_usage, parse_lsn, run, wait_until
from plain import BALANCES, Plain, dump, load_pgbench, lsn_of, transactions, under_pgbench


def replica_of(sidecar, ref="t", **settings):
    # By default, a standby that has fallen behind cancels queries, and connections that begin.
    return sidecar.compute(ref).start("--replica", max_standby_streaming_delay=-1, **settings)


def catch_up(replica, primary):
    primary.sql("SELECT txid_current()")
    lsn = lsn_of(primary)
    replayed = "SELECT pg_last_wal_replay_lsn()::text"
    wait_until(lambda: parse_lsn(replica.value(replayed)) >= lsn, "the replica has caught up")


@pytest.mark.parametrize("shared_memory", ["on", "off"])
def test_balances_add_up_during_pgbench_and_vacuum(compute, shared_memory):
    load_pgbench(compute, 2)
    stop = threading.Event()

    def vacuum():
        while not stop.wait(0.2):
            compute.sql("VACUUM (TRUNCATE false)")

    thread = threading.Thread(target=vacuum)
    with under_pgbench(compute):
        replica = replica_of(compute.sidecar, varve__shared_memory=shared_memory)
        thread.start()
        try:
            seen = set()
            while len(seen) < 12:
                (sums,) = replica.sql("SELECT varve.evict()", BALANCES)
                assert len(set(sums)) == 1
                seen.add(sums)
        finally:
            stop.set()
            thread.join()
    catch_up(replica, compute)
    assert dump(replica) == dump(compute)
    assert not disk_usage(
        replica.pgdata / replica.value("SELECT pg_relation_filepath('pgbench_accounts')")
    )
    run("pg_amcheck", "--install-missing", compute.url)
    catch_up(replica, compute)
    run("pg_amcheck", "--heapallindexed", replica.url)


def test_replica_follows_schema_changes_and_restarts(compute):
    sidecar = compute.sidecar
    replica = replica_of(sidecar)
    compute.sql(
        f"CREATE TABLESPACE s LOCATION '{sidecar.root}'",
        "CREATE TABLE t TABLESPACE s AS SELECT generate_series(1, 90000) AS n",
        "CREATE INDEX ON t USING gin ((ARRAY[n]))",
        "DELETE FROM t WHERE n > 500",
        "VACUUM t",
        "INSERT INTO t SELECT generate_series(1, 9000)",
        "CREATE UNLOGGED TABLE u (n serial PRIMARY KEY)",
        "CREATE DATABASE d STRATEGY file_copy",
        "SELECT pg_switch_wal()",
    )
    compute.sql("CREATE TABLE there AS SELECT 1", dbname="d")
    compute.rebuild()
    sidecar.kill()
    sidecar.up()
    compute.sql("DROP TABLE u", "UPDATE t SET n = -n")
    catch_up(replica, compute)
    replica.sql("SELECT varve.evict()")
    assert dump(replica) == dump(compute) and replica.value("TABLE there", dbname="d") == 1
    run(
        "pg_ctl",
        "restart",
        "-D",
        replica.pgdata,
        "-l",
        replica.pgdata / "postgres.log",
        env=sidecar.environment,
    )
    compute.sql("TRUNCATE t", "DROP DATABASE d")
    catch_up(replica, compute)
    assert replica.value("SELECT count(*) FROM t") == 0


def test_paused_replica_keeps_its_pages_through_gc(compute):
    compute.sql("CREATE TABLE t AS SELECT generate_series(1, 50000) AS n")
    replica = replica_of(compute.sidecar)
    replica.sql("SELECT pg_wal_replay_pause()")
    compute.sql("DELETE FROM t", "VACUUM t")
    wait_until(
        lambda: replica.value("SELECT pg_get_wal_replay_pause_state()") == "paused", "it has paused"
    )
    wait_until(
        lambda: parse_lsn(replica.value("SELECT pg_last_wal_receive_lsn()::text"))
        >= lsn_of(compute),
        "it has received all",
    )
    compute.sidecar.varve("tenant", "set", "t", "retention=0")
    compute.sidecar.varve("gc", "t")
    assert replica.sql("SELECT varve.evict()", "SELECT count(*) FROM t") == [(50000,)]


def test_replica_needs_no_primary_and_never_becomes_one(compute):
    sidecar = compute.sidecar
    compute.sql("CREATE TABLE t AS SELECT 1 AS id")
    compute.restart(max_connections=150)
    compute.stop()
    url = sidecar.varve("start", "t", "--replica").stdout
    assert sidecar.varve("url", "t", "--replica").stdout == url
    assert "already running" in sidecar.refused("start", "t", "--replica")
    replica = sidecar.compute("t")
    replica.url = url.strip()
    try:
        assert replica.value("TABLE t") == 1
        for statement, reason in ("DELETE FROM t", "read-only"), (
            "SELECT pg_promote()",
            "cannot be promoted",
        ):
            with pytest.raises(psycopg2.Error, match=reason):
                replica.sql(statement)
        compute.start().sql("UPDATE t SET id = 2")
        catch_up(replica, compute)
        assert replica.value("TABLE t") == 2
    finally:
        sidecar.varve("stop", "t", "--replica")
    assert "no replica" in sidecar.refused("url", "t", "--replica")


def test_replica_stops_when_its_branch_is_rewound(compute):
    point = compute.value("SELECT pg_current_wal_flush_lsn()::text")
    compute.sql("CREATE TABLE t ()")
    replica = replica_of(compute.sidecar)
    compute.sidecar.varve("branch", "restore", "t", "--to", point, "--yes")
    wait_until(lambda: not replica.pid(), "it has stopped")
    assert "reset or restored" in replica.log()
    assert replica.start("--replica").value("SELECT to_regclass('t')") is None


def test_replica_of_a_followed_server(sidecar):
    source = Plain(sidecar).initdb().start()
    load_pgbench(source)
    sidecar.varve("follow", "f", source.url)
    with under_pgbench(source):
        replica = replica_of(sidecar, "f")
    catch_up(replica, source)
    assert transactions(replica) == transactions(source)


@pytest.mark.parametrize("has_replayed", [True, False])
def test_pg_ctl_promote_stops_the_replica(sidecar, has_replayed):
    sidecar.expect("a replica cannot be promoted", "startup process .* signal 6")
    sidecar.init("t")
    if has_replayed:
        sidecar.psql("t", "CREATE TABLE t ()")
    replica = replica_of(sidecar)
    run("pg_ctl", "promote", "-W", "-D", replica.pgdata)
    wait_until(lambda: not replica.pid(), "it has stopped")
    assert "cannot be promoted" in replica.log()


def test_replay_fetches_ahead(compute):
    compute.sql("CREATE TABLE t WITH (fillfactor = 50) AS SELECT generate_series(1, 200000) AS n")
    replica = replica_of(compute.sidecar, varve__readahead=0)
    compute.sql("UPDATE t SET n = 0 WHERE n % 1000 = 0")
    catch_up(replica, compute)
    assert replica.value("SELECT readahead_used FROM varve.stats") > 20
    assert replica.value("SELECT count(*) FROM t WHERE n = 0") == 200


@pytest.mark.parametrize("is_followed", [False, True])
def test_hot_standby_feedback_holds_vacuum_back(sidecar, is_followed):
    primary = Plain(sidecar).initdb().start() if is_followed else sidecar.new_compute()
    primary.sql("CREATE TABLE t AS SELECT generate_series(1, 1000) AS n")
    if is_followed:
        sidecar.varve("follow", "t", primary.url)
    replica = replica_of(sidecar, hot_standby_feedback="on", wal_receiver_status_interval=1)

    def keeps_dead_rows():
        primary.sql("DROP TABLE IF EXISTS probe", "CREATE TABLE probe AS SELECT 1")
        primary.sql("DELETE FROM probe", "VACUUM probe")
        return primary.value("SELECT pg_relation_size('probe') > 0")

    wait_until(keeps_dead_rows, "the primary has had some feedback")
    catch_up(replica, primary)
    with replica.session() as reader:
        reader.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t")
        assert all(keeps_dead_rows() for _ in range(20))
        primary.sql("DELETE FROM t", "VACUUM (TRUNCATE off) t")
        catch_up(replica, primary)
        assert reader.value("SELECT count(*) FROM t") == 1000
    replica.stop("--replica")
    wait_until(lambda: not keeps_dead_rows(), "the primary has let go")


def test_a_replica_opens_beside_a_transaction_with_many_subtransactions(compute):
    compute.sql("CREATE TABLE t (n int)")
    with compute.session() as writer:
        writer.sql("BEGIN;" + "SAVEPOINT s; INSERT INTO t VALUES (1);" * 200)
        for _ in range(2):
            compute.sql("INSERT INTO t VALUES (2)", "CHECKPOINT")
            redo = parse_lsn(compute.value("SELECT redo_lsn::text FROM pg_control_checkpoint()"))
            wait_until(
                lambda: parse_lsn(compute.sidecar.status("t")["skeleton_lsn"]) >= redo,
                "its skeleton is there",
            )
        replica = replica_of(compute.sidecar)
        assert replica.value("SELECT count(*) FROM t") == 2
        writer.sql("COMMIT")
    catch_up(replica, compute)
    assert replica.value("SELECT count(*) FROM t") == 202
