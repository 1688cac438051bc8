"""The cache outlasts a clean stop, fills itself after any other, and is never out of date."""

import shutil

import pytest

from harness import checksum_flags, flip_bits, run, wait_until

PAGES = 1000
TOTAL = "SELECT sum(n) FROM t"


@pytest.fixture
def compute(sidecar):
    compute = sidecar.new_compute(autovacuum="off", varve__cache_size="64MB")
    compute.starts_cold = False
    compute.sql(
        f"CREATE TABLE t AS SELECT 1 AS n, repeat('x', 1100) FROM generate_series(1, {7 * PAGES})",
        "VACUUM FREEZE t",
    )
    return compute


def fetched_to_find(compute, total):
    assert compute.value(TOTAL) == total
    return compute.value("SELECT pages_fetched FROM varve.stats")


def pages_served(sidecar):
    return sum(sidecar.activity().tenants[0].records.counts)


def test_a_clean_restart_fetches_nothing_again(compute):
    for total in range(7 * PAGES + 1, 7 * PAGES + 3):
        compute.sql("UPDATE t SET n = n + 1 WHERE ctid = (SELECT min(ctid) FROM t)")
        compute.stop()
        before = pages_served(compute.sidecar)
        assert fetched_to_find(compute.start(), total) < PAGES / 10
        assert pages_served(compute.sidecar) - before < PAGES / 10
    compute.restart(varve__cache_size="2MB")
    assert fetched_to_find(compute, total) > PAGES / 2
    assert (compute.pgdata / "varve/cache").stat().st_size <= 2 << 20


def test_after_a_crash_it_fills_itself_with_the_newest_pages(compute):
    listing = compute.pgdata / "varve/hot-pages"
    wait_until(lambda: listing.exists() and listing.stat().st_size > 32 * PAGES, "they are listed")
    compute.sql("UPDATE t SET n = 2 WHERE ctid < '(10,0)'")
    compute.kill()
    compute.start()
    wait_until(lambda: compute.value("SELECT pages_cached FROM varve.stats") > PAGES, "it is warm")
    assert fetched_to_find(compute, 7 * PAGES + 70) < PAGES / 2


def test_an_older_cache_and_its_list_are_not_used(compute):
    compute.stop()
    saved = shutil.copytree(compute.pgdata / "varve", compute.sidecar.root / "saved")
    compute.start().sql("UPDATE t SET n = 2")
    compute.stop()
    for name in "cache", "kept-pages":
        shutil.copy(saved / name, compute.pgdata / "varve")
    assert compute.start().value(TOTAL) == 14 * PAGES


def test_a_run_in_single_user_mode_leaves_no_stale_page(compute):
    compute.stop()
    run("postgres", "--single", "-D", compute.pgdata, "postgres", input="UPDATE t SET n = 3;\n")
    assert compute.start().value(TOTAL) == 21 * PAGES


@pytest.mark.parametrize("name", ["cache", "kept-pages"])
def test_damage_while_it_is_stopped_costs_only_time(compute, name):
    compute.stop()
    path = compute.pgdata / "varve" / name
    flip_bits(path, *range(100, path.stat().st_size, 4099))
    assert compute.start().value(TOTAL) == 7 * PAGES


def test_a_page_that_is_missed_once_pushes_out_no_other(compute):
    compute.restart(varve__cache_size="1MB", shared_buffers="128kB")
    compute.sql("SELECT varve.evict()")
    with compute.session() as session:

        def fetched(blocks):
            counter = "SELECT pages_fetched FROM varve.stats"
            before = session.value(counter)
            tids = ",".join(f'"({block},1)"' for block in blocks)
            session.sql(
                f"SELECT (SELECT n FROM t WHERE ctid = x) FROM unnest('{{{tids}}}'::tid[]) x"
            )
            return session.value(counter) - before

        # In no order, or they would be taken for scans.
        hot, cold = [n * 7 % 40 for n in range(40)], [100 + n * 347 % 900 for n in range(900)]
        session.sql("SET enable_seqscan = off")
        for _ in range(6):
            warm = fetched(hot)
        assert fetched(cold) > 800
        assert fetched(hot) < warm + 15


def test_pages_without_checksums_are_not_kept_once_those_are_on(sidecar):
    sidecar.init("t", *checksum_flags(False))
    compute = sidecar.compute("t").start()
    compute.starts_cold = False
    compute.sql("CREATE TABLE t AS SELECT 1 AS n")
    compute.stop()
    run("pg_checksums", "--enable", "--no-sync", compute.pgdata)
    assert compute.start().value(TOTAL) == 1
