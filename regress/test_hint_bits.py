"""A fetched page gets its hint bits, so that a read writes nothing, and gets no wrong one."""

import pytest

from harness import wait_until

SETTINGS = {"autovacuum": "off", "wal_log_hints": "on", "shared_buffers": "32MB"}
DIRTY = """SELECT count(*) FROM pg_buffercache
           WHERE isdirty AND relforknumber = 0 AND relfilenode = pg_relation_filenode('t')"""
BY_INDEX = "SET enable_seqscan = off; SET enable_bitmapscan = off"
SUM = "SELECT count(*), sum(n) FROM t WHERE id > 0"
HINTS = """SELECT t_infomask & x'0f00'::int FROM heap_page_items(get_raw_page('t', 0))
           ORDER BY lp"""
INSERTED, NOT_INSERTED, DELETED, NOT_DELETED = 0x100, 0x200, 0x400, 0x800


@pytest.fixture
def server(sidecar):
    compute = sidecar.new_compute(max_prepared_transactions=2, **SETTINGS)
    compute.sql(
        "CREATE EXTENSION pg_buffercache",
        "CREATE EXTENSION pageinspect",
        "CREATE TABLE t (id int PRIMARY KEY, n int) WITH (fillfactor = 50)",
    )
    return compute


@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_a_read_dirties_nothing(server, is_vacuumed):
    server.sql("INSERT INTO t SELECT g, nullif(g % 2, 0) FROM generate_series(1, 20000) g")
    server.sql("BEGIN; DELETE FROM t WHERE id % 100 = 1; ROLLBACK")
    if is_vacuumed:
        server.sql("UPDATE t SET n = NULL WHERE id % 100 = 0", "VACUUM t")
    with server.session() as session:
        session.sql(f"{BY_INDEX}; SELECT varve.evict()")
        assert session.sql(SUM) == [(20000, 10000)]
        assert session.value(DIRTY) == 0


def test_pages_that_warm_the_cache_get_them_too(server):
    server.starts_cold = False
    server.sql("CREATE EXTENSION pg_prewarm", "INSERT INTO t SELECT generate_series(1, 100000), 1")
    server.sql("BEGIN; DELETE FROM t WHERE id = 1; PREPARE TRANSACTION 'p'", "SELECT varve.evict()")
    listing = server.pgdata / "varve/hot-pages"
    listing.unlink(missing_ok=True)
    pages = server.value("SELECT pg_prewarm('t', 'read')")
    wait_until(lambda: listing.exists() and listing.stat().st_size > 32 * pages, "they are listed")
    server.kill()
    server.start()
    wait_until(lambda: server.value("SELECT pages_cached FROM varve.stats") > pages, "it is warm")
    assert server.value("SELECT sum(n) FROM t") == 100000
    assert server.value(DIRTY) == 0
    server.sql("COMMIT PREPARED 'p'")
    assert server.value("SELECT sum(n) FROM t") == 99999


def test_only_what_has_ended_is_noted(server):
    server.sql("INSERT INTO t VALUES (1), (2), (3), (4), (5)", "DELETE FROM t WHERE id = 2")
    server.sql("BEGIN; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (6); ROLLBACK")
    server.sql("SELECT FROM t WHERE id = 4 FOR UPDATE")
    server.sql(
        "BEGIN; DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (7); PREPARE TRANSACTION 'p'"
    )
    # No page in the cache is then held, and those of the new directory all come by redo.
    server.rebuild()
    assert [hints for (hints,) in server.sql(HINTS)] == [
        INSERTED | NOT_DELETED,
        INSERTED | DELETED,
        INSERTED | NOT_DELETED,
        INSERTED,
        INSERTED,
        NOT_INSERTED | NOT_DELETED,
        NOT_DELETED,
    ]
    server.sql("ROLLBACK PREPARED 'p'")
    assert server.sql("SELECT id FROM t ORDER BY id") == [(1,), (3,), (4,), (5,)]


def test_a_transaction_that_a_crash_ended_counts_as_rolled_back(server):
    server.sql("INSERT INTO t VALUES (1)")
    with server.session() as session:
        session.sql("BEGIN; DELETE FROM t; INSERT INTO t VALUES (2)")
        server.sql("CREATE TABLE flushes_the_wal ()")
        server.rebuild()
    assert server.sql(HINTS) == [(INSERTED | NOT_DELETED,), (NOT_INSERTED | NOT_DELETED,)]
