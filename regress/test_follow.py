"""varve follow: the history of a server that has no extension."""

import shutil
import threading

import grpc
import pytest

import varve_pb2 as pb
from harness import Sidecar, parse_lsn, pg_config, run, wait_until
from plain import (
    Plain,
    assert_balanced,
    caught_up,
    dump,
    load_pgbench,
    lsn_of,
    paused,
    under_pgbench,
    wait_for_more,
)

ROWS = "SELECT string_agg(id::text, ',' ORDER BY id) FROM t"


def rows_now(source, branch):
    caught_up(source, "f")
    source.sidecar.branch(f"f/{branch}", "f")
    return source.sidecar.psql(f"f/{branch}", ROWS)


def require_password(source, *roles):
    rules = "".join(f"local all,replication {role} scram-sha-256\n" for role in roles)
    access = source.pgdata / "pg_hba.conf"
    access.write_text(rules + access.read_text())
    source.restart()
    return f"host={source.sidecar.root} port={source.port}"


@pytest.mark.parametrize("checksums", [True, False])
def test_branches_match_dumps_taken_at_the_time(sidecar, checksums):
    source = Plain(sidecar).initdb(checksums=checksums).start(full_page_writes=checksums)
    load_pgbench(source, 2)
    moments = {}
    with under_pgbench(source):
        said = sidecar.varve("follow", "f", source.url).stderr
        for work in (
            "SELECT",
            "VACUUM pgbench_accounts",
            "CHECKPOINT",
            "CREATE INDEX ON pgbench_history (aid)",
            "SELECT pg_switch_wal()",
        ):
            source.sql(work)
            wait_for_more(source)
            with paused(source):
                clock = len(moments) % 2 == 0
                point = "now()" if clock else "pg_current_wal_flush_lsn()"
                moments[source.value(f"SELECT {point}::text")] = dump(source)
    assert "max_slot_wal_keep_size is unlimited" in said
    caught_up(source, "f")
    for number, (point, expected) in enumerate(moments.items()):
        sidecar.branch(f"f/b{number}", f"f@{point}")
        branch = sidecar.compute(f"f/b{number}").start()
        assert dump(branch) == expected
        run("pg_amcheck", "--install-missing", "--heapallindexed", branch.url)
        branch.kill()


def test_copy_of_a_server_whose_relations_come_and_go(source):
    load_pgbench(source, 3)
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            source.sql(
                "CREATE TABLE c AS SELECT generate_series(1, 20000) AS n",
                "CREATE INDEX ON c (n)",
                "DELETE FROM c WHERE n > 100",
                "VACUUM c",
                "DROP TABLE IF EXISTS d",
                "ALTER TABLE c RENAME TO d",
                "VACUUM FULL pg_class",
            )

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        source.sidecar.varve("follow", "f", source.url)
    finally:
        stop.set()
        thread.join()
    source.sidecar.branch("f/first", "f@" + source.sidecar.status("f")["start_lsn"])
    run(
        "pg_amcheck",
        "--install-missing",
        "--heapallindexed",
        source.sidecar.compute("f/first").start().url,
    )
    caught_up(source, "f")
    source.sidecar.branch("f/last", "f")
    assert dump(source.sidecar.compute("f/last").start()) == dump(source)


def test_restarts_of_either_side(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)
    source.restart(max_prepared_transactions=5)
    source.sql("BEGIN", "INSERT INTO t VALUES (9)", "PREPARE TRANSACTION 'p'")
    source.sql("INSERT INTO t VALUES (2)")
    source.kill()
    wait_until(lambda: sidecar.status("f")["problem"], "the loss is noticed")
    sidecar.kill()
    source.start().sql("INSERT INTO t VALUES (3)", "SELECT pg_switch_wal()", "CHECKPOINT")
    sidecar.up()
    assert rows_now(source, "b") == "1,2,3"
    assert sidecar.psql("f/b", "COMMIT PREPARED 'p'", ROWS) == "1,2,3,9"
    status = sidecar.status("f")
    assert (
        status["writer"] == "followed" and status["source"]["streaming"] and not status["problem"]
    )


def test_source_that_crashed_inside_a_record(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)
    sidecar.varve("down")
    source.sql(
        "SELECT pg_switch_wal()", "SELECT pg_logical_emit_message(true, 'x', repeat('x', 20 << 20))"
    )
    last = source.value("SELECT pg_walfile_name(pg_current_wal_lsn())")
    source.stop("immediate")
    (source.pgdata / "pg_wal" / last).unlink()
    source.start().sql("INSERT INTO t VALUES (2)")
    assert (
        "OVERWRITE_CONTRECORD"
        in run("pg_waldump", source.pgdata / "pg_wal" / last, check=False).stdout
    )
    sidecar.up()
    assert rows_now(source, "b") == "1,2"


@pytest.mark.parametrize("standby_is_behind", [False, True])
def test_promotion(source, standby_is_behind):
    sidecar = source.sidecar
    standby = source.standby("standby")
    sidecar.varve("follow", "f", source.url)
    source.sql("INSERT INTO t VALUES (2)")
    wait_until(lambda: standby.value(ROWS) == "1,2", "the standby has it")
    if standby_is_behind:
        standby.sql("SELECT pg_promote()")
        source.sql("INSERT INTO t VALUES (7)")
        caught_up(source, "f")
    source.stop()
    if not standby_is_behind:
        standby.sql("SELECT pg_promote()")
    standby.sql("INSERT INTO t VALUES (3)", "CHECKPOINT", "INSERT INTO t VALUES (4)")
    sidecar.varve("follow", "f", standby.url)
    assert rows_now(standby, "b") == "1,2,3,4"
    if standby_is_behind:
        assert sidecar.psql("f/main-before-failover-1", ROWS) == "1,2,7"
    standby.restart()
    standby.sql("INSERT INTO t VALUES (5)")
    assert rows_now(standby, "c") == "1,2,3,4,5"


def test_following_a_standby_through_its_promotion(source):
    standby = source.standby("standby")
    source.sidecar.varve("follow", "f", standby.url)
    standby.sql("SELECT pg_promote()", "INSERT INTO t VALUES (2)")
    assert rows_now(standby, "b") == "1,2"
    source.sidecar.varve("follow", "second", standby.url)
    source.sidecar.branch("second/b", "second")
    assert source.sidecar.psql("second/b", ROWS) == "1,2"


def test_skeletons_roll_forward():
    with Sidecar("follow.skeleton_distance=1MB") as sidecar:
        source = (
            Plain(sidecar)
            .initdb()
            .start(max_prepared_transactions=5, track_commit_timestamp="on", work_mem="7MB")
        )
        sidecar.varve("follow", "f", source.url)
        sidecar.varve("tenant", "set", "f", "retention=0")
        load_pgbench(source)
        source.sql(
            "CREATE TABLE t AS SELECT 1 AS id",
            "CREATE DATABASE other",
            "CREATE UNLOGGED TABLE u (n serial)",
        )
        source.sql("BEGIN", "SELECT FROM t FOR SHARE", "PREPARE TRANSACTION 'p'")
        source.sql("SELECT FROM t FOR SHARE")
        with under_pgbench(source):
            for _ in range(2):
                source.sql(
                    "SELECT pg_switch_wal()", "SELECT txid_current()", "SELECT pg_switch_wal()"
                )
                before = lsn_of(source)
                source.sql("CHECKPOINT")
                wait_until(
                    lambda: parse_lsn(sidecar.status("f")["skeleton_lsn"]) >= before,
                    "a skeleton is made",
                )
                sidecar.varve("gc", "f")
        caught_up(source, "f")
        sidecar.branch("f/b", "f")
        branch = sidecar.compute("f/b").start()
        assert dump(branch) == dump(source)
        when = "SELECT pg_xact_commit_timestamp(xmin) FROM t"
        assert branch.value(when) == source.value(when) and branch.value("SHOW work_mem") == "7MB"
        branch.sql("COMMIT PREPARED 'p'", "INSERT INTO u DEFAULT VALUES")
        assert branch.value("SELECT 1", dbname="other") == 1
        assert_balanced(branch)


def test_branch_starts_whatever_the_sources_settings_name(sidecar):
    source = Plain(sidecar).initdb("-U", "boss")
    outside, space = sidecar.root / "etc", sidecar.root / "space"
    outside.mkdir()
    space.mkdir()
    library = outside / "only_there.so"
    shutil.copy(run("pg_config", "--pkglibdir").stdout.strip() + "/auth_delay.so", library)
    for name in ("postgresql.conf", "pg_hba.conf", "pg_ident.conf"):
        shutil.move(source.pgdata / name, outside / name)
    with (outside / "postgresql.conf").open("a") as settings:
        settings.write(
            f"data_directory = '{source.pgdata}'\n"
            f"shared_preload_libraries = '{library}, pg_stat_statements'\n"
            "timezone = 'Asia/Tokyo'\nshared_buffers = 200MB\n"
        )
    (source.pgdata / "postgresql.auto.conf").write_text("app.colour = 'blue'\narchive_mode = on\n")
    source.start(config_file=outside / "postgresql.conf", hba_file=outside / "pg_hba.conf")
    source.url += "&user=boss"
    source.sql(
        f"CREATE TABLESPACE s LOCATION '{space}'", "CREATE TABLE t TABLESPACE s AS SELECT 1 AS id"
    )
    sidecar.varve("follow", "f", source.url)
    library.unlink()
    sidecar.branch("f/b", "f")
    branch = sidecar.compute("f/b")
    started = sidecar.varve("start", "f/b", "--pgdata", branch.pgdata)
    branch.url = started.stdout.strip()
    assert "only_there.so" in started.stderr
    shown = [
        branch.value(f"SHOW {name}")
        for name in ("timezone", "app.colour", "archive_mode", "shared_buffers")
    ]
    assert shown == ["Asia/Tokyo", "blue", "off", "128MB"]
    branch.sql("CREATE EXTENSION pg_stat_statements", "SELECT FROM pg_stat_statements")
    assert branch.value(ROWS) == "1"
    branch.sql("DROP TABLE t", "CHECKPOINT", "DROP TABLESPACE s")
    assert source.value(ROWS) == "1" and list(space.glob("*/*/*"))


@pytest.mark.one_major
def test_passwords_come_from_anywhere_and_show_nowhere(source):
    sidecar = source.sidecar
    source.sql("CREATE ROLE r LOGIN REPLICATION PASSWORD 'sesame'")
    address = require_password(source, "r")
    passwords, services = sidecar.root / "pgpass", sidecar.root / "services"
    passwords.write_text("*:*:*:r:sesame\n")
    passwords.chmod(0o600)
    services.write_text("[s]\nuser=r\npassword=sesame\n" + address.replace(" ", "\n") + "\n")
    said = sidecar.varve("follow", "url", source.url.replace("///", "//r:sesame@/")).stderr
    sidecar.environment["PGSERVICEFILE"] = str(services)
    said += sidecar.varve("follow", "service", "service=s").stderr
    sidecar.environment["PGPASSFILE"] = str(passwords)
    said += sidecar.varve("follow", "f", f"{address} user=r").stderr
    for wrong in (
        "postgresql://r:sesame@[nowhere",
        "password=open sesame",
        f"{address} user=r password=sesame2",
    ):
        said += sidecar.refused("follow", "g", wrong)
    passwords.unlink()
    source.restart()
    source.sql("INSERT INTO t VALUES (2)")
    assert rows_now(source, "b") == "1,2" and len(source.slots()) == 3
    for words in (["status"], ["status", "--json"], ["tenant", "list", "--json"]):
        said += sidecar.varve(*words).stdout
    assert "sesame" not in said + sidecar.log()


def test_failures_name_their_cure_and_leave_nothing(source):
    sidecar = source.sidecar
    source.sql("CREATE ROLE r LOGIN REPLICATION PASSWORD 'sesame'", "CREATE ROLE plain LOGIN")
    address = require_password(source, "r")
    assert ".pgpass" in sidecar.refused("follow", "f", f"{address} user=r password=wrong")
    assert "ALTER ROLE" in sidecar.refused("follow", "f", f"{address} user=plain")
    source.restart(max_wal_senders=1)
    assert "Raise the source's max_wal_senders" in sidecar.refused("follow", "f", address)
    source.restart(max_wal_senders=5, max_replication_slots=1)
    source.sql("SELECT pg_create_physical_replication_slot('other')")
    assert "Drop a replication slot" in sidecar.refused("follow", "f", address)
    source.sql("SELECT pg_drop_replication_slot('other')")

    file = source.pgdata / source.value("SELECT pg_relation_filepath('t')")
    source.stop()
    whole = file.read_bytes()
    file.write_bytes(whole[:-1] + b"!")
    source.start()
    assert "checksum" in sidecar.refused("follow", "f", address)
    wait_until(lambda: not source.slots(), "the temporary slot is gone")
    assert sidecar.json("tenant", "list") == [] and not list(sidecar.home.glob("tenants/.*"))
    file.write_bytes(whole)
    sidecar.varve("follow", "f", address)
    assert len(source.slots()) == 1
    other = Plain(sidecar, "other").initdb("-U", "other").start()
    other.url += "&user=other"
    assert "another cluster" in sidecar.refused("follow", "f", other.url)


def test_wal_that_the_source_has_removed(source, monkeypatch):
    sidecar = source.sidecar
    with monkeypatch.context() as patch:
        patch.setitem(sidecar.environment, "LANGUAGE", "de")
        source.restart(max_slot_wal_keep_size="16MB", min_wal_size="32MB", lc_messages="C.UTF-8")
    assert "unlimited" not in sidecar.varve("follow", "f", source.url).stderr
    sidecar.varve("down")
    for _ in range(4):
        source.sql("INSERT INTO t VALUES (2)", "SELECT pg_switch_wal()", "CHECKPOINT")
    sidecar.up()
    assert "follow the server anew" in wait_until(
        lambda: sidecar.status("f")["problem"], "it is noticed"
    )
    assert ("wurde schon entfernt" in source.log()) == ("--enable-nls" in pg_config("--configure"))
    wait_until(lambda: not source.slots(), "the useless slot is dropped")
    sidecar.branch("f/b", "f")
    assert sidecar.psql("f/b", ROWS) == "1"


@pytest.mark.one_major
def test_followed_branch_has_no_other_writer_until_it_is_taken_over(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)
    assert "--take-over" in sidecar.refused("start", "f")
    point = sidecar.status("f")["head_lsn"]
    assert "followed" in sidecar.refused("branch", "restore", "f", "--to", point, "--yes")
    epoch = sidecar.status("f")["epoch"]
    (folder,) = (sidecar.home / "tenants/f/branches").iterdir()
    posing = pb.AppendWalRequest(branch={"tenant": "f", "epoch": epoch, "id": folder.name})
    with pytest.raises(grpc.RpcError, match="another primary"):
        sidecar.rpc("AppendWal", [posing], pb.AppendWalResponse)
    heir = sidecar.compute("f").start("--take-over")
    source.sql("INSERT INTO t VALUES (2)")
    heir.sql("INSERT INTO t VALUES (3)")
    wait_until(lambda: not source.slots(), "the slot is dropped")
    heir.rebuild()
    assert heir.value(ROWS) == "1,3"


@pytest.mark.one_major
def test_deleting_the_tenant_drops_the_slot_or_says_how(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)
    sidecar.varve("tenant", "delete", "f")
    assert source.slots() == []
    sidecar.varve("follow", "f", source.url)
    (slot,) = source.slots()
    source.stop()
    assert f"pg_drop_replication_slot('{slot}')" in sidecar.varve("tenant", "delete", "f").stderr


@pytest.mark.one_major
def test_new_address_takes_the_slot_along(source):
    standby = source.standby("standby")
    source.sidecar.varve("follow", "f", source.url)
    source.sidecar.varve("follow", "f", source.url + "&connect_timeout=5")
    assert len(source.slots()) == 1
    source.sidecar.varve("follow", "f", standby.url)
    assert (len(source.slots()), len(standby.slots())) == (0, 1)


def test_role_for_replication_alone_still_brings_the_libraries(source):
    source.sql(
        "CREATE ROLE r LOGIN REPLICATION",
        "ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements",
        "ALTER SYSTEM SET primary_conninfo = 'password=sesame'",
    )
    source.restart()
    assert (
        "pg_read_all_settings" in source.sidecar.varve("follow", "f", source.url + "&user=r").stderr
    )
    source.sidecar.branch("f/b", "f")
    branch = source.sidecar.compute("f/b").start()
    assert branch.value("SHOW shared_preload_libraries") == "varve,pg_stat_statements"
    assert not any("sesame" in path.read_text() for path in branch.pgdata.glob("*.conf*"))


def test_a_branch_and_a_take_over_get_the_sources_present_settings(source):
    sidecar = source.sidecar
    sidecar.varve("follow", "f", source.url)
    shown = "SHOW work_mem", "SHOW lock_timeout"
    source.sql("ALTER SYSTEM SET work_mem = '7MB'", "ALTER SYSTEM SET lock_timeout = '9min'")
    source.sql("SELECT pg_reload_conf()")
    wait_until(lambda: source.value("SHOW work_mem") == "7MB", "it has reloaded")
    sidecar.branch("f/b", "f")
    assert sidecar.psql("f/b", *shown).split() == ["7MB", "9min"]
    source.stop()
    sidecar.varve("down")
    sidecar.up()
    sidecar.varve("start", "f", "--take-over")
    assert sidecar.psql("f", *shown).split() == ["7MB", "9min"]
