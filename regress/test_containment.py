"""A copy does not act on the outside by itself, and a guest's branch runs nothing as another."""

import shutil

import psycopg2
import pytest

from harness import pg_config, run, wait_until
from network import Listening
from plain import Plain


def has_worker(server):
    titles = run("ps", "-o", "args=", "--ppid", server.pid()).stdout
    return "autoprewarm" in titles


def test_other_libraries_workers_start_on_a_copy_only_when_allowed(compute):
    compute.sql("ALTER SYSTEM SET shared_preload_libraries = varve, pg_prewarm")
    compute.restart()
    wait_until(lambda: has_worker(compute), "the original has its worker")
    compute.stop()
    compute.sidecar.branch("t/b", "t")
    copy = compute.sidecar.compute("t/b").start()
    assert '"autoprewarm leader" is not started' in copy.log() and not has_worker(copy)
    copy.sql("ALTER SYSTEM SET varve.allowed_workers = 'pg_cron, pg_prewarm'")
    copy.restart()
    wait_until(lambda: has_worker(copy), "the copy has it too")


@pytest.mark.one_major
def test_an_export_loads_no_scheduler(compute):
    scheduler = compute.sidecar.root / "pg_cron.so"  # Only its name matters.
    shutil.copy(f"{pg_config('--pkglibdir')}/auto_explain.so", scheduler)
    compute.sql(f"ALTER SYSTEM SET shared_preload_libraries = varve, '{scheduler}', pg_prewarm")
    compute.restart()
    compute.stop()
    exported = Plain(compute.sidecar)
    assert "pg_cron would act" in compute.sidecar.varve("export", "t", exported.pgdata).stderr
    assert exported.start().value("SHOW shared_preload_libraries") == "pg_prewarm"


def test_a_copy_reads_foreign_servers_and_writes_only_when_allowed(compute):
    far = Plain(compute.sidecar).initdb().start()
    far.sql("CREATE TABLE t AS SELECT 1 AS id")
    options = f"host '{compute.sidecar.root}', port '{far.port}', dbname 'postgres'"
    compute.sql(
        "CREATE EXTENSION postgres_fdw; CREATE EXTENSION dblink",
        f"CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS ({options})",
        "CREATE USER MAPPING FOR PUBLIC SERVER far",
        "CREATE TABLE parts (id int) PARTITION BY RANGE (id)",
        "CREATE TABLE near PARTITION OF parts FOR VALUES FROM (100) TO (200)",
        "CREATE FOREIGN TABLE t PARTITION OF parts DEFAULT SERVER far",
        "INSERT INTO t VALUES (2)",
    )
    compute.sidecar.branch("t/b", "t")
    copy = compute.sidecar.compute("t/b").start()
    writes = [
        "INSERT INTO t VALUES (3)",
        "INSERT INTO parts VALUES (3)",
        "UPDATE t SET id = 3",
        "UPDATE t SET id = random()",
        "COPY t FROM PROGRAM 'echo 3'",
        "SELECT dblink_exec('far', 'DELETE FROM t')",
        f"SELECT dblink_exec('{far.url}', 'DELETE FROM t')",
        "SELECT dblink_connect('mine', 'far')",
        "SELECT * FROM dblink('far', 'DELETE FROM t RETURNING id') AS (id int)",
        "DELETE FROM t",
        "TRUNCATE parts",
    ]
    for statement in writes:
        with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction, match="varve.foreign_writes"):
            copy.sql(statement)
    assert copy.value("INSERT INTO parts VALUES (100); SELECT sum(id) FROM parts") == 103
    copy.sql("ALTER SYSTEM SET varve.foreign_writes = on", "SELECT pg_reload_conf()")
    wait_until(lambda: copy.value("SHOW varve.foreign_writes") == "on", "it has been read")
    copy.sql(*writes)
    assert far.sql("TABLE t") == []


@pytest.mark.one_major
def test_a_guests_branch_is_run_only_by_those_who_trust_it():
    with Listening() as sidecar:
        sidecar.init("t")
        sidecar.branch("t/dev", "t")
        guest = sidecar.guest(sidecar.token("t/dev"))
        server = guest.compute("t/dev").start()
        server.sql("CREATE TABLE t AS SELECT 1 AS id")
        xid = server.value("DELETE FROM t RETURNING xmax::text")
        server.rebuild()
        server.stop()
        sidecar.branch("t/child", "t/dev")
        for words in (
            ("start", "t/dev"),
            ("start", "t/dev", "--replica"),
            ("start", "t/child"),
            ("psql", "t/dev@now"),
            ("export", "t/dev", sidecar.root / "export"),
            ("undo", "t/dev", "--xid", xid, "--table", "t"),
        ):
            assert "a guest has written" in sidecar.refused(*words)
        assert sidecar.psql("t", "SELECT 1") == "1"
        sidecar.environment["VARVE_TRUST"] = sidecar.json("token", "list")[0]["id"]
        assert sidecar.psql("t/child", "SELECT count(*) FROM t") == "0"


@pytest.mark.parametrize("is_masked", [False, True])
def test_an_export_of_a_copy_is_still_contained_when_it_is_imported(compute, is_masked):
    sidecar = compute.sidecar
    script = sidecar.root / "mask.sql"
    script.write_text("CREATE TABLE masked ();")
    sidecar.branch("t/copy", "t", *(("--run", script) if is_masked else ()))
    for ref, tenant, writes in ("t/copy", "a", "off"), ("t", "b", "on"):
        said = sidecar.varve("export", ref, sidecar.servers / tenant).stderr
        assert "foreign servers" in said
        sidecar.varve("init", tenant, "--from", sidecar.servers / tenant)
        assert sidecar.psql(tenant, "SHOW varve.foreign_writes") == writes
