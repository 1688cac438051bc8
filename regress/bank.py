"""Transfers between accounts, among DDL and vacuums, by clients that outlive any crash."""

import itertools
import random
import threading

import psycopg2

from harness import run

ACCOUNTS = 20000
SCHEMA = f"""
CREATE TABLE accounts AS
  SELECT id, 0::int8 AS balance, repeat('x', 200) AS filler FROM generate_series(1, {ACCOUNTS}) id;
ALTER TABLE accounts ADD PRIMARY KEY (id);
CREATE TABLE ledger (id int8 PRIMARY KEY, payer int, payee int, amount int);
CREATE INDEX ON ledger (payer)"""
MISBOOKED = """
SELECT count(*) FROM accounts LEFT JOIN (
  SELECT id, sum(amount) FROM (
    SELECT payee AS id, amount FROM ledger UNION ALL SELECT payer, -amount FROM ledger) entries
  GROUP BY id) booked USING (id)
WHERE balance <> coalesce(sum, 0)"""
FRESH = "DROP TABLE IF EXISTS chore; CREATE TABLE chore AS SELECT * FROM accounts LIMIT 3000"
CHORES = [
    [FRESH, "CREATE INDEX CONCURRENTLY ON chore (id)", "CLUSTER chore USING chore_id_idx"],
    [FRESH, "DELETE FROM chore WHERE ctid > '(9,0)'", "VACUUM chore", "TRUNCATE chore"],
    [FRESH, "CREATE INDEX ON chore USING hash (id)", "ALTER TABLE chore ALTER id TYPE int8"],
    ["BEGIN", FRESH, "UPDATE chore SET id = -id", "UPDATE chore SET id = -id", "ROLLBACK"],
    ["VACUUM accounts", "VACUUM FREEZE ledger"],
    ["REINDEX TABLE accounts"],
    ["VACUUM FULL accounts"],
    ["SELECT varve.evict(false)"],
    ["CHECKPOINT"],
]


class Bank:
    def __init__(self, compute, seed, excuse=None):
        """An error with the text `excuse` is no surprise."""
        compute.sql("CREATE EXTENSION varve", "CREATE EXTENSION amcheck", SCHEMA)
        self.compute, self.excuse = compute, excuse
        self.acknowledged = []
        self.surprises = []
        self.ids = itertools.count()
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self.keep_doing, args=[job, random.Random(f"{seed} {number}")])
            for number, job in enumerate([self.transfer] * 3 + [self.do_chore])
        ]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, kind, *_):
        self.stopping.set()
        if kind:
            self.compute.kill()  # Or a client might wait for ever.
        for thread in self.threads:
            thread.join()

    def keep_doing(self, job, dice):
        while not self.stopping.wait(0.02):
            try:
                with self.compute.session() as session:
                    while not self.stopping.is_set():
                        job(session, dice)
            except psycopg2.Error as error:
                # A lost connection has no code, and class 57 is a server that is stopping.
                is_excused = self.excuse and self.excuse in str(error)
                if error.pgcode and not error.pgcode.startswith("57P") and not is_excused:
                    self.surprises.append(str(error))

    def transfer(self, session, dice):
        # In order, so that there is no deadlock.
        payer, payee = sorted(dice.sample(range(1, ACCOUNTS + 1), 2))
        number, amount = next(self.ids), dice.randint(-99, 99)
        session.sql(
            f"""UPDATE accounts SET balance = balance - {amount} WHERE id = {payer};
            UPDATE accounts SET balance = balance + {amount} WHERE id = {payee};
            INSERT INTO ledger VALUES ({number}, {payer}, {payee}, {amount})"""
        )
        self.acknowledged.append(number)

    def do_chore(self, session, dice):
        for statement in dice.choice(CHORES):
            session.sql(statement)
        self.stopping.wait(dice.random())

    def audit(self, server, commits=None):
        """Checks a server that should have the first `commits` that were acknowledged."""
        assert self.surprises == []
        found = {number for (number,) in server.sql("SELECT id FROM ledger")}
        assert set(self.acknowledged[:commits]) - found == set()
        assert server.value("SELECT count(*) FROM accounts") == ACCOUNTS
        assert server.value(MISBOOKED) == 0
        run("pg_amcheck", "--heapallindexed", "--parent-check", server.url)
