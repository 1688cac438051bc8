"""The checkpoints that varve asks for write no buffers, and nothing depends on their doing so."""

import pytest

from harness import parse_lsn, wait_until

DIRTY = """SELECT count(*) FROM pg_buffercache
           WHERE isdirty AND relfilenode = pg_relation_filenode('t') AND relforknumber = 0"""


@pytest.fixture
def eager(sidecar):
    return sidecar.new_compute(
        shared_buffers="64MB",
        autovacuum="off",
        bgwriter_lru_maxpages=0,
        varve__checkpoint_distance="1MB",
    )


def force_checkpoint(compute):
    """With WAL that dirties no buffer."""
    begun = compute.value("SELECT pg_current_wal_insert_lsn()::text")
    compute.sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 2000000))")
    wait_until(
        lambda: parse_lsn(compute.value("SELECT redo_lsn::text FROM pg_control_checkpoint()"))
        > parse_lsn(begun) + 2000000,
        "there has been a checkpoint",
    )


def test_a_forced_checkpoint_leaves_buffers_dirty_and_loses_nothing(eager):
    eager.sql(
        "CREATE EXTENSION pg_buffercache",
        "CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)",
        "CREATE TABLE t (id int)",
        "INSERT INTO t SELECT generate_series(1, 100000)",
    )
    force_checkpoint(eager)
    assert eager.value(DIRTY) > 400
    redo = parse_lsn(eager.value("SELECT redo_lsn::text FROM pg_control_checkpoint()"))
    wait_until(
        lambda: parse_lsn(eager.sidecar.status("t")["skeleton_lsn"]) >= redo,
        "its skeleton is there",
    )
    eager.rebuild()
    assert eager.sql("SELECT count(*), sum(id) FROM t") == [(100000, 5000050000)]
    eager.sql("INSERT INTO scratch VALUES (1)", "UPDATE t SET id = 0", "CHECKPOINT")
    assert eager.value(DIRTY) == 0


@pytest.mark.parametrize("copies", [True, False])
def test_a_copy_or_a_move_of_a_database_gets_a_full_checkpoint(eager, copies):
    eager.sql("CREATE DATABASE source", f"CREATE TABLESPACE other LOCATION '{eager.sidecar.root}'")
    eager.sql(
        "CREATE TABLE t (id int)", "CREATE SEQUENCE s", "SELECT nextval('s')", dbname="source"
    )
    force_checkpoint(eager)  # Its queries set hint bits the first time.
    eager.sql("CHECKPOINT")
    # It finds nothing to write, and so the next one would be lazy too.
    force_checkpoint(eager)
    eager.sql("INSERT INTO t SELECT nextval('s') FROM generate_series(1, 500)", dbname="source")
    if copies:
        eager.sql("CREATE DATABASE copy TEMPLATE source STRATEGY FILE_COPY")
    else:
        eager.sql("ALTER DATABASE source SET TABLESPACE other")
    query = "SELECT count(*), nextval('s') FROM t"
    assert eager.sql(query, dbname="copy" if copies else "source") == [(500, 502)]


def test_a_server_that_falls_quiet_leaves_little_for_a_branch_to_replay(sidecar):
    compute = sidecar.new_compute()
    compute.sql("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 20000000))")
    end = parse_lsn(compute.value("SELECT pg_current_wal_flush_lsn()::text"))
    wait_until(lambda: parse_lsn(sidecar.status("t")["skeleton_lsn"]) >= end, "it has a skeleton")
