"""varve log finds a bad statement."""

from past import commit, moment


def logged(server, xid, *words):
    (entry,) = [each for each in server.sidecar.json("log", "t", *words) if each["xid"] == xid]
    return entry["database"], {
        f"{table.pop('schema')}.{table.pop('table')}": {name: n for name, n in table.items() if n}
        for table in entry["tables"]
    }


def test_log_counts_rows_by_table(server):
    server.sql("CREATE DATABASE shop")
    server.sql(
        "CREATE SCHEMA s",
        "CREATE TABLE s.a (id int PRIMARY KEY, big text)",
        "CREATE TABLE b (id int)",
        dbname="shop",
    )
    xid = commit(
        server,
        "INSERT INTO s.a SELECT g, repeat(md5(g::text), 9000) FROM generate_series(1, 9) g",
        "COPY b FROM PROGRAM 'seq 500'",
        "SAVEPOINT kept",
        "UPDATE s.a SET id = -id WHERE id < 4",
        "SAVEPOINT lost",
        "DELETE FROM s.a",
        "ROLLBACK TO lost",
        "DELETE FROM b WHERE id <= 7",
        "INSERT INTO s.a VALUES (5) ON CONFLICT DO NOTHING",
        "SELECT FROM b FOR UPDATE",
        dbname="shop",
    )
    assert logged(server, xid) == (
        "shop",
        {"s.a": {"inserted": 9, "updated": 3}, "public.b": {"inserted": 500, "deleted": 7}},
    )
    text = server.sidecar.varve("log", "t", "--table", "s.a").stdout.splitlines()
    assert (
        len(text) == 2
        and "s.a: 9 inserted, 3 updated; public.b: 500 inserted, 7 deleted" in text[1]
    )


def test_log_knows_names_as_they_were(server):
    server.sql(
        "CREATE TABLE first AS SELECT 1 AS id", "VACUUM FULL pg_class", "VACUUM FULL pg_database"
    )
    steps = {
        "DELETE FROM first": {"public.first": {"deleted": 1}},
        "ALTER TABLE first RENAME TO second": {},
        "TRUNCATE second; INSERT INTO second VALUES (1)": {
            "public.second": {"truncated": True, "inserted": 1}
        },
        "ALTER TABLE second ALTER id TYPE bigint": {
            "public.second": {"rewritten": True, "inserted": 1}
        },
        "DROP TABLE second": {"public.second": {"dropped": True}},
    }
    xids = [commit(server, statement) for statement in steps]
    server.sql("VACUUM pg_class")
    assert [logged(server, xid) for xid in xids] == [("postgres", each) for each in steps.values()]


def test_log_since_counts_the_whole_of_a_transaction_that_began_earlier(server):
    server.sql("CREATE TABLE slow (id int)")
    with server.session() as session:
        xid = int(session.value("BEGIN; INSERT INTO slow VALUES (1) RETURNING xmin::text"))
        earlier = [
            commit(server, "SELECT pg_logical_emit_message(true, '', repeat('x', 1500000))")
            for _ in range(3)
        ]
        since = server.value("SELECT pg_current_wal_insert_lsn()")
        session.sql("INSERT INTO slow VALUES (2); PREPARE TRANSACTION 'p'")
        session.sql("COMMIT PREPARED 'p'")
    assert logged(server, xid, "--since", since)[1] == {"public.slow": {"inserted": 2}}
    assert not {
        each["xid"] for each in server.sidecar.json("log", "t", "--all", "--since", since)
    } & set(earlier)


def test_log_finds_partitions_children_and_dropped_columns(server):
    server.sql(
        'CREATE TABLE "Orders" (id int, notes text) PARTITION BY LIST (id)',
        'CREATE TABLE orders_old PARTITION OF "Orders" DEFAULT PARTITION BY LIST (id)',
        "CREATE TABLE orders_rest PARTITION OF orders_old DEFAULT",
        "CREATE TABLE quiet (); CREATE UNLOGGED TABLE scratch ()",
    )
    inserted = commit(server, """INSERT INTO "Orders" VALUES (1, 'x')""")
    altered = commit(server, 'ALTER TABLE "Orders" DROP notes')
    dropped = commit(server, "DROP TABLE orders_rest")
    for name in "Orders", 'PUBLIC."Orders"', "orders_old":
        found = server.sidecar.json("log", "t", "--table", name)
        assert [each["xid"] for each in found] == [inserted, altered, dropped]
    assert logged(server, altered)[1]["public.Orders"] == {"dropped_columns": ["notes"]}
    assert server.sidecar.json("log", "t", "--table", "quiet") == []
    assert '"quiet"' in server.sidecar.refused("log", "t", "--table", "quiett")
    assert "unlogged" in server.sidecar.refused("log", "t", "--table", "scratch")


def test_log_says_what_ddl_did(server):
    since = moment(server)
    steps = {
        "CREATE SCHEMA d; CREATE TABLE d.a (id int)": ["created table d.a", "created schema d"],
        "ALTER TABLE d.a ADD n numeric(5)": ["added column n in d.a"],
        "ALTER TABLE d.a ALTER n TYPE numeric(6)": ["changed the type of column n in d.a"],
        "ALTER TABLE d.a RENAME n TO m": ["renamed column n to m in d.a"],
        "CREATE INDEX i ON d.a (m)": ["created index d.i"],
        "REINDEX TABLE d.a": ["rebuilt index d.i"],
        "CREATE SEQUENCE d.s": ["created sequence d.s"],
        "ALTER SEQUENCE d.s RESTART 5": ["altered sequence d.s"],
        "ALTER TABLE d.a RENAME TO b": ["renamed table d.a to d.b"],
        "GRANT SELECT ON d.b TO PUBLIC": ["altered table d.b"],
        "COMMENT ON TABLE d.b IS 'x'": ["changed pg_description"],
        "CREATE FUNCTION f() RETURNS int RETURN 1": ["created function f"],
        "CREATE TYPE mood AS ENUM (); CREATE ROLE r": ["created role r", "created type mood"],
        "ALTER TABLE d.b DROP m": ["dropped column m in d.b", "dropped index d.i"],
        "DROP TABLE d.b": ["dropped table d.b"],
    }
    xids = [commit(server, statement) for statement in steps]
    server.sql("ANALYZE", "CREATE TEMP TABLE brief (id int PRIMARY KEY)")
    found = server.sidecar.json("log", "t", "--since", since)
    assert [(each["xid"], each["ddl"]) for each in found] == list(zip(xids, steps.values()))
    assert len(server.sidecar.json("log", "t", "--since", since, "--all")) > len(found)
    text = server.sidecar.varve("log", "t", "--table", "d.b").stdout
    assert "renamed table d.a to d.b" in text and text.endswith("  d.b: dropped\n")


def test_log_filters(server):
    since = moment(server)
    made = commit(server, "CREATE TABLE sifted AS SELECT generate_series(1, 100) AS n")
    few = commit(server, "DELETE FROM sifted WHERE n = 1")
    many = commit(server, "DELETE FROM sifted WHERE n < 50")
    until = server.value("SELECT now()::text")
    emptied = commit(server, "TRUNCATE sifted")
    for words, expected in {
        ("--kind", "DDL"): [made],
        ("--kind", "delete,truncate"): [few, many, emptied],
        ("--kind", "delete", "--min-rows", 10): [many],
        ("--until", until): [made, few, many],
        ("--database", "template1"): [],
    }.items():
        found = server.sidecar.json("log", "t", "--since", since, *words)
        assert [each["xid"] for each in found] == expected, words
    assert '"delete"' in server.sidecar.refused("log", "t", "--kind", "delet")
    assert '"postgres"' in server.sidecar.refused("log", "t", "--database", "postgre")
