"""varve export, and the way to a new major."""

import os
from pathlib import Path

import pytest

from harness import PG_MAJOR, run
from plain import (
    Plain,
    assert_balanced,
    assert_sound,
    dump,
    load_pgbench,
    paused,
    under_pgbench,
    wait_for_more,
)

needs_two_majors = pytest.mark.skipif(
    "OTHER_PG_CONFIG" not in os.environ, reason="OTHER_PG_CONFIG names no older Postgres"
)


def older_bindir():
    return Path(run(os.environ["OTHER_PG_CONFIG"], "--bindir").stdout.strip())


def upgrade(sidecar, old_bindir, old, new, **options):
    return run(
        "pg_upgrade",
        "-N",
        "-b",
        old_bindir,
        "-d",
        old,
        "-D",
        new,
        cwd=sidecar.root,
        env=sidecar.environment,
        **options,
    )


def upgrade_logs(new):
    logs = sorted(
        new.pgdata.glob("pg_upgrade_output.d/*/log/*"), key=lambda log: log.stat().st_mtime
    )
    return "".join(log.read_text() for log in logs)


def test_export_of_a_past_moment_runs_without_varve(sidecar):
    sidecar.init("t", "--data-checksums")
    compute = sidecar.compute("t").start(
        allow_in_place_tablespaces="on", max_prepared_transactions=2
    )
    load_pgbench(compute, 2)
    compute.sql(
        "CREATE TABLESPACE s LOCATION ''",
        "CREATE TABLE t TABLESPACE s AS SELECT generate_series(1, 9000) AS n",
        "CREATE INDEX ON t USING hash (n)",
        "CREATE UNLOGGED TABLE u (n int PRIMARY KEY)",
        "VACUUM",
        "ALTER SYSTEM SET shared_preload_libraries = varve, pg_stat_statements",
        "ALTER SYSTEM SET work_mem = '7MB'",
    )
    compute.restart()
    compute.sql("BEGIN", "CREATE TABLE later ()", "PREPARE TRANSACTION 'p'")
    with under_pgbench(compute):
        with paused(compute):
            point, expected = compute.value("SELECT now()::text"), dump(compute)
        wait_for_more(compute)
        plain = Plain(sidecar)
        sidecar.varve("export", f"t@{point}", plain.pgdata)
    assert len(sidecar.json("branch", "list")) == 1 and not list(plain.pgdata.glob("varve*"))
    compute.kill()
    sidecar.varve("down")
    run("pg_checksums", "--check", plain.pgdata)
    assert dump(plain.start()) == expected
    shown = [
        plain.value(f"SHOW {name}")
        for name in ("shared_preload_libraries", "work_mem", "full_page_writes")
    ]
    assert shown == ["pg_stat_statements", "7MB", "on"]
    plain.sql("INSERT INTO u VALUES (1)", "COMMIT PREPARED 'p'", "TABLE later")
    assert_balanced(plain)
    assert_sound(plain)


def test_export_of_a_followed_server(sidecar):
    source = Plain(sidecar, "source").initdb(checksums=False).start()
    load_pgbench(source)
    sidecar.varve("follow", "f", source.url)
    plain = Plain(sidecar)
    sidecar.varve("export", "f", plain.pgdata)
    assert (
        dump(plain.start()) == dump(source) and plain.value("SHOW shared_preload_libraries") == ""
    )
    assert_sound(plain, checksums=False)


@pytest.mark.one_major
def test_failed_export_leaves_nothing(compute):
    compute.sidecar.expect("is damaged")
    sidecar, target = compute.sidecar, compute.sidecar.root / "out"
    assert "before the history" in sidecar.refused("export", "t@0/1", target)
    assert not target.exists()
    target.mkdir()
    (target / "mine").write_text("x")
    assert "not an empty directory" in sidecar.refused("export", "t", target)
    (target / "mine").unlink()
    compute.stop()
    for layer in sidecar.files("layers/*.image"):
        with layer.open("r+b") as file:
            file.seek(layer.stat().st_size // 3)
            file.write(b"damage")
    assert "checksum" in sidecar.refused("export", "t", target)
    assert list(target.iterdir()) == []


def test_pg_upgrade_of_a_compute_fails(compute):
    compute.stop()
    new = Plain(compute.sidecar).initdb(checksums=PG_MAJOR >= 18)
    bindir = run("pg_config", "--bindir").stdout.strip()
    assert upgrade(compute.sidecar, bindir, compute.pgdata, new.pgdata, check=False).returncode != 0
    assert "varve export" in upgrade_logs(new)


@needs_two_majors
def test_export_upgrade_attach_beside_the_old_major(sidecar):
    sidecar.varve(
        "init",
        "old",
        "--pg-config",
        os.environ["OTHER_PG_CONFIG"],
        "--",
        "-k",
        "-E",
        "UTF8",
        "--locale=C",
    )
    old = sidecar.compute("old").start()
    old.sql("CREATE EXTENSION varve")
    old.sql(f"CREATE TABLESPACE s LOCATION '{sidecar.root}'")
    run("pgbench", "-iq", "--tablespace=s", old.url)
    # 15.20 notes a version on each column, which 18.6's pg_upgrade cannot restore.
    old.sql("UPDATE pg_attribute SET attoptions = NULL WHERE attrelid >= 16384")
    sidecar.varve(
        "export", "old", sidecar.root / "exported", "--tablespaces", sidecar.root / "spaces"
    )
    new = Plain(sidecar).initdb()
    upgraded = upgrade(sidecar, older_bindir(), sidecar.root / "exported", new.pgdata, check=False)
    assert upgraded.returncode == 0, upgrade_logs(new)[-3000:]
    new.start(shared_preload_libraries="varve").sql("SELECT varve.attach('new', true)")
    with under_pgbench(old), under_pgbench(new):
        for server in old, new:
            wait_for_more(server)
            server.sql("SELECT varve.evict()")
    for server in old, new:
        assert_balanced(server)
    assert len({each["pg_major"] for each in sidecar.json("tenant", "list")}) == 2


@needs_two_majors
def test_a_major_upgrade_is_one_command_and_keeps_the_old_history(sidecar):
    initdb = "--", "-E", "LATIN1", "--locale=C", "--wal-segsize=32"
    sidecar.varve("init", "old", "--pg-config", os.environ["OTHER_PG_CONFIG"], *initdb)
    sidecar.varve("tenant", "set", "old", "retention=30d")
    old = sidecar.compute("old").start()
    old.sql(
        "CREATE EXTENSION varve",
        f"CREATE TABLESPACE s LOCATION '{sidecar.root}'",
        "CREATE TABLE t TABLESPACE s AS SELECT generate_series(1, 9000) AS n",
        "SELECT pg_create_restore_point('whole')",
        "DELETE FROM t WHERE n > 10",
        "CREATE TABLE unfit (p regproc)",
        "ALTER SYSTEM SET work_mem = '7MB'",
        "DO $$ BEGIN EXECUTE format('COPY (SELECT 42) TO %L',"
        " current_setting('data_directory') || '/own.crt'); END $$",
    )
    command = "upgrade", "old", "new", "--pg-config", os.environ["PG_CONFIG"]
    assert "running server" in sidecar.refused(*command)
    old.stop()
    assert "public.unfit" in sidecar.refused(*command)
    old.start().sql("DROP TABLE unfit")
    old.stop()
    sidecar.varve(*command)

    assert sidecar.status("new")["pg_major"] == PG_MAJOR
    assert {each["retention"] for each in sidecar.json("tenant", "list")} == {"30d"}
    queries = "SELECT count(*) FROM t", "SHOW work_mem", "SHOW server_encoding"
    assert sidecar.psql("new", *queries).split() == ["10", "7MB", "LATIN1"]
    assert sidecar.psql("new", "SHOW varve.foreign_writes") == "on"
    assert sidecar.psql("new", "SELECT pg_read_file('own.crt')") == "42"
    assert sidecar.psql("old@whole", queries[0]) == "9000"
    assert "upgraded to tenant new" in sidecar.refused("start", "old")
    assert not list(sidecar.home.glob("**/pg_upgrade*"))
    sidecar.varve("upgrade", "old", "--undo")
    assert old.start().value(queries[0]) == 10

    sidecar.branch("old/b", "old")
    sidecar.varve("upgrade", "old/b", "rehearsal", "--pg-config", os.environ["PG_CONFIG"])
    contained = "SHOW varve.foreign_writes", "SELECT current_setting('varve.allowed_workers') = ''"
    assert sidecar.psql("rehearsal", *contained).split() == ["off", "t"]
