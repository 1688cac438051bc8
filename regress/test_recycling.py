"""A busy branch writes its WAL over old files, and a crash leaves their bytes after its end."""

import pytest

from buckets import lose, wait_for_upload
from harness import parse_lsn, wait_until

MB = 1 << 20
COMMIT = (
    "INSERT INTO t DEFAULT VALUES; SELECT pg_logical_emit_message(true, '', repeat('x', 40000))"
)
SUM = "SELECT sum(id) FROM t"


def write_into_a_recycled_file(compute):
    """Returns the sum of what it has committed."""
    (log,) = compute.sidecar.home.glob("tenants/t/branches/*/wal")
    compute.sql("CREATE TABLE t (id serial)")

    def commit_and_look():
        for _ in range(100):
            session.sql(COMMIT)
        newest = max(log.glob("*.wal"))
        written = parse_lsn(session.value("SELECT pg_current_wal_lsn()")) - int(newest.stem, 16)
        return MB < written < newest.stat().st_size - 4 * MB

    with compute.session() as session:
        wait_until(commit_and_look, "the newest file is larger than its WAL")
    return compute.value(SUM)


def test_commits_in_a_recycled_file_outlast_a_crash(compute):
    sidecar = compute.sidecar
    total = write_into_a_recycled_file(compute)
    compute.discard()
    sidecar.kill()
    sidecar.up()
    assert compute.start().value(SUM) == total
    sidecar.varve("verify", "t")


@pytest.mark.parametrize("crashes_first", [False, True])
def test_a_recycled_file_reaches_the_bucket(directory, crashes_first):
    first = directory.sidecar(*["remote.lag=1h"] * crashes_first)
    compute = first.new_compute("t")
    total = write_into_a_recycled_file(compute)
    if crashes_first:
        compute.discard()
        first.kill()
        first.up()
        first.varve("sync", "t")
    else:
        wait_for_upload(compute)
        compute.discard()
    lose(first)
    second = directory.sidecar()
    second.varve("tenant", "load", "t", "--take-over")
    assert second.compute("t").start().value(SUM) == total
    second.varve("verify", "t")
