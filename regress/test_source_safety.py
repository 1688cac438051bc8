"""Following does a server no harm, keeps its secrets, and does not depend on its defaults."""

import shutil
import threading

import psycopg2
import pytest

from harness import PG_MAJOR, Sidecar, parse_lsn, paused, pg_config, wait_until
from plain import Plain, caught_up, lsn_of

WAITING = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def set_live(server, name, value):
    server.sql(f"ALTER SYSTEM SET {name} = '{value}'", "SELECT pg_reload_conf()")
    wait_until(lambda: server.value(f"SHOW {name}") == value, "the setting is read")


def restart_lsn(server):
    found = server.sql("SELECT restart_lsn::text FROM pg_replication_slots WHERE NOT temporary")
    return parse_lsn(found[0][0]) if found else 0


def await_slot_past_new_segments(source):
    for _ in range(2):
        source.sql("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()")
    lsn = lsn_of(source)
    source.sql("CHECKPOINT")
    wait_until(lambda: restart_lsn(source) >= lsn, "the slot has advanced")


@pytest.mark.parametrize("is_set_before", [True, False])
def test_a_wildcard_does_not_make_it_a_synchronous_standby(source, is_set_before):
    if is_set_before:
        set_live(source, "synchronous_standby_names", "*")
    source.sidecar.varve("follow", "f", source.url)
    set_live(source, "synchronous_standby_names", "ANY 1 (*)")
    source.sql("CHECKPOINT")  # The checkpointer tells the sessions of the setting.
    commit = threading.Thread(target=source.sql, args=["INSERT INTO t VALUES (2)"])
    commit.start()
    try:
        wait_until(lambda: source.value(WAITING) == 1 or not commit.is_alive(), "it commits")
        await_slot_past_new_segments(source)
        caught_up(source, "f")
        assert source.value(WAITING) == 1
    finally:
        set_live(source, "synchronous_standby_names", "")
        commit.join()


def test_it_is_a_synchronous_standby_where_it_is_named(source):
    set_live(source, "synchronous_standby_names", "varve")
    source.sidecar.varve("follow", "f", source.url)
    lsn = parse_lsn(source.value("INSERT INTO t VALUES (2) RETURNING pg_current_wal_lsn()::text"))
    assert parse_lsn(source.sidecar.status("f")["head_lsn"]) > lsn


def test_a_standby_whose_wal_ends_inside_a_record_stops(source):
    standby = source.standby("standby")
    source.sidecar.varve("follow", "f", standby.url)
    source.sql("INSERT INTO t VALUES (2)")
    caught_up(source, "f")
    # The WAL writer flushes whole pages only, and the record's end is lost in the crash.
    emit = "SELECT pg_logical_emit_message(false, '', repeat('x', 100000))::text"
    end = parse_lsn(source.value(emit))
    wait_until(lambda: lsn_of(source) > end - 50000, "its start is flushed")
    sent = "SELECT sent_lsn::text FROM pg_stat_replication"
    wait_until(lambda: parse_lsn(standby.value(sent)) > end - 50000, "and is passed on")
    source.kill()
    standby.control("stop", "-t", "10")


def test_a_switchover_leaves_no_slot_on_the_demoted_server(source):
    sidecar, standby = source.sidecar, source.standby("standby")
    both = f"host={sidecar.root},{sidecar.root} port={source.port},{standby.port}"
    sidecar.varve("follow", "f", both + " target_session_attrs=primary")
    source.stop()
    standby.control("promote")
    wait_until(standby.slots, "the follower has moved")
    sidecar.varve("down")
    (source.pgdata / "standby.signal").touch()
    source.start()
    assert len(source.slots()) == 1
    sidecar.up()
    wait_until(lambda: not source.slots(), "the old slot is dropped")
    assert len(standby.slots()) == 1


@pytest.mark.skipif(PG_MAJOR < 18, reason="before 18, an invalidated slot still streams")
def test_an_invalidated_slot_is_replaced_while_the_wal_is_there(source):
    sidecar = source.sidecar
    source.restart(idle_replication_slot_timeout="1s", wal_keep_size="256MB")
    sidecar.varve("follow", "f", source.url)
    sidecar.varve("down")
    reason = "SELECT invalidation_reason FROM pg_replication_slots"
    wait_until(lambda: source.sql("CHECKPOINT", reason) == [("idle_timeout",)], "it is invalid")
    source.sql("INSERT INTO t VALUES (2)")
    sidecar.up()
    caught_up(source, "f")
    assert source.value(reason) is None


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_no_secret_of_the_source_is_uploaded(sidecar):
    source = Plain(sidecar).initdb()
    with (source.pgdata / "postgresql.conf").open("a") as settings:
        settings.write("archive_command = 'KEY=sesame-1 true'\n# sesame-2\n")
        settings.write("app.colour = '#00f' # sesame-7\nApp.JWT_Secret 'sesame-8'\n")
        settings.write("app.queue = 'amqp://me:sesame-9@mq'\napp.db = 'Password=sesame-10'\n")
    access = source.pgdata / "pg_hba.conf"
    access.write_text("local replication r scram-sha-256 # sesame-3\n" + access.read_text())
    (source.pgdata / "server.key").write_text("sesame-4")
    source.start(logging_collector="on", log_directory="diary", log_destination="csvlog")
    source.sql(
        "CREATE ROLE r LOGIN REPLICATION PASSWORD 'sesame-5'",
        "DO 'BEGIN RAISE LOG ''sesame-6''; END'",
    )
    bucket = sidecar.root / "bucket"
    bucket.mkdir()
    with Sidecar(f"remote.url=file://{bucket}") as first:
        first.varve("follow", "f", source.url + "&user=r&password=sesame-5")
        first.varve("down")
        first.up()
        wait_until(lambda: first.status("f")["source"]["streaming"], "it has kept the password")
        first.branch("f/b", "f")
        assert "app.jwt_secret looks like a credential" in first.varve("start", "f/b").stderr
        assert first.psql("f/b", "SHOW app.colour") == "#00f"
        first.varve("sync", "f")
        assert b"sesame" not in everything_in(bucket)
        first.varve("tenant", "delete", "f", "--force")
        assert b"sesame" not in everything_in(first.home / "sources")


@pytest.mark.parametrize("megabytes", [1, 64])
def test_every_server_starts_whatever_the_size_of_wal_segments(sidecar, megabytes):
    source = Plain(sidecar).initdb(f"--wal-segsize={megabytes}").start()
    sidecar.varve("follow", "f", source.url)
    source.sql("CREATE TABLE t AS SELECT 1 AS id", "INSERT INTO t VALUES (2)")
    caught_up(source, "f")
    assert sidecar.psql("f@now", "SELECT sum(id) FROM t") == "3"
    exported = Plain(sidecar, "exported")
    sidecar.varve("export", "f", exported.pgdata)
    assert exported.start().value("SELECT sum(id) FROM t") == 3


def test_attach_proves_that_a_new_directory_would_start(sidecar):
    library = sidecar.root / "auth_delay.so"
    shutil.copy(f"{pg_config('--pkglibdir')}/auth_delay.so", library)
    server = Plain(sidecar).initdb("--wal-segsize=64")
    server.start(shared_preload_libraries=f"varve,{library}").sql("CREATE EXTENSION varve")
    attach = "SELECT varve.attach('a', confirm => true)"
    library.unlink()
    library.write_text("no library")
    with pytest.raises(psycopg2.Error, match="no server starts.*auth_delay"):
        server.sql(attach)
    assert sidecar.json("tenant", "list") == []
    library.unlink()
    server.sql(attach, "CREATE TABLE t AS SELECT 1")
    assert sidecar.psql("a@now", "TABLE t") == "1"


def test_init_says_when_no_server_would_start(sidecar):
    cluster = Plain(sidecar).initdb()
    (cluster.pgdata / "postgresql.auto.conf").write_text("shared_preload_libraries = 'missing'\n")
    said = sidecar.refused("init", "t", "--from", cluster.pgdata)
    assert "no server starts" in said and '"missing"' in said


def test_the_sources_timeouts_and_names_do_not_matter(source):
    sidecar = source.sidecar
    source.sql("CREATE DATABASE app")
    with source.session(dbname="app") as session:
        for statement in (
            "CREATE TABLE t AS SELECT 1 AS id",
            "ALTER DATABASE postgres RENAME TO renamed",
            "ALTER DATABASE app SET default_transaction_read_only = on",
            "ALTER DATABASE app SET idle_session_timeout = 1",
            "ALTER DATABASE app SET statement_timeout = 1",
            "ALTER DATABASE app SET idle_in_transaction_session_timeout = 1",
        ):
            session.sql(statement)
        session.sql("ALTER SYSTEM SET idle_session_timeout = 1")
        session.sql("SET idle_session_timeout = 0; SELECT pg_reload_conf()")
        sidecar.varve("follow", "f", source.url)
        xid = session.value("DELETE FROM t RETURNING xmax::text")
        lsn = parse_lsn(session.value("SELECT pg_current_wal_flush_lsn()::text"))
    wait_until(lambda: parse_lsn(sidecar.status("f")["head_lsn"]) >= lsn, "it has caught up")
    assert "1 deleted" in sidecar.varve("undo", "f", "--xid", xid, "--table", "t").stderr
    script = sidecar.root / "mask.sql"
    script.write_text("SELECT pg_sleep(0.05); INSERT INTO t VALUES (2);")
    sidecar.branch("f/m", "f", "--run", script, "--database", "app")


@pytest.mark.one_major
def test_a_time_that_the_branch_may_not_have_reached_is_refused(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)

    def past_time():
        return source.value("SELECT clock_timestamp()::text")

    assert sidecar.psql(f"f@{past_time()}", "TABLE t") == "1"
    sidecar.varve("down")
    source.sql("UPDATE t SET id = 2")
    time = past_time()
    source.stop()
    sidecar.up()
    assert "is not known to have all" in sidecar.refused("psql", f"f@{time}")
    assert sidecar.psql("f@now", "TABLE t") == "1"
    assert "may have later commits" in sidecar.varve("log", "f").stderr
    source.start()
    caught_up(source, "f")
    assert sidecar.psql(f"f@{time}", "TABLE t") == "2"


@pytest.mark.one_major
def test_a_time_that_has_only_just_passed_is_not_taken_for_the_head(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)
    sender = source.value("SELECT pid FROM pg_stat_replication")
    with paused(sender):
        source.sql("UPDATE t SET id = 2")
        point = "f@" + source.value("SELECT clock_timestamp()::text")
        assert "is not known" in sidecar.refused("branch", "create", "f/b", "--from", point)
    assert sidecar.psql(point, "TABLE t") == "2"


def test_a_time_includes_the_asynchronous_commits_before_it(source):
    source.sidecar.varve("follow", "f", source.url)
    set_live(source, "wal_writer_delay", "500ms")
    for n in 2, 3, 4:
        wal = "SELECT pg_logical_emit_message(true, '', repeat('x', 20000))"
        source.sql("SET synchronous_commit = off", f"{wal}; UPDATE t SET id = {n}")
        point = "f@" + source.value("SELECT clock_timestamp()::text")
        assert source.sidecar.psql(point, "TABLE t") == str(n)


def test_a_standby_that_has_lost_its_primary_vouches_for_no_time(source):
    sidecar, standby = source.sidecar, source.standby("standby")
    sidecar.varve("follow", "f", standby.url)
    set_live(standby, "primary_conninfo", "")
    receivers = "SELECT count(*) FROM pg_stat_wal_receiver"
    wait_until(lambda: standby.value(receivers) == 0, "it is cut off")
    source.sql("UPDATE t SET id = 2")
    point = "f@" + source.value("SELECT clock_timestamp()::text")
    assert "is not known" in sidecar.refused("psql", point)


@pytest.mark.one_major
def test_a_bucket_that_takes_nothing_does_not_fill_the_source(directory):
    sidecar = directory.sidecar("remote.lag=1h", "follow.max_retained_wal=20MB")
    source = Plain(sidecar).initdb().start()
    sidecar.varve("follow", "f", source.url)
    sidecar.varve("sync", "f")

    def is_released():
        source.sql("CREATE TABLE t (); DROP TABLE t", "SELECT pg_switch_wal()")
        caught_up(source, "f")
        return restart_lsn(source) > parse_lsn(sidecar.status("f")["upload"]["lsn"]) + (16 << 20)

    wait_until(is_released, "the slot has passed the bucket")
    assert restart_lsn(source) <= lsn_of(source) - (20 << 20)
