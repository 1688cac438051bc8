"""The past in SQL: as_of, diff and undo on large tables."""

import os
import statistics
from collections.abc import Callable
from functools import partial

from measure import MB, await_rest, compare, report, seconds
from servers import new_compute, psql

from harness import Compute, Sidecar, run
from past import commit, moment

ROWS = 10_000_000


def load(server: Compute, table: str, rows: int, has_key: bool = True) -> None:
    server.sql(
        f"CREATE TABLE {table} AS SELECT g AS id, g % 1000 AS n, md5(g::text) AS note"
        f" FROM generate_series(1, {rows}) g",
        f"ALTER TABLE {table} ADD PRIMARY KEY (id)" if has_key else "SELECT",
        f"VACUUM ANALYZE {table}",
        "CHECKPOINT",
    )
    server.sidecar.varve("compact", server.ref)


def look_back(server: Compute) -> None:
    with server.session() as session:
        query = "SELECT * FROM varve.as_of(NULL::big, '{}') WHERE id = 7"
        points = [moment(server) for _ in range(7)]
        firsts = [seconds(lambda: session.sql(query.format(point))) for point in points]
        report("the first as_of at a new moment", statistics.median(firsts) * 1000, "ms")
        session.sql(f"SELECT varve.mount('past', '{points[-1]}')")
        lookup = "SELECT * FROM past.big WHERE id = {}"
        times = [seconds(lambda: session.sql(lookup.format(n))) for n in range(1, ROWS, 19997)]
        report("a lookup in a mounted table", statistics.median(times) * 1000, "ms")


def mend_a_few(server: Compute, table: str, rows: int, command: str) -> float:
    keys, ref = ", ".join(str(n) for n in range(1, rows, rows // 100)), server.ref
    xid = commit(server, f"UPDATE {table} SET n = n + 1 WHERE id IN ({keys})")
    words = (f"{ref}@xid:{xid}", ref) if command == "diff" else (ref, "--xid", xid, "--apply")
    return seconds(lambda: server.sidecar.varve(command, *words))


def mend_at_two_sizes(server: Compute, other_rows: int, scan: float) -> None:
    """Each table has a tenant to itself."""
    other = new_compute(server.sidecar, "u")
    load(other, "big", other_rows)
    for command in "diff", "undo":
        sides = {
            f"{rows} rows": partial(mend_a_few, each, "big", rows, command)
            for each, rows in ((server, ROWS), (other, other_rows))
        }
        taken = statistics.median(sides[f"{ROWS} rows"]() for _ in range(3))
        report(f"{command} of 100 rows, against the scan", taken, "s", scan)
        compare(f"{command} of 100 rows", "s", sides)
    other.stop()


def undo_a_delete(server: Compute, table: str, rows: int) -> None:
    file = server.sidecar.root / "rows"
    psql(server.url, f"\\copy (SELECT * FROM {table} WHERE id <= {rows}) TO {file}")
    peaks_kb = []

    def delete(is_quiet: bool = True) -> str:
        server.sql("CHECKPOINT")
        await_rest(server.sidecar)
        with server.session() as session:
            session.sql(f"BEGIN; DELETE FROM {table} WHERE id <= {rows}")
            if not is_quiet:
                moment(server)
            xid = session.value("SELECT pg_current_xact_id()::text")
            session.sql("COMMIT")
        server.sql(f"VACUUM {table}", "CHECKPOINT")
        await_rest(server.sidecar)
        return xid

    def copy() -> float:
        delete()
        return seconds(lambda: psql(server.url, f"\\copy {table} FROM {file}"))

    def undo(is_quiet: bool) -> float:
        words = "varve", "undo", "t", "--apply", "--xid", delete(is_quiet)
        result = run("/usr/bin/time", "-f", "%e %M", *words, env=server.sidecar.environment)
        taken, peak_kb = result.stderr.split()[-2:]
        peaks_kb.append(int(peak_kb))
        return float(taken)

    sides: dict[str, Callable[[], float]] = {
        "COPY": copy,
        "undo": partial(undo, True),
        "beside other commits": partial(undo, False),
    }
    compare(f"{rows} deleted rows back into {table}", "s", sides)
    report("undo's peak RSS", max(peaks_kb) * 1024 / MB, "MB")


def mending() -> None:
    """as_of, diff and undo on 10 million rows. BIGGER=yes adds a table of ten times as many"""
    with Sidecar() as sidecar:
        server = new_compute(sidecar, "t")
        load(server, "big", ROWS)
        look_back(server)
        server.sql("SELECT varve.evict()")
        scan = seconds(lambda: server.sql("SELECT sum(n) FROM big"))
        report("a cold scan", scan, "s")
        mend_at_two_sizes(server, ROWS * 10 if os.environ.get("BIGGER") else ROWS // 10, scan)
        undo_a_delete(server, "big", ROWS // 100)
        undo_a_delete(server, "big", ROWS // 10)
        load(server, "child", ROWS // 5)
        server.sql("ALTER TABLE child ADD FOREIGN KEY (id) REFERENCES big")
        undo_a_delete(server, "child", ROWS // 10)
        load(server, "keyless", ROWS // 5, has_key=False)
        undo_a_delete(server, "keyless", ROWS // 10)


BENCHMARKS = [mending]
