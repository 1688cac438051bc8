"""The varve command, as scripts and people use it."""

import json
import os
import re
import shutil

import psycopg2
import pytest

from harness import PG_MAJOR, Sidecar, flip_bits, run, wait_until


def test_from_nothing_to_a_query(sidecar):
    assert sidecar.varve("init", "app").stdout == ""
    assert "no server is running" in sidecar.refused("url", "app")
    assert (
        sidecar.varve("psql", "app", "--", "-qAtc", "CREATE TABLE t AS SELECT 7; TABLE t").stdout
        == "7\n"
    )
    url = sidecar.varve("url", "app/main").stdout
    assert re.fullmatch(r"postgresql://\S+\n", url)
    assert run("psql", url.strip(), "-Atc", "TABLE t").stdout == "7\n"
    assert sidecar.varve("psql", "app", "--", "-c", "TABLE missing", check=False).returncode == 1
    assert sidecar.status("app")["url"] == url.strip()

    sidecar.varve("stop", "app")
    assert sidecar.status("app")["url"] is None
    assert re.search(r"app/main +\d+ +none", sidecar.varve("status").stdout)


def test_default_directory_is_rebuilt_after_the_branch_ran_elsewhere(sidecar):
    sidecar.init("t")
    sidecar.varve("psql", "t", "--", "-c", "CREATE TABLE t AS SELECT 1")
    sidecar.varve("stop", "t")
    elsewhere = sidecar.compute("t").start()
    elsewhere.sql("INSERT INTO t VALUES (2)")
    elsewhere.stop()
    shutil.rmtree(elsewhere.pgdata)
    assert sidecar.varve("psql", "t", "--", "-Atc", "TABLE t").stdout == "1\n2\n"


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["frobnicate"],
        ["start"],
        ["init", "../escape"],
        ["init", ""],
        ["start", "a/b/c"],
        ["start", "t", "-c", "no_value"],
        ["start", "t", "--port", "0"],
        ["up", "-o", "no_value"],
        ["psql", "a/b/c@now"],
        ["branch", "create", "t/ci", "--run", ""],
        ["start", "t", "--idle-timeout", "soon"],
        ["start", "t", "--listen", "127.0.0.1"],
    ],
    ids=" ".join,
)
def test_wrong_call_exits_with_2(sidecar, words):
    assert sidecar.refused(*words, status=2)


def test_failures_name_their_cause(sidecar):
    sidecar.init("t")
    assert 'tenant "t" already exists' in sidecar.refused("init", "t")
    assert "--bogus" in sidecar.refused("init", "u", "--", "--bogus")
    assert "/no/pg_config" in sidecar.refused("init", "u", "--pg-config", "/no/pg_config")
    assert "not a data directory" in sidecar.refused("init", "u", "--from", sidecar.root)
    for command in ("start", "stop", "url", "psql", "status"):
        assert 'tenant "u" does not exist' in sidecar.refused(command, "u")
    sidecar.varve("down")
    assert not (sidecar.home / "varve.pid").exists()
    assert "varve up" in sidecar.refused("status")
    assert 'no setting "io.urnig"' in sidecar.refused("up", "-o", "io.urnig=off")


def test_import_copies_a_stopped_cluster_and_trusts_nobody(sidecar):
    plain = sidecar.root / "plain"
    run("initdb", "-N", "-A", "trust", plain)
    run("pg_ctl", "start", "-D", plain, "-l", sidecar.root / "log", "-o", f"-k {plain} -h ''")
    try:
        run(
            "psql",
            "-h",
            plain,
            "postgres",
            "-c",
            """
            CREATE TABLE t AS SELECT generate_series(1, 100000) AS id;
            CREATE UNLOGGED TABLE u AS SELECT 1""",
        )
        assert "not shut down cleanly" in sidecar.refused("init", "t", "--from", plain)
    finally:
        run("pg_ctl", "stop", "-D", plain)
    assert "will be empty" in sidecar.varve("init", "t", "--from", plain).stderr
    compute = sidecar.compute("t").start()
    assert compute.sql("SELECT sum(id), (SELECT count(*) FROM u) FROM t") == [(5000050000, 0)]
    assert set(compute.sql("SELECT auth_method FROM pg_hba_file_rules")) == {
        ("peer",),
        ("scram-sha-256",),
    }


def test_no_way_of_writing_trust_survives(sidecar):
    plain = sidecar.root / "plain"
    run("initdb", "-N", plain)
    rules = [
        'local all all "trust"  # trust',
        "host trust trust 10.0.0.0 255.0.0.0 trust",
        "hostssl all all all trust clientcert=verify-ca",
        "host all all ::1/128 \\\n  trust",
        *["include more.conf"][: PG_MAJOR >= 16],
    ]
    (plain / "pg_hba.conf").write_text("\n".join(rules))
    (plain / "more.conf").write_text("host all all 127.0.0.1/32 trust\n")
    sidecar.varve("init", "t", "--from", plain)
    compute = sidecar.compute("t").start()
    found = compute.sql("SELECT auth_method, user_name[1] FROM pg_hba_file_rules")
    assert found[:2] == [("peer", "all"), ("scram-sha-256", "trust")]
    assert [method for method, _ in found[1:]] == ["scram-sha-256"] * (len(rules) - 1)


def test_take_over_replaces_the_server_in_the_default_directory(sidecar):
    sidecar.init("t")
    sidecar.psql("t", "CREATE TABLE t AS SELECT 7")
    epoch = sidecar.status("t")["epoch"]
    sidecar.varve("start", "t", "--take-over")
    assert sidecar.status("t")["epoch"] > epoch
    assert sidecar.psql("t", "TABLE t") == "7"


def test_a_damaged_tenant_does_not_hide_the_branches_of_the_rest(sidecar):
    sidecar.expect("is damaged")
    sidecar.init("a")
    sidecar.init("b")
    sidecar.varve("down")
    flip_bits(sidecar.home / "tenants/a/catalog", 20)
    sidecar.up()
    assert [each["tenant"] for each in sidecar.json("branch", "list")] == ["b"]
    assert "is damaged" in sidecar.refused("branch", "list", "a")


def test_an_idle_server_stops_by_itself_and_one_with_a_client_does_not(compute):
    sidecar = compute.sidecar
    compute.stop()

    compute.start("--idle-timeout", "3s")
    with compute.session() as session:
        # It starts later and waits as long, so by its end the first would have stopped.
        replica = sidecar.compute("t").start("--replica", "--idle-timeout", "3s")
        wait_until(lambda: not replica.pid(), "the replica has stopped")
        assert compute.accepts_connections()
        session.sql("CREATE TABLE t AS SELECT 7")
    wait_until(lambda: "stopping, after 3 s with no client" in compute.log(), "it stops")
    wait_until(lambda: "smart shutdown" in compute.log(), "Postgres has begun to")
    assert sidecar.psql("t", "TABLE t") == "7"


def test_import_refuses_a_damaged_page(sidecar):
    plain = sidecar.root / "plain"
    run("initdb", "-N", "-k", plain)
    with open(plain / "global" / "1262", "r+b") as file:
        file.seek(8000)
        file.write(b"damage")
    assert "checksum verification failed" in sidecar.refused("init", "t", "--from", plain)


def test_copy_of_a_store_does_not_find_the_originals_server(compute):
    copy = compute.sidecar.root / "copy"
    shutil.copytree(compute.sidecar.home / "computes", copy / "computes")
    assert run("varve", "url", "t", env={**os.environ, "VARVE_DIR": copy}, check=False).stdout == ""


def test_tcp_admits_only_the_named_role_with_its_fresh_password(compute):
    compute.sql("CREATE ROLE app LOGIN PASSWORD 'old'", "CREATE ROLE other LOGIN PASSWORD 'old'")
    compute.stop()
    compute.start("--listen", "127.0.0.1", "--role", "app")
    assert compute.sql("SELECT current_user, inet_server_addr()") == [("app", "127.0.0.1")]
    for role in ("app", "other"):
        with pytest.raises(psycopg2.OperationalError, match="authentication failed|no pg_hba"):
            compute.connect(user=role, password="old")


def test_io_fallbacks_work_and_are_reported():
    with Sidecar("io.uring=false", "io.direct=false") as sidecar:
        sidecar.init("t")
        compute = sidecar.compute("t").start()
        compute.sql("CREATE TABLE t AS SELECT generate_series(1, 1000)")
        for report in (sidecar.log(), sidecar.varve("status").stdout):
            assert "not io_uring" in report and "not O_DIRECT" in report
        status = json.loads(sidecar.varve("status", "--json").stdout)
        assert (status["io_uring"], status["direct_io"]) == (False, False)

        # What was written one way is read the other.
        sidecar.varve("down")
        sidecar.varve("up")
        compute.rebuild()
        assert compute.value("SELECT count(*) FROM t") == 1000
