"""Branches: making, rewinding and deleting them."""

import psycopg2
import pytest

from harness import is_alive, run, wait_until

ROWS = "SELECT string_agg(id::text, ',' ORDER BY id) FROM t"


@pytest.fixture
def main(compute):
    compute.sql("CREATE TABLE t AS SELECT 1 AS id")
    return compute


def names(sidecar):
    return {each["branch"]: each["parent"] for each in sidecar.json("branch", "list")}


def test_branch_copies_nothing_and_goes_its_own_way(main):
    sidecar = main.sidecar
    main.sql("CREATE TABLE big AS SELECT generate_series(1, 300000)")
    sidecar.branch("t/b", "t")
    status = sidecar.status("t/b")
    assert status["own_bytes"] < 100_000 and status["logical_bytes"] > 30_000_000
    main.sql("INSERT INTO t VALUES (2)", "DROP TABLE big")
    child = sidecar.compute("t/b").start()
    child.sql("INSERT INTO t VALUES (3)")
    child.rebuild()
    assert (main.value(ROWS), child.value(ROWS)) == ("1,2", "1,3")
    assert child.value("SELECT count(*) FROM big") == 300000
    assert "t/main" in (tree := sidecar.varve("branch", "list").stdout) and "`- t/b" in tree


@pytest.mark.long
def test_reading_through_twenty_ancestors(main):
    sidecar, parent = main.sidecar, "t"
    for depth in range(2, 23):
        sidecar.branch(f"t/b{depth}", parent)
        sidecar.psql(parent := f"t/b{depth}", f"INSERT INTO t VALUES ({depth})")
        sidecar.varve("stop", parent, "--immediate")
    sidecar.kill()
    sidecar.up()
    sidecar.branch("t/last", parent)
    assert sidecar.psql("t/last", ROWS) == ",".join(map(str, range(1, 23)))


def test_create_branch_from_sql(main):
    before = main.value("SELECT localtimestamp::text", options="-c timezone=Asia/Tokyo")
    main.sql("SET synchronous_commit = off", "INSERT INTO t VALUES (2)")
    assert main.value("SELECT varve.create_branch('now')") == "t/now"
    with main.session(options="-c timezone=Asia/Tokyo") as session:
        session.sql(f"SELECT varve.create_branch('t/then', '{before}')")
        assert "as local time (JST)" in session.connection.notices[0]
    assert [main.sidecar.psql(ref, ROWS) for ref in ("t/now", "t/then")] == ["1,2", "1"]
    for name, message in (("now", "already exists"), ("../x", "not a valid branch name")):
        with pytest.raises(psycopg2.Error, match=message):
            main.sql(f"SELECT varve.create_branch('{name}')")


def test_delete_says_what_is_in_the_way(main):
    sidecar = main.sidecar
    sidecar.branch("t/a", "t")
    sidecar.branch("t/b", "t/a")
    assert "has children: b" in sidecar.refused("branch", "delete", "t/a", "--force")
    child = sidecar.compute("t/b").start()
    assert "running compute" in sidecar.refused("branch", "delete", "t/b")
    sidecar.varve("branch", "protect", "t/b")
    for words in (["delete", "--force"], ["reset"], ["restore", "--to", "now", "--yes"]):
        assert "is protected" in sidecar.refused("branch", *words, "t/b")
    assert "is protected" in sidecar.refused("tenant", "delete", "t", "--force")
    assert child.value(ROWS) == "1"

    sidecar.varve("branch", "protect", "t/b", "--off")
    postmaster = child.pid()
    sidecar.varve("branch", "delete", "t/b", "--force")
    assert not is_alive(postmaster) and not child.pgdata.exists()
    sidecar.varve("branch", "delete", "t/a")
    assert "last branch" in sidecar.refused("branch", "delete", "t", "--force")
    assert names(sidecar) == {"main": None}
    wait_until(lambda: len(sidecar.files("manifest")) == 1, "their folders are gone")


def test_expiry_stops_the_server_and_removes_its_directory(main):
    sidecar = main.sidecar
    sidecar.branch("t/kept", "t", "--expires", "1h")
    sidecar.branch("t/brief", "t", "--expires", "4s")
    brief = sidecar.compute("t/brief").start()
    postmaster = brief.pid()
    sidecar.kill()
    sidecar.up()
    wait_until(lambda: not brief.pgdata.exists(), "it has expired")
    assert not is_alive(postmaster) and set(names(sidecar)) == {"main", "kept"}


def test_reset_takes_the_parents_head(main):
    sidecar = main.sidecar
    sidecar.branch("t/b", "t")
    child = sidecar.compute("t/b").start()
    child.sql("INSERT INTO t VALUES (3)")
    sidecar.branch("t/grandchild", "t/b")
    main.sql("INSERT INTO t VALUES (2)")
    sidecar.varve("branch", "reset", "t/b")
    assert (child.value(ROWS), sidecar.psql("t/grandchild", ROWS)) == ("1,2", "1,3")
    assert names(sidecar) == {"main": None, "b": "main", "grandchild": "b"}
    assert "no parent" in sidecar.refused("branch", "reset", "t")


@pytest.mark.parametrize(
    "access", [(), ("--listen", "127.0.0.1", "--role", "app")], ids=["socket", "tcp"]
)
def test_restore_keeps_the_name_the_url_and_the_old_head(main, access):
    sidecar = main.sidecar
    main.sql("GRANT ALL ON t TO PUBLIC", "SELECT pg_create_restore_point('good')")
    main.stop()
    main.start(*access)
    main.sql("INSERT INTO t VALUES (2)", "INSERT INTO t VALUES (3)")
    restore = "branch", "restore", "t", "--to", "good"
    asked = sidecar.refused(*restore)
    assert f"sets aside {3 if access else 2} commits" in asked and "empty unlogged tables" in asked
    assert main.value(ROWS) == "1,2,3"

    sidecar.varve(*restore, "--yes")
    assert (main.value(ROWS), main.value("SHOW shared_buffers")) == ("1", "2MB")
    assert names(sidecar) == {"main": None, "main-before-restore-1": "main"}
    assert sidecar.psql("t/main-before-restore-1", ROWS) == "1,2,3"
    sidecar.varve("branch", "delete", "t/main-before-restore-1", "--force")
    sidecar.varve("gc", "t")
    main.rebuild()
    assert main.value(ROWS) == "1"


def test_branch_does_not_act_as_its_parent(main):
    sidecar = main.sidecar
    archive = sidecar.root / "archive"
    archive.mkdir()
    main.sql(
        "ALTER SYSTEM SET archive_mode = on",
        f"ALTER SYSTEM SET archive_command = 'cp %p {archive}/%f'",
        "ALTER SYSTEM SET primary_conninfo = 'host=/nowhere'",
        "SELECT pg_create_physical_replication_slot('standby', true)",
        """CREATE SUBSCRIPTION s CONNECTION 'host=/nowhere' PUBLICATION p
                WITH (connect = false, slot_name = 'theirs')""",
        "ALTER SUBSCRIPTION s ENABLE",
        "ALTER SYSTEM SET synchronous_standby_names = 'standby'",
    )
    main.restart()
    sidecar.branch("t/b", "t")
    child = sidecar.compute("t/b").start()
    for _ in range(2):
        child.sql("INSERT INTO t VALUES (2)")
        assert child.sql("SELECT subenabled, subslotname FROM pg_subscription") == [(False, None)]
        assert (
            child.sql(
                """SELECT count(*), current_setting('archive_mode'),
            current_setting('primary_conninfo') FROM pg_replication_slots"""
            )
            == [(0, "off", "")]
        )
        assert "logical replication apply" not in child.log()
        child.rebuild()
    main.rebuild()
    assert main.sql("SELECT subenabled, slot_name FROM pg_subscription, pg_replication_slots") == [
        (True, "standby")
    ]


def test_saved_head_does_not_act_as_the_restored_branch(main):
    main.sql("ALTER SYSTEM SET port = 5999", "SELECT pg_create_physical_replication_slot('s')")
    main.restart()
    main.sidecar.varve("branch", "restore", "t", "--to", "now", "--yes")
    query = "SELECT count(*), current_setting('port') = '5999' FROM pg_replication_slots"
    assert main.sidecar.psql("t/main-before-restore-1", query) == "0|f"


def test_tenants_are_listed_set_and_deleted(main):
    sidecar = main.sidecar
    assert sidecar.json("tenant", "list")[0]["retention"] == "7d"
    sidecar.varve("tenant", "set", "t", "retention=36 hours")
    assert sidecar.json("tenant", "list")[0]["retention_seconds"] == 36 * 3600
    assert "not a duration" in sidecar.refused("tenant", "set", "t", "retention=soon")
    assert 'no setting "colour"' in sidecar.refused("tenant", "set", "t", "colour=red")
    assert "running compute" in sidecar.refused("tenant", "delete", "t")
    sidecar.varve("tenant", "delete", "t", "--force")
    assert sidecar.json("tenant", "list") == [] and not main.pgdata.exists()
    assert list((sidecar.home / "tenants").iterdir()) == []
    sidecar.init("t")
    assert run("psql", main.start().url, "-c", ROWS, check=False).returncode == 1
