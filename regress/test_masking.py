"""branch create --run: a branch whose history begins after a script."""

import re

import psycopg2
import pytest

import varve_pb2 as pb
from harness import PG_MAJOR
from plain import Plain

EMAILS = "SELECT string_agg(email, ',' ORDER BY id) FROM people"


@pytest.fixture
def main(compute):
    compute.sql("CREATE TABLE people AS SELECT 1 AS id, 'secret-1' AS email")
    return compute


def script(sidecar, text):
    path = sidecar.root / "mask.sql"
    path.write_text(text)
    return path


def mask(sidecar):
    sidecar.branch("t/m", "t", "--run", script(sidecar, "UPDATE people SET email = 'user-' || id;"))


def test_nothing_reaches_the_history_before_the_script(main):
    sidecar = main.sidecar
    lsn, time, xid = main.sql(
        "SELECT pg_create_restore_point('before')",
        "CREATE TABLE flushed ()",
        "SELECT pg_current_wal_flush_lsn()::text, now()::text, xmin::text FROM people",
    )[0]
    mask(sidecar)
    sidecar.branch("t/child", "t/m")
    for ref in "t/m", "t/child":
        branch = sidecar.compute(ref).start()
        assert branch.value(EMAILS) == "user-1"
        for point in lsn, time, "before", f"xid:{xid}":
            assert "window" in sidecar.refused(
                "branch", "create", "t/x", "--from", f"{ref}@{point}"
            )
        with pytest.raises(psycopg2.Error, match="before the history"):
            branch.sql(f"SELECT varve.get_page('people', 0, '{lsn}')")
        request = pb.ReadWalRequest(branch=pb.Branch(tenant="t", branch=ref[2:]))
        wal = [chunk.data for chunk in sidecar.rpc("ReadWal", [request], pb.WalChunk)]
        wal += [path.read_bytes() for path in (branch.pgdata / "pg_wal").glob("0*")]
        assert b"secret-1" not in b"".join(wal)
    assert main.value(EMAILS) == "secret-1"


@pytest.mark.one_major
def test_reset_runs_the_script_again(main):
    sidecar = main.sidecar
    mask(sidecar)
    (sidecar.root / "mask.sql").unlink()
    branch = sidecar.compute("t/m").start()
    point = branch.value("SELECT pg_current_wal_flush_lsn()::text")
    sidecar.varve("branch", "restore", "t/m", "--to", point, "--yes")
    main.sql("INSERT INTO people VALUES (2, 'secret-2')")
    sidecar.varve("branch", "reset", "t/m")
    assert branch.value(EMAILS) == "user-1,user-2"
    with pytest.raises(Exception, match="is masked"):
        sidecar.rpc(
            "ResetBranch",
            [pb.ResetBranchRequest(branch=pb.Branch(tenant="t", branch="m"))],
            pb.BranchInfo,
        )
    main.sql("ALTER TABLE people RENAME email TO mail")
    assert "email" in sidecar.refused("branch", "reset", "t/m")
    assert branch.value(EMAILS) == "user-1,user-2"


@pytest.mark.one_major
def test_script_runs_in_the_database_named(main):
    main.sql("CREATE DATABASE app")
    main.sql("CREATE TABLE t AS SELECT 'secret' AS word", dbname="app")
    path = script(main.sidecar, "BEGIN;\nUPDATE t SET word = 'x';\nCOMMIT;\nVACUUM FULL t;\n")
    main.sidecar.branch("t/m", "t", "--run", path, "--database", "app")
    assert main.sidecar.compute("t/m").start().value("TABLE t", dbname="app") == "x"


@pytest.mark.parametrize(
    "text, words, reason",
    [
        ("UPDATE people SET email = 'x'; SELECT 1 / 0;", [], "division by zero"),
        ("BEGIN; UPDATE people SET email = 'x';", [], "leaves a transaction open"),
        ("SELECT;", ["--database", "nowhere"], "nowhere"),
        ("", [], "empty"),
    ],
)
@pytest.mark.one_major
def test_failure_leaves_no_branch(main, text, words, reason):
    sidecar = main.sidecar
    assert reason in sidecar.refused(
        "branch", "create", "t/m", "--run", script(sidecar, text), *words
    )
    assert len(sidecar.json("branch", "list")) == 1 and not list(
        sidecar.home.glob("computes/t/past-*")
    )


def test_prepared_transaction_does_not_escape_the_script(main):
    main.restart(max_prepared_transactions=2)
    main.sql(
        "BEGIN",
        "INSERT INTO people VALUES (2, 'secret-2')",
        "UPDATE people SET id = id",
        "PREPARE TRANSACTION 'p'",
    )
    mask(main.sidecar)
    assert main.sidecar.psql("t/m", "SELECT count(*) FROM pg_prepared_xacts", EMAILS) == "0\nuser-1"


def test_no_byte_of_what_the_script_removed_remains(compute):
    """Each marker lies somewhere else. Long ones would not shrink, so no compression hides them."""
    sidecar = compute.sidecar
    noise = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) i)"
    compute.sql("CREATE DATABASE other", "CREATE ROLE app PASSWORD 'md5" + "0123abcd" * 4 + "'")
    compute.sql("ANALYZE pg_authid", "CREATE TABLE t AS SELECT 'marker-other' w", dbname="other")
    compute.sql(
        "CREATE TABLE people (id int, email text, notes text, big text)",
        "ALTER TABLE people ALTER big SET STORAGE EXTERNAL",
        f"INSERT INTO people SELECT g, 'marker-row' || g, 'n', 'marker-toast' || {noise}"
        " FROM generate_series(1, 50) g",
        "CREATE INDEX ON people (lower(email))",
        "CREATE STATISTICS pairs ON id, email FROM people",
        "CREATE MATERIALIZED VIEW second AS SELECT 1",
        "CREATE MATERIALIZED VIEW first AS SELECT email FROM people",
        "CREATE MATERIALIZED VIEW third AS TABLE first",
        "CREATE TABLE dropping AS SELECT 1 AS id, 'marker-column' AS passport",
        "ALTER TABLE dropping ADD later text DEFAULT 'marker-default'",
        "CREATE TABLE emptied AS SELECT 'marker-statistic' w FROM generate_series(1, 9)",
        "CREATE TABLE dead WITH (autovacuum_enabled = off) AS SELECT 'marker-dead' w",
        "DELETE FROM dead",
        "COMMENT ON TABLE people IS 'marker-comment'",
        "SELECT lo_from_bytea(7, 'marker-object')",
        "CREATE FOREIGN DATA WRAPPER w; CREATE SERVER s FOREIGN DATA WRAPPER w",
        "CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (password 'marker-mapping')",
        "CREATE SUBSCRIPTION u CONNECTION 'password=marker-subscription' PUBLICATION p"
        " WITH (connect = false)",
        "ALTER ROLE app SET app.region = 'north'",
        "ALTER ROLE app SET app.billing = 'postgres://app:marker-url@billing/'",
        "ALTER DATABASE postgres SET app.jwt_secret = 'marker-jwt'",
        "ALTER SYSTEM SET archive_cleanup_command = 'marker-setting'",
        "ALTER SYSTEM SET work_mem = '5MB'",
        "ALTER SYSTEM SET vacuum_defer_cleanup_age = 500" if PG_MAJOR < 16 else "SELECT",
        "CREATE UNLOGGED TABLE sessions AS SELECT 'marker-unlogged' w FROM generate_series(1, 9)",
        "ANALYZE",
    )
    (compute.pgdata / "notes.txt").write_text("marker-file")
    with (compute.pgdata / "postgresql.conf").open("a") as settings:
        settings.write("app.token = 'marker-custom' # marker-remark\n")
    compute.stop()
    path = script(
        sidecar,
        """UPDATE people SET email = 'user' || id, big = NULL;
        ALTER TABLE dropping DROP passport, DROP later; ALTER TABLE dropping RENAME TO renamed;
        DELETE FROM emptied; DELETE FROM dead;
        COMMENT ON TABLE people IS NULL; SELECT lo_unlink(7);
        SELECT pg_create_physical_replication_slot('holder', true);
        \\c other
        UPDATE t SET w = '';
        \\c postgres
        CREATE DATABASE clone TEMPLATE other;""",
    )
    said = sidecar.varve("branch", "create", "t/m", "--run", path).stderr
    assert "app.region (role app)" in said and "app.token" in said and "notes.txt" in said
    assert "removed: app.billing (role app), app.jwt_secret (database postgres)" in said

    exported = Plain(sidecar, "exported")
    sidecar.varve("export", "t/m", exported.pgdata)
    branch = sidecar.compute("t/m").start()
    found = {
        marker
        for directory in (exported.pgdata, branch.pgdata)
        for file in directory.rglob("*")
        if file.is_file()
        for marker in re.findall(rb"marker-[a-z]+|(?:0123abcd){4}", file.read_bytes())
    }
    assert found == set()
    assert branch.sql("SELECT count(*), min(email) FROM third") == [(50, "user1")]
    assert branch.value("SELECT count(*) FROM pg_stats WHERE tablename = 'people'") == 4
    assert branch.value("SHOW work_mem") == "5MB"
    assert branch.sql("SELECT setconfig FROM pg_db_role_setting") == [(["app.region=north"],)]


def test_reset_stops_at_new_columns_until_they_are_accepted(main):
    sidecar = main.sidecar
    main.sql("CREATE TABLE parts (id int) PARTITION BY LIST (id)")
    mask(sidecar)
    sidecar.branch("t/child", "t/m")
    masked = {each["branch"]: each["masked"] for each in sidecar.json("branch", "list")}
    assert masked == {"main": False, "m": True, "child": True}
    main.sql("CREATE TABLE part PARTITION OF parts DEFAULT")
    sidecar.varve("branch", "reset", "t/m")

    main.sql("ALTER TABLE people ADD passport text DEFAULT 'P1'", "CREATE TABLE cards (pan text)")
    for words in [], ["--run", sidecar.root / "mask.sql"]:
        said = sidecar.refused("branch", "reset", "t/m", *words)
        assert "postgres.public.cards.pan, postgres.public.people.passport" in said
    better = script(sidecar, "UPDATE people SET email = '', passport = 'none';")
    sidecar.varve("branch", "reset", "t/m", "--run", better)

    main.sql("CREATE TABLE colours (name text)")
    assert "colours.name" in sidecar.refused("branch", "reset", "t/m")
    sidecar.varve("branch", "reset", "t/m", "--accept-new")
    sidecar.varve("branch", "reset", "t/m")
    assert sidecar.psql("t/m", "SELECT passport FROM people") == "none"
