"""Compaction and GC give space back, and take nothing that is needed."""

import shutil
import xml.etree.ElementTree as xml
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sidecar, run, parse_lsn, wait_until

NOISE = "SELECT g AS id, sha512(g::text::bytea) AS noise FROM generate_series(1, 300000) g"
NOISE_BYTES = 300000 * 64


@pytest.fixture
def forgetful(compute):
    compute.sidecar.varve("tenant", "set", "t", "retention=0")
    return compute


def collected_bytes(sidecar):
    sidecar.varve("compact", "t")
    sidecar.varve("gc", "t")
    return sidecar.store_bytes()


def layer_bytes(sidecar):
    collected_bytes(sidecar)
    return sum(path.stat().st_size for path in sidecar.files("layers/*"))


def test_store_with_no_retention_is_smaller_than_the_database(forgetful):
    run("pgbench", "-i", "-s3", forgetful.url)
    run("pgbench", "-n", "-c2", "-t1000", forgetful.url)
    plain = forgetful.value("SELECT sum(pg_database_size(oid)) FROM pg_database")
    assert collected_bytes(forgetful.sidecar) < plain / 2
    forgetful.rebuild()
    run("pg_amcheck", "--install-missing", "--heapallindexed", forgetful.url)


def test_dropped_tables_and_deleted_branches_give_their_space_back(forgetful):
    sidecar = forgetful.sidecar
    empty = layer_bytes(sidecar)
    forgetful.sql(f"CREATE TABLE t AS {NOISE}")
    sidecar.branch("t/keeper", "t")
    sidecar.psql("t/keeper", f"CREATE TABLE own AS {NOISE}")
    forgetful.sql("DROP TABLE t")
    assert layer_bytes(sidecar) > empty + 2 * NOISE_BYTES
    assert sidecar.psql("t/keeper", "SELECT count(*) FROM t") == "300000"
    sidecar.varve("branch", "delete", "t/keeper", "--force")
    assert layer_bytes(sidecar) < empty + NOISE_BYTES / 10


def test_retention_keeps_the_window_and_names_it(compute):
    sidecar = compute.sidecar
    compute.sql(
        "CREATE TABLE t AS SELECT 1", "SELECT pg_create_restore_point('then')", "DROP TABLE t"
    )
    collected_bytes(sidecar)
    assert sidecar.psql("t@then", "TABLE t") == "1"
    sidecar.varve("tenant", "set", "t", "retention=0")
    collected_bytes(sidecar)
    message = sidecar.refused("psql", "t@then")
    assert f"whose window runs from {sidecar.status('t')['start_lsn']}" in message


def test_transaction_just_inside_the_window_can_be_undone(compute):
    sidecar = compute.sidecar
    compute.sql("CREATE TABLE t AS SELECT 1 AS id")
    edge = compute.value("SELECT now()::text")
    wait_until(
        lambda: compute.value(f"SELECT now() > '{edge}'::timestamptz + '4s'"), "time has passed"
    )
    xid = compute.value("DELETE FROM t RETURNING xmax::text")
    sidecar.varve("tenant", "set", "t", "retention=3s")
    sidecar.varve("gc", "t")
    assert "before the history" in sidecar.refused("psql", f"t@{edge}")
    assert "1 deleted" in sidecar.varve("undo", "t", "--xid", xid, "--table", "t").stderr


def test_transaction_that_crashed_does_not_hold_the_window(forgetful):
    forgetful.sql("CREATE TABLE t (id int)")
    with forgetful.session() as session:
        session.sql("BEGIN; INSERT INTO t SELECT generate_series(1, 1000); SELECT varve.evict()")
        written = parse_lsn(session.value("SELECT pg_current_wal_flush_lsn()::text"))
        forgetful.rebuild()
    collected_bytes(forgetful.sidecar)
    assert parse_lsn(forgetful.sidecar.status("t")["start_lsn"]) >= written


def test_copied_database_outlives_its_collected_source(forgetful):
    forgetful.sql("CREATE DATABASE source")
    forgetful.sql("CREATE TABLE t AS SELECT generate_series(1, 50000) AS id", dbname="source")
    forgetful.sql("CREATE DATABASE copy TEMPLATE source STRATEGY FILE_COPY", "DROP DATABASE source")
    collected_bytes(forgetful.sidecar)
    forgetful.rebuild()
    assert forgetful.value("SELECT count(*) FROM t", dbname="copy") == 50000


def test_slot_keeps_its_wal(forgetful):
    forgetful.restart(wal_level="logical")
    forgetful.sql(
        "CREATE TABLE t (id int)",
        "SELECT pg_create_logical_replication_slot('s', 'test_decoding')",
        "INSERT INTO t VALUES (42)",
    )
    for _ in range(2):
        forgetful.sql("SELECT pg_switch_wal()", "INSERT INTO t VALUES (0)")
        collected_bytes(forgetful.sidecar)
    forgetful.stop()
    shutil.rmtree(forgetful.pgdata)
    changes = forgetful.start().sql("SELECT data FROM pg_logical_slot_get_changes('s', NULL, NULL)")
    assert ("table public.t: INSERT: id[integer]:42",) in changes


def test_branching_and_reading_race_with_background_work():
    with Sidecar("store.open_layer_size=256kB", "gc.interval=0.1s") as sidecar:
        sidecar.init("t")
        sidecar.varve("tenant", "set", "t", "retention=0")
        compute = sidecar.compute("t").start(
            varve__cache_size="1MB", varve__checkpoint_distance="1MB"
        )
        run("pgbench", "-i", "-s1", compute.url)
        balanced = """SELECT (SELECT sum(abalance) FROM pgbench_accounts)
                           = (SELECT sum(bbalance) FROM pgbench_branches)"""
        made = []
        with ThreadPoolExecutor() as pool:
            load = pool.submit(run, "pgbench", "-n", "-c2", "-t1500", compute.url)
            while len(made) < 3 or not load.done():
                ref, lsn = f"t/b{len(made)}", compute.value("SELECT pg_current_wal_flush_lsn()")
                result = sidecar.varve("branch", "create", ref, "--from", f"t@{lsn}", check=False)
                assert result.returncode == 0 or "whose window runs from" in result.stderr
                made += [ref] * (result.returncode == 0)
                sidecar.varve("gc", "t")
            load.result()
        for ref in made[:: len(made) // 3] + ["t"]:
            assert sidecar.psql(ref, balanced) == "t"
        assert "error" not in sidecar.log()


def test_compaction_runs_by_itself_and_layers_are_shown():
    with Sidecar("store.open_layer_size=1MB") as sidecar:
        sidecar.init("t")
        sidecar.psql("t", f"CREATE TABLE t AS {NOISE}")
        wait_until(
            lambda: [each["kind"] for each in sidecar.json("layers", "t")].count("flushed") < 4,
            "compaction has caught up",
        )
        sidecar.varve("stop", "t")
        sidecar.varve("compact", "t")
        layers = sidecar.json("layers", "t")
        assert len(sidecar.varve("layers", "t").stdout.splitlines()) == len(layers) + 1
        sidecar.varve("layers", "t", "--svg", sidecar.root / "map.svg")
        titles = xml.parse(sidecar.root / "map.svg").findall(".//{*}title")
        assert {each.text.split(":")[0] for each in titles} == {each["name"] for each in layers}
