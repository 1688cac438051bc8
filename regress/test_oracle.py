"""Every page from GetPage equals the one that stock recovery makes from the same WAL."""

import shutil

import pytest

import varve_pb2 as pb
from harness import Sidecar, parse_lsn, pg_config
from oracle import compare, make_base, mark_as_crashed, recover_with_stock_postgres, stock_relations

# Not every build has lz4.
OTHER_CODEC = "lz4" if "--with-lz4" in pg_config("--configure") else "pglz"

MAIN = pb.Branch(tenant="t")

# The pages are compared after each step.
WORKLOAD = [
    [
        """CREATE TABLE t (id int PRIMARY KEY, k text, n int, a int[], p point, r int4range,
          big text) WITH (fillfactor = 80)""",
        "ALTER TABLE t ALTER big SET STORAGE EXTERNAL",
        "CREATE INDEX ON t (k)",
        "CREATE INDEX ON t (n)",
        "CREATE INDEX ON t USING hash (id)",
        "CREATE INDEX ON t USING gin (a) WITH (gin_pending_list_limit = 64)",
        "CREATE INDEX ON t USING gist (p)",
        "CREATE INDEX ON t USING spgist (r)",
        "CREATE INDEX ON t USING brin (id, k) WITH (pages_per_range = 2)",
        "CREATE SEQUENCE s",
        """CREATE FUNCTION fill(first int, last int) RETURNS void LANGUAGE sql AS $$
          INSERT INTO t SELECT g, md5(g::text), nextval('s') % 11, ARRAY[0, g % 7, g],
            point(g % 100, g / 100), int4range(g, g + g % 9 + 1),
            CASE WHEN g % 200 = 0 THEN repeat(md5(g::text), 400) END
          FROM generate_series(first, last) g $$""",
        "SELECT fill(1, 9000)",
    ],
    [
        "VACUUM ANALYZE t",
        "UPDATE t SET n = n + 1 WHERE id % 5 = 0",
        "UPDATE t SET big = repeat('y', 9000) WHERE id % 301 = 0",
        "DELETE FROM t WHERE id % 7 = 0",
        "SELECT count(*) FROM (SELECT FROM t WHERE id % 13 = 0 FOR SHARE) locked",
        "INSERT INTO t (id) SELECT generate_series(8990, 9050)"
        " ON CONFLICT (id) DO UPDATE SET n = 0",
        "CHECKPOINT",
        "BEGIN",
        "SELECT fill(20000, 20500)",
        "ROLLBACK",
    ],
    [
        "VACUUM FREEZE t",
        "SELECT FROM t WHERE id = 100 FOR UPDATE",
        "DELETE FROM t WHERE id > 2500",
        "VACUUM t",
        "CREATE TABLE tick ()",
        "VACUUM t",
    ],
    [
        "SELECT fill(3000, 7000)",
        "SET wal_compression = pglz",
        "REINDEX TABLE t",
        "CREATE TABLE copied AS SELECT * FROM t",
        "SELECT pg_switch_wal()",
        "BEGIN",
        "CREATE TABLE cut AS SELECT * FROM t",
        "TRUNCATE cut",
        "INSERT INTO cut SELECT * FROM t LIMIT 50",
        "COMMIT",
        "CREATE DATABASE by_file TEMPLATE template1 STRATEGY FILE_COPY",
    ],
    [
        "VACUUM FULL copied",
        "DROP TABLE cut",
        f"SET wal_compression = {OTHER_CODEC}",
        "CREATE DATABASE by_wal STRATEGY WAL_LOG",
        "UPDATE t SET k = k || 'z' WHERE id % 3 = 0",
        "VACUUM t",
        "BEGIN",
        "DELETE FROM t WHERE id < 500",
    ],
]


@pytest.mark.parametrize(
    "checksums, settings",
    [
        pytest.param(False, {}, id="no_checksums"),
        pytest.param(True, {}, id="checksums"),
        pytest.param(
            False,
            {"full_page_writes": "on", "wal_log_hints": "on", "wal_level": "logical"},
            id="full_page_writes",
        ),
    ],
)
def test_pages_equal_stock_recovery(checksums, settings):
    with Sidecar("store.open_layer_size=2MB") as sidecar:
        base = sidecar.root / "base"
        make_base(base, checksums, settings)
        sidecar.varve("init", "t", "--from", base)
        mark_as_crashed(base)

        compute = sidecar.compute("t").start(wal_keep_size="10GB", wal_recycle="off")
        lsns = []
        with compute.session() as session:
            session.sql("CREATE EXTENSION varve")
            for step in WORKLOAD:
                for statement in step:
                    session.sql(statement)
                session.sql("SELECT varve.evict()")
                lsns.append(parse_lsn(sidecar.status("t")["head_lsn"]))
            compute.stop("--immediate")
        status = sidecar.status("t")
        assert status["layers"] > 10 and parse_lsn(status["flushed_lsn"]) < lsns[-1]

        expected = []
        for lsn in lsns:
            recovered = sidecar.root / "recovered"
            recover_with_stock_postgres(base, compute.pgdata / "pg_wal", lsn, recovered)
            expected.append(stock_relations(recovered))
            shutil.rmtree(recovered)
            compare(sidecar, MAIN, lsn, expected[-1])

        sidecar.kill()
        sidecar.up()
        sidecar.varve("compact", "t")
        assert {layer["kind"] for layer in sidecar.json("layers", "t")} == {"delta", "image"}
        for lsn, pages in zip(lsns, expected):
            compare(sidecar, MAIN, lsn, pages)

        # With no retention, only the head and the branch points are left.
        kept = {"second": 1, "third": 2}
        for name, step in kept.items():
            sidecar.branch(f"t/{name}", f"t@{lsns[step] >> 32:X}/{lsns[step] & 0xFFFFFFFF:X}")
        before = sidecar.store_bytes()
        sidecar.varve("tenant", "set", "t", "retention=0")
        sidecar.varve("gc", "t")
        assert sidecar.store_bytes() < before
        for name, step in {**kept, "main": -1}.items():
            compare(sidecar, pb.Branch(tenant="t", branch=name), 0, expected[step])
