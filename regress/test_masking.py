"""branch create --run: a branch whose history begins after a script."""

import psycopg2
import pytest

import varve_pb2 as pb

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
