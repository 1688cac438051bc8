"""Transaction ids, multixacts and OIDs wrap around, in a cluster that pg_resetwal has aged."""

from harness import run
from plain import Plain

LAST = 1 << 32
IDS_PER_FILE = {"pg_xact": 1 << 20, "pg_multixact/offsets": 1 << 16}
TOTAL = "SELECT count(*), sum(n) FROM t"


def age(plain, xid):
    """Nothing may be 2^31 old, so the clock is set forward in steps, with a freeze after each."""
    run("pg_resetwal", "-x", xid, "-m", f"{xid},{xid}", plain.pgdata)
    for folder, ids in IDS_PER_FILE.items():
        (plain.pgdata / folder / f"{xid // ids:04X}").write_bytes(bytes(32 * 8192))
    plain.start(
        autovacuum="off",
        autovacuum_freeze_max_age=2_000_000_000,
        autovacuum_multixact_freeze_max_age=2_000_000_000,
    )
    plain.sql("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    run("vacuumdb", "--all", "--freeze", "-h", plain.sidecar.root, "-p", plain.port)
    plain.stop()


def test_counters_wrap_around(sidecar):
    plain = Plain(sidecar).initdb()
    for xid in LAST // 3, 2 * LAST // 3, LAST - 60:
        age(plain, xid)
    run("pg_resetwal", "-o", LAST - 30, plain.pgdata)
    sidecar.varve("init", "t", "--from", plain.pgdata)
    compute = sidecar.compute("t").start()
    compute.sql("CREATE EXTENSION varve", "CREATE TABLE t (id int PRIMARY KEY, n int)")
    xids = []
    with compute.session() as first, compute.session() as second:
        for number in range(80):
            first.sql(f"INSERT INTO t VALUES ({number}, 1); CREATE TABLE t{number} AS TABLE t")
            xids.append(int(first.value(f"SELECT xmin::text FROM t WHERE id = {number}")))
            for statement in f"BEGIN; SELECT FROM t WHERE id = {number} FOR SHARE", "COMMIT":
                first.sql(statement)
                second.sql(statement)
        first.sql("CHECKPOINT")
        counters = "SELECT next_multixact_id::text::int8, next_oid FROM pg_control_checkpoint()"
        assert max(first.sql(counters)[0]) < 100_000 and xids[-1] < xids[0]
        first.sql("UPDATE t SET n = 2")

    compute.rebuild()
    assert compute.sql(TOTAL) == [(80, 160)]
    assert [compute.value(f"SELECT count(*) FROM t{number}") for number in (0, 79)] == [1, 80]
    for number in 2, 70:
        assert sidecar.psql(f"t@xid:{xids[number]}", "SELECT count(*) FROM t") == str(number)
    logged = [each["xid"] for each in sidecar.json("log", "t", "--table", "t")]
    assert [xid for xid in logged if xid in xids] == xids
    run("pg_amcheck", "--install-missing", "--heapallindexed", compute.url)
