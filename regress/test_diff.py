"""varve diff says how two moments differ, and can turn one into the other."""

import varve_pb2 as pb
from harness import parse_lsn, run
from past import commit, moment, run_script, sorted_dump


def counts(found):
    return {t["table"]: (t["added"], t["changed"], t["removed"]) for t in found["tables"]}


def test_it_names_definitions_counts_rows_and_lists_them(server):
    sidecar = server.sidecar
    server.sql("CREATE DATABASE shop")
    server.sql(
        """CREATE TABLE orders (id int PRIMARY KEY, note text, j json);
        INSERT INTO orders SELECT g, 'n', '{}' FROM generate_series(1, 999) g;
        CREATE TABLE loose AS SELECT unnest(ARRAY[1, 1, 1]) AS n; CREATE TABLE gone AS SELECT 1;
        CREATE TABLE same AS SELECT 1 AS n; CREATE FUNCTION f() RETURNS int RETURN 1""",
        dbname="shop",
    )
    with server.session(dbname="shop") as slow:
        slow.sql("BEGIN; DELETE FROM orders WHERE id = 999")
        before = f"t@{moment(server)}"
        slow.sql("COMMIT")
    server.sql(
        """UPDATE orders SET note = E'a\\tb' WHERE id = 1; INSERT INTO orders VALUES (0);
        ALTER TABLE orders RENAME j TO k; ALTER TABLE orders ADD more int DEFAULT 5;
        CREATE INDEX ON orders (note); GRANT SELECT ON orders TO PUBLIC; DROP TABLE gone;
        DELETE FROM loose WHERE ctid = '(0,1)'; UPDATE same SET n = n;
        CREATE OR REPLACE FUNCTION f() RETURNS int RETURN 2""",
        "VACUUM FULL same",
        dbname="shop",
    )
    found = sidecar.json("diff", before, "t")
    assert counts(found) == {"gone": (0, 0, 1), "loose": (0, 0, 1), "orders": (1, 1, 1)}
    assert {(each["change"], each["object"], *each["details"]) for each in found["schema"]} == {
        ("changed", "function public.f()"),
        ("changed", "table public.orders", "renamed column j to k", "added column more integer"),
        ("added", "index public.orders_note_idx"),
        ("added", "grants on table public.orders"),
        ("removed", "table public.gone"),
    }
    rows = sidecar.json("diff", before, "t", "--table", "orders", "--database", "shop")["rows"]
    assert [(row["before"], row["after"]) for row in rows if row["change"] == "changed"] == [
        ({"id": "1", "note": "n", "k": "{}"}, {"id": "1", "note": "a\tb", "k": "{}", "more": "5"})
    ]
    text = sidecar.varve("diff", before, "t", "--table", "orders", "--exit-code", check=False)
    assert text.returncode == 1 and "~ id = '1', note: 'n' -> 'a\\tb'\n- id = '999'" in text.stdout
    script = sidecar.varve("diff", before, "t", "--sql", "--schema").stdout
    assert "ADD COLUMN more" in script and "COPY" not in script

    assert sidecar.varve("diff", "t", "t@now", "--exit-code").stdout == ""
    alone = commit(server, "CREATE ROLE newcomer")
    assert "~ roles" in sidecar.varve("diff", f"t@xid:{alone}", "t").stdout
    assert "neither side" in sidecar.refused(
        "diff", "t", "t", "--table", "ordrs", "--exit-code", status=2
    )
    assert '"shop"' in sidecar.refused("diff", "t", "t", "--database", "shp")


def test_two_branches_that_gave_out_the_same_numbers_are_told_apart(server):
    sidecar = server.sidecar
    server.sql("CREATE TABLE shared AS SELECT generate_series(1, 9) AS id, 0 AS n")
    sides = []
    for name, value in ("left", 1), ("right", 2):
        sidecar.branch(f"t/{name}", "t")
        sides.append(sidecar.compute(f"t/{name}").start())
        sides[-1].sql(
            f"CREATE TABLE {name}_own AS SELECT {value} AS n",
            f"CREATE TABLE twin AS SELECT {value} AS n",
            f"ALTER TABLE shared ADD flag int DEFAULT {value}",
            f"CREATE SEQUENCE s START {value}",
        )
    assert counts(sidecar.json("diff", "t/left", "t/right")) == {
        "left_own": (0, 0, 1),
        "right_own": (1, 0, 0),
        "shared": (9, 0, 9),
        "twin": (1, 0, 1),
    }
    run_script(sides[0].url, sidecar.varve("diff", "t/left", "t/right", "--sql").stdout)
    assert sorted_dump(sides[0].url) == sorted_dump(sides[1].url)


def test_only_the_blocks_that_were_written_are_looked_at(server):
    server.sql("CREATE TABLE big AS SELECT generate_series(1, 100000) AS id")
    file = server.value("SELECT pg_relation_filenode('big')")
    before = moment(server)
    xid = commit(server, "DELETE FROM big WHERE ctid IN ('(7,1)', '(8,1)', '(99,1)')")
    server.sql("BEGIN; DELETE FROM big; ROLLBACK")
    main = pb.Branch(tenant="t")
    request = pb.ListChangedBlocksRequest(
        branch=main, lsn=parse_lsn(before), other=main, other_lsn=parse_lsn(moment(server))
    )
    _, changed = server.sidecar.rpc("ListChangedBlocks", [request], pb.ChangedBlocks)
    assert (changed.file.relation, changed.runs) == (file, [7, 8, 99, 99])
    assert counts(server.sidecar.json("diff", f"t@xid:{xid}", "t")) == {"big": (0, 0, 3)}


def test_a_script_for_the_schema_alone_keeps_the_rows_of_a_table_that_it_makes_anew(server):
    sidecar = server.sidecar
    server.sql(
        """CREATE TABLE remade (id int GENERATED ALWAYS AS IDENTITY, t text, j json);
        INSERT INTO remade (t, j) VALUES ('long', '{"a": 1}'), ('', NULL)"""
    )
    sidecar.branch("t/remade", "t")
    sidecar.psql(
        "t/remade",
        """DELETE FROM remade; INSERT INTO remade (t) SELECT 'b' FROM generate_series(1, 9);
        ALTER TABLE remade ALTER t TYPE varchar(3), ADD n int DEFAULT 5""",
    )
    script = sidecar.varve("diff", "t", "t/remade", "--sql", "--schema").stdout
    refused = run("psql", "-Xq", server.url, input=script, check=False)
    assert "too long" in refused.stderr
    server.sql("UPDATE remade SET t = 'a' WHERE id = 1")
    run("psql", "-Xq", server.url, input=script)
    server.sql("INSERT INTO remade DEFAULT VALUES")
    assert server.value("SELECT string_agg(r::text, ' ' ORDER BY id) FROM remade r") == (
        '(1,a,"{""a"": 1}",5) (2,"",,5) (3,,,5)'
    )
