"""varve undo takes back a transaction, and keeps what came after."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Compute, wait_until
from past import commit, in_database, run_script, sorted_dump, without_sequences
from plain import Plain, caught_up


def undo(server, xid, *words):
    """Runs the script, and returns the remarks."""
    result = server.sidecar.varve("undo", "t", "--xid", xid, *words, encoding="latin1")
    run_script(server.url, result.stdout)
    return result.stderr


def apply(server, xid, *words):
    return server.sidecar.varve("undo", "t", "--apply", "--xid", xid, *words).stderr


def refused(server, xid, *words):
    return server.sidecar.refused("undo", "t", "--apply", "--xid", xid, *words)


def test_undo_puts_back_rows_of_any_name_and_type(server):
    table = '"Odd; schema"."it\'s\n""a"" table"'
    server.sql(
        'CREATE SCHEMA "Odd; schema"',
        f"""CREATE TABLE {table} (
        "select" int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, "a b" text, j json, d date,
        ts timestamptz, f float8, raw bytea, list int[], big text,
        twice int GENERATED ALWAYS AS ("select" * 2) STORED)""",
        f"ALTER TABLE {table} DROP gone",
        f"""INSERT INTO {table} ("a b", j, d, ts, f, raw, list, big)
            SELECT E'it''s \\\\ é\\n:x; --' || g,
            '{{"k":  1}}', '2026-03-04', now(), g / 7.0, '\\x00ff', '{{1,NULL}}',
            CASE WHEN g = 5
              THEN (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 999) i) END
            FROM generate_series(1, 2500) g""",
    )
    everything = f"SELECT t::text FROM {table} t ORDER BY 1"
    before = server.sql(everything)
    xid = commit(
        server,
        f"""UPDATE {table} SET j = '2', ts = NULL, f = f + 1 WHERE "select" % 2 = 0""",
        f'DELETE FROM {table} WHERE "select" % 3 <> 0',
    )
    server.sql("VACUUM FULL")
    damaged = server.sql(everything)
    server.sidecar.varve("undo", "t", "--xid", xid, "--table", table)
    assert server.sql(everything) == damaged
    assert "1667 deleted and 416 updated" in undo(server, xid, "--table", table)
    assert server.sql(everything) == before


@pytest.mark.parametrize(
    "choice, outcome",
    [
        (
            "skip",
            [(1, "o1", 10), (2, "later", 99), (3, "later", 10), (4, "o4", 44), (9, "later", 1)],
        ),
        (
            "overwrite",
            [(1, "o1", 10), (2, "o2", 10), (3, "later", 10), (4, "o4", 10), (5, "o5", 10)],
        ),
    ],
)
def test_later_writes_are_named_and_then_kept_or_overwritten(server, choice, outcome):
    server.sql(
        "DROP TABLE IF EXISTS accounts",
        "CREATE TABLE accounts (id int PRIMARY KEY, owner text, balance int)",
        "INSERT INTO accounts SELECT g, 'o' || g, 10 FROM generate_series(1, 8) g",
    )
    with server.session() as other:
        other.sql("BEGIN; DELETE FROM accounts WHERE id = 8")
        xid = commit(
            server,
            "DELETE FROM accounts WHERE id IN (1, 2)",
            "UPDATE accounts SET balance = 0 WHERE id IN (3, 4, 5)",
            "INSERT INTO accounts VALUES (9, 'new', 1), (10, 'brief', 1), (11, 'new', 1)",
            "DELETE FROM accounts WHERE id = 10",
            "SAVEPOINT s; DELETE FROM accounts WHERE id = 7; ROLLBACK TO s",
        )
        other.sql("COMMIT")
    server.sql(
        "INSERT INTO accounts VALUES (2, 'later', 99)",
        "DELETE FROM accounts WHERE id IN (5, 7)",
        "UPDATE accounts SET owner = 'later' WHERE id IN (3, 9)",
        "UPDATE accounts SET balance = 44 WHERE id = 4",
    )
    before = server.sql("TABLE accounts ORDER BY 1")
    said = (
        refused(server, xid)
        if choice == "skip"
        else server.sidecar.refused("undo", "t", "--xid", xid)
    )
    assert "conflict: 5" in said and all(f"accounts (id)=({n})" in said for n in (2, 3, 4, 5, 9))
    assert server.sql("TABLE accounts ORDER BY 1") == before
    assert ("left wholly or in part: 5" in apply(server, xid, "--on-conflict", choice)) == (
        choice == "skip"
    )
    assert server.sql("TABLE accounts ORDER BY 1") == sorted([*outcome, (6, "o6", 10)])


def test_a_cascade_through_a_cycle_fires_no_trigger_again_and_leaves_keys_whole(server):
    server.sql(
        """CREATE TABLE boss (id int PRIMARY KEY, deputy int);
        CREATE TABLE staff (id int PRIMARY KEY, boss int REFERENCES boss ON DELETE CASCADE);
        INSERT INTO boss VALUES (1, 10), (2, NULL); INSERT INTO staff VALUES (10, 1), (20, 2);
        ALTER TABLE boss ADD FOREIGN KEY (deputy) REFERENCES staff ON DELETE CASCADE;
        CREATE TABLE hires AS SELECT 0 AS n;
        CREATE FUNCTION hire() RETURNS trigger LANGUAGE plpgsql
          AS 'BEGIN UPDATE public.hires SET n = n + 1; RETURN NULL; END';
        CREATE TRIGGER usual AFTER INSERT ON staff FOR EACH ROW EXECUTE FUNCTION hire();
        CREATE TRIGGER always AFTER INSERT ON staff FOR EACH ROW EXECUTE FUNCTION hire();
        ALTER TABLE staff ENABLE ALWAYS TRIGGER always;
        CREATE RULE counted AS ON INSERT TO boss DO ALSO UPDATE hires SET n = n + 1"""
    )
    before = sorted_dump(server.url)
    apply(server, commit(server, "DELETE FROM boss WHERE id = 1"))
    assert sorted_dump(server.url) == before

    left = commit(server, "DELETE FROM staff WHERE id = 20")
    server.sql("DELETE FROM boss WHERE id = 2")
    assert "staff refers to (2)" in refused(server, left)
    came = commit(server, "INSERT INTO boss VALUES (3)")
    server.sql("INSERT INTO staff VALUES (30, 3)")
    assert "staff refers to (3)" in refused(server, came, "--table", "boss")


def test_unique_values_may_be_traded_but_not_doubled(server):
    server.sql(
        "CREATE EXTENSION ltree",
        "CREATE TABLE paths (path ltree PRIMARY KEY, a int UNIQUE, b int UNIQUE DEFERRABLE)",
        "INSERT INTO paths VALUES ('x', 1, 1), ('y', 2, 2)",
    )
    apply(
        server, commit(server, "UPDATE paths SET a = -a", "UPDATE paths SET a = a + 3, b = 3 - b")
    )
    assert server.sql("TABLE paths ORDER BY 1") == [("x", 1, 1), ("y", 2, 2)]
    xid = commit(server, "DELETE FROM paths WHERE a = 1")
    server.sql("UPDATE paths SET b = 1")
    assert "(b)=(1) already exists" in refused(server, xid)


def test_a_table_with_no_key_is_a_multiset(server):
    server.sql("CREATE TABLE loose AS SELECT unnest(ARRAY[1, 1, 2, 2, 3, NULL]) AS n, point(1, 2)")
    xid = commit(server, "DELETE FROM loose WHERE n = 1", "UPDATE loose SET n = 3")
    server.sql("INSERT INTO loose VALUES (3, '(1,2)')")
    assert "no key" in undo(server, xid)
    assert server.value("SELECT array_agg(n ORDER BY n) FROM loose") == [1, 1, 2, 2, 3, 3, None]


def test_one_table_takes_its_partitions_and_children_and_says_what_it_leaves(server):
    server.sql(
        """CREATE TABLE tree (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE leaf PARTITION OF tree FOR VALUES FROM (0) TO (10);
        CREATE TABLE rest PARTITION OF tree DEFAULT; INSERT INTO tree VALUES (1), (20);
        CREATE TABLE events (id int); CREATE TABLE old (extra text) INHERITS (events);
        INSERT INTO old VALUES (5, 'e')"""
    )
    xid = commit(server, "UPDATE tree SET id = 11 WHERE id = 1", "DELETE FROM events")
    assert "moved rows" in refused(server, xid, "--table", "leaf")
    assert "did to public.old" in apply(server, xid, "--table", "tree")
    assert (server.sql("TABLE tree ORDER BY 1"), server.sql("TABLE old")) == ([(1,), (20,)], [])
    apply(server, xid, "--table", "events")
    assert server.sql("TABLE old") == [(5, "e")]


@pytest.mark.parametrize("later", ["INSERT INTO moved VALUES (1, 0)", "UPDATE moved SET v = 6"])
def test_half_of_a_move_between_partitions_is_not_skipped(server, later):
    server.sql(
        """DROP TABLE IF EXISTS moved;
        CREATE TABLE moved (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF moved FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF moved DEFAULT; INSERT INTO moved VALUES (1, 5)"""
    )
    xid = commit(server, "UPDATE moved SET id = 11")
    server.sql(later)
    before = server.sql("TABLE moved ORDER BY 1")
    assert "lose or double" in refused(server, xid, *SKIP)
    assert server.sql("TABLE moved ORDER BY 1") == before


def test_a_restarted_sequence_goes_on_after_what_its_transaction_took(server):
    server.sql("CREATE TABLE drawn (id serial PRIMARY KEY, v int)")
    xid = commit(
        server,
        "INSERT INTO drawn (v) SELECT 0 FROM generate_series(1, 100)",
        "ALTER SEQUENCE drawn_id_seq RESTART",
    )
    apply(server, xid)
    assert server.value("SELECT nextval('drawn_id_seq')") > 100
    xid = commit(server, "ALTER SEQUENCE drawn_id_seq RESTART 5000")
    assert "drawn_id_seq is not taken back" in refused(server, xid)


@pytest.mark.parametrize(
    "column", ["serial", "int GENERATED ALWAYS AS IDENTITY (INCREMENT -2 MAXVALUE 1 START 1)"]
)
def test_a_sequence_gives_out_no_value_of_a_row_that_has_come_back(server, column):
    server.sql(
        f"""DROP TABLE IF EXISTS reset;
        CREATE TABLE reset (id {column} PRIMARY KEY, v int) PARTITION BY RANGE (id);
        CREATE TABLE reset_all PARTITION OF reset DEFAULT;
        INSERT INTO reset (v) SELECT generate_series(1, 10)"""
    )
    state = "SELECT last_value FROM reset_id_seq"
    before = server.value(state)
    assert "Sequence" not in apply(server, commit(server, "DELETE FROM reset"))
    assert server.value(state) == before

    xid = commit(server, "DELETE FROM reset", "SELECT setval('reset_id_seq', 1, false)")
    assert "reset_id_seq is moved on" in apply(server, xid)
    server.sql("INSERT INTO reset (v) SELECT generate_series(1, 10)")
    assert server.value("SELECT count(DISTINCT id) FROM reset") == 20


RESET = "SELECT setval('refilled_id_seq', 1, false)"


@pytest.mark.parametrize(
    "rows, mistake, later, mend",
    [
        (100, f"TRUNCATE refilled; {RESET}", "", apply),
        (100, f"SAVEPOINT a; {RESET}; RELEASE a; DELETE FROM refilled", "", apply),
        (
            10,
            "DELETE FROM refilled WHERE id > 3",
            f"{RESET}; SELECT nextval('refilled_id_seq')",
            undo,
        ),
    ],
    ids=["truncated", "reset_first", "drawn_since"],
)
def test_a_sequence_passes_the_values_that_it_gave_and_no_others(
    server, rows, mistake, later, mend
):
    server.sql(
        f"""DROP TABLE IF EXISTS refilled; CREATE TABLE refilled (id serial PRIMARY KEY, v int);
        INSERT INTO refilled (v) SELECT generate_series(1, {rows});
        INSERT INTO refilled VALUES (2147483647)"""
    )
    xid = commit(server, mistake)
    server.sql(later or "SELECT")
    mend(server, xid)
    assert rows < server.value("SELECT nextval('refilled_id_seq')") <= rows + 33


def test_rows_come_back_after_a_migration_and_for_several_transactions(server):
    server.sql(
        "CREATE TABLE users (id int PRIMARY KEY, mail text, fax text)",
        "INSERT INTO users VALUES (1, 'a', 'f'), (2, 'b', 'f')",
    )
    first = commit(server, "UPDATE users SET mail = 'bad'")
    second = commit(server, "DELETE FROM users WHERE id = 1")
    server.sql(
        "ALTER TABLE users RENAME mail TO email",
        "ALTER TABLE users DROP fax, ADD age int DEFAULT 9",
        "UPDATE users SET age = 30; ALTER TABLE users RENAME TO people",
    )
    assert "fax has been dropped" in apply(server, first, "--xid", second)
    assert server.sql("TABLE people ORDER BY 1") == [(1, "a", 9), (2, "b", 30)]


def test_dropped_and_emptied_things_come_back_whole(server):
    server.sql("CREATE DATABASE ddl ENCODING LATIN1 TEMPLATE template0", "CREATE ROLE reader")
    ddl = {"dbname": "ddl"}
    url = in_database(server.url, "ddl")
    server.sql(
        """CREATE TYPE mood AS ENUM ('ok');
        CREATE TABLE "café" (id serial PRIMARY KEY, m mood DEFAULT 'ok' NOT NULL, name text UNIQUE,
          n int GENERATED BY DEFAULT AS IDENTITY CHECK (n > 0));
        CREATE TABLE visits (at int REFERENCES "café"); CREATE VIEW v AS SELECT m FROM "café";
        GRANT SELECT, UPDATE (m) ON "café" TO reader; COMMENT ON COLUMN "café".m IS 'x';
        ALTER DEFAULT PRIVILEGES GRANT DELETE ON TABLES TO reader;
        ALTER TABLE "café" ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON "café" USING (n > 1);
        INSERT INTO "café" (name) VALUES ('é'), ('ü'); INSERT INTO visits VALUES (2)""",
        **ddl,
    )
    before = without_sequences(sorted_dump(url))
    for statement, words in {
        'DROP TABLE "café" CASCADE': ("--table", "café"),
        'TRUNCATE "café" RESTART IDENTITY CASCADE': (),
        "DROP SCHEMA public CASCADE": (),
    }.items():
        apply(server, commit(server, statement, **ddl), *words)
        assert without_sequences(sorted_dump(url)) == before, statement
        assert server.value("""SELECT nextval('"café_id_seq"')""", **ddl) > 2

    xid = commit(server, 'ALTER TABLE "café" DROP m CASCADE', **ddl)
    server.sql(
        """UPDATE "café" SET name = 'new' WHERE id = 1; INSERT INTO "café" (id) VALUES (0)""",
        'CREATE MATERIALIZED VIEW later AS SELECT id FROM "café"',
        **ddl,
    )
    apply(server, xid)
    rows = server.sql('TABLE "café" ORDER BY 1', **ddl)
    assert [row[:3] for row in rows] == [(0, "ok", None), (1, "ok", "new"), (2, "ok", "ü")]
    assert server.value("SELECT count(*) FROM v, later", **ddl) == 9


def test_what_cannot_be_undone_is_named_and_nothing_is_done(server):
    server.sql("CREATE TABLE plain AS SELECT 1 AS id")
    mixed = commit(server, "DELETE FROM plain; CREATE ROLE made; SELECT lo_create(0)")
    assert "large objects and roles" in refused(server, mixed)
    assert 'no table "missing"' in refused(server, mixed, "--table", "missing")
    aborted = server.sql("BEGIN", "INSERT INTO plain VALUES (1) RETURNING xmin::text")[0][0]
    made = commit(server, "CREATE TABLE fresh (id int); ALTER TABLE plain ADD note text")
    assert "rolled back" in refused(server, aborted)
    server.sql("INSERT INTO fresh VALUES (1); INSERT INTO plain VALUES (2, 'later')")
    said = refused(server, made, "--on-conflict", "skip")
    assert "table public.fresh, which" in said and "column note of public.plain" in said
    server.sql("ALTER TABLE plain ADD more int")
    assert "public.plain has been altered since" in refused(server, made)
    assert server.sql("TABLE plain") == [(2, "later", None)]


def test_the_script_fails_where_it_cannot_do_what_it_said(server):
    server.sql("CREATE DATABASE elsewhere")
    for database in "postgres", "elsewhere":
        server.sql(
            "CREATE TABLE twins (id int PRIMARY KEY, n int)",
            "INSERT INTO twins VALUES (1, 1), (2, 1)",
            dbname=database,
        )
    with server.session(dbname="elsewhere") as session:
        xid = session.value("BEGIN; LOCK twins; UPDATE twins SET n = 0 RETURNING xmin::text")
        session.sql("PREPARE TRANSACTION 'p'")
        session.sql("COMMIT PREPARED 'p'")
    script = server.sidecar.varve("undo", "t", "--xid", xid).stdout

    def failure(*words):
        result = server.sidecar.varve("psql", "t", "--", *words, input=script, check=False)
        assert result.returncode != 0
        return result.stderr

    assert 'is for database "elsewhere"' in failure()
    server.sql("UPDATE twins SET n = 9 WHERE id = 1", dbname="elsewhere")
    assert "written since" in failure("-d", "elsewhere")
    assert server.sql("TABLE twins ORDER BY 1", dbname="elsewhere") == [(1, 9), (2, 0)]


def test_a_followed_server_is_mended_where_it_runs(server):
    sidecar = server.sidecar
    source = Plain(sidecar).initdb().start()
    source.sql("CREATE TABLE t AS SELECT 1 AS id")
    sidecar.varve("follow", "f", source.url)
    words = "undo", "f", "--apply", "--xid", commit(source, "DROP TABLE t")
    caught_up(source, "f")
    assert "--server" in sidecar.refused(*words)
    sidecar.varve(*words, "--server", source.url)
    assert source.sql("TABLE t") == [(1,)]

    words = *words[:-1], commit(source, "DELETE FROM t")
    caught_up(source, "f")
    (source.pgdata / "pg_hba.conf").write_text("local all all scram-sha-256")
    source.sql("SELECT pg_reload_conf()")
    wait_until(lambda: not source.accepts_connections(), "it asks for a password")
    assert "no password supplied" in sidecar.refused(*words, "--server", source.url)


ICU_COLLATIONS = "SELECT count(*) FROM pg_collation WHERE collname = 'und-x-icu'"
SPELLINGS = """CREATE COLLATION loosely
    (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
  CREATE TABLE edge (id numeric PRIMARY KEY, v text COLLATE loosely);
  INSERT INTO edge VALUES (1.0, 'Bob'), (2, 'Al')"""
KEYED = "CREATE TABLE edge (id int PRIMARY KEY, v int); INSERT INTO edge VALUES (1, 5)"
SKIP = "--on-conflict", "skip"


@pytest.mark.parametrize(
    "setup, mistake, later, words, outcome",
    [
        (
            SPELLINGS,
            "UPDATE edge SET id = 1.00 WHERE id = 1; UPDATE edge SET v = upper(v)",
            "",
            (),
            "(1.0,Bob) (2,Al)",
        ),
        (KEYED.replace("TABLE", "UNLOGGED TABLE"), "ALTER TABLE edge SET LOGGED", "", (), "(1,5)"),
        (
            "",
            "CREATE UNLOGGED TABLE edge (id int)",
            "INSERT INTO edge VALUES (1)",
            (),
            "to be dropped",
        ),
        (
            KEYED,
            "INSERT INTO edge VALUES (2)",
            "ALTER TABLE edge ADD n int; UPDATE edge SET n = 1",
            (),
            "(id)=(2)",
        ),
        (
            KEYED,
            "DELETE FROM edge",
            "ALTER TABLE edge ALTER v TYPE bigint USING v * 100",
            (),
            "type of column v",
        ),
        (
            KEYED,
            "ALTER TABLE edge ALTER id TYPE bigint",
            "UPDATE edge SET v = 6",
            SKIP,
            "lose or double",
        ),
        (KEYED, "UPDATE edge SET id = 9", "INSERT INTO edge VALUES (1)", SKIP, "lose or double"),
        (
            KEYED + ", (2, 5)",
            "DELETE FROM edge WHERE id = 2; INSERT INTO edge VALUES (2, 9);"
            " UPDATE edge SET id = 11 WHERE id = 1",
            "UPDATE edge SET v = 6 WHERE id = 11",
            SKIP,
            "lose or double",
        ),
        (
            KEYED + ", (2, 6)",
            "DELETE FROM edge WHERE id = 2; UPDATE edge SET id = 2",
            "INSERT INTO edge VALUES (1, 7)",
            SKIP,
            "lose or double",
        ),
        (
            KEYED,
            "UPDATE edge SET id = 11; INSERT INTO edge VALUES (1, 7)",
            "UPDATE edge SET v = 6 WHERE id = 11",
            SKIP,
            "lose or double",
        ),
        (
            KEYED,
            "INSERT INTO edge VALUES (2)",
            "ALTER TABLE edge DROP CONSTRAINT edge_pkey; INSERT INTO edge VALUES (2)",
            (),
            "(1,5) (2,)",
        ),
        (
            KEYED + "; ALTER TABLE edge ADD n serial",
            "ALTER TABLE edge DROP n",
            "INSERT INTO edge VALUES (2)",
            (),
            "(1,5,1) (2,,34)",
        ),
    ],
    ids=[
        "spelling",
        "logged",
        "unlogged",
        "newer",
        "retyped",
        "refill",
        "half",
        "hidden_half",
        "onto_a_deleted_key",
        "from_a_reused_key",
        "no_key",
        "serial",
    ],
)
def test_no_value_is_lost_or_bent_in_silence(server, setup, mistake, later, words, outcome):
    if "icu" in setup and not server.value(ICU_COLLATIONS):
        pytest.skip("ICU is not in this Postgres")
    server.sql(f"DROP TABLE IF EXISTS edge; {setup}")
    xid = commit(server, mistake)
    server.sql(later or "SELECT")
    if outcome.startswith("(1"):
        apply(server, xid, *words)
        assert server.value("SELECT string_agg(e::text, ' ' ORDER BY id) FROM edge e") == outcome
    else:
        assert outcome in refused(server, xid, *words)


@pytest.mark.parametrize("key", ["", "PRIMARY KEY", "PRIMARY KEY REFERENCES wide"])
def test_many_deleted_rows_come_back(server, key):
    server.sql(
        "DROP TABLE IF EXISTS many, wide",
        "CREATE TABLE wide AS SELECT generate_series(1, 12000) AS id",
        "ALTER TABLE wide ADD PRIMARY KEY (id)",
        f"CREATE TABLE many (note text, id int GENERATED ALWAYS AS IDENTITY {key})",
        "INSERT INTO many SELECT nullif(E'\\\\.\\t' || id % 3, E'\\\\.\\t0') FROM wide",
    )
    before = server.sql("TABLE many ORDER BY id")
    xid = commit(server, "DELETE FROM many WHERE id > 5")
    script = server.sidecar.varve("undo", "t", "--xid", xid).stdout
    assert ("COPY public.many" in script) == ("REFERENCES" not in key)

    server.sql("ALTER TABLE many ADD CONSTRAINT later FOREIGN KEY (id) REFERENCES wide")
    server.sql("DELETE FROM wide WHERE id = 99")
    with pytest.raises(AssertionError, match="would not hold"):
        run_script(server.url, script)
    server.sql("INSERT INTO wide VALUES (99)")
    run_script(server.url, script)
    assert server.sql("TABLE many ORDER BY id") == before


@pytest.mark.parametrize("is_quiet", [True, False])
def test_just_the_rows_that_a_delete_removed_come_back(server, is_quiet):
    server.sql(
        "DROP TABLE IF EXISTS thinned",
        "CREATE TABLE thinned AS SELECT g % 40000 AS id, 0 AS n FROM generate_series(1, 150000) g",
        "UPDATE thinned SET n = 1 WHERE id % 7 = 0",
        "VACUUM thinned",
    )
    everything = "TABLE thinned ORDER BY id, n"
    with server.session() as session, server.session() as other:
        session.sql("BEGIN; SELECT FROM thinned WHERE id % 50 = 0 FOR KEY SHARE")
        session.sql("DELETE FROM thinned WHERE id % 10 <> 0 AND id NOT BETWEEN 3001 AND 3999")
        session.sql("SAVEPOINT s; DELETE FROM thinned WHERE id % 20 = 0; ROLLBACK TO s")
        if not is_quiet:
            server.sql("INSERT INTO thinned VALUES (-1, 2), (-2, 2)")
        session.sql("SAVEPOINT t; DELETE FROM thinned WHERE id = -1; RELEASE t")
        other.sql("BEGIN; DELETE FROM thinned WHERE id = 30")
        before = server.sql(everything)
        xid = session.value("SELECT pg_current_xact_id()::text")
        session.sql("COMMIT")
    removed = len(before) - server.value("SELECT count(*) FROM thinned")
    server.sql("VACUUM thinned")
    (table,) = server.sidecar.varve("diff", f"t@xid:{xid}", "t", check=False).stdout.splitlines()[
        1:
    ]
    assert table.split() == ["postgres", "public.thinned", "0", "0", str(removed)]

    earlier_log = server.sidecar.log()
    assert f"{removed} deleted and 0 updated" in apply(server, xid)
    assert server.sql(everything) == before
    past_servers = re.findall(r"t/past-\w+", server.sidecar.log().removeprefix(earlier_log))
    assert len(set(past_servers)) == 1


def test_streamed_rows_are_exact_in_several_tables_and_transactions(server):
    server.sql(
        """CREATE SCHEMA flow;
        CREATE TABLE flow.parts (gone int, id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
          twice int GENERATED ALWAYS AS (id * 2) STORED, big text) PARTITION BY HASH (id);
        ALTER TABLE flow.parts DROP gone;
        CREATE TABLE flow.a PARTITION OF flow.parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE flow.b PARTITION OF flow.parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO flow.parts (big) SELECT CASE g % 5000 WHEN 7
            THEN (SELECT string_agg(md5((g + i)::text), '') FROM generate_series(1, 999) i)
            ELSE nullif(E'\\\\.\\n' || g % 3, E'\\\\.\\n0') END FROM generate_series(1, 50000) g;
        CREATE TABLE flow."é ""x" AS SELECT point(g, 0.1), json_build_array(g % 9) AS j, g
          FROM generate_series(1, 24000) g;
        ALTER TABLE flow."é ""x" ADD filled int DEFAULT 7"""
    )
    before = sorted_dump(server.url, "-nflow")
    first, second = (
        commit(
            server,
            f"DELETE FROM flow.parts WHERE id % 2 = {half}",
            f'DELETE FROM flow."é ""x" WHERE g % 2 = {half}',
        )
        for half in (0, 1)
    )
    server.sql("VACUUM flow.parts")
    assert "74000 deleted" in apply(server, first, "--xid", second)
    assert sorted_dump(server.url, "-nflow") == before


def test_nothing_comes_back_if_either_server_fails_among_the_rows(server):
    server.sql("CREATE TABLE halted AS SELECT generate_series(1, 300000) AS id")
    xid = commit(server, "DELETE FROM halted")
    server.sql("ALTER TABLE halted ADD CONSTRAINT early CHECK (id <> 9)")
    assert 'violates check constraint "early"' in refused(server, xid)
    server.sql("ALTER TABLE halted DROP CONSTRAINT early")

    with ThreadPoolExecutor() as pool, server.session() as blocker:
        blocker.sql("BEGIN; LOCK halted IN SHARE MODE")
        refusal = pool.submit(refused, server, xid)
        wait_until(lambda: server.sql("SELECT 1 FROM pg_locks WHERE NOT granted"), "it waits")
        (past,) = server.sidecar.home.glob("computes/t/past-*/data")
        Compute(server.sidecar, None, past).kill()
        blocker.sql("ROLLBACK")
        assert "nothing is undone" in refusal.result()
    assert server.value("SELECT count(*) FROM halted") == 0


def test_a_transaction_that_only_deletes_from_catalogs_is_undone_too(server):
    server.sql("CREATE TABLE noted (id int)", "COMMENT ON TABLE noted IS 'kept'")
    apply(server, commit(server, "COMMENT ON TABLE noted IS NULL"))
    assert server.value("SELECT obj_description('noted'::regclass)") == "kept"

    server.sql("CREATE INDEX tied ON noted (id)", "ALTER INDEX tied DEPENDS ON EXTENSION plpgsql")
    before = sorted_dump(server.url, "-tnoted")
    apply(server, commit(server, "ALTER INDEX tied NO DEPENDS ON EXTENSION plpgsql"))
    assert sorted_dump(server.url, "-tnoted") == before

    server.sql("INSERT INTO noted VALUES (1)", "SELECT lo_create(4242)")
    xid = commit(server, "DELETE FROM noted", "SELECT lo_unlink(4242)")
    assert "large objects" in refused(server, xid)


def test_a_remade_child_keeps_the_order_of_its_columns(server):
    server.sql(
        "CREATE SCHEMA kin",
        "CREATE TABLE kin.parent (id int, twice int GENERATED ALWAYS AS (id * 2) STORED)",
        """CREATE TABLE kin.child (own text COLLATE "C" NOT NULL DEFAULT E'\nINHERITS (;\n',
           thrice int GENERATED ALWAYS AS (id * 3) STORED) INHERITS (kin.parent)""",
        "ALTER TABLE kin.parent ADD later text DEFAULT 'x'",
        "ALTER TABLE kin.parent ALTER later SET STORAGE EXTERNAL",
        "INSERT INTO kin.child (id) VALUES (1)",
    )
    before = sorted_dump(server.url, "-nkin"), server.sql("TABLE kin.child")
    apply(server, commit(server, "DROP TABLE kin.child"))
    assert (sorted_dump(server.url, "-nkin"), server.sql("TABLE kin.child")) == before
