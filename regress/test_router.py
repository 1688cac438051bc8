"""One URL for each branch: who gets in, and what works through the router."""

import contextlib
import os
import resource
import shutil
import socket
import ssl
import struct
import subprocess
import threading

import psycopg2
import pytest

from harness import PG_MAJOR, run, wait_until
from network import can_make_hosts, make_certificate, two_hosts
from plain import Plain, caught_up, free_port
from routing import Routed, at_url, guess, password_in, read_to_end, startup_packet

WRONG = "password authentication failed"


@pytest.fixture(scope="module")
def routed():
    sidecar = Routed()
    sidecar.certificate, key = make_certificate(sidecar.root, "127.0.0.1")
    sidecar.options += ["-o", f"tls.certificate={sidecar.certificate}", "-o", f"tls.key={key}"]
    with sidecar:
        sidecar.init("t")
        sidecar.psql(
            "t",
            "CREATE TABLE t AS SELECT 1 AS id; GRANT ALL ON t TO PUBLIC",
            "CREATE ROLE own LOGIN PASSWORD 'its own'",
            'CREATE DATABASE "an ~odd/name?"',
        )
        yield sidecar


@pytest.fixture
def ref(routed, request):
    name = "t/" + request.node.name[5:45].replace("[", "-").strip("]")
    routed.branch(name, "t")
    yield name
    routed.varve("branch", "delete", name, "--force", "--if-exists")


def refusal(client, **options):
    with pytest.raises(psycopg2.OperationalError) as raised:
        client.connect(**options)
    return str(raised.value)


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_a_session_is_like_any_other_and_is_not_local(routed, ref, sslmode):
    client = routed.client(ref, "--role", "it's me", "--database", "an ~odd/name?")
    with client.session(sslmode=sslmode) as session:
        assert session.sql(
            "SELECT current_user, current_database(), inet_client_addr(), rolsuper"
            " FROM pg_roles WHERE rolname = current_user"
        ) == [("it's me", "an ~odd/name?", "127.0.0.1", False)]
        session.sql("CREATE TEMP TABLE big (line text); LISTEN news")
        with subprocess.Popen(["seq", "300000"], stdout=subprocess.PIPE) as lines:
            session.connection.cursor().copy_from(lines.stdout, "big")
        assert len(session.sql("TABLE big")) == 300000

        client.sql("NOTIFY news")
        wait_until(lambda: session.connection.poll() or session.connection.notifies, "news comes")

        def cancel():
            running = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            wait_until(lambda: client.value(running), "it runs")
            session.connection.cancel()

        threading.Thread(target=cancel).start()
        with pytest.raises(psycopg2.errors.QueryCanceled):
            session.sql("SELECT pg_sleep(100)")
    assert WRONG in refusal(routed.client(ref), password="peer", sslmode=sslmode)


def test_replication_connections_need_no_database(routed, ref):
    url = routed.client(ref).url
    for kind in "database", "true":
        assert run("psql", f"{url}?replication={kind}", "-XAtc", "IDENTIFY_SYSTEM").stdout
    prefix = ref.replace("/", "~") + "~"
    by_user = url.replace("//", "//" + prefix).rpartition("/")[0]
    run("pg_receivewal", "-d", by_user, "--create-slot", "--slot", "s")
    assert routed.psql(ref, "SELECT slot_name FROM pg_replication_slots") == "s"


def test_tls_binds_its_channel_may_be_direct_and_can_name_the_branch(routed, ref):
    client = routed.client(ref)
    checked = {"sslmode": "verify-ca", "sslrootcert": routed.certificate}
    assert client.value("TABLE t", channel_binding="require", **checked) == 1
    host = ref.replace("/", "--") + ".db.test"
    assert client.value("TABLE t", host=host, hostaddr="127.0.0.1", dbname="postgres", **checked)
    assert "names no branch" in refusal(client, dbname="postgres")
    if PG_MAJOR >= 18:
        newest = "?sslmode=require&sslnegotiation=direct&max_protocol_version=latest"
        assert run("psql", client.url + newest, "-XAtc", "TABLE t").stdout == "1\n"

    def presented():
        context = ssl._create_unverified_context()
        context.set_alpn_protocols(["postgresql"])
        with context.wrap_socket(socket.create_connection(("127.0.0.1", routed.port))) as wrapped:
            return ssl.DER_cert_to_PEM_cert(wrapped.getpeercert(binary_form=True))

    before = presented()
    make_certificate(routed.root, "127.0.0.1")
    routed.configure("")
    assert before != presented() == routed.certificate.read_text()


@pytest.mark.one_major
def test_a_url_outlasts_a_reset_and_a_restore_and_opens_no_other_branch(routed, ref):
    parent, client = routed.client("t", "--role", "app"), routed.client(ref, "--role", "late")
    assert WRONG in refusal(client, user="app", password=password_in(parent.url))
    assert WRONG in refusal(parent, user="late", password=password_in(client.url))
    xid = client.value("DELETE FROM t RETURNING xmax::text")
    routed.varve("branch", "restore", ref, "--to", f"xid:{xid}", "--yes")
    assert routed.pid_of(ref) and client.sql("DELETE FROM t RETURNING id") == [(1,)]
    saved = f"{ref[:42]}-before-restore-1"
    assert WRONG in refusal(client, dbname=saved.replace("/", "~") + "~postgres")
    routed.varve("branch", "delete", saved)
    routed.varve("branch", "reset", ref)
    assert client.sql("SELECT current_user, * FROM t") == [("late", 1)]

    assert routed.client(ref, "--role", "late").url == client.url
    assert routed.client(ref, "--role", "late", "--new-password").value("TABLE t") == 1
    assert WRONG in refusal(client)


def test_the_server_has_the_last_word_on_a_role(routed, ref):
    admin, app = routed.client(ref), routed.client(ref, "--role", "app")
    own = {"user": "own", "password": "its own"}
    routed.varve("stop", ref)
    assert app.value("SELECT current_user", **own) == "own"
    admin.sql("ALTER ROLE own PASSWORD 'new'")
    assert WRONG in refusal(app, **own)
    assert app.value("SELECT current_user", user="own", password="new") == "own"
    for change, said in {
        "ALTER ROLE app VALID UNTIL '2000-01-01'": "expired",
        "ALTER ROLE app VALID UNTIL 'infinity' NOLOGIN": "not permitted to log in",
        "DROP ROLE app": "does not exist",
    }.items():
        admin.sql(change)
        assert said in refusal(app)


@pytest.mark.one_major
def test_a_branch_with_no_url_is_closed_to_everyone(routed, ref):
    name = ref.replace("/", "~") + "~postgres"
    assert WRONG in refusal(routed.client("t"), dbname=name, user="own", password="its own")
    assert routed.pid_of(ref) is None


@pytest.mark.one_major
def test_a_stranger_cannot_tell_what_exists(routed, ref):
    routed.client(ref, "--role", "app")
    names = [ref.replace("/", "~") + "~postgres", "t~missing~postgres", "none~main~postgres"]
    for role in "app", "own", "nobody-at-all":
        odd = {"replication": "odd"} if role == "nobody-at-all" else {}
        salts, said = zip(*(guess(routed.port, user=role, database=name, **odd) for name in names))
        assert len(set(said)) == 1 and WRONG.encode() in said[0][-1]
        assert salts == tuple(guess(routed.port, user=role, database=name)[0] for name in names)


def test_a_past_moment_has_a_url_of_its_own_and_cannot_be_changed(routed, ref):
    head = routed.client(ref)
    xid = head.value("UPDATE t SET id = 2 RETURNING xmin::text")
    past = routed.client(f"{ref}@xid:{xid}")
    assert "\n1\n\\." in run("pg_dump", "-t", "t", past.url).stdout
    with pytest.raises(psycopg2.errors.ReadOnlySqlTransaction, match="cannot be changed"):
        past.sql("SET default_transaction_read_only = off", "DELETE FROM t")
    assert past.value("TABLE t") == 1
    assert WRONG in refusal(past, password=password_in(head.url))
    assert WRONG in refusal(head, password=password_in(past.url))
    assert WRONG in refusal(past, user="own", password="its own")
    assert "window" in routed.refused("url", f"{ref}@1 year ago")


@pytest.mark.one_major
def test_a_server_that_was_started_by_hand_is_used(routed, ref):
    client = routed.client(ref, "--role", "app")
    started = routed.json("start", ref, "--database", "template1", "-c", "work_mem=77MB")
    assert at_url(routed, started["url"]).value("SELECT current_database()") == "template1"
    assert client.value("SHOW work_mem") == "77MB"
    assert ref[2:] not in routed.awake()


@pytest.mark.one_major
def test_a_job_needs_one_command_and_can_be_retried(routed):
    create = "branch", "create", "t/job", "--if-not-exists", "--database", "template1", "--expires"
    first = routed.json(*create, "1h")
    at_url(routed, first["url"]).sql("CREATE TABLE made ()")
    again = routed.json(*create, "2h")
    assert again["url"] == first["url"] and again["expires"] > first["expires"]
    assert routed.psql("t/job", "\\c template1", "SELECT count(*) FROM made") == "0"
    (routed.root / "mask.sql").write_text("SELECT")
    assert "not masked" in routed.refused(*create, "1h", "--run", routed.root / "mask.sql")

    routed.varve("branch", "expire", "t/job", "--never")
    assert [b["expires"] for b in routed.json("branch", "list") if b["branch"] == "job"] == [None]
    assert "cannot expire" in routed.refused("branch", "expire", "t", "--in", "1h")
    with at_url(routed, first["url"]).session():
        assert "running compute" in routed.refused("branch", "delete", "t/job", "--if-exists")
    for _ in range(2):
        routed.varve("branch", "delete", "t/job", "--if-exists")
    assert "no branch" in routed.refused("branch", "delete", "t/job")


def test_a_followed_tenant_is_opened_read_only(routed):
    source = Plain(routed).initdb().start()
    source.sql("CREATE TABLE t AS SELECT 7 AS id")
    routed.varve("follow", "f", source.url)
    caught_up(source, "f")
    assert routed.psql("f", "TABLE t", "SHOW transaction_read_only") == "7\non"
    assert "f/main@now" in routed.refused("url", "f")
    assert routed.client("f@now").value("TABLE t") == 7
    routed.varve("tenant", "delete", "f")


@pytest.mark.one_major
def test_bad_input_is_refused_and_disturbs_nobody(routed):
    client = routed.client("t")
    for sent, said in {
        b"GET / HTTP/1.1\r\n\r\n": b"for PostgreSQL's clients",
        struct.pack("!II", 1 << 30, 3 << 16): b"8 to 10000 bytes",
        struct.pack("!II", 8, 2 << 16): b"unsupported frontend protocol",
        startup_packet(database="t~main~postgres"): b"no PostgreSQL user name",
        struct.pack("!III", 12, 80877102, 1): b"",
    }.items():
        with socket.create_connection(("127.0.0.1", routed.port), 30) as connection:
            connection.sendall(sent)
            assert said in read_to_end(connection)

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with contextlib.ExitStack() as stack:
        address = "127.0.0.1", routed.port
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(1200)]
        idle[-1].sendall(startup_packet(user="half")[:9])
        assert client.value("TABLE t") == 1
        assert read_to_end(idle[0]) == b"" and b"too long" in read_to_end(idle[-1])


JAVA = """public class Query { public static void main(String[] words) throws Exception {
  var url = new java.net.URI(words[0]);
  var login = url.getUserInfo().split(":");
  var rows = java.sql.DriverManager.getConnection(
      "jdbc:" + words[0].replace(url.getRawUserInfo() + "@", ""), login[0], login[1]
  ).createStatement().executeQuery("TABLE t");
  rows.next();
  System.out.println(rows.getInt(1));
} }"""
NODE = """const client = new (require("pg").Client)(process.argv[1]);
client.connect().then(() => client.query("TABLE t")).then(({ rows }) => {
  console.log(rows[0].id);
  client.end();
});"""
PSYCOPG = (
    "import psycopg, sys; print(psycopg.connect(sys.argv[1]).execute('TABLE t').fetchone()[0])"
)


@pytest.mark.long
@pytest.mark.skipif(not os.environ.get("NODE_PATH"), reason="the drivers are not installed")
def test_one_url_serves_every_driver(routed, ref):
    url = routed.client(ref, "--role", "app").url
    (routed.root / "Query.java").write_text(JAVA)
    (routed.root / "query.sql").write_text("TABLE t")
    for command in (
        ["psql", "-XAtc", "TABLE t"],
        ["/usr/bin/python3", "-c", PSYCOPG],
        ["node", "-e", NODE],
        ["java", "-cp", "/usr/share/java/postgresql.jar", routed.root / "Query.java"],
    ):
        assert run(*command, url).stdout == "1\n", command
    run("pgbench", "-nC", "-c4", "-t10", "-f", routed.root / "query.sql", url)
    assert "COPY public.t" in run("pg_dump", url).stdout

    port = free_port()
    (routed.root / "users").write_text(f'"app" "{password_in(url)}"')
    (routed.root / "pool.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={routed.port}\n[pgbouncer]\nlisten_addr=127.0.0.1\n"
        f"listen_port={port}\nunix_socket_dir=\n"
        f"auth_type=scram-sha-256\nauth_file={routed.root}/users"
    )
    pooled = at_url(routed, url.replace(f":{routed.port}/", f":{port}/"))
    with subprocess.Popen([shutil.which("pgbouncer"), routed.root / "pool.ini"]) as pool:
        try:
            wait_until(pooled.accepts_connections, "PgBouncer has connected")
            assert pooled.value("TABLE t") == 1
        finally:
            pool.kill()


@pytest.mark.skipif(not can_make_hosts(), reason="this user cannot make network namespaces")
@pytest.mark.one_major
def test_other_hosts_get_tls_by_default_and_nothing_else():
    with two_hosts() as (here, there):
        sidecar = Routed(host="10.0.0.1")
        sidecar.wrapper = here.as_us
        with sidecar:
            sidecar.init("t")
            sidecar.branch("t/b", "t")
            for words in ("url", "t"), ("start", "t/b", "--listen", "10.0.0.1"):
                url = sidecar.varve(*words, "--role", "app").stdout.strip()
                query = *there.as_us, "psql", "-XAtc", "SELECT inet_client_addr()"
                assert run(*query, url + "&channel_binding=require").stdout == "10.0.0.2\n"
                said = run(*query, url.replace("=require", "=disable"), check=False).stderr
                assert "need TLS" in said or "no encryption" in said
