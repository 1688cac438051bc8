"""Held pages overflow the cache, and their space comes back."""

from harness import children, disk_usage, run, wait_until

CACHE_BYTES = 8 << 20
# Seven rows fill a page.
FILL = "SELECT g AS id, repeat('x', 1100) AS pad FROM generate_series(1, {rows}) g"


def cache_bytes(compute):
    return disk_usage(compute.pgdata / "varve" / "cache")


def wait_for_space(compute):
    wait_until(lambda: cache_bytes(compute) <= CACHE_BYTES * 1.01, "the overflow is given back")


def test_transaction_twenty_times_the_cache_commits(compute):
    rows = 21 * CACHE_BYTES // 8192 * 7
    with compute.session() as session:
        session.sql("BEGIN; CREATE TABLE t AS " + FILL.format(rows=rows))
        assert cache_bytes(compute) > 20 * CACHE_BYTES
        session.sql("COMMIT")
    wait_for_space(compute)
    assert disk_usage(compute.pgdata) < 2 * CACHE_BYTES
    assert compute.sql("SELECT count(*), sum(id) FROM t") == [(rows, rows * (rows + 1) // 2)]

    layers = compute.sidecar.files("layers/*")
    assert len(layers) > 3
    assert set(run("fincore", "-nb", "-o", "RES", *layers).stdout.split()) == {"0"}


def test_long_transaction_does_not_hold_everything(compute):
    compute.sql("CREATE TABLE own AS SELECT generate_series(1, 1000) AS id")
    with compute.session() as long:
        long.sql("BEGIN; DECLARE early CURSOR FOR SELECT count(*) FROM own; DELETE FROM own")
        compute.sql("CREATE TABLE t AS " + FILL.format(rows=40000), "CREATE INDEX ON t (id)")
        wait_for_space(compute)
        assert long.sql("FETCH early") == [(1000,)]
    assert compute.value("SELECT count(*) FROM t WHERE id > 39000") == 1000


def test_dropped_table_leaves_the_cache(compute):
    with compute.session() as session:
        session.sql("BEGIN; CREATE TABLE t AS " + FILL.format(rows=30000))
        assert session.value("SELECT pages_held FROM varve.stats") > 3000
        session.sql("ROLLBACK")
        assert session.value("SELECT pages_cached FROM varve.stats") < 1024
    wait_for_space(compute)


def test_redo_workers_are_sandboxed(compute):
    compute.sql("CREATE TABLE t AS SELECT 1", "SELECT varve.evict()", "TABLE t")
    workers = children(compute.sidecar.pid())
    assert workers
    for pid in workers:
        assert "Seccomp:\t2" in open(f"/proc/{pid}/status").read()
