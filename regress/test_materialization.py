"""Pages that are read often get images, where there is room to spare."""

import pytest

from harness import wait_until

PAGES = 1500
TOTAL = sum(n for n in range(7 * PAGES) if n % 7)
SETTINGS = {"autovacuum": "off", "max_parallel_workers_per_gather": 0}


@pytest.fixture
def vacuumed(sidecar):
    """Each page of its table t has a few records on top of an image."""
    compute = sidecar.new_compute(**SETTINGS)
    compute.sql(
        f"CREATE TABLE t AS SELECT n, repeat('x', 1100) FROM generate_series(1, {7 * PAGES}) n"
    )
    sidecar.varve("compact", "t")
    compute.sql("DELETE FROM t WHERE n % 7 = 0", "VACUUM t")
    return compute


def records_redone(compute):
    compute.sql("SELECT varve.evict()")
    before = compute.sidecar.activity().tenants[0].records.sum
    assert compute.value("SELECT sum(n) FROM t") == TOTAL
    return compute.sidecar.activity().tenants[0].records.sum - before


def test_pages_that_are_read_often_stop_needing_redo(vacuumed):
    assert records_redone(vacuumed) > 2 * PAGES
    wait_until(lambda: records_redone(vacuumed) < PAGES, "they have images")
    vacuumed.sql("UPDATE t SET n = n WHERE n = 1")
    vacuumed.sidecar.varve("compact", "t")
    vacuumed.sidecar.kill()
    vacuumed.sidecar.up()
    assert records_redone(vacuumed) < PAGES


def test_a_few_hot_pages_get_images_too(vacuumed):
    # One session, since each new one would make ranges of the catalogs hot as well.
    with vacuumed.session() as session:

        def redone():
            before = vacuumed.sidecar.activity().tenants[0].records.sum
            session.sql("SELECT varve.evict()")
            assert session.value("SELECT count(*) FROM t WHERE ctid < '(256,0)'") == 6 * 256
            return vacuumed.sidecar.activity().tenants[0].records.sum - before

        assert redone() > 2 * 256
        wait_until(lambda: redone() < 256, "they have images")


def test_compact_gives_images_after_one_scan_if_the_quota_has_room(vacuumed):
    for quota, has_room in ("20MB", False), ("10GB", True):
        vacuumed.sidecar.varve("tenant", "set", "t", f"quota={quota}")
        assert records_redone(vacuumed) > 2 * PAGES
        vacuumed.sidecar.varve("compact", "t")
        assert (records_redone(vacuumed) < PAGES) == has_room


def test_a_branch_gets_no_images_of_pages_that_it_only_inherited(vacuumed):
    sidecar = vacuumed.sidecar
    sidecar.branch("t/b", "t")
    child = sidecar.compute("t/b").start(**SETTINGS)
    child.sql("DELETE FROM t WHERE n = 1", "INSERT INTO t VALUES (1)")
    for _ in range(70):
        child.sql("SELECT varve.evict()", "SELECT FROM t WHERE ctid = '(0,2)'")
    before = records_redone(child)
    sidecar.varve("compact", "t/b")
    assert before - records_redone(child) < 200
