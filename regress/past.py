"""For the tests of log, as_of, diff and undo."""

import re

import pytest

from harness import Sidecar, run


@pytest.fixture(scope="module")
def server():
    with Sidecar() as sidecar:
        sidecar.init("t")
        yield sidecar.compute("t").start(
            shared_buffers="16MB", max_prepared_transactions=2, autovacuum="off"
        )


def commit(server, *statements, **options):
    with server.session(**options) as session:
        session.sql("BEGIN")
        for statement in statements:
            session.sql(statement)
        xid = int(session.value("SELECT pg_current_xact_id()::text"))
        session.sql("COMMIT")
    return xid


def moment(server):
    """Makes the present a point."""
    commit(server, "SELECT pg_logical_emit_message(true, '', '')")
    return server.value("SELECT pg_current_wal_flush_lsn()::text")


def in_database(url, database):
    return url.rpartition("/")[0] + "/" + database


def run_script(url, script):
    """Under settings unlike those that it was made with."""
    odd = "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET search_path = ''"
    run("psql", "-Xq", url, "-c", odd, "-f", "-", input=script, encoding="latin1")


def sorted_dump(url, *words):
    """The order of rows means nothing."""
    text = run("pg_dump", url, *words, encoding="latin1").stdout
    text = re.sub(r"(?m)^\\(un)?restrict .*$", "", text)
    rows = r"(?ms)(?<=FROM stdin;\n).*?(?=^\\\.$)"
    return re.sub(rows, lambda found: "".join(sorted(found[0].splitlines(True))), text)


def without_sequences(dump):
    return re.sub(r"(?m)^SELECT pg_catalog.setval.*$", "", dump)
