"""Other extensions, and logical replication, run as they are."""

import shutil

import psycopg2
import pytest

from harness import wait_until
from past import commit, moment, run_script
from plain import Plain


def require(server, extension):
    if not server.sql(f"SELECT 1 FROM pg_available_extensions WHERE name = '{extension}'"):
        pytest.skip(f"{extension} is not installed in this Postgres")
    server.sql(f"CREATE EXTENSION {extension}")


def through_index(server, query):
    with server.session() as session:
        session.sql("SET enable_seqscan = off")
        assert "Index" in str(session.sql(f"EXPLAIN {query}"))
        return session.sql(query)


@pytest.mark.parametrize(
    "method",
    [
        "hnsw (v vector_l2_ops) WITH (m = 4, ef_construction = 16)",
        "ivfflat (v vector_l2_ops) WITH (lists = 10)",
    ],
    ids=["hnsw", "ivfflat"],
)
def test_pgvector_index_larger_than_the_cache(compute, method):
    require(compute, "vector")
    vector = "(SELECT array_agg(sin(n * i)) FROM generate_series(1, 400) i)::vector(400)"
    rows = "SELECT n, " + vector + " AS v FROM generate_series({}, {}) n"
    compute.sql(
        f"CREATE TABLE t AS {rows.format(1, 7000)}",
        "SET maintenance_work_mem = '20MB'",
        f"CREATE INDEX i ON t USING {method}",
        "SELECT varve.evict()",
        f"INSERT INTO t {rows.format(7001, 7200)}",
        "DELETE FROM t WHERE n % 100 = 0",
        "VACUUM t",
    )
    assert compute.value("SELECT pg_relation_size('i')") > 8 << 20
    queries = [
        f"SELECT n FROM t ORDER BY v <-> '{v}' LIMIT 5"
        for (v,) in compute.sql("SELECT v::text FROM t WHERE n % 700 = 101")
    ]
    nearest = [through_index(compute, query) for query in queries]
    assert all(len(found) == 5 for found in nearest)
    compute.rebuild()
    assert [through_index(compute, query) for query in queries] == nearest


def test_postgis_indexes(compute):
    require(compute, "postgis")
    compute.sql(
        "CREATE TABLE t AS SELECT n, ST_MakePoint(n % 300, n / 300) AS g"
        " FROM generate_series(0, 59999) n"
    )
    query = "SELECT count(*) FROM t WHERE g && ST_MakeEnvelope(9.5, 9.5, 29.5, 19.5)"
    for method in "gist", "spgist", "brin":
        compute.sql(
            f"CREATE INDEX i ON t USING {method} (g)",
            "SELECT varve.evict()",
            "UPDATE t SET n = -n WHERE n % 7 = 0",
            "VACUUM t",
        )
        compute.rebuild()
        assert through_index(compute, query) == [(200,)]
        compute.sql("DROP INDEX i")


def test_geometry_is_exact_in_the_past(compute):
    require(compute, "postgis")
    compute.sql(
        "CREATE TABLE t AS SELECT ST_SetSRID(ST_Buffer(ST_MakePoint(n / 7.0, 0), 1, n * n), 4326) g"
        " FROM generate_series(1, 20) n"
    )
    shapes = "SELECT g::text FROM {} ORDER BY 1"
    before, then = compute.sql(shapes.format("t")), moment(compute)
    # The same outline and bounding box, which some of geometry's comparisons take for equal.
    xid = commit(compute, "UPDATE t SET g = ST_Reverse(g)")
    after = compute.sql(shapes.format("t"))
    assert compute.sql(shapes.format(f"varve.as_of(NULL::t, '{then}')")) == before != after
    script = compute.sidecar.varve("diff", f"t@{then}", "t", "--sql").stdout
    compute.sidecar.varve("undo", "t", "--xid", xid, "--apply")
    assert compute.sql(shapes.format("t")) == before
    run_script(compute.url, script)
    assert compute.sql(shapes.format("t")) == after


def test_subscriber_misses_no_row_when_its_publisher_is_rebuilt(compute):
    compute.sql("ALTER SYSTEM SET wal_level = logical")
    compute.restart()
    subscriber = Plain(compute.sidecar).initdb().start(wal_retrieve_retry_interval=100)
    for server in compute, subscriber:
        server.sql("CREATE TABLE t (n int PRIMARY KEY, extra int)")
    compute.sql("CREATE PUBLICATION p FOR TABLE t")
    subscriber.sql(f"CREATE SUBSCRIPTION s CONNECTION '{compute.url}' PUBLICATION p")
    total = "SELECT count(*), sum(n) FROM t"
    for first in range(0, 3000, 1000):
        compute.rebuild()
        for n in range(first, first + 1000, 50):
            compute.sql(f"INSERT INTO t SELECT generate_series({n}, {n + 49})")
        compute.sql("ALTER TABLE t DROP extra, ADD extra int", "CHECKPOINT", "VACUUM")
    compute.rebuild()
    wait_until(lambda: subscriber.sql(total) == [(3000, 2999 * 1500)], "the subscriber has all")


def test_logical_slot_is_durable_before_it_lets_catalog_rows_go(compute):
    compute.sql("ALTER SYSTEM SET wal_level = logical")
    compute.restart()
    kept = "SELECT catalog_xmin::text::bigint FROM pg_replication_slots"
    first = compute.sql("SELECT pg_create_logical_replication_slot('s', 'pgoutput')", kept)
    compute.rebuild()
    assert compute.sql(kept) == first
    for _ in range(3):
        compute.sql(
            "CREATE TEMP TABLE t ()",
            "CHECKPOINT",
            "SELECT pg_replication_slot_advance('s', pg_current_wal_flush_lsn())",
        )
    later = compute.sql(kept)
    compute.rebuild()
    assert compute.sql(kept) == later > first


def test_custom_resource_manager_is_refused_by_name(sidecar):
    library = shutil.which("custom_manager.so")
    sidecar.init("t")
    assert '"scribbler"' in sidecar.refused(
        "start", "t", "-c", f"shared_preload_libraries={library}"
    )
    plain = Plain(sidecar).initdb().start(shared_preload_libraries=f"varve,{library}")
    with pytest.raises(psycopg2.Error, match='"scribbler"'):
        plain.sql("CREATE EXTENSION varve", "SELECT varve.attach('a', true)")
    assert '"scribbler"' in sidecar.refused("follow", "f", plain.url)

    plain.restart(shared_preload_libraries="")
    sidecar.varve("follow", "f", plain.url)
    plain.restart(shared_preload_libraries=library)
    plain.sql(
        "CREATE TABLE t AS SELECT 1",
        f"CREATE FUNCTION scribble() RETURNS void AS '{library}' LANGUAGE c",
        "SELECT scribble()",
    )
    wait_until(
        lambda: "custom resource manager 128" in (sidecar.status("f")["problem"] or ""),
        "it has stopped",
    )
    sidecar.branch("f/b", "f")
    assert sidecar.psql("f/b", "TABLE t") == "1"
