"""A point is found as people name it, and is never inside a DROP DATABASE."""

import os
import pty
import subprocess
from datetime import timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

import varve_pb2 as pb
from harness import Sidecar, parse_lsn
from plain import Plain


@pytest.fixture(scope="module")
def server():
    with Sidecar() as sidecar:
        yield sidecar.new_compute(autovacuum="off", allow_in_place_tablespaces="on")


def fork_of(sidecar, point, tenant="t"):
    sidecar.branch(f"{tenant}/probe", f"{tenant}@{point}")
    (found,) = [each for each in sidecar.json("branch", "list") if each["branch"] == "probe"]
    sidecar.varve("branch", "delete", f"{tenant}/probe")
    return found["fork_lsn"]


def resolve(sidecar, tenant, **point):
    request = pb.ResolvePointRequest(branch={"tenant": tenant}, point=point)
    return sidecar.rpc("ResolvePoint", [request], pb.ResolvePointResponse)[0].lsn


def last_commit(server):
    return server.sidecar.json("log", "t")[-1]


def test_a_point_inside_a_drop_of_a_database_has_that_database(server):
    server.sql("CREATE DATABASE shop")
    server.sql("CREATE TABLE kept AS SELECT 7 AS n", dbname="shop")
    time, start = server.sql("SELECT now()::text, pg_current_wal_insert_lsn()::text")[0]
    server.sql("DROP DATABASE shop")
    drop = last_commit(server)
    for point in time, f"xid:{drop['xid']}":
        server.sidecar.branch("t/b", f"t@{point}")
        copy = server.sidecar.compute("t/b").start()
        assert copy.value("TABLE kept", dbname="shop") == 7
        copy.discard()
        server.sidecar.varve("branch", "delete", "t/b", "--force")
    exported = Plain(server.sidecar, "exported")
    server.sidecar.varve("export", f"t@xid:{drop['xid']}", exported.pgdata)
    assert exported.start().value("TABLE kept", dbname="shop") == 7
    exported.discard()
    end = parse_lsn(drop["lsn"])
    ends = [resolve(server.sidecar, "t", lsn=lsn) for lsn in (end - 200, end - 8, end)]
    assert parse_lsn(start) <= ends[0] == ends[1] < ends[2] == end


def test_a_point_inside_a_drop_of_a_tablespace_has_that_tablespace(server):
    server.sql("CREATE TABLESPACE space LOCATION ''", "DROP TABLESPACE space")
    server.sidecar.branch("t/space", f"t@xid:{last_commit(server)['xid']}")
    used = "CREATE TABLE t TABLESPACE space AS SELECT 1"
    assert server.sidecar.psql("t/space", used, "TABLE t") == "1"


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT pg_create_restore_point('{}')",
        "BEGIN; SELECT pg_create_restore_point('{}')",
        "DO $$ DECLARE l pg_lsn := pg_create_restore_point('{}'); BEGIN END $$",
    ],
    ids=["alone", "in_a_transaction", "in_plpgsql"],
)
def test_a_restore_point_is_found_at_once(server, statement, request):
    for number in range(3):
        name = f"{request.node.callspec.id}{number}"
        with server.session() as session:
            session.sql(statement.format(name))
            assert resolve(server.sidecar, "t", restore_point=name.encode())


@pytest.mark.one_major
def test_a_followed_servers_restore_point_is_waited_for(sidecar):
    source = Plain(sidecar).initdb().start()
    sidecar.varve("follow", "f", source.url)
    source.sql("CREATE TABLE flushed ()")
    lsn = source.value("SELECT pg_create_restore_point('fresh')::text")
    assert resolve(sidecar, "f", restore_point=b"fresh") == parse_lsn(lsn)


@pytest.mark.one_major
def test_a_time_may_name_its_zone(server):
    server.sql("CREATE TABLE earlier ()")
    time = server.value("SELECT clock_timestamp()")
    server.sql("CREATE TABLE later ()")
    expected = fork_of(server.sidecar, time.isoformat())
    zones = {name: ZoneInfo(name) for name in ("Europe/Paris", "Etc/GMT+3", "America/St_Johns")}
    zones |= {
        "asia/tokyo": ZoneInfo("Asia/Tokyo"),
        "CEST": timezone(timedelta(hours=2)),
        "PST": timezone(timedelta(hours=-8)),
    }
    for number, (name, zone) in enumerate(zones.items()):
        text = f"{time.astimezone(zone):%Y-%m-%d %H:%M:%S.%f} {name}"
        assert fork_of(server.sidecar, text) == expected, text
        server.sql(f"SELECT varve.create_branch('zone{number}', '{text}')")
        forks = {each["branch"]: each["fork_lsn"] for each in server.sidecar.json("branch", "list")}
        assert forks[f"zone{number}"] == expected, text
    for zone, reason in ("IST", "ambiguous"), ("Europe/Parris", "no time zone"):
        assert reason in server.sidecar.refused("psql", f"t@2026-03-04 10:00 {zone}")


def at_a_terminal(sidecar, answer, *words):
    ours, theirs = pty.openpty()
    try:
        os.write(ours, answer)
        return subprocess.run(
            ["varve", *words], stdin=theirs, capture_output=True, text=True, env=sidecar.environment
        )
    finally:
        os.close(ours)
        os.close(theirs)


@pytest.mark.one_major
def test_retention_is_never_shortened_by_surprise(idle):
    def retention():
        return idle.json("tenant", "list")[0]["retention"]

    for text in "1M", "6m":
        assert "minutes or months" in idle.refused("tenant", "set", "t", f"retention={text}")
    assert "retention is 30d" in idle.varve("tenant", "set", "t", "retention=1 month").stderr
    words = "tenant", "set", "t", "retention=0"
    refused = at_a_terminal(idle, b"n\n", *words)
    assert refused.returncode == 1 and "discards the history" in refused.stderr
    assert retention() == "30d"
    assert at_a_terminal(idle, b"y\n", *words).returncode == 0
    assert retention() == "0"
