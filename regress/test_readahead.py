"""Scans fetch ahead over either transport, never use a stale page, and spare the hot set."""

from pathlib import Path

import pytest

from harness import Sidecar, children, disk_usage, kill, wait_until

PAGES = 4000
ROWS = 7 * PAGES
TOTAL = ROWS * (ROWS + 1) // 2
SUM = "SELECT sum(id) FROM big"
SETTINGS = {"autovacuum": "off", "max_parallel_workers_per_gather": 0}


def fill(name, pages):
    rows = f"SELECT g AS id, repeat('x', 1100) AS pad FROM generate_series(1, {7 * pages}) g"
    return f"CREATE TABLE {name} AS {rows}"


@pytest.fixture(scope="module", params=["on", "off"], ids=["channel", "grpc"])
def loaded(request):
    with Sidecar() as sidecar:
        sidecar.init("t")
        compute = sidecar.compute("t").start(varve__shared_memory=request.param, **SETTINGS)
        compute.sql("CREATE EXTENSION varve", fill("big", PAGES))
        yield compute


@pytest.fixture
def session(loaded):
    with loaded.session() as made:
        made.sql("SELECT varve.evict()")
        yield made


def growth(session, counter, *statements):
    query = f"SELECT {counter} FROM varve.stats"
    before = session.value(query)
    for statement in statements:
        session.sql(statement)
    return session.value(query) - before


def test_pages_come_by_the_chosen_transport(loaded, session):
    maps = Path(f"/proc/{session.connection.info.backend_pid}/maps").read_text()
    assert ("varve channel" in maps) == (loaded.settings["varve.shared_memory"] == "on")


def test_backend_is_woken_once_for_a_miss(session):
    def sleeps():
        status = Path(f"/proc/{session.connection.info.backend_pid}/status").read_text()
        return int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])

    session.sql("SET varve.readahead = 0")
    pages = f"(SELECT format('(%s,1)', g)::tid AS at FROM generate_series(0, {PAGES - 1}) g) p"
    before = sleeps()
    misses = growth(
        session, "pages_fetched", f"SELECT (SELECT id FROM big WHERE ctid = at) FROM {pages}"
    )
    assert misses > 0.9 * PAGES
    assert sleeps() - before < 1.2 * misses


def test_scan_fetches_ahead_unless_that_is_off(session):
    assert growth(session, "readahead_used", SUM) > 0.95 * PAGES
    assert session.value(SUM) == TOTAL
    session.sql("SET varve.readahead = 0; SET effective_io_concurrency = 0; SELECT varve.evict()")
    assert growth(session, "readahead_used", SUM) == 0


def test_scan_fetches_ahead_from_a_disk_that_refuses_to_take_reads_at_once(compute):
    sidecar = compute.sidecar
    compute.restart(**SETTINGS)
    compute.sql(fill("big", PAGES), "SELECT varve.evict()")
    sidecar.varve("compact", "t")

    def scan_meets_refusals():
        compute.sql("SELECT varve.evict()")
        refused = sidecar.json("status")["io"]["would_block"]
        # As with a busy device: the kernel must first write what its cache has of the file.
        for layer in sidecar.home.glob("tenants/t/branches/*/layers/*"):
            with open(layer, "r+b") as file:
                file.write(layer.read_bytes())
        assert growth(compute, "readahead_used", SUM) > 0.95 * PAGES
        return sidecar.json("status")["io"]["would_block"] > refused

    wait_until(scan_meets_refusals, "the scan comes before the kernel's writeback")


def test_backward_scan_fetches_ahead(session):
    session.sql("BEGIN; DECLARE c SCROLL CURSOR FOR SELECT id FROM big; MOVE ALL c")
    session.sql("SELECT varve.evict()")
    assert growth(session, "readahead_used", f"MOVE BACKWARD {ROWS - 1} c") > 0.9 * PAGES
    assert session.sql("FETCH BACKWARD c") == [(1,)]


def test_parallel_scan_fetches_ahead(session):
    session.sql("SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0")
    assert "Gather" in str(session.sql(f"EXPLAIN {SUM}"))
    assert growth(session, "readahead_used", SUM) > PAGES / 2
    assert session.value(SUM) == TOTAL


def test_bitmap_scan_has_requests_in_flight_as_postgres_allows(compute):
    compute.restart(shared_buffers="32MB", **SETTINGS)  # It pins the buffers that it reads ahead.
    compute.sql(fill("big", PAGES), "CREATE INDEX ON big (id)", "SELECT varve.evict()")
    session = compute.session()
    query = f"{SUM} WHERE id = ANY (ARRAY(SELECT generate_series(1, {ROWS}, 140)))"
    session.sql("SET enable_seqscan = off; SET enable_indexscan = off; SET varve.readahead = 0")
    session.sql("SET enable_indexonlyscan = off; SET effective_io_concurrency = 16")
    assert growth(session, "readahead_used", query) > 150
    assert session.value(query) == sum(range(1, ROWS, 140))
    session.sql("SET effective_io_concurrency = 0; SELECT varve.evict()")
    assert growth(session, "readahead_used", query) == 0


def test_index_scan_fetches_the_heap_ahead(loaded, session):
    scattered = f"id * 7919 % {ROWS}"
    loaded.sql(f"CREATE INDEX IF NOT EXISTS scattered ON big (({scattered}))")
    session.sql("SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off")
    ordered = sorted(range(1, ROWS + 1), key=lambda id: id * 7919 % ROWS)

    def scan(limit, order="", counter="readahead_used"):
        query = f"SELECT id FROM big ORDER BY {scattered} {order} LIMIT {limit}"
        session.sql("SELECT varve.evict()")
        found = growth(session, counter, query)
        assert [id for (id,) in session.sql(query)] == ordered[:: -1 if order else 1][:limit]
        return found

    scan(10)
    # What that one left over is found to be void here.
    assert 0 < scan(1000, counter="readahead_wasted") <= 30
    assert scan(1000) > 900
    assert scan(1000, "DESC") > 900
    session.sql("SET varve.readahead = 0")
    assert scan(1000) == 0


def test_index_scan_fetches_ahead_across_leaves(loaded):
    # Wide keys make for leaves of about 160 rows, and repeated ones for posting lists.
    key = f"lpad((id * 7919 % {ROWS} / 3)::text, 100, '0')"
    loaded.sql(f"CREATE INDEX IF NOT EXISTS wide ON big (({key}))")
    query = f"SELECT sum(id) FROM (SELECT id FROM big ORDER BY {key} LIMIT {{}}) first_rows"
    for limit in range(900, 1080, 30):
        with loaded.session() as session:
            session.sql("SET enable_seqscan = off; SET enable_sort = off; SELECT varve.evict()")
            total = sum(id for id in range(1, ROWS + 1) if id * 7919 % ROWS < limit)
            assert session.value(query.format(limit)) == total
            # What that one had on its way, wherever in a leaf it stopped, is found to be void.
            session.sql("SELECT varve.evict()")
            assert growth(session, "readahead_wasted", query.format(1500)) > 80


def test_index_scan_that_skips_entries_fetches_only_its_own_rows_ahead(loaded, session):
    loaded.sql(f"CREATE INDEX IF NOT EXISTS pairs ON big ((id * 7907 % {ROWS}), (id % 10))")
    session.sql("SET enable_seqscan = off; SET enable_bitmapscan = off")
    query = f"SELECT sum(id) FROM big WHERE id * 7907 % {ROWS} < 9000 AND id % 10 = 3"
    for counter, most in ("pages_fetched - readahead_used", 40), ("pages_fetched", 1000):
        session.sql(query)
        session.sql("SELECT varve.evict()")
        assert growth(session, counter, query) < most


def test_page_written_after_it_was_fetched_ahead_is_fetched_again(loaded, session):
    loaded.sql(fill("changing", 600), "SELECT varve.evict()")
    session.sql("SELECT count(*) FROM (SELECT FROM changing LIMIT 7 * 200) some_pages")
    # Not by evict(), which voids all that was fetched ahead.
    loaded.sql("DELETE FROM changing WHERE id BETWEEN 7 * 200 AND 7 * 400", "CHECKPOINT")
    wait_until(lambda: loaded.value("SELECT pages_held FROM varve.stats") < 10, "it is released")
    loaded.sql(fill("filler", 2000))
    for block in range(201, 400, 9):
        assert session.sql(f"SELECT id FROM changing WHERE ctid = '({block},1)'") == []


def test_scan_outlasts_the_sidecar_and_its_workers(loaded, session):
    session.sql("BEGIN; DECLARE c CURSOR FOR SELECT id FROM big")
    found = session.sql("FETCH 5000 c")
    kill(*children(loaded.sidecar.pid()))
    found += session.sql("FETCH 5000 c")
    loaded.sidecar.kill()
    loaded.sidecar.up()
    found += session.sql("FETCH ALL c")
    assert sorted(found) == [(id,) for id in range(1, ROWS + 1)]


def test_scans_that_stop_early_leave_room_for_the_next(session):
    for first in range(0, PAGES - 400, 400):
        session.sql(f"SELECT id FROM big WHERE ctid > '({first},0)' LIMIT 7 * 200")
    assert growth(session, "pages_fetched - readahead_used", SUM) < 0.05 * PAGES


def test_large_scan_leaves_the_hot_set_in_the_cache(compute):
    # The background writer cannot tell whose pages it writes.
    compute.restart(**SETTINGS, bgwriter_lru_maxpages=0, max_prepared_transactions=1)
    # Pages that are younger than a running transaction are fetched without hint bits.
    compute.sql("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'older'")
    compute.sql(fill("big", PAGES), fill("hot", 400), "VACUUM hot", "SELECT varve.evict()")
    with compute.session() as session:
        for _ in range(3):
            session.sql("SELECT sum(id) FROM hot")
        # This one sets hint bits, and so writes every page too.
        assert session.value(SUM) == TOTAL
        assert growth(session, "pages_fetched", "SELECT sum(id) FROM hot") < 20
        # Afresh, since whoever wrote that scan's last buffers has pushed pages out too.
        session.sql("SELECT varve.evict()")
        for _ in range(3):
            session.sql("SELECT sum(id) FROM hot")
        session.sql("BEGIN; DECLARE c CURSOR FOR SELECT id FROM big")
        while session.sql("FETCH 300 c"):
            pass
        session.sql("COMMIT")
        assert growth(session, "pages_fetched", "SELECT sum(id) FROM hot") < 20


def test_cache_size_changes_on_reload(compute):
    def resize(size):
        compute.sql(f"ALTER SYSTEM SET varve.cache_size = '{size}'", "SELECT pg_reload_conf()")

    def cached_after_a_scan():
        return compute.sql(SUM, "SELECT pages_cached FROM varve.stats")[0][0]

    del compute.settings["varve.cache_size"]
    compute.restart(**SETTINGS)
    compute.sql(fill("big", PAGES), "VACUUM big", "CHECKPOINT")
    resize("2MB")
    cache = compute.pgdata / "varve" / "cache"
    wait_until(lambda: disk_usage(cache) <= 2.1 * 2**20, "the cache has shrunk")
    assert cached_after_a_scan() < 400
    resize("64MB")
    wait_until(lambda: cached_after_a_scan() > 0.9 * PAGES, "the cache has grown")
    assert compute.value(SUM) == TOTAL
