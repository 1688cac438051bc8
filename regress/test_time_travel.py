"""Every kind of point, and reading the past."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Sidecar, parse_lsn, wait_until

COUNT = "SELECT count(*) FROM t"


@pytest.fixture(scope="module")
def past():
    """Table t gets a row at a time. marks[n] has points at which it had n rows."""
    with Sidecar() as sidecar:
        sidecar.init("t")
        marks = {}
        with sidecar.compute("t").start().session() as session:
            session.sql("CREATE TABLE t (id int, pad text)")
            for rows in range(5):
                session.sql(f"SELECT pg_create_restore_point('rows {rows}')")
                time, lsn = session.sql("SELECT now()::text, pg_current_wal_flush_lsn()")[0]
                # Enough WAL that the points fall on both sides of entries in the WAL index.
                session.sql("SELECT pg_logical_emit_message(false, 'filler', repeat('x', 700000))")
                xid = session.value(f"INSERT INTO t VALUES ({rows}) RETURNING xmin::text")
                inside = parse_lsn(session.value("SELECT pg_current_wal_flush_lsn()")) - 3
                marks[rows] = {
                    "name": f"rows {rows}",
                    "time": time,
                    "lsn": lsn,
                    "xid": f"xid:{xid}",
                    "inside_a_record": f"0/{inside:X}",
                }
            marks[5] = {"time": session.value("SELECT now()::text")}
        yield sidecar, marks


@pytest.mark.parametrize("kind", ["name", "time", "lsn", "xid", "inside_a_record"])
def test_point_gives_the_rows_of_its_moment(past, kind):
    sidecar, marks = past
    wanted = [rows for rows in marks if kind in marks[rows]]
    with ThreadPoolExecutor(3) as pool:
        found = pool.map(lambda rows: int(sidecar.psql(f"t@{marks[rows][kind]}", COUNT)), wanted)
    assert list(found) == wanted


def test_point_before_a_branchs_own_start(past):
    sidecar, marks = past
    sidecar.branch("t/late", f"t@{marks[4]['time']}")
    sidecar.psql("t/late", "INSERT INTO t SELECT generate_series(1, 100)")
    for point in marks[2].values():
        assert sidecar.psql(f"t/late@{point}", COUNT) == "2"
    assert sidecar.psql("t/late@0 seconds ago", COUNT) == "104"
    sidecar.varve("branch", "delete", "t/late", "--force")


def test_the_past_is_read_only_and_goes_away(past, tmp_path):
    sidecar, _ = past
    result = sidecar.varve("psql", "t@rows 3", "--", "-c", "DELETE FROM t", check=False)
    assert result.returncode == 1 and "read-only" in result.stderr
    sidecar.psql("t@rows 3", f"\\copy t (id) TO {tmp_path}/rows")
    assert (tmp_path / "rows").read_text() == "0\n1\n2\n"
    assert [path.name for path in (sidecar.home / "computes" / "t").iterdir()] == ["main"]


def test_killed_command_leaves_nothing(past):
    sidecar, _ = past
    with subprocess.Popen(
        ["varve", "psql", "t@rows 1", "--", "-At"],
        env=sidecar.environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as command:
        command.stdin.write(b"SELECT 1;\n")
        command.stdin.flush()
        assert command.stdout.readline() == b"1\n"
        assert [each["branch"] for each in sidecar.json("branch", "list")] == ["main"]
        command.kill()
    wait_until(
        lambda: len(list((sidecar.home / "computes" / "t").iterdir())) == 1
        and len(sidecar.files("manifest")) == 1,
        "its server and its branch are gone",
    )


@pytest.mark.parametrize(
    "point, message",
    [
        ("2001-01-01 00:00Z", "is before the history of t/main, whose window runs from"),
        ("2999-01-01 00:00Z", "is after the history of t/main, whose window runs from"),
        ("1 day ago", "is before the history"),
        ("0/1", "is before the history"),
        ("FF/0", "is after the history"),
        ("xid:999999", "has no commit"),
        ("03/04/2026", "is ambiguous"),
        ("nonesuch", 'no restore point "nonesuch"'),
    ],
)
def test_bad_point_says_why(past, point, message):
    sidecar, _ = past
    assert message in sidecar.refused("branch", "create", "t/bad", "--from", f"t@{point}")


def test_time_with_no_zone_is_local(past):
    sidecar, marks = past
    local = sidecar.psql("t", f"SELECT '{marks[2]['time']}'::timestamptz AT TIME ZONE 'UTC-9'")
    result = subprocess.run(
        ["varve", "psql", f"t@{local}", "--", "-Atc", COUNT],
        text=True,
        capture_output=True,
        env={**sidecar.environment, "TZ": "JST-9"},
    )
    assert result.stdout == "2\n" and "as local time (JST)" in result.stderr


def test_a_chosen_port_is_reserved_against_servers_that_start_at_the_same_time(idle):
    shown = idle.varve("psql", "t@now", "--", "-c", r"\echo :PORT", "-c", r"\! cat /proc/net/unix")
    port, sockets = shown.stdout.split("\n", 1)
    assert f"@varve-port-{port}" in sockets
