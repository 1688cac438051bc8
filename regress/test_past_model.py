"""Random schemas and transactions: as_of, diff and undo must agree with pg_dump.

PAST_SEEDS and PAST_STEPS make it longer, and PAST_SEED replays one.
"""

import itertools
import os
import random

import psycopg2
import pytest

from past import in_database, moment, run_script, sorted_dump, without_sequences

FIRST_SEED = int(os.environ.get("PAST_SEED", 1))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PAST_SEEDS", 1)))
STEPS = int(os.environ.get("PAST_STEPS", 8))

# Each type, with a value made from the number g.
TYPES = {
    "int": "g",
    "bigint": "g * 1000",
    "text": "E'it''s\\t\\\\ é' || g",
    "varchar(9000)": "(SELECT string_agg(md5((g + i)::text), '') FROM generate_series(1, 200) i)",
    "numeric(9, 2)": "g / 7.0",
    "float8": "g / 7.0",
    "json": "json_build_object('a', g)",
    "point": "point(g, 0.1)",
    "timestamptz": "timestamptz '2026-03-04' + g * interval '1 hour'",
    "int[]": "ARRAY[g, NULL]",
    "mood": "(enum_range(NULL::mood))[g % 2 + 1]",
    "positive": "g + 1",
    "char(4)": "g::text",
}
COLUMNS = """SELECT quote_ident(attname), format_type(atttypid, atttypmod) FROM pg_attribute
  WHERE attrelid = %s::regclass AND attnum > 1 AND NOT attisdropped AND attgenerated = ''"""
TABLES = """SELECT oid::regclass::text FROM pg_class
  WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') ORDER BY oid"""
# What decides whether as_of, which gives today's shape, must give the rows as they were.
SHAPE = """SELECT attrelid, attnum, atttypid, atttypmod FROM pg_attribute
  WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"""


class Writer:
    def __init__(self, session, seed):
        self.session, self.random, self.numbers = session, random.Random(seed), itertools.count()
        self.values = {session.value(f"SELECT '{t}'::regtype::text"): v for t, v in TYPES.items()}

    def name(self):
        return self.random.choice(["n{}", '"N {}"', '"é""{}"', '"a;\n{}"']).format(
            next(self.numbers)
        )

    def tables(self):
        return [name for (name,) in self.session.sql(TABLES)]

    def columns(self, table):
        with self.session.connection.cursor() as cursor:
            cursor.execute(COLUMNS, [table])
            found = [(name, kind.partition("(")[0]) for name, kind in cursor]
        return {name: self.values[kind] for name, kind in found}

    def new_table(self):
        choose, name = self.random.choice, self.name()
        identity = choose(["int", "serial", "int GENERATED ALWAYS AS IDENTITY"])
        columns = [f"id {identity} {choose(['PRIMARY KEY', 'PRIMARY KEY', ''])}"]
        columns += [f"{self.name()} {choose(list(TYPES))}" for _ in range(self.random.randrange(4))]
        columns += choose([[], [], ["twice int GENERATED ALWAYS AS (id * 2) STORED"]])
        create = f"CREATE TABLE {name} ({', '.join(columns)})"
        return choose(
            [
                create,
                create,
                f"{create} PARTITION BY RANGE (id); CREATE TABLE {self.name()} PARTITION OF {name}"
                f" DEFAULT; CREATE TABLE {self.name()} PARTITION OF {name}"
                " FOR VALUES FROM (0) TO (30)",
                f"{create}; CREATE TABLE {self.name()} ({self.name()} text) INHERITS ({name})",
            ]
        )

    def insert(self, table):
        columns, first = self.columns(table), self.random.randrange(90)
        return (
            f"INSERT INTO {table} ({', '.join(['id', *columns])}) OVERRIDING SYSTEM VALUE"
            f" SELECT {', '.join(['g', *columns.values()])}"
            f" FROM generate_series({first}, {first + 9}) g"
            " ON CONFLICT DO NOTHING"
        )

    def statement(self, only_deletes):
        choose = self.random.choice
        if len(tables := self.tables()) < 3:
            return self.new_table()
        table, other, name = choose(tables), choose(tables), self.name()
        column, value = choose(list(self.columns(table).items()) or [("id", "g")])
        some = f"WHERE id % 4 = {self.random.randrange(4)}"
        kind = choose(list(TYPES))
        if only_deletes:
            return f"DELETE FROM {table} {some}"
        rows = [
            self.insert(table),
            self.insert(other),
            f"UPDATE {table} SET {column} = (SELECT {value} FROM (SELECT id + 1 AS g) g) {some}",
            f"UPDATE {table} SET {column} = NULL {some}",
            f"UPDATE {table} SET id = id + 25 {some}",
            f"DELETE FROM {table} {some}",
        ]
        ddl = [
            self.new_table(),
            f"TRUNCATE {table} CASCADE",
            f"DROP TABLE {table} CASCADE",
            f"ALTER TABLE {table} RENAME TO {name}",
            f"ALTER TABLE {table} ADD {name} {kind}",
            f"ALTER TABLE {table} ADD {name} int NOT NULL DEFAULT 7",
            f"ALTER TABLE {table} SET (fillfactor = 70)",
            f"ALTER TABLE {table} ADD CHECK (id >= 0)",
            f"ALTER TABLE {table} ADD FOREIGN KEY (id) REFERENCES {other} ON DELETE CASCADE",
            f"ALTER TABLE {table} OWNER TO owner",
            f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;"
            f" CREATE POLICY {name} ON {table} USING (id > 1)",
            f"CREATE INDEX {name} ON {table} ({column})",
            f"CREATE VIEW {name} AS TABLE {table}",
            f"CREATE MATERIALIZED VIEW {name} AS SELECT 1 AS one FROM {table} LIMIT 0",
            f"GRANT SELECT, UPDATE ({column}) ON {table} TO reader",
            f"REVOKE ALL ON {table} FROM reader",
            f"COMMENT ON TABLE {table} IS ' IS {next(self.numbers)}'",
            f"CREATE OR REPLACE FUNCTION f() RETURNS int RETURN {next(self.numbers)}",
            f"ALTER TYPE mood ADD VALUE 'v{next(self.numbers)}'",
        ]
        if column != "id":
            ddl += [
                f"ALTER TABLE {table} DROP {column} CASCADE",
                f"ALTER TABLE {table} RENAME {column} TO {name}",
                f"ALTER TABLE {table} ALTER {column} TYPE text",
                f"ALTER TABLE {table} ALTER {column} SET NOT NULL",
                f"ALTER TABLE {table} ALTER {column} SET DEFAULT f()",
            ]
        return choose(choose([rows, ddl]))

    def transaction(self, length, only_deletes=False, meanwhile=None):
        """Statements that do not suit the schema are left out."""
        xid = self.session.value("BEGIN; SELECT pg_current_xact_id()::text")
        for _ in range(length):
            statement = self.statement(only_deletes)
            try:
                self.session.sql(f"SAVEPOINT s; {statement}")
                print(statement)
            except psycopg2.Error:
                self.session.sql("ROLLBACK TO s")
        if meanwhile:
            meanwhile()
        # So that there is always something to undo.
        self.session.sql("DELETE FROM pulse.beats WHERE n = (SELECT min(n) FROM pulse.beats)")
        self.session.sql("COMMIT")
        print("COMMIT")
        return xid

    def contents(self, source):
        return self.session.sql(f"SELECT t::text FROM {source} t ORDER BY 1")

    def shape(self, table):
        with self.session.connection.cursor() as cursor:
            cursor.execute(SHAPE, [table])
            return cursor.fetchall()

    def save_copies(self, *others):
        tables = *self.tables(), *others
        return {table: (self.shape(table), self.contents(table)) for table in tables}

    def check_as_of(self, point, copies):
        """Returns how many of the tables that it checked have other rows by now."""
        changed = 0
        for table, (shape, copy) in copies.items():
            if self.shape(table) == shape:
                assert self.contents(f"varve.as_of(NULL::{table}, '{point}')") == copy
                changed += self.contents(table) != copy
        return changed


@pytest.fixture(scope="module")
def roles(server):
    server.sql("CREATE ROLE owner", "CREATE ROLE reader")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_past_agrees_with_dumps(server, roles, seed):
    sidecar, database = server.sidecar, f"seed{seed}"
    server.sql(f"CREATE DATABASE {database}")
    url = in_database(server.url, database)
    with server.session(dbname=database) as session:
        session.sql(
            """CREATE EXTENSION varve; CREATE TYPE mood AS ENUM ('a', 'b');
            CREATE DOMAIN positive AS int CHECK (VALUE > 0);
            CREATE FUNCTION f() RETURNS int RETURN 1;
            CREATE SCHEMA pulse; CREATE TABLE pulse.beats AS SELECT generate_series(1, 999) n"""
        )
        writer = Writer(session, seed)
        writer.transaction(25)
        first, first_dump = moment(server), sorted_dump(url)
        copies = writer.save_copies()

        changed = 0
        for step in range(STEPS):
            before, saved = sorted_dump(url), (moment(server), writer.save_copies("pulse.beats"))
            xid = writer.transaction(
                writer.random.randrange(1, 7),
                only_deletes=step % 4 == 0,
                meanwhile=writer.random.choice([None, lambda: moment(server)]),
            )
            if writer.random.randrange(3) == 0:
                session.sql("VACUUM")
            changed += writer.check_as_of(*saved)
            if step % 3 != 2:
                sidecar.varve("undo", "t", "--xid", xid, "--apply")
                assert without_sequences(sorted_dump(url)) == without_sequences(before)
        assert changed > 0, "as_of was never asked for rows that are gone"
        writer.transaction(10)
        last, last_dump = moment(server), sorted_dump(url)

        session.sql(f"SELECT varve.mount('past', '{first}')")
        for table, (_, copy) in copies.items():
            assert writer.contents(f"past.{table}") == copy
        session.sql("SELECT varve.unmount('past')")

    for start, end, dump in (last, first, first_dump), (first, last, last_dump):
        words = "diff", f"t@{start}", f"t@{end}", "--database", database, "--sql"
        run_script(url, sidecar.varve(*words, encoding="latin1").stdout)
        assert without_sequences(sorted_dump(url)) == without_sequences(dump)
