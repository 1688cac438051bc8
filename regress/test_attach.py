"""varve.attach() and varve.detach(): moving a running cluster onto the sidecar and back."""

import contextlib
import shutil
import threading

import psycopg2
import pytest

import varve_pb2 as pb
from harness import SMALL, disk_usage, kill, run, wait_until
from plain import (
    Plain,
    assert_balanced,
    assert_sound,
    dump,
    load_pgbench,
    transactions,
    under_pgbench,
    wait_for_more,
)

ATTACH = "SELECT varve.attach('a', confirm => true)"
DETACH = "SELECT varve.detach()"
CONNECTION = "SELECT connection FROM varve.status"


@pytest.fixture
def server(sidecar):
    plain = Plain(sidecar).initdb().start(shared_preload_libraries="varve", **SMALL)
    plain.sql("CREATE EXTENSION varve")
    return plain


def without_library(server):
    """The same directory, under pg_ctl and with no varve."""
    plain = Plain(server.sidecar)
    plain.pgdata = server.pgdata
    return plain.start(shared_preload_libraries="")


def tenants(sidecar):
    return [each["tenant"] for each in sidecar.json("tenant", "list")]


def in_background(server, statement):
    def work():
        with contextlib.suppress(psycopg2.Error):
            server.sql(statement)

    thread = threading.Thread(target=work)
    thread.start()
    return thread


def test_there_and_back_under_load(server):
    sidecar = server.sidecar
    load_pgbench(server, 5)
    server.sql(
        "CREATE UNLOGGED TABLE u AS SELECT 1 AS n",
        "CREATE SEQUENCE s",
        "SELECT nextval('s')",
        "CHECKPOINT",
    )
    assert disk_usage(server.pgdata / "base") > 80_000_000
    with under_pgbench(server), server.session() as session:
        session.sql(ATTACH)
        assert any("MB" in notice for notice in session.connection.notices)
        wait_for_more(server)
        server.sql("SELECT varve.evict()")
    assert disk_usage(server.pgdata / "base") < 5_000_000 and server.slots() == []
    assert server.sql("SELECT nextval('s'), n FROM u") == [(2, 1)]
    assert server.value("SHOW full_page_writes") == "off"
    server.sql("DROP TABLE u", "DROP SEQUENCE s")
    expected = dump(server)

    server.kill()
    shutil.rmtree(server.pgdata)
    assert "attached" in sidecar.refused("start", "a")
    compute = sidecar.compute("a").start("--take-over")
    assert dump(compute) == expected
    with under_pgbench(compute):
        compute.sql(DETACH)
        wait_for_more(compute)
    expected = dump(compute)
    assert (
        compute.value(CONNECTION) == "detached" and compute.value("SHOW full_page_writes") == "on"
    )
    assert (compute.pgdata / "varve/cache").stat().st_size == 0
    assert_balanced(sidecar.compute("a").start())

    compute.kill()
    (compute.pgdata / "postmaster.pid").unlink()
    sidecar.varve("tenant", "delete", "a", "--force")
    plain = without_library(compute)
    assert dump(plain) == expected
    assert_balanced(plain)
    assert_sound(plain)


def test_attached_server_restarts_and_needs_the_library(server):
    load_pgbench(server)
    server.sql(ATTACH, "CREATE TABLE t AS SELECT 1 AS id")
    expected = dump(server)
    with server.session() as session:
        kill(session.value("SELECT pg_backend_pid()"))
    wait_until(
        lambda: "reinitializing" in server.log() and server.accepts_connections(),
        "it has restarted",
    )
    assert dump(server) == expected
    server.stop()
    server.start(check=False, shared_preload_libraries="")
    assert "varve_must_be_in_shared_preload_libraries" in server.log() and not server.pid()
    server.start(shared_preload_libraries="varve")
    assert dump(server) == expected and server.value(CONNECTION) == "connected"
    assert "attached" in server.sidecar.refused(
        "branch", "restore", "a", "--to", "1 second ago", "--yes"
    )
    assert (
        "no data"
        in run(
            "pg_basebackup",
            "-d",
            server.url,
            "-D",
            server.sidecar.root / "copy",
            "-c",
            "fast",
            check=False,
        ).stderr
    )


def test_again_and_again_in_one_session(server):
    load_pgbench(server)
    with under_pgbench(server), server.session() as session:
        for name in "abc":
            session.sql(f"SELECT varve.attach('{name}', true)")
            session.sql("SELECT varve.evict()")
            wait_for_more(server, 50)
            session.sql(DETACH)
            wait_for_more(server, 50)
    server.kill()
    assert_balanced(server.start())
    assert_sound(server)


def test_transaction_that_spans_the_attach_keeps_its_own_view(server):
    with server.session() as old:
        old.sql("CREATE TABLE t (n int)")
        old.sql("BEGIN; INSERT INTO t SELECT generate_series(1, 50000)")
        old.sql("DECLARE c CURSOR FOR SELECT count(*) FROM t")
        old.sql("INSERT INTO t SELECT generate_series(1, 50000)")
        server.sql("CHECKPOINT")
        attaching = in_background(server, ATTACH)
        wait_until(lambda: server.value(CONNECTION) == "connected", "it is attached")
        old.sql("DELETE FROM t WHERE n <= 1000")
        server.sql("SELECT varve.evict()")
        with pytest.raises(psycopg2.Error, match="being attached"):
            server.sql("CREATE DATABASE d STRATEGY file_copy")
        assert old.value("FETCH c") == 50000
        old.sql("COMMIT")
    attaching.join()
    wait_until(lambda: disk_usage(server.pgdata / "base") < 3_000_000, "the space is freed")
    server.sql("SELECT varve.evict()")
    assert server.value("SELECT count(*) FROM t") == 98000


def test_schema_changes_during_both_moves(server):
    load_pgbench(server, 3)
    stop, failures = threading.Event(), []

    def churn():
        try:
            while not stop.is_set():
                server.sql(
                    "CREATE TABLE c AS SELECT generate_series(1, 20000) AS n",
                    "CREATE INDEX ON c (n)",
                    "DELETE FROM c WHERE n > 100",
                    "VACUUM c",
                    "INSERT INTO c SELECT generate_series(101, 5000)",
                    "DROP TABLE IF EXISTS d, u",
                    "ALTER TABLE c RENAME TO d",
                    "CREATE UNLOGGED TABLE u AS TABLE d",
                    "CREATE INDEX ON u (n)",
                )
        except psycopg2.Error as error:
            failures.append(error)

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        server.sql(ATTACH, "SELECT varve.evict()", DETACH)
    finally:
        stop.set()
        thread.join()
    assert failures == []
    server.restart()
    assert server.sql("SELECT count(*), sum(n) FROM d NATURAL JOIN u") == [(5000, 5000 * 5001 // 2)]
    assert_sound(server)


MOMENTS = {
    "attach_copying": (
        ATTACH,
        lambda s: list(s.sidecar.home.glob("tenants/.draft-*/branches/*/layers/*")),
    ),
    "attach_copied": (ATTACH, lambda s: (s.sidecar.home / "tenants/a").exists()),
    "attach_committed": (ATTACH, lambda s: (s.pgdata / "varve/claim").exists()),
    "detach_filling": (
        DETACH,
        lambda s: (s.pgdata / "global/1262").stat().st_blocks
        or (s.pgdata / "base/1/1259").stat().st_blocks,
    ),
    "detach_committed": (DETACH, lambda s: not (s.pgdata / "varve/claim").exists()),
}


@pytest.mark.parametrize("moment", MOMENTS)
def test_crash_in_the_middle(server, moment):
    statement, has_come = MOMENTS[moment]
    load_pgbench(server, 4)
    if statement == DETACH:
        server.sql(ATTACH)
    with under_pgbench(server, must_survive=False):
        committed = transactions(server)
        moving = in_background(server, statement)
        while moving.is_alive() and not has_come(server):
            pass
        server.kill()
        moving.join()
    server.start()
    assert transactions(server) >= committed
    assert_balanced(server)
    if server.value(CONNECTION) == "connected":
        assert disk_usage(server.pgdata / "base") < 5_000_000
        server.sql(DETACH)
    elif statement == ATTACH:
        wait_until(lambda: tenants(server.sidecar) == [], "the tenant is gone")
    wait_until(
        lambda: [path.name for path in (server.pgdata / "varve").iterdir()] == ["cache"],
        "it has let go",
    )
    assert server.slots() == []
    server.stop()
    assert_sound(without_library(server))


def test_refusals_leave_the_server_as_it_was(server):
    sidecar = server.sidecar
    server.sql("CREATE TABLE t AS SELECT 1 AS id", "CREATE ROLE r")
    sidecar.init("taken")
    settings = (server.pgdata / "postgresql.auto.conf").read_text()

    def refused(reason, *statements):
        with pytest.raises(psycopg2.Error, match=reason):
            server.sql(*statements)
        assert server.slots() == [] and server.value(CONNECTION) == "detached"
        assert (server.pgdata / "postgresql.auto.conf").read_text() == settings

    refused("pgBackRest", "SELECT varve.attach('a')")
    refused("not a valid tenant name", "SELECT varve.attach('../a', true)")
    refused("already exists", "SELECT varve.attach('taken', true)")
    refused("permission denied", "SET ROLE r", ATTACH)
    refused("transaction block", "BEGIN", ATTACH)
    refused("not on a branch", DETACH)
    server.restart(max_replication_slots=0)
    refused("max_replication_slots", ATTACH)
    server.restart(max_replication_slots=5, max_worker_processes=1)
    refused("max_worker_processes", ATTACH)
    server.restart(max_worker_processes=8, wal_level="minimal", max_wal_senders=0)
    refused("minimal", ATTACH)

    file = server.pgdata / server.value("SELECT pg_relation_filepath('t')")
    server.stop()
    whole = file.read_bytes()
    file.write_bytes(whole[:-1] + b"!")
    server.start(wal_level="replica")
    refused("fails its checksum", ATTACH)
    file.write_bytes(whole)
    sidecar.varve("down")
    refused("varve up", ATTACH)
    sidecar.up()
    assert tenants(sidecar) == ["taken"]
    server.sql(ATTACH)
    with pytest.raises(psycopg2.Error, match="already on a/main"):
        server.sql(ATTACH)


def test_sidecar_that_dies_during_a_detach(server):
    load_pgbench(server, 4)
    server.sql(
        ATTACH,
        "SELECT varve.evict()",
        "ALTER SYSTEM SET varve.timeout = 500",
        "SELECT pg_reload_conf()",
    )
    expected = dump(server)
    detaching = in_background(server, DETACH)
    while detaching.is_alive() and not (server.pgdata / "base/1/1259").stat().st_blocks:
        pass
    server.sidecar.kill()
    detaching.join(3)
    server.sidecar.up()
    detaching.join()
    assert dump(server) == expected
    if server.value(CONNECTION) == "connected":
        wait_until(lambda: disk_usage(server.pgdata / "base") < 5_000_000, "the space is freed")
        server.sql(DETACH)
    assert_sound(server)


def test_tablespace_shared_with_another_version_is_left_alone(server):
    space = server.sidecar.root / "space"
    space.mkdir()
    server.sql(
        f"CREATE TABLESPACE s LOCATION '{space}'", "CREATE TABLE t TABLESPACE s AS SELECT 1 AS id"
    )
    others = space / "PG_14_202107181/5/16385"
    others.parent.mkdir(parents=True)
    others.write_bytes(b"x" * 8192)
    server.sql(ATTACH)
    server.restart()
    assert server.value("TABLE t") == 1 and others.read_bytes() == b"x" * 8192
    server.sidecar.branch("a/b", "a")
    assert server.sidecar.psql("a/b", "TABLE t") == "1"
    server.sql(DETACH)
    assert_sound(server)


def test_plain_standby_still_gets_full_pages(server):
    standby = server.standby("standby")
    server.sql(ATTACH, "CREATE TABLE t AS SELECT 1 AS id")
    server.restart()
    assert server.value("SHOW full_page_writes") == "on"
    wait_until(lambda: standby.value("SELECT to_regclass('t') IS NOT NULL"), "the standby has it")


@pytest.mark.one_major
def test_detached_directory_is_never_removed(sidecar):
    sidecar.init("t")
    sidecar.psql("t", "CREATE EXTENSION varve", "CREATE TABLE t AS SELECT 1 AS id", DETACH)
    sidecar.varve("stop", "t")
    assert "has been detached" in sidecar.refused("start", "t")
    sidecar.varve("tenant", "delete", "t")
    assert (
        without_library(Plain(sidecar, sidecar.home / "computes/t/main/data")).value("TABLE t") == 1
    )


@pytest.mark.one_major
def test_directory_that_is_attached_anew_outlives_its_old_tenant(sidecar):
    sidecar.init("t")
    url = sidecar.varve("start", "t").stdout.strip()
    sidecar.psql(
        "t", "CREATE EXTENSION varve", "CREATE UNLOGGED TABLE u AS SELECT 7", DETACH, ATTACH
    )
    sidecar.varve("tenant", "delete", "t")
    assert run("psql", "-XAt", url, "-c", "TABLE u").stdout == "7\n"


@pytest.mark.one_major
def test_copy_made_during_the_attach_cannot_delete_the_tenant(server):
    server.sql(ATTACH, "CREATE TABLE t AS SELECT 1", "CHECKPOINT")
    wait_until(lambda: len(server.sidecar.files("skeletons/*.skeleton")) > 1, "it has uploaded")
    token = (server.pgdata / "varve/claim").read_text().split()[2]
    server.kill()
    request = pb.ReleaseRequest(tenant="a", branch="main", token=token, discard=True)
    server.sidecar.rpc("Release", [request], pb.Done)
    assert server.start().value("TABLE t") == 1


@pytest.mark.parametrize(
    "settings", [{"fsync": "off"}, {"wal_sync_method": "open_datasync"}], ids=str
)
def test_commits_reach_the_sidecar_however_the_server_syncs(server, settings):
    server.restart(**settings)
    assert all(server.value(f"SHOW {name}") == value for name, value in settings.items())
    server.sql(ATTACH, "CREATE TABLE t AS SELECT 1")
    server.kill()
    assert server.sidecar.compute("a").start("--take-over").value("TABLE t") == 1
