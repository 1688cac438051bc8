"""The router's servers wake, sleep, make room, come back after a crash, and are confined."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg2
import pytest

from harness import Compute, run, wait_until
from network import make_certificate, metrics
from plain import free_port
from routing import CAN_CONFINE, Routed, guess

needs_confinement = pytest.mark.skipif(not CAN_CONFINE, reason="this user cannot confine servers")


@pytest.fixture
def routed():
    port = free_port()
    with Routed(f"metrics.listen=127.0.0.1:{port}") as sidecar:
        sidecar.count = lambda name: metrics(port)[f"varve_{name}"]
        sidecar.init("t")
        yield sidecar


def branches(routed, *names):
    for name in names:
        routed.branch(f"t/{name}", "t")
    return [routed.client(f"t/{name}") for name in names]


def test_many_connections_start_it_once_and_it_keeps_all_over_a_sleep(routed):
    client = routed.client("t")
    assert routed.awake() == {}
    with ThreadPoolExecutor(20) as pool:
        started = set(pool.map(client.value, ["SELECT pg_postmaster_start_time()"] * 20))
    assert len(started) == routed.count("wakes_total") == routed.count("wake_seconds_count") == 1
    assert "ready to accept" in open(routed.awake()["main"]["log"]).read()
    client.sql("CREATE UNLOGGED TABLE t AS SELECT 1")
    routed.configure('router.idle_timeout = "200ms"')
    wait_until(lambda: not routed.awake(), "it sleeps")
    assert routed.count("sleeps_total") == 1 and routed.pid_of("t/main") is None
    assert client.value("TABLE t") == 1


def test_work_keeps_a_server_awake(routed):
    session, prepared, vacuuming, witness = branches(routed, "s", "p", "v", "witness")
    prepared.sql("ALTER SYSTEM SET max_prepared_transactions = 1")
    routed.varve("stop", "t/p")
    prepared.sql("BEGIN; PREPARE TRANSACTION 'p'")
    vacuuming.sql(
        "CREATE TABLE t WITH (autovacuum_vacuum_cost_limit = 1, autovacuum_vacuum_cost_delay = 100)"
        " AS SELECT generate_series(1, 200000)",
        "ALTER SYSTEM SET autovacuum_naptime = 1",
        "SELECT pg_reload_conf()",
    )
    wait_until(lambda: vacuuming.sql("TABLE pg_stat_progress_vacuum"), "autovacuum is at work")
    with session.session() as held:
        held.sql("BEGIN")
        routed.configure('router.idle_timeout = "100ms"')
        for _ in range(2):
            witness.sql("SELECT")
            routed.wait_for_sleep("t/witness")
        assert set(routed.awake()) >= {"s", "p", "v"} and routed.count("wakes_total") == 6
    prepared.sql("COMMIT PREPARED 'p'")
    vacuuming.sql("DROP TABLE t")
    wait_until(lambda: not routed.awake(), "they all sleep")


def test_strangers_wake_a_branch_at_most_once(routed):
    client = routed.client("t")
    client.sql("CREATE ROLE own LOGIN PASSWORD 'its own'")
    routed.varve("stop", "t")
    routed.configure('router.idle_timeout = "300ms"')

    def keep_guessing():
        for role in "own", "other", psycopg2.extensions.parse_dsn(client.url)["user"]:
            guess(routed.port, user=role, database="t~main~postgres")

    wait_until(lambda: keep_guessing() or routed.count("sleeps_total"), "it sleeps regardless")
    keep_guessing()
    assert routed.count("wakes_total") == 2 and routed.pid_of("t/main") is None
    assert client.value("SELECT current_user", user="own", password="its own") == "own"


def test_the_least_recently_used_makes_room(routed):
    a, b, c = branches(routed, "a", "b", "c")
    routed.configure("router.max_servers = 2")
    for client in a, b, a, c:
        client.sql("SELECT")
    assert set(routed.awake()) == {"a", "c"}
    with a.session():
        with c.session(), pytest.raises(
            psycopg2.OperationalError, match="(?s)no room.*max_servers"
        ):
            b.connect()
        routed.configure('router.memory_limit = "1MB"\nrouter.idle_timeout = "8s"')
        wait_until(lambda: set(routed.awake()) == {"a"}, "memory is given back")
        with pytest.raises(psycopg2.OperationalError, match="no room"):
            b.connect()


def test_a_crashed_server_is_restarted_and_a_stopped_one_is_not(routed):
    client = routed.client("t")
    client.sql("CREATE TABLE t AS SELECT 1")
    first = routed.pid_of("t/main")
    Compute(routed, "t", routed.home / "computes/t/main/data").kill()
    wait_until(lambda: routed.awake().get("main", {}).get("pid", first) != first, "it is back")
    assert client.value("TABLE t") == routed.count("server_crashes_total") == 1
    routed.varve("stop", "t", "--immediate")
    wait_until(lambda: not routed.awake(), "it is forgotten")
    assert routed.count("wakes_total") == 2

    client.sql("ALTER SYSTEM SET shared_preload_libraries = missing")
    routed.varve("stop", "t")
    with pytest.raises(psycopg2.OperationalError, match='(?s)did not start.*"missing"'):
        client.connect()


def test_killing_the_sidecar_loses_no_commit_no_session_and_no_server(routed):
    client, past = routed.client("t"), routed.client("t@now")
    client.sql("CREATE TABLE t (writer int, n int)")
    past.sql("SELECT")
    orphan = next(each["pid"] for each in routed.json("status")["servers"] if each["past_lsn"])
    acknowledged, sessions = [0, 0, 0], [client.session() for _ in range(3)]

    def write(writer):
        with sessions[writer] as session:
            while acknowledged[writer] < goal:
                session.sql(f"INSERT INTO t VALUES ({writer}, {acknowledged[writer] + 1})")
                acknowledged[writer] += 1

    goal = float("inf")
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, writer) for writer in range(3)]
        try:
            for stop in routed.kill, lambda: routed.varve("down"), routed.kill:
                least = min(acknowledged) + 20
                wait_until(lambda: min(acknowledged) > least, "they commit")
                stop()
                routed.up()
        finally:
            goal = 0
        for writer in writers:
            writer.result()
    assert not os.path.exists(f"/proc/{orphan}/cwd") and set(routed.awake()) == {"main"}
    Compute(routed, "t", routed.home / "computes/t/main/data").kill()
    counts = client.sql("SELECT count(*) FROM t GROUP BY writer ORDER BY writer")
    assert counts == [(each,) for each in acknowledged]
    routed.varve("down")
    assert routed.pid_of("t/main") is None and len(list((routed.home / "run").iterdir())) == 1


def test_connections_race_against_sleep(routed):
    """RACES=1000 is the full run."""
    races = int(os.environ.get("RACES", 20))
    clients = branches(routed, "a", "b")
    routed.configure('router.idle_timeout = "40ms"')

    def race(client):
        client.sql("CREATE TABLE t ()")
        for count in range(1, races // 2 + 1):
            time.sleep(random.uniform(0.05, 0.35))  # Before, during and after the stop.
            assert client.value("INSERT INTO t DEFAULT VALUES; SELECT count(*) FROM t") == count

    with ThreadPoolExecutor() as pool:
        list(pool.map(race, clients))
    wait_until(lambda: routed.count("sleeps_total") >= races / 10, "they have slept between")


@needs_confinement
def test_a_superuser_reaches_nothing_but_its_own_branch(routed):
    routed.environment["AWS_SECRET_ACCESS_KEY"] = "marker"
    routed.varve("down")
    routed.up()
    ours, theirs = branches(routed, "ours", "theirs")
    theirs.sql("SELECT")
    routed.branch("t/child", "t/ours")

    def shell(command):
        said = (
            f"CREATE TEMP TABLE said (line text); COPY said FROM PROGRAM $$({command}) 2>&1; true$$"
        )
        return ours.value(
            f"{said} CSV QUOTE E'\\1' DELIMITER E'\\2'; SELECT string_agg(line, ' ') FROM said"
        )

    other = routed.home / "computes/t/theirs/data"
    for path in (
        routed.home / "tenants/t/catalog",
        routed.home / "signing-key",
        routed.socket,
        other / "PG_VERSION",
        f"{theirs.value('SHOW unix_socket_directories').strip(chr(34))}/.s.PGSQL.5432",
        f"/proc/{routed.pid()}/root{routed.socket}",
        f"/proc/{routed.pid_of('t/theirs')}/cwd/PG_VERSION",
    ):
        assert os.path.exists(path) and shell(f"test -e {path} || echo hidden") == "hidden", path
    assert "marker" not in shell("env")
    assert "Read-only" in shell(f"touch {routed.home}/varve.toml")
    assert "t/ours" in shell("varve status t/ours")
    for words in (
        "status t/theirs",
        "status t/child",
        "branch delete t/ours --force",
        "token list",
        "url t/ours --role r",
    ):
        assert "may not" in shell(f"varve {words}"), words

    # The sidecar must not follow the links that it leaves.
    secret = routed.home / "secret"
    secret.write_text("work_mem = 77MB\n")
    shell(f"ln -sf {secret} postgresql.auto.conf; ln -sf {secret} varve/compute.conf.tmp")
    routed.varve("stop", "t/ours")
    with pytest.raises(psycopg2.OperationalError, match="did not start"):
        ours.connect()
    assert secret.read_text() == "work_mem = 77MB\n"


@pytest.mark.parametrize("confines", [pytest.param(True, marks=needs_confinement), False])
def test_guests_get_servers_only_where_they_can_be_confined(confines):
    address = f"127.0.0.1:{free_port()}"
    routed = Routed(f"listen={address}")
    certificate, key = make_certificate(routed.root, "127.0.0.1")
    routed.options += ["-o", f"tls.certificate={certificate}", "-o", f"tls.key={key}"]
    if not confines:
        (routed.root / "bwrap").write_text("#!/bin/sh\necho no namespaces here >&2; exit 1")
        (routed.root / "bwrap").chmod(0o755)
        routed.environment["PATH"] = f"{routed.root}:{os.environ['PATH']}"
    with routed:
        routed.init("t")
        routed.branch("t/dev", "t")
        token = routed.varve("token", "create", "t/dev").stdout.strip()
        guest = {"VARVE_ADDRESS": address, "VARVE_TOKEN": token, "VARVE_CA": certificate}
        asked = run("varve", "url", "t/dev", env=routed.environment | guest, check=False)
        assert routed.client("t").value("SELECT 1") == 1
        said = routed.varve("status").stdout + routed.varve("doctor", check=False).stdout
        if confines:
            assert run("psql", asked.stdout.strip(), "-XAtc", "SELECT 1").stdout == "1\n"
            assert "a guest has written" in routed.refused("start", "t/dev")
            routed.varve("token", "revoke", token)
            assert "authentication failed" in run("psql", asked.stdout.strip(), check=False).stderr
            assert "are confined" in said
        else:
            assert "cannot confine" in asked.stderr and said.count("no namespaces here") == 2
