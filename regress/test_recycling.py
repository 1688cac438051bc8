"""A busy branch writes its WAL over old files, and a crash leaves their bytes after its end."""

import shutil

import pytest

from buckets import lose, wait_for_upload
from groups import Group
from harness import parse_lsn, wait_until

MB = 1 << 20
COMMIT = (
    "INSERT INTO t DEFAULT VALUES; SELECT pg_logical_emit_message(true, '', repeat('x', 40000))"
)
SUM = "SELECT sum(id) FROM t"


def write_into_a_recycled_file(compute, owner):
    """Returns the sum of what it has committed. `owner` gives the tenant's sidecar."""
    compute.sql("CREATE TABLE t (id serial)")

    def commit_and_look():
        for _ in range(100):
            session.sql(COMMIT)
        newest = max(owner().home.glob("tenants/t/branches/*/wal/*.wal"))
        written = parse_lsn(session.value("SELECT pg_current_wal_lsn()")) - int(newest.stem, 16)
        return MB < written < newest.stat().st_size - 4 * MB

    with compute.session() as session:
        wait_until(commit_and_look, "the newest file is larger than its WAL", timeout=240)
    return compute.value(SUM)


def test_commits_in_a_recycled_file_outlast_a_crash(compute):
    sidecar = compute.sidecar
    total = write_into_a_recycled_file(compute, lambda: sidecar)
    compute.discard()
    sidecar.kill()
    sidecar.up()
    assert compute.start().value(SUM) == total
    sidecar.varve("verify", "t")


@pytest.mark.parametrize("crashes_first", [False, True])
def test_a_recycled_file_reaches_the_bucket(directory, crashes_first):
    first = directory.sidecar(*["remote.lag=1h"] * crashes_first)
    compute = first.new_compute("t")
    total = write_into_a_recycled_file(compute, lambda: first)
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


def test_a_folder_that_is_kept_for_rescue_has_no_spares(directory):
    first = directory.sidecar()
    first.expect("serves it no more")
    compute = first.new_compute("t")
    write_into_a_recycled_file(compute, lambda: first)
    wait_until(lambda: list(first.home.rglob("spare-*")), "a file has been sealed")
    compute.discard()
    directory.sidecar().varve("tenant", "load", "t", "--take-over")
    first.refused("sync", "t")
    wait_until(lambda: list(first.home.glob("rescue/*/tenant")), "it has given the tenant up")
    assert not list(first.home.rglob("spare-*"))


@pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not on PATH")
def test_a_primary_with_a_recycled_file_comes_back_and_then_is_lost():
    with Group("remote.lag=1h") as group:
        client = group.add("abc").client()
        compute = client.new_compute()
        group.await_copies(3)
        total = write_into_a_recycled_file(compute, group.primary)
        first = group.primary()
        first.kill()
        first.up()
        compute.sql("INSERT INTO t VALUES (1)")
        group.await_copies(3)
        compute.discard()
        group.primary().lose()
        assert compute.start().value(SUM) == total + 1
        client.varve("verify")
