"""A group is used through any member, and members come and go."""

import json
import re
import shutil
import socket
import ssl
import threading

import grpc
import psycopg2
import pytest

from groups import Group, Member, Writer
from harness import Compute, Session, Sidecar, wait_until
from network import make_certificate, metrics
from plain import Plain, free_port
from test_alerts import RULES
from test_doctor import checkup, said
from web import Web

pytestmark = pytest.mark.skipif(not shutil.which("etcd"), reason="etcd is not on PATH")


@pytest.fixture
def group():
    with Group("remote.lag=1h") as made:
        yield made


def primaries(group):
    return {
        each["tenant"]: each["primary"] for each in group.asker.json("group", "status")["tenants"]
    }


def test_tenants_are_spread_and_any_member_leads_to_each(group):
    client = group.add("abc").client()
    a, b, c = group.members.values()
    for name in "xyz":
        a.init(name)
    assert sorted(primaries(group).values()) == ["a", "b", "c"]
    for member, name in zip((b, c, a), "xyz"):
        assert member.psql(name, "CREATE TABLE t AS SELECT 5 AS id", "TABLE t") == "5"
        member.branch(f"{name}/dev", name)
    for member in a, b, c:
        assert [each["tenant"] for each in member.json("tenant", "list")] == list("xyz")
        assert len(member.json("status")["branches"]) == len(member.json("branch", "list")) == 6
    assert "already exists" in b.refused("init", "x")
    assert a.psql("z/dev@now", "TABLE t") == "5"
    assert "created table" in a.varve("log", "y").stdout

    guest = group.client("y")
    for member in a, b, c:
        guest.environment["VARVE_ADDRESS"] = member.address
        assert {each["tenant"] for each in guest.json("status")["branches"]} == {"y"}
        assert "does not allow" in guest.refused("status", "x")
        assert "does not allow" in guest.refused("tenant", "delete", "y")
        assert "does not allow" in guest.refused("group", "switchover", "y")
    c.varve("token", "revoke", guest.environment["VARVE_TOKEN"])
    for member in a, b, c:
        guest.environment["VARVE_ADDRESS"] = member.address
        assert "revoked" in guest.refused("status", "y")

    for member, name in zip((b, c, a), "xyz"):
        member.varve("stop", name)
    client.varve("tenant", "delete", "y", "--yes")
    client.varve("tenant", "unload", "z")
    assert set(primaries(group)) == {"x"}
    folders = [each.home / name for each in (a, b, c) for name in ("tenants", "standbys")]
    wait_until(lambda: not any(list(each.glob("[yz]")) for each in folders), "nothing is left")
    assert not [path for each in (a, b, c) for path in each.home.glob("computes/*/past-*")]
    client.init("y")
    client.varve("tenant", "load", "z")
    group.await_copies(3, "y")
    assert client.psql("z", "TABLE t") == "5"


def test_members_are_drained_and_replaced_under_load(group):
    client = group.add("abc").client()
    compute = client.new_compute()
    group.await_copies(3)
    with Writer(compute.connect()) as writer:
        for member in list(group.members.values()):
            client.varve("group", "drain", member.name)
            assert member.name not in group.tenant()["in_sync"]
            assert "drained" in client.refused("group", "switchover", "t", "--to", member.name)
            member.varve("down")
            writer.await_commits()
            member.up()
            group.await_copies(3)
        old = group.primary()
        group.add("d")
        client.varve("group", "remove", old.name)
        old.varve("down")
        group.await_copies(3)
        client.varve("group", "switchover", "t", "--to", "d")
        writer.await_commits()
    status = client.json("group", "status")
    assert {each["name"] for each in status["members"]} == set("abcd") - {old.name}
    assert "has no member" in client.refused("group", "drain", old.name)
    assert "has no tenant" in client.refused("group", "switchover", "missing")
    compute.rebuild()
    writer.audit(compute)


def test_a_single_sidecar_joins_and_leaves_with_its_data(group):
    group.add("ab")
    single = group.members["s"] = Member(group, "s", f"router.listen=127.0.0.1:{free_port()}")
    as_member, single.options = single.options, single.single_options
    group.enter_context(single)
    compute = single.new_compute()
    token = single.varve("token", "create", "t").stdout.strip()
    assert "not in a group" in single.refused("group", "status")

    def restart(options):
        single.varve("down")
        single.options = options
        single.up()

    with Writer(compute.connect()) as writer:
        restart(as_member)
        client = group.client()
        group.await_copies(3)
        client.varve("group", "switchover", "t", "--to", "a")
        writer.await_commits()
        client.environment["VARVE_TOKEN"], admin = token, client.environment["VARVE_TOKEN"]
        assert client.status("t")["primary_connected"]
        client.environment["VARVE_TOKEN"] = admin

        client.varve("group", "switchover", "t", "--to", "s")
        single.varve("group", "remove", "a")
        assert "one copy" in single.varve("group", "remove", "b").stderr
        restart(single.single_options)
        writer.await_commits()
    compute.rebuild()
    writer.audit(compute)


def test_a_folder_that_the_group_has_gone_on_from_is_not_served_alone(group):
    client = group.add("abc").client()
    compute = client.new_compute()
    group.await_copies(3)
    old = group.primary()
    old.varve("down")
    compute.sql("CREATE TABLE later AS SELECT 1 AS id")
    old.options = old.single_options
    old.expect("has taken over")
    old.up()
    assert old.varve("branch", "create", "t/dev", "--from", "t", check=False).returncode == 1
    wait_until(lambda: not old.json("tenant", "list"), "it has given the tenant up")
    old.varve("down")
    compute.rebuild()
    assert compute.value("TABLE later") == 1


def test_a_tenant_whose_copies_are_all_lost_comes_back_from_the_bucket(group):
    client = group.add("ab").client()
    compute = client.new_compute()
    compute.sql("CREATE TABLE t AS SELECT 1 AS id")
    compute.discard()
    client.varve("sync", "t")
    for member in group.members.values():
        member.lose()
    for member in group.members.values():
        member.up()
    wait_until(lambda: "every copy" in (group.tenant()["problem"] or ""), "it is noticed")
    client.varve("tenant", "load", "t", "--take-over")
    assert compute.start().value("TABLE t") == 1


def test_following_goes_on_after_a_failover(group):
    client = group.add("abc").client()
    source = Plain(client).initdb()
    rules = "local all,replication copier scram-sha-256\nlocal all all trust\n"
    (source.pgdata / "pg_hba.conf").write_text(rules)
    source.start().sql("CREATE ROLE copier LOGIN REPLICATION PASSWORD 'hidden'")
    source.sql("CREATE TABLE t AS SELECT 1 AS id")
    client.varve(
        "follow", "t", f"host={client.root} port={source.port} user=copier password=hidden"
    )
    group.await_copies(3)
    source.sql("INSERT INTO t VALUES (2)")
    group.primary().lose()
    source.sql("INSERT INTO t VALUES (3)")
    lsn = source.value("SELECT pg_current_wal_flush_lsn()")
    confirmed = f"SELECT bool_or(write_lsn >= '{lsn}') FROM pg_stat_replication"
    wait_until(lambda: source.value(confirmed), "the new primary follows")
    assert client.psql("t@now", "SELECT sum(id) FROM t") == "6"
    stored = [path.read_bytes() for path in group.root.glob("bucket/**/*") if path.is_file()]
    assert not any(b"hidden" in each for each in stored)


def connect(url, **options):
    connection = psycopg2.connect(url, **options)
    connection.autocommit = True
    return connection


def test_every_router_leads_to_one_server_which_is_replaced_if_it_is_lost(group):
    ports = {name: free_port() for name in "abc"}
    for name, port in ports.items():
        group.add(name, f"router.listen=127.0.0.1:{port}")
    client = group.client()
    client.init("t")
    group.await_copies(3)
    url = client.varve("url", "t").stdout.strip()
    through = {
        name: re.sub("@[^/]*", f"@127.0.0.1:{port}", url) + "?channel_binding=require"
        for name, port in ports.items()
    }
    assert all(str(port) in url for port in ports.values())

    def servers():
        started = "SELECT pg_postmaster_start_time()"
        with_each = [Session(connect(each)) for each in through.values()]
        return {session.sql(started)[0][0] for session in with_each}

    first, (second, third) = group.primary(), group.standbys()
    with Writer(connect(through[third.name])) as writer:
        before = servers()
        client.varve("group", "switchover", "t", "--to", second.name)
        writer.await_commits()
        assert servers() == before and len(before) == 1
        sleeper = connect(through[second.name])
        sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        with Session(connect(url)) as watcher, pytest.raises(psycopg2.errors.QueryCanceled):
            threading.Thread(
                target=lambda: wait_until(lambda: watcher.sql(sleeping)[0][0], "it")
                and sleeper.cancel()
            ).start()
            sleeper.cursor().execute("SELECT pg_sleep(60)")

    # A server that has stayed behind gives way as one on the primary's host does.
    client.branch("t/dev", "t")
    dev = client.varve("url", "t/dev").stdout.strip()
    with Session(connect(dev)):
        assert "t/dev" in client.varve("group", "drain", second.name).stderr
        client.varve("branch", "reset", "t/dev")
    second.varve("down")
    second.up()
    # So is one used that was started by hand on any member.
    third.varve("start", "t/dev")
    with Session(connect(dev)) as session:
        assert str(third.home) in session.sql("SHOW data_directory")[0][0]
    assert "confine" in group.client("t/dev").refused("url", "t/dev", "--role", "guest")
    third.varve("stop", "t/dev")
    group.await_copies(3)
    client.varve("group", "switchover", "t", "--to", third.name)

    with socket.create_connection(("127.0.0.1", ports[first.name])) as stranger:
        body = b"\0\3\0\0user\0u\0database\0t~main~d\0varve.referral\0guess 00 00\0\0"
        stranger.sendall((len(body) + 4).to_bytes(4, "big") + body)
        assert b"only a member" in stranger.recv(1000)
    first.kill()
    Compute(first, "t", first.home / "computes/t/main/data").kill()
    with Session(wait_until(lambda: try_to_connect(url), "another server has started")) as session:
        writer.audit(session)
        session.sql("INSERT INTO written VALUES (-1)")
    for member in second, third:
        member.varve("stop", "t")


def try_to_connect(url):
    try:
        return connect(url)
    except psycopg2.OperationalError:
        return None


def test_the_http_api_of_any_member_reaches_every_tenant(group):
    web = Web.__new__(Web)
    web.http_port, web.has_tls, web.called = free_port(), False, set()
    client = group.add("a", f"http.listen=127.0.0.1:{web.http_port}").add("b").client()
    web.admin = client.environment["VARVE_TOKEN"]
    web.description = json.loads(web.request("GET", "/api/v1/openapi.json")[2])
    for name in "xy":
        client.init(name)
    assert primaries(group) == {"x": "a", "y": "b"}

    web.call("POST", "/tenants/y/branches", {"name": "dev"})
    status = web.call("GET", "/status")
    assert len(status["branches"]) == 3 and len(status["group"]["members"]) == 2
    assert [each["tenant"] for each in web.call("GET", "/tenants")] == ["x", "y"]
    assert len(web.call("GET", "/tenants", limit=1)) == 1 and "after=x" in web.headers["Link"]
    reset = web.call("POST", "/tenants/y/branches/dev/reset", {})
    assert web.outcome(reset)["state"] == "succeeded"
    token = client.varve("token", "create", "y/dev").stdout.strip()
    assert [each["branch"] for each in web.call("GET", "/tenants/y/branches", token=token)] == [
        "dev"
    ]
    for path in "/tenants/y/branches/main", "/tenants/x":
        web.call("GET", path, token=token, status=403)


def test_only_a_members_certificate_makes_a_member(group):
    client = group.add("ab").client()
    a = group.members["a"]
    # It has the same authority.
    certificate, key = group.authority.issue(client.root, "127.0.0.1")
    as_owner = [("varve-on-behalf", "owner")]

    def outcome(method, files, metadata):
        pems = [each.read_bytes() for each in (group.authority.certificate, *files)]
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.secure_channel(
            a.address, grpc.ssl_channel_credentials(*pems), options
        ) as channel:
            call = channel.stream_stream(f"/varve.v1.Sidecar/{method}")(
                iter([b""]), metadata=metadata
            )
            try:
                list(call)
            except grpc.RpcError:
                pass
            return call.code().name, call.details()

    stranger, member = (key, certificate), (a.root / "key.pem", a.certificate)
    assert outcome("ListTokens", member, as_owner)[0] == "OK"
    for files in (), stranger:
        assert "knows no member" in outcome("ListTokens", files, as_owner)[1]

    def greeting(files, then=b""):
        """All that it says to one who speaks as a member does, until it hangs up."""
        context = ssl.create_default_context(cafile=group.authority.certificate)
        if files:
            context.load_cert_chain(*reversed(files))
        host, port = a.address.split(":")
        with socket.create_connection((host, int(port)), timeout=60) as plain:
            plain.sendall(b"VARVE-1\n")
            with context.wrap_socket(plain, server_hostname=host) as secured:
                secured.sendall(then)
                return secured.makefile("rb").read()

    for files in (), stranger:
        assert b"knows no member" in greeting(files)
    for too_long_or_malformed in b"\xff\xff\xff\x7f", b"\x01\x00\x00\x00\xff":
        assert greeting(member, too_long_or_malformed) == bytes(4)

    # Another sidecar at a member's address is not taken for it.
    b = group.members["b"]
    b.varve("down")
    files = f"tls.certificate={certificate}", f"tls.key={key}"
    with Sidecar(f"listen={b.address}", *files):
        wait_until(lambda: "not the one in etcd" in a.varve("group", "status").stdout, "it says so")


def test_certificates_are_renewed_under_load(group):
    client = group.add("abc").client()
    compute = client.new_compute()
    group.await_copies(3)
    before = group.tenant()
    with Writer(compute.connect()) as writer:
        for member in group.members.values():
            (member.root / "new").mkdir()
            files = group.authority.issue(member.root / "new", member.host)
            # The certificate comes first or last, and the others have time to notice.
            for file in reversed(files) if member.name == "b" else files:
                file.replace(member.root / file.name)
                writer.await_commits(150)
            member.varve("reload")
        assert group.tenant() == before
        group.primary().lose()
        writer.await_commits()
    writer.audit(compute)


def test_a_member_that_is_set_up_wrongly_says_why(group):
    group.add("a")
    member = Member(group, "b")
    untrusted = make_certificate(member.root / "other", "127.0.0.1")
    (member.root / "bucket").mkdir()
    for options, reason in {
        ("group.name=",): "needs group.name",
        ("group.name=a/b",): "not a valid member name",
        ("remote.url=",): "needs a bucket",
        ("listen=0.0.0.0:1",): "group.advertise",
        ("group.advertise=db1:1", "router.listen=127.0.0.1:1"): "a router on loopback",
        ("group.etcd=host:2379",): "not a URL of etcd",
        (f"remote.url=file://{member.root}/bucket",): "the same remote.url",
        (f"group.etcd_ca={untrusted[0]}",): "etcd does not answer",
        (f"tls.certificate={untrusted[0]}", f"tls.key={untrusted[1]}"): "etcd does not answer",
    }.items():
        words = [word for option in options for word in ("-o", option)]
        assert reason in member.refused("up", *member.options, *words), options
    shutil.rmtree(member.root)


def test_each_problem_shows_in_status_doctor_and_a_metric_with_a_rule(group):
    port = free_port()
    client = group.add("a", f"metrics.listen=127.0.0.1:{port}").add("b").client()
    a, b = group.members.values()
    a.init("t")
    group.await_copies(2)
    healthy = {name: value for name, value in metrics(port).items() if "_group_" in name}
    assert healthy['varve_group_copies{tenant="t"}'] == 2
    assert not any(value for name, value in healthy.items() if "problem" in name)
    in_rules = set(re.findall(r"varve_group_\w+", RULES.read_text()))
    assert len(in_rules) == 4 and in_rules <= {name.split("{")[0] for name in healthy}
    assert "2 of 2 members are up" in client.varve("status").stdout

    b.kill()
    with group.etcd.down():
        wait_until(lambda: not metrics(port)['varve_group_member_up{member="b"}'], "b is missed")
        wait_until(lambda: metrics(port)["varve_group_etcd_problem"], "etcd is missed")
        assert metrics(port)['varve_group_problem{tenant="t"}'] == 1
        found = said(checkup(a, status=1), "group", "failure") + a.varve("status").stdout
    for problem in "etcd does not answer", "member b does not answer", "it has one copy":
        assert found.count(problem) >= 2
