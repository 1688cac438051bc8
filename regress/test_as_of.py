"""varve.as_of and varve.mount join the past to the present."""

import psycopg2
import pytest

from harness import wait_until
from past import moment

DENIED = psycopg2.errors.InsufficientPrivilege


@pytest.fixture(scope="module")
def then(server):
    """A point, after which much has changed."""
    server.sql(
        """CREATE EXTENSION varve; CREATE ROLE alice; CREATE ROLE bob;
        CREATE TYPE gone AS ENUM ('g');
        CREATE TABLE orders (id int PRIMARY KEY, owner varchar(9), gone gone,
          at date, n int, p point);
        INSERT INTO orders SELECT g, (ARRAY['alice', 'bob'])[g % 2 + 1], 'g',
          date '2026-03-04' + g % 9, g, '(1,2)' FROM generate_series(1, 100000) g;
        CREATE SCHEMA "O"; CREATE TABLE "O".orders AS SELECT E'a\\t\\\\N\\n' AS "A b";
        CREATE TABLE parts (id int) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF parts DEFAULT;
        INSERT INTO parts VALUES (1); CREATE TABLE dropped AS SELECT 7 AS n;
        CREATE TABLE nothing ();
        CREATE UNLOGGED TABLE scratch (); GRANT SELECT ON dropped TO alice; ANALYZE orders"""
    )
    point = moment(server)
    server.sql(
        """DELETE FROM orders WHERE id < 10; DROP TYPE gone CASCADE; DROP TABLE dropped;
        ALTER TABLE orders RENAME at TO day; ALTER TABLE orders ADD fresh int, ALTER n TYPE text;
        TRUNCATE parts; CREATE TABLE newer ()""",
        f"SELECT varve.mount('past', '{point}')",
    )
    return point


def test_as_of_gives_the_rows_of_then_in_the_shape_of_today(server, then):
    past = f"varve.as_of(NULL::orders, '{then}')"
    with server.session() as session:
        session.sql("SET DateStyle = 'SQL, DMY'")
        assert session.sql(f"SELECT o::text FROM {past} o WHERE id = 1 AND day = '05/03/2026'") == [
            ('(1,bob,05/03/2026,1,"(1,2)",)',)
        ]
        assert session.value(f"SELECT count(*) FROM {past} WHERE n < '2' AND id <= 20") == 11
        assert len(session.sql(f"SELECT id FROM {past} LIMIT 2 OFFSET 1")) == 2
        session.sql(f"PREPARE q AS SELECT id FROM {past} LIMIT current_setting('a.n')::int")
        assert [len(session.sql(f"SET a.n = {n}; EXECUTE q")) for n in (1, 3)] == [1, 3]
        assert session.sql(f"SELECT id FROM {past} ORDER BY id DESC LIMIT 1") == [(100000,)]
        session.sql(f"BEGIN; INSERT INTO orders SELECT * FROM {past} WHERE id IN (1, 2, NULL)")
        assert session.value("SELECT count(*) FROM orders WHERE id < 10") == 2
    assert server.value(f"SELECT varve.as_of(NULL::parts, '{then}'::pg_lsn)::text") == "(1)"
    assert server.sql("SELECT * FROM varve.as_of(NULL::parts, now())") == []


def test_a_mount_has_the_shape_of_then_and_uses_indexes(server, then):
    assert server.sql("SELECT gone, at::text, n FROM past.orders WHERE id = 1") == [
        ("g", "2026-03-05", 1)
    ]
    assert server.sql("TABLE past.dropped", 'TABLE past."O.orders"') == [("a\t\\N\n",)]
    assert server.value("SELECT count(*) FROM past.nothing, past.parts") == 0

    def work(query):
        """The answer, and how many rows came for it."""
        plan = server.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]["Plan"]
        while "Foreign" not in plan["Node Type"] and "Function" not in plan["Node Type"]:
            plan = plan["Plans"][-1]
        came = plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)
        return server.value(query), came * plan["Actual Loops"]

    assert work("SELECT sum(n) FROM past.orders WHERE 5 > id AND owner = 'bob'") == (4, 2)
    assert work("SELECT sum(n) FROM (VALUES (3), (4)) v (id) JOIN past.orders USING (id)") == (7, 2)
    assert work(f"SELECT min(id) FROM varve.as_of(NULL::orders, '{then}') WHERE id = 3") == (3, 1)


def test_a_role_sees_only_what_it_may_see_today(server, then):
    sources = "past.orders", f"varve.as_of(NULL::orders, '{then}')"

    def as_alice(query):
        return server.value(f"SET ROLE alice; {query}")

    def denied(query, said="permission denied"):
        with pytest.raises(DENIED, match=said):
            as_alice(query)

    for source in sources:
        denied(f"SELECT count(*) FROM {source}")
    server.sql("GRANT SELECT (id) ON orders TO alice")
    for source in sources:
        assert as_alice(f"SELECT max(id) FROM {source} WHERE id < 4") == 3
        denied(f"SELECT id FROM {source} WHERE owner = 'bob'")
        denied(f"SELECT o FROM {source} o")
    server.sql(
        """GRANT SELECT ON orders TO alice; ALTER TABLE orders ENABLE ROW LEVEL SECURITY;
        CREATE TABLE hidden AS SELECT 4 AS id; GRANT SELECT ON hidden TO alice;
        CREATE POLICY own ON orders USING (owner = current_user);
        CREATE POLICY bobs ON orders TO bob USING (true);
        CREATE POLICY r ON orders AS RESTRICTIVE
          USING (NOT EXISTS (SELECT FROM hidden h WHERE h.id = orders.id))"""
    )
    for source in sources:
        assert as_alice(f"SELECT array_agg(id) FROM {source} WHERE id < 8") == [2, 6]
    denied("SELECT gone FROM past.orders", "only its owner")
    denied("TABLE past.dropped", "only its owner")
    server.sql("CREATE POLICY later ON orders USING (fresh IS NULL)")
    denied("SELECT id FROM past.orders", "its past lacks")

    server.sql(
        "GRANT CREATE ON SCHEMA public TO alice", "SET ROLE alice; CREATE TABLE dropped (n int)"
    )
    denied(f"SELECT * FROM varve.as_of(NULL::dropped, '{then}')", "only its owner")
    denied(f"SELECT * FROM varve.as_of(NULL::pg_authid, '{then}')")


def test_an_owners_functions_get_no_more_than_the_owners_privileges(server, then):
    server.sql(
        """CREATE SCHEMA AUTHORIZATION bob; SET ROLE bob; CREATE TABLE mine (id int);
        CREATE FUNCTION who() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN 1; END $$;
        CREATE INDEX ON mine ((id + who()));
        CREATE OR REPLACE FUNCTION who() RETURNS int IMMUTABLE LANGUAGE plpgsql
          AS $$ BEGIN RAISE 'run by %', current_user; END $$"""
    )
    with pytest.raises(psycopg2.Error, match="run by bob"):
        server.sql("SET ROLE bob; SELECT * FROM varve.as_of(NULL::mine, 'now')")


def test_errors_say_what_there_is(server, then):
    for query, said in {
        "varve.as_of(NULL::orders, '1 day ago')": "window",
        f"varve.as_of(NULL::newer, '{then}')": "(?s)did not exist.*dropped, nothing, orders",
        f"varve.as_of(NULL::scratch, '{then}')": "unlogged",
        "varve.as_of(1, 'now')": "a table's type",
        "varve.unmount('public')": "nothing is mounted",
    }.items():
        with pytest.raises(psycopg2.Error, match=said):
            server.sql(f"SELECT * FROM {query}")


def test_a_masked_branch_has_no_past_even_through_its_parents_mount(server, then):
    sidecar = server.sidecar
    (sidecar.root / "mask.sql").write_text("TRUNCATE orders")
    sidecar.branch("t/masked", "t", "--run", sidecar.root / "mask.sql")
    masked = sidecar.compute("t/masked").start()
    for query in "TABLE past.orders", f"SELECT varve.as_of(NULL::orders, '{then}')":
        with pytest.raises(psycopg2.Error, match="window"):
            masked.sql(query)
    masked.sql("SELECT varve.unmount('past')")
    assert masked.value("SELECT to_regnamespace('past')") is None


@pytest.mark.one_major
def test_past_servers_are_few_and_end_with_the_sidecar(server, then):
    sidecar = server.sidecar
    (sidecar.home / "varve.toml").write_text("router.max_servers = 2")
    sidecar.kill()
    sidecar.up()
    wait_until(lambda: not list(sidecar.home.glob("computes/t/past-*")), "they have been removed")
    for _ in range(3):
        server.sql(f"SELECT varve.as_of(NULL::parts, '{moment(server)}')")
    assert len(sidecar.json("status")["servers"]) == 2
    assert server.value("SELECT count(*) FROM past.parts") == 1
